"""What can be checked of the container files without an engine."""

import re
import tomllib
from pathlib import Path

import yaml

from usvt.proxy.settings import Settings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "examples/deploy"


def test_the_compose_file_gives_the_proxy_valid_settings_and_time_to_drain(monkeypatch):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    variables = (
        dict(re.findall(r"(USVT_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text())) | services["proxy"]["environment"]
    )
    for name, value in variables.items():
        assert name == "PGPASSWORD" or name.removeprefix("USVT_").lower() in Settings.model_fields
        monkeypatch.setenv(
            name, re.sub(r"\$\{(\w+):(?:-(.*)|\?.*)\}", lambda m: m[1] * 2 if m[2] is None else m[2], value)
        )
    settings = Settings()
    assert settings.client_keys and settings.admin_token and not settings.on_loopback
    assert f"--lora-modules={settings.mitigator.partition('#')[2]}=/bundle" in services["vllm"]["command"]
    assert 60 * int(services["proxy"]["stop_grace_period"].removesuffix("m")) > settings.drain_seconds
    assert [name for name, service in services.items() if "ports" in service] == ["proxy"]


def test_the_build_context_holds_every_package():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    allowed = set(re.findall(r"^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M))
    assert {name.split(".")[1] for name in packages if "." in name} | {
        path.name for path in ROOT.glob("*.py")
    } <= allowed
