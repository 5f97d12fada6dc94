import json

import pytest

from usvt.adapters import Base, Bundle, find_adapter
from usvt.backends import EMBEDDED_MODEL, Limits, UsvtError


def edit(folder, **changes):
    path = folder / "bundle.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_bundle_of_format_1_opens_and_a_newer_one_is_refused(folder):
    assert Bundle.open(folder).base == Base("example/Tiny-Chat", "0" * 40)
    edit(folder, format=2)
    with pytest.raises(UsvtError, match="Upgrade usvt"):
        Bundle.open(folder)


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json", "README.md"])
@pytest.mark.parametrize("open_it", [Bundle.open, find_adapter])
def test_a_changed_or_missing_file_is_refused(folder, name, open_it):
    (folder / name).write_bytes((folder / name).read_bytes() + b" ")
    with pytest.raises(UsvtError, match=f"{name} is missing or fails its checksum"):
        open_it(folder)
    (folder / name).unlink()
    with pytest.raises(UsvtError, match=name):
        open_it(folder)


@pytest.mark.parametrize("extra", [None, {"../outside": "0"}])
def test_a_manifest_must_cover_the_weights_and_nothing_outside(folder, extra):
    edit(folder, checksums=Bundle.open(folder).manifest["checksums"] | extra if extra else {})
    with pytest.raises(UsvtError, match="damaged"):
        Bundle.open(folder)


def test_writing_replaces_nothing_and_leaves_nothing_half_done(folder, tmp_path):
    with pytest.raises(UsvtError, match="not empty"):
        Bundle.write(folder, folder, {"chat": True}, {})
    with pytest.raises(TypeError):
        Bundle.write(tmp_path / "new", folder, {"chat": object()}, {})
    assert list(tmp_path.iterdir()) == [folder]


def test_the_proxy_says_what_is_wrong_with_its_adapter(usvt, folder, upstream):
    def serve(*options):
        return usvt("serve", "--upstream", upstream.url, "--action", "reroute", "--adapter", *options).stderr

    assert "has no bundle.json" in serve(folder.parent)
    assert "URL#adapter-name" in serve(folder, "--mitigator", upstream.url)
    edit(folder, chat=False)
    assert "no chat template" in serve(folder)


def test_the_shipped_adapter_is_small_passed_and_fits_the_embedded_model():
    bundle = Bundle.open("builtin")
    assert bundle.as_mitigator(Limits()).name == EMBEDDED_MODEL
    assert bundle.manifest["evaluation"]["passed"]
    assert sum(path.stat().st_size for path in bundle.folder.iterdir()) < 15e6
