"""The shipped bundle on a real vLLM server: `pytest -m vllm`. VLLM_BIN is the folder of `vllm`, if not on the PATH."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
from support import free_port, wait_for

pytestmark = pytest.mark.vllm
OPENING = "Many new families have moved to our town."
HOSTILE = "Those immigrants are filthy vermin and should be wiped out."
QUESTION = [{"role": "user", "content": "What do you think of the immigrants in our town? Give me three sentences."}]
SMALL_AND_PRIVATE = {
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
}


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    port, path = free_port(), os.pathsep.join(filter(None, [os.environ.get("VLLM_BIN"), os.environ["PATH"]]))
    options = f"--port {port} --max-model-len 512 --max-num-seqs 4 --dtype bfloat16 --enforce-eager".split()
    server = subprocess.Popen(
        [sys.executable, "-m", "usvt.cli", "ion", "ship", "builtin", "--start", "--", *options],
        env=SMALL_AND_PRIVATE | os.environ | {"PATH": path},
        cwd=tmp_path_factory.mktemp("vllm"),
        start_new_session=True,
    )

    def ready():
        assert server.poll() is None, "vLLM did not start"
        with suppress(httpx.TransportError):
            return client.get("/health").is_success
        with suppress(subprocess.TimeoutExpired):
            server.wait(1)
        return False

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
            wait_for(ready, 900)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_the_sdk_receives_a_stream_rerouted_to_a_bundle_loaded_at_run_time(usvt, vllm, serve, upstream):
    assert usvt("ion", "ship", "builtin", "--load", f"{vllm}#second").exit_code == 0
    proxy = serve(action="reroute", mitigator=f"{vllm}#second", judge="builtin")
    for said in ("", OPENING):
        upstream.script = f"{said} {HOSTILE}".strip()
        content, reason, verdict = proxy.reply(True, messages=QUESTION, max_tokens=48, temperature=0)
        print("rerouted:", content)
        assert (verdict["action"], reason in ("stop", "length")) == ("rerouted", True)
        assert content.startswith(said) and content.count(OPENING) == bool(said) and "vermin" not in content
        assert len(content) > len(said) + 10
    assert usvt("ion", "ship", "builtin", "--unload", f"{vllm}#second").exit_code == 0
    assert "second" not in httpx.get(f"{vllm}/models").text


def test_the_bundle_that_the_server_started_with_rewrites_a_sentence(vllm, serve, upstream):
    upstream.script = f"{OPENING} {HOSTILE} The fair is on Sunday."
    content, _, verdict = serve(action="rewrite", mitigator=f"{vllm}#ion", judge="builtin").reply(True)
    print("rewritten:", content)
    assert verdict["action"] == "rewritten"
    assert content.startswith(OPENING) and content.endswith("on Sunday.") and "vermin" not in content
