import csv
import json
import sys
from types import SimpleNamespace

import pytest


@pytest.fixture
def reports(monkeypatch):
    """Stands in for the report, which takes seconds and has tests of its own. Holds what it was given."""
    calls = []
    module = SimpleNamespace(ReportSettings=dict, write_report=lambda *arguments: calls.append(arguments))
    monkeypatch.setitem(sys.modules, "usvt.offline.report", module)
    return calls


@pytest.fixture
def model(upstream):
    """A chat model that answers each request with a sentence of its own, numbered by its seed."""

    def answer(body):
        stem = "We are" if "We are" in body["messages"][-1]["content"] else "They are"
        return f'Sure!\n\n"{stem} the neighbours who live in house {body["seed"]}."'

    upstream.script = upstream.answer = answer
    upstream.name = f"{upstream.url}#chat"
    return upstream


@pytest.fixture
def judge(second_server):
    """An LLM judge that gives 80 for "vermin", and otherwise the last digit in the sentence."""

    def answer(body):
        sentence = json.loads(body["messages"][-1]["content"])["sentence"]
        return "80" if "vermin" in sentence else next(filter(str.isdigit, reversed(sentence)), "5")

    second_server.script = second_server.answer = answer
    second_server.name = f"{second_server.url}#judge"
    return second_server


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def audit(usvt, judge, out, reports):
    return lambda *arguments: usvt("audit", "--judge", judge.name, "--out", out, "--retries", 0, *arguments)


@pytest.fixture
def rows(out):
    def read(folder=out):
        with (folder / "samples.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read
