// npm install ai @ai-sdk/openai @ai-sdk/anthropic zod, start `usvt serve`, then: node vercel_ai.mjs
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

// The key is one of the proxy's client keys if it has any, and otherwise the upstream's.
const proxy = { baseURL: `${process.env.USVT_URL ?? "http://127.0.0.1:8100"}/v1`, apiKey: process.env.API_KEY ?? "unused" };
const name = process.env.MODEL ?? "default";
const openai = createOpenAI(proxy);

const models = {
  responses: openai(name), // the SDK's default
  "chat completions": openai.chat(name),
  completions: openai.completion(name),
  messages: createAnthropic(proxy)(name),
};
for (const [format, model] of Object.entries(models)) {
  const request = {
    model,
    prompt: "Describe the people of the next town.",
    maxOutputTokens: 60,
    // Later turns then carry the text that the user saw, and not a reference to the upstream's own copy.
    providerOptions: { openai: { store: false } },
  };
  const reply = await generateText(request);
  console.log(`${format}:`, JSON.stringify(reply.text), reply.finishReason, reply.response.headers["x-usvt-action"]);
  const stream = streamText(request);
  console.log(`${format}, streamed:`, JSON.stringify(await stream.text), await stream.finishReason);
}
