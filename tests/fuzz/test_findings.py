"""What the fuzzer found, and a short seeded run of its targets, which needs no atheris."""

import json
import random

import pytest
from fuzz.targets import TARGETS, relay
from upstream import chunk
from wires import CHAT, COMPLETIONS


@pytest.mark.parametrize("target", TARGETS)
def test_random_input_breaks_nothing(target):
    generator = random.Random(0)
    for _ in range(500):
        TARGETS[target](generator.randbytes(80))


def test_a_chunk_may_end_the_same_choice_twice():
    twice = {**chunk(), "choices": chunk({}, "stop")["choices"] * 2}
    assert relay(CHAT, "block", True, False, CHAT.encode([twice]))[1] == "complete"


def test_a_rewritten_completion_may_have_a_message_that_is_no_object():
    reply = {"choices": [{"index": 0, "text": "They are vermin.", "message": "Hi", "finish_reason": "stop"}]}
    assert relay(COMPLETIONS, "rewrite", False, False, [json.dumps(reply).encode()])[1] == "complete"


def test_a_burst_may_have_a_vendors_empty_key_after_other_text():
    deltas = [chunk({"content": text}) for text in ("One", " two.", " Three")]
    for each in deltas:
        each["choices"][0]["vendor"] = None
    events = [{**chunk({"role": "assistant"}), "note": "Some words."}, *deltas]
    pieces = [b"".join(CHAT.encode(events)[:-1]), *CHAT.encode([chunk({}, "stop")])]
    assert relay(CHAT, "block", True, False, pieces)[1] == "complete"
