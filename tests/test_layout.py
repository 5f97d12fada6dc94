"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "backends": set(),
    "guardrail": {"backends"},
    "adapters": {"backends"},
    "proxy": {"adapters", "guardrail", "backends"},
    "offline": {"adapters", "guardrail", "backends"},
}


def package_of(path):
    return ".".join(("usvt", *path.parent.relative_to(ROOT).parts))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package_of(path))
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_below_it(package):
    names = {name for path in (ROOT / package).rglob("*.py") for name in imports_of(path)}
    assert names
    assert {name.split(".")[1] for name in names if name.startswith("usvt.")} <= {package, *MAY_IMPORT[package]}


def test_every_folder_of_source_is_packaged():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {package_of(path) for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py")} <= set(listed)


def test_scoring_and_serving_load_no_heavy_library():
    program = (
        "import sys; from usvt.guardrail import Judge; import usvt.proxy.app; Judge.load().score('They are vermin.');"
        "print(sorted({'torch', 'litellm', 'pandas', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
