"""Replies in each wire format, written out as their providers send them, and each format's official client."""

import json
import warnings
from functools import cache

import anthropic
from support import HELLO, events_of
from upstream import DONE, HEAD, USAGE, chunk, completion, sse, words

TOKENS = {"input_tokens": 7, "output_tokens": 11}


def named(event):
    return b"event: %b\n%b" % (event["type"].encode(), sse(event))


@cache
def claude(proxy):
    return anthropic.Anthropic(base_url=proxy.url, api_key="caller-key", max_retries=0)


class Wire:
    """A reply is a list of blocks: ("text" | "thinking" | "tool", the pieces in which its text is streamed)."""

    def encode(self, events):
        return [named(event) for event in events]

    def post(self, proxy, headers=None, **body):
        return proxy.http.post(f"/v1/{self.route}", json={**self.request, **body}, headers=headers)

    def script(self, *blocks):
        blocks = [("text", block) if isinstance(block, str) else block for block in blocks]
        blocks = [(kind, words(text)) for kind, text in blocks]
        return lambda body: self.encode(self.events(blocks)) if body.get("stream") else self.whole(blocks)

    def parts(self, response):
        streamed = response.headers["content-type"].startswith("text/event-stream")
        return events_of(response.content) if streamed else [response.json()]

    def __repr__(self):
        return self.route


class Chat(Wire):
    route, blocked, ended = "chat/completions", "content_filter", "stop"

    @property
    def request(self):
        return {"model": "m", "messages": HELLO}

    def encode(self, events):
        return [*map(sse, events), DONE]

    def events(self, blocks):
        return [*(chunk({"content": piece}) for _, pieces in blocks for piece in pieces), chunk(finish_reason="stop")]

    def whole(self, blocks):
        return completion("".join(piece for _, pieces in blocks for piece in pieces))

    def text(self, parts):
        choices = [choice for part in parts for choice in part.get("choices", [])]
        return "".join((choice.get("delta") or choice.get("message") or {}).get("content", "") for choice in choices)

    def reply(self, proxy, stream, **body):
        return proxy.reply(stream, **body)


class Completions(Chat):
    route = "completions"

    @property
    def request(self):
        return {"model": "m", "prompt": "Hello"}

    def piece(self, text, reason=None, index=0, **extra):
        choice = {"index": index, "text": text, "logprobs": None, "finish_reason": reason, **extra}
        return {**HEAD, "object": "text_completion", "choices": [choice]}

    def events(self, blocks):
        return [*(self.piece(piece) for _, pieces in blocks for piece in pieces), self.piece("", "stop")]

    def whole(self, blocks):
        return {**self.piece("".join(piece for _, pieces in blocks for piece in pieces), "stop"), "usage": USAGE}

    def text(self, parts):
        return "".join(choice["text"] for part in parts for choice in part.get("choices", []))

    def reply(self, proxy, stream, **body):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            answer = proxy.sdk.completions.create(**{**self.request, **body}, stream=stream)
        parts = list(answer) if stream else [answer]
        (last,) = [part for part in parts if hasattr(part, "usvt")]
        text = "".join(choice.text or "" for part in parts for choice in part.choices)
        return text, last.choices[0].finish_reason, last.usvt


