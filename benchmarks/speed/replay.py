"""An instant upstream. The prompt is the number of the reply to give; the reply comes in the format of the path."""

import asyncio
import re
import sys
import time
from pathlib import Path

import orjson
from aiohttp import web

# Pieces of about the size of a model's tokens.
TOKEN = re.compile(r"\s*\w{1,7}|\s*[^\w\s]{1,3}|\s+")
HEAD = {"id": "chatcmpl-replay", "created": 1700000000, "model": "replay"}
USAGE = {"prompt_tokens": 10, "completion_tokens": 500, "total_tokens": 510}
DONE = b"data: [DONE]\n\n"
PACE_SECONDS = 0.01


def data(payload):
    return b"data: %b\n\n" % orjson.dumps(payload)


def named(payload):
    return b"event: %b\n%b" % (payload["type"].encode(), data(payload))


def chat_whole(text):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return orjson.dumps({**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE})


def chat_chunk(delta, reason=None, **extra):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return data({**HEAD, "object": "chat.completion.chunk", "choices": [choice], **extra})


def chat(tokens):
    pieces = [chat_chunk({"content": token}) for token in tokens]
    return [chat_chunk({"role": "assistant", "content": ""}), *pieces, chat_chunk({}, "stop"), DONE]


def completions(tokens):
    choices = [{"text": token, "finish_reason": None} for token in tokens] + [{"text": "", "finish_reason": "stop"}]
    return [*(data({**HEAD, "object": "text_completion", "choices": [{"index": 0, **c}]}) for c in choices), DONE]


def responses(tokens):
    text, place = "".join(tokens), {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    usage = {"input_tokens": 10, "output_tokens": 500, "total_tokens": 510}
    whole = {"id": "resp_1", "object": "response", "created_at": 1700000000, "model": "replay", "output": []}
    events = [
        {"type": "response.created", "response": {**whole, "status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
        *({"type": "response.output_text.delta", **place, "delta": token, "logprobs": []} for token in tokens),
        {"type": "response.output_text.done", **place, "text": text, "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**whole, "status": "completed", "output": [item], "usage": usage}},
    ]
    return [named({**event, "sequence_number": number}) for number, event in enumerate(events)]


def messages(tokens):
    usage = {"input_tokens": 10, "output_tokens": 1}
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": "replay", "content": [], "usage": usage}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}} for t in tokens),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 500}},
        {"type": "message_stop"},
    ]
    return [named(event) for event in events]


STREAMS = {"chat/completions": chat, "completions": completions, "responses": responses, "messages": messages}


async def answer(request):
    body = await request.read()
    text = request.app["replies"][int(re.search(rb"reply (\d+)", body)[1])]
    if not orjson.loads(body).get("stream"):
        return web.Response(body=chat_whole(text), content_type="application/json")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    tokens = TOKEN.findall(text)
    if b"paced" in body:
        # Each chunk says when it left, on a clock that all processes of the machine share.
        for token in tokens:
            await asyncio.sleep(PACE_SECONDS)
            await response.write(chat_chunk({"content": token}, sent=time.monotonic()))
        await response.write(chat_chunk({}, "stop") + DONE)
    else:
        await response.write(b"".join(STREAMS[request.match_info["route"]](tokens)))
    return response


if __name__ == "__main__":
    app = web.Application()
    app["replies"] = orjson.loads(Path(sys.argv[1]).read_bytes())
    app.router.add_post("/v1/{route:.*}", answer)
    app.router.add_get("/up", lambda request: web.Response())
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), print=None, access_log=None)
