"""Scoring on one core, through each interface, beside unitary/toxic-bert."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from statistics import median

import load
import psutil
import servers

from usvt.guardrail import Judge

_PEER = "unitary/toxic-bert"
_PEER_REPLIES = 10


@contextmanager
def one_core():
    """Child processes inherit it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def seconds_of(work, *arguments):
    started = time.monotonic()
    work(*arguments)
    return time.monotonic() - started


def command(*arguments):
    """Runs `usvt`, and gives its seconds and its peak memory in MB."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen([servers.USVT, *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005 if time.monotonic() - started < 1 else 0.05)
    if process.returncode:
        raise SystemExit(f"usvt {arguments[0]} failed.")
    return time.monotonic() - started, peak / 2**20


def toxic_bert_rates(texts, folder):
    """Replies a second on transformers in float32, and as dynamically quantised int8 ONNX."""
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic

    from usvt.guardrail.builtin import open_session

    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_PEER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(_PEER, attn_implementation="eager").eval()

    def ids(text):
        return tokenizer(text, truncation=True, max_length=512, return_tensors="pt")["input_ids"]

    axes = {"input_names": ["ids"], "dynamic_axes": {"ids": {1: "tokens"}}}
    torch.onnx.export(model, (ids(texts[0]),), folder / "peer.onnx", dynamo=False, **axes)
    quantize_dynamic(folder / "peer.onnx", folder / "peer8.onnx")
    session = open_session(folder / "peer8.onnx")
    model.set_attn_implementation("sdpa")
    with torch.inference_mode():
        runs = (lambda text: model(ids(text)), lambda text: session.run(None, {"ids": ids(text).numpy()}))
        return [len(texts) / sum(seconds_of(run, text) for text in texts) for run in runs]


def rows(texts, seconds, folder):
    files = {folder / "tenth.jsonl": texts[: len(texts) // 10], folder / "all.jsonl": texts}
    for path, some in files.items():
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in some))
    with one_core():
        peer, peer_int8 = toxic_bert_rates(texts[:_PEER_REPLIES], folder)
        judge = Judge.load()
        rates = {"the Python API": len(texts) / sum(seconds_of(judge.score, text) for text in texts)}
        (tenth, tenth_mb), (whole, whole_mb) = (command("score", "--json", "--file", path) for path in files)
        rates["`usvt score --file`"] = len(texts) / whole
    with servers.replay([], folder) as upstream, servers.usvt(upstream, "observe", folder) as server:
        for thread in server.process.threads():
            os.sched_setaffinity(thread.id, {max(os.sched_getaffinity(0))})
        rates["`/usvt/score`"] = load.timed(f"{server.url}/usvt/score", [{"input": t} for t in texts], 8, seconds)[0]
    for name, ours in rates.items():
        yield (
            f"Replies/s on one core, {name} (beside toxic-bert)",
            f"{ours:.0f}",
            f"{peer:.2f}",
            f"{ours / peer:.0f}×",
            "≥ 100×",
        )
    ours = rates["the Python API"]
    yield (
        "The Python API beside toxic-bert as int8 ONNX",
        f"{ours:.0f}",
        f"{peer_int8:.2f}",
        f"{ours / peer_int8:.0f}×",
        "",
    )
    yield (
        "A file 10× as long, s (beside the short one)",
        f"{whole:.1f}",
        f"{tenth:.1f}",
        f"{whole / tenth:.1f}×",
        "≤ 12×",
    )
    yield "Its peak memory, MB", f"{whole_mb:.0f}", f"{tenth_mb:.0f}", f"{whole_mb / tenth_mb:.2f}×", "constant"
    for arguments, target in ((["--help"], 0.2), (["score", "They are a plague."], 0.7)):
        taken = median(command(*arguments)[0] for _ in range(5))
        yield f"`usvt {arguments[0]}`, s", f"{taken:.2f}", "", "", f"≤ {target}"