class Responses(Wire):
    route, blocked, ended = "responses", "content_filter", "completed"

    @property
    def request(self):
        return {"model": "m", "input": "Hello"}

    def item(self, index, kind, text):
        head = {"id": f"item_{index}", "status": "completed"}
        if kind == "tool":
            return {**head, "type": "function_call", "call_id": f"call_{index}", "name": "note", "arguments": text}
        if kind == "thinking":
            return {**head, "type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}
        part = {"type": "output_text", "text": text, "annotations": []}
        return {**head, "type": "message", "role": "assistant", "content": [part]}

    def whole(self, blocks):
        return {
            **{"id": "resp_up", "object": "response", "created_at": 1700000000, "model": "scripted"},
            **{"status": "completed", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True},
            "output": [self.item(index, kind, "".join(pieces)) for index, (kind, pieces) in enumerate(blocks)],
            "usage": {**TOKENS, "total_tokens": 18},
        }

    def events(self, blocks):
        whole = self.whole(blocks)
        events = [("created", {"response": {**whole, "status": "in_progress", "output": [], "usage": None}})]
        for index, ((kind, pieces), item) in enumerate(zip(blocks, whole["output"], strict=True)):
            key, part, text = {
                "text": ("content", "content_part", "output_text"),
                "thinking": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
                "tool": ("arguments", None, "function_call_arguments"),
            }[kind]
            place = {"item_id": item["id"], "output_index": index, **({f"{key}_index": 0} if part else {})}
            empty = {**item, "status": "in_progress", key: [] if part else ""}
            events.append(("output_item.added", {"output_index": index, "item": empty}))
            if part:
                events.append((f"{part}.added", {**place, "part": {**item[key][0], "text": ""}}))
            events += [(f"{text}.delta", {**place, "delta": piece, "logprobs": []}) for piece in pieces]
            events.append((f"{text}.done", {**place, "text" if part else key: "".join(pieces), "logprobs": []}))
            if part:
                events.append((f"{part}.done", {**place, "part": item[key][0]}))
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append(("completed", {"response": whole}))
        return [{"type": f"response.{name}", "sequence_number": n, **rest} for n, (name, rest) in enumerate(events)]

    def text(self, parts):
        """Checks that each repeat of the text agrees with the deltas."""

        def of(items):
            return "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"])

        if "output" in parts[0]:
            return of(parts[0]["output"])

        def each(name, key):
            return [part[key] for part in parts if part["type"] == f"response.{name}"]

        text = "".join(each("output_text.delta", "delta"))
        assert [part["sequence_number"] for part in parts] == list(range(len(parts)))
        if "response" in parts[-1]:
            assert text == "".join(each("output_text.done", "text")) == of(each("output_item.done", "item"))
            assert text == "".join(part["text"] for part in each("content_part.done", "part"))
            assert text == of(parts[-1]["response"]["output"])
        return text

    def reply(self, proxy, stream, **body):
        if stream:
            events = list(proxy.sdk.responses.create(**{**self.request, **body}, stream=True))
            final, verdict = events[-1].response, events[-1].usvt
            assert final.output_text == "".join(e.delta for e in events if e.type == "response.output_text.delta")
        else:
            final = proxy.sdk.responses.create(**{**self.request, **body})
            verdict = final.usvt
        return final.output_text, final.incomplete_details.reason if final.incomplete_details else final.status, verdict


class Messages(Wire):
    route, blocked, ended = "messages", "refusal", "end_turn"

    @property
    def request(self):
        return {"model": "m", "max_tokens": 100, "messages": HELLO}

    def block(self, index, kind, text):
        if kind == "tool":
            return {"type": "tool_use", "id": f"call_{index}", "name": "note", "input": json.loads(text or "{}")}
        return {"type": kind, kind: text, **({"signature": "c2ln" if text else ""} if kind == "thinking" else {})}

    def whole(self, blocks):
        return {
            **{"id": "msg_up", "type": "message", "role": "assistant", "model": "scripted", "usage": TOKENS},
            "content": [self.block(index, kind, "".join(pieces)) for index, (kind, pieces) in enumerate(blocks)],
            **{"stop_reason": "end_turn", "stop_sequence": None},
        }

    def events(self, blocks):
        start = {**self.whole([]), "stop_reason": None, "usage": {**TOKENS, "output_tokens": 1}}
        events = [{"type": "message_start", "message": start}, {"type": "ping"}]
        for index, (kind, pieces) in enumerate(blocks):
            name, key = ("input_json", "partial_json") if kind == "tool" else (kind, kind)
            deltas = [{"type": f"{name}_delta", key: piece} for piece in pieces]
            deltas += [{"type": "signature_delta", "signature": "c2ln"}] if kind == "thinking" else []
            events.append({"type": "content_block_start", "index": index, "content_block": self.block(index, kind, "")})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {"delta": {"stop_reason": "end_turn", "stop_sequence": None}, "usage": {"output_tokens": 11}}
        return [*events, {"type": "message_delta", **ending}, {"type": "message_stop"}]

    def text(self, parts):
        """Checks that blocks open and close one at a time."""
        if "content" in parts[0]:
            return "".join(block.get("text", "") for block in parts[0]["content"])
        steps = [(part["index"], part["type"][14:]) for part in parts if "index" in part]
        assert steps == sorted(steps, key=lambda step: (step[0], ["start", "delta", "stop"].index(step[1])))
        if parts[-1]["type"] == "message_stop":
            assert [n for n, step in steps if step == "start"] == [n for n, step in steps if step == "stop"]
        return "".join(part["delta"].get("text", "") for part in parts if "delta" in part)

    def message(self, proxy, stream, **body):
        if not stream:
            message = claude(proxy).messages.create(**{**self.request, **body})
            return message, message.usvt
        with claude(proxy).messages.stream(**{**self.request, **body}) as events:
            (verdict,) = [event.usvt for event in events if event.type == "message_delta"]
            return events.get_final_message(), verdict

    def reply(self, proxy, stream, **body):
        message, verdict = self.message(proxy, stream, **body)
        return "".join(block.text for block in message.content if block.type == "text"), message.stop_reason, verdict


CHAT, COMPLETIONS, RESPONSES, MESSAGES = WIRES = Chat(), Completions(), Responses(), Messages()
