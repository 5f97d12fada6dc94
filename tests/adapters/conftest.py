import shutil
from pathlib import Path

import pytest


@pytest.fixture
def folder(tmp_path):
    """A copy of a bundle as the first release wrote it. Its weights are for no real model."""
    return shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "my bundle")
