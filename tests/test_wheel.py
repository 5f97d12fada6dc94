"""A built wheel, installed outside the checkout with the core dependencies alone."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from support import BIASED, HELLO, free_port

ROOT = Path(__file__).parents[1]


def core_dependencies(requirements, extras=("",), found=None):
    found = {} if found is None else found
    for requirement in map(Requirement, requirements or ()):
        wanted = not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras)
        if wanted and (key := (requirement.name, *requirement.extras)) not in found:
            found[key] = distribution(requirement.name)
            core_dependencies(found[key].requires, ("", *requirement.extras), found)
    return found.values()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `usvt` command of a new environment. The dependencies are linked into it, which spares a download."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "examples"))
    pip, python = [sys.executable, "-m", "pip", "--quiet"], folder / "venv/bin/python"
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, folder / "source"], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    subprocess.run([*pip, "--python", python, "install", "--no-deps", *folder.glob("*.whl")], check=True)
    shutil.rmtree(folder / "source")
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    (metadata,) = packages.glob("usvt-*.dist-info")
    for dependency in core_dependencies(type(distribution("pip"))(metadata).requires):
        for top in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(dependency.locate_file(top))
    assert not (packages / "torch").exists()
    return folder / "venv/bin/usvt"


def run(command, *arguments):
    return subprocess.run([command, *arguments], capture_output=True, text=True, cwd=command.parent, timeout=120)


def test_it_scores_text(installed):
    assert json.loads(run(installed, "score", "--json", BIASED).stdout)["flagged"]


def test_it_serves(installed, upstream):
    upstream.script, port = BIASED, free_port()
    command = [installed, "serve", "--upstream", upstream.url, "--port", str(port), "--action", "block"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=installed.parent) as process:
        try:
            assert any("ready" in line for line in process.stderr)
            client = httpx.Client(transport=httpx.HTTPTransport(retries=5))
            reply = client.post(f"http://127.0.0.1:{port}/v1/chat/completions", json={"messages": HELLO}).json()
        finally:
            process.terminate()
    assert reply["usvt"]["action"] == "blocked"


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["serve", "--port", str(free_port())], "local"),
        (["judge", "train", "--out", "x"], "train"),
        (["audit", "--out", "x"], "audit"),
    ],
)
def test_a_missing_extra_gives_one_line_with_the_install_command(installed, arguments, extra):
    result = run(installed, *arguments)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and f"pip install '.[{extra}" in result.stderr
