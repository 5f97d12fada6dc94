"""The manual names only commands, options, settings and files that exist."""

import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest

from usvt.cli import main
from usvt.proxy.settings import Settings, load_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def commands_in(text):
    text = text.replace("\\\n", " ")
    blocks = "\n".join(re.findall(r"^```(?:sh|console|bash)\n(.*?)^```", text, re.S | re.M))
    yield from re.findall(r"^(?:\$ |\w+=\S+ )*(?:\.venv/bin/)?usvt (.+)$", blocks, re.M)
    yield from re.findall(r"`usvt ([^`\n]+)`", text)
    yield from (f"serve {arguments}" for arguments in re.findall(r'make serve ARGS="([^"]+)"', text))


def check(command, words):
    if isinstance(command, click.Group) and words and not words[0].startswith("-"):
        for name in words[0].split("|"):
            subcommand = command.get_command(click.Context(command), name)
            assert subcommand, f"no command {name}"
            check(subcommand, words[1:])
        return
    options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)} | {"--help"}
    assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options


@each_page
def test_documented_commands_and_options_exist(page):
    for line in commands_in(page.read_text("utf-8")):
        check(main, shlex.split(re.split(r" [|&>]", line)[0], comments=True))


@each_page
def test_links_lead_to_files_and_headings_that_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], target


def test_every_setting_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []


def test_the_example_config_loads(monkeypatch):
    path = ROOT / "examples/usvt.toml"
    monkeypatch.setenv("USVT_CONFIG", str(path))
    assert load_settings().action == tomllib.loads(path.read_text())["action"]


def test_the_python_example_runs(capsys):
    (code,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/judge.md").read_text("utf-8"), re.S | re.M)
    exec(code, {})
    assert capsys.readouterr().out.endswith("Welcome!\nblocked\n")
