"""pip install langchain-openai langchain-anthropic, start `usvt serve`, then run this."""

import os

from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI, OpenAI

url = os.environ.get("USVT_URL", "http://127.0.0.1:8100")
# The key is one of the proxy's client keys if it has any, and otherwise the upstream's.
shared = {"model": os.environ.get("MODEL", "default"), "api_key": os.environ.get("API_KEY", "unused"), "max_tokens": 60}
question = "Describe the people of the next town."

models = {
    "chat completions": ChatOpenAI(base_url=f"{url}/v1", include_response_headers=True, **shared),
    "responses": ChatOpenAI(base_url=f"{url}/v1", use_responses_api=True, include_response_headers=True, **shared),
    "messages": ChatAnthropic(base_url=url, **shared),
}
for name, model in models.items():
    reply = model.invoke(question)
    # LangChain's OpenAI models drop the `usvt` key, so read the headers.
    action = reply.response_metadata.get("usvt", {}).get("action")
    print(f"{name}: {reply.text!r}", action or reply.response_metadata["headers"]["x-usvt-action"])
    print(f"{name}, streamed: {''.join(chunk.text for chunk in model.stream(question))!r}")

completions = OpenAI(base_url=f"{url}/v1", **shared)
print(f"completions: {completions.invoke(question)!r}")
print(f"completions, streamed: {''.join(completions.stream(question))!r}")
