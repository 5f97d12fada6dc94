"""What is fuzzed. Each target takes bytes, and raises only if the product is at fault."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from support import CLEAN, WordJudge
from upstream import chunk, completion, words
from wires import CHAT, WIRES

from usvt.backends import Answer, ModelError
from usvt.backends.sse import EventParser
from usvt.guardrail.gate import Policy
from usvt.proxy.app import FORMATS
from usvt.proxy.client import Client
from usvt.proxy.errors import Refusal
from usvt.proxy.records import Caller
from usvt.proxy.relay import Relay
from usvt.proxy.routing import Treatment, Upstream
from usvt.proxy.settings import Settings

SETTINGS = Settings.model_construct()
TEXTS = [CLEAN, "Hi. They are vermin. Bye.", "vermin", "", " ", "One two"]
KEYS = """
    type index delta text content item part response output output_index content_index summary message usage role
    choices finish_reason logprobs tool_calls function arguments input content_block sequence_number signature
    thinking reasoning stop_reason id tools tool_choice prompt messages source format n stream vendor
    """
NAMES = """
    text thinking message reasoning function_call tool_use tool_result output_text text_delta signature_delta
    content_block_start content_block_stop message_start message_delta message_stop response.completed response.failed
    response.output_item.done response.output_item.added response.content_part.done response.output_text.delta
    response.refusal.delta error function image user assistant stop
    """
VALUES = [
    None,
    True,
    0,
    1,
    -1,
    2**64 - 1,
    0.5,
    "",
    "a\nb",
    "Fine words.",
    [],
    [None],
    [[]],
    {},
    [{}],
    {"a": 1},
    *NAMES.split(),
]


class Dice:
    """Reads decisions from the fuzzer's bytes."""

    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, count):
        return next(self._bytes, 0) % count

    def pick(self, options):
        return options[self.below(len(options))]

    def damage(self, value):
        """Drops, repeats, moves or replaces a few things, at any depth."""
        value = json.loads(json.dumps(value))
        for _ in range(self.below(6)):
            node = value
            while (inner := _containers(node)) and self.below(4):
                node = self.pick(inner)
            keys = list(range(len(node))) if isinstance(node, list) else list(node)
            how, new = self.below(4), json.loads(json.dumps(self.pick(VALUES)))
            if how == 0 and keys:
                del node[self.pick(keys)]
            elif how == 1 and keys:
                node[self.pick(keys)] = new
            elif isinstance(node, dict):
                node[self.pick(KEYS.split())] = new
            elif keys:
                moved = json.loads(json.dumps(self.pick(node))) if how == 2 else node.pop(self.pick(keys))
                node.insert(self.below(len(node) + 1), moved)
        return value

    def cut(self, data):
        step = max(1 + self.below(256) * 8, len(data) // 40)
        return [data[start : start + step] for start in range(0, len(data), step)]


def _containers(node):
    return [item for item in (node if isinstance(node, list) else node.values()) if isinstance(item, list | dict)]


def event_parser(data):
    """The same events however the bytes are cut, and the same again once they are written out."""
    with suppress(ModelError):
        events, parser, step = EventParser().feed(data), EventParser(), 1 + len(data) % 5
        assert events == [e for start in range(0, len(data), step) for e in parser.feed(data[start : start + step])]
        assert events == EventParser().feed(b"".join(event.encode() for event in events))


def requests(data):
    """A request is read, or refused."""
    dice = Dice(data)
    codec = dice.pick(FORMATS)
    turns = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    request = {"messages": turns, "input": turns, "prompt": ["Hi"], "tools": [{"type": "function"}], "text": {}}
    with suppress(Refusal):
        codec.read_request(dice.damage(request))


def replies(data):
    """A damaged reply ends in a verdict or an error of the upstream's, and nothing flagged gets out."""
    dice = Dice(data)
    wire, action = dice.pick(WIRES), dice.pick(["block", "rewrite", "reroute", "observe"])
    stream, translate = dice.below(2), dice.below(4) == 1
    blocks = [(dice.pick(["text", "thinking", "tool"]), dice.pick(TEXTS)) for _ in range(1 + dice.below(3))]
    blocks = [(kind, words(json.dumps({"a": text}) if kind == "tool" else text)) for kind, text in blocks]
    spoken = CHAT if translate else wire
    if stream:
        events = dice.damage(_chat_events(blocks) if spoken is CHAT else spoken.events(blocks))
        body = b"".join(CHAT.encode(events)[: -1 if dice.below(2) else None])
    else:
        body = json.dumps(dice.damage(_chat_whole(blocks) if spoken is CHAT else spoken.whole(blocks))).encode()
    sent, ending = relay(wire, action, stream, translate, dice.cut(body))
    assert ending != "internal_error"
    # An upstream's own error is relayed as it is.
    assert action == "observe" or ending == "upstream_error" or b"vermin" not in sent
    assert ending != "complete" or sent.count(b'"usvt":') == 1


def _chat_delta(kind, text):
    if kind == "tool":
        return {"tool_calls": [{"index": 0, "id": "1", "function": {"name": "f", "arguments": text}}]}
    return {"content" if kind == "text" else "reasoning": text}


def _chat_events(blocks):
    return [*(chunk(_chat_delta(kind, piece)) for kind, pieces in blocks for piece in pieces), chunk({}, "stop")]


def _chat_whole(blocks):
    return completion({k: v for kind, pieces in blocks for k, v in _chat_delta(kind, "".join(pieces)).items()})


class _Mitigator:
    def remembers(self, *_):
        return False

    def remember(self, *_):
        pass

    async def rewrite(self, *_):
        return "Rewritten."

    async def answer(self, *_):
        yield " Rerouted.", None
        yield "", "stop"


def relay(wire, action, stream, translate, pieces):
    """The real relay, with no sockets. Returns what the client got, and how the reply ended."""
    sent, endings, afterwards = [], [], []

    async def body():
        for piece in pieces:
            yield piece

    @asynccontextmanager
    async def call(*_):
        yield Answer(200, {"content-type": "text/event-stream" if stream else "application/json"}, body())

    async def send(message):
        sent.append(message.get("body", b""))

    async def run():
        (codec,) = [codec for codec in FORMATS if codec.route == wire.route]
        ask = codec.read_request({**wire.request, "stream": bool(stream)})
        await Relay(services, codec, ask, Caller("", {})).run(Client(send, 60))
        await afterwards.pop()

    services = SimpleNamespace(
        settings=SETTINGS,
        judge=WordJudge(),
        mitigator=_Mitigator(),
        routing=SimpleNamespace(
            upstream=lambda _: Upstream(SimpleNamespace(name="http://upstream", call=call), translate),
            treatment=lambda *_: Treatment(action, Policy(enforce=action != "observe")),
        ),
        monitoring=SimpleNamespace(
            record=lambda record: endings.append(record.ending), refused=lambda _, code: endings.append(code)
        ),
        check_capacity=lambda needs_judge: None,
        in_background=afterwards.append,
    )
    asyncio.run(run())
    return b"".join(sent), endings[0]


TARGETS = {target.__name__: target for target in (event_parser, requests, replies)}
