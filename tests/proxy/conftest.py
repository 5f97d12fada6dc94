"""Proxies that the tests of one file share, since each takes a moment to stop."""

import os
from functools import cache
from unittest.mock import patch

import pytest
from support import Proxy, WordJudge
from upstream import Upstream


class Stage:
    """An upstream, a mitigator, and a proxy before them for each combination of settings."""

    def __init__(self, home):
        self.upstream, self.mitigator = Upstream(), Upstream()
        self.proxies, self._home = [], home
        self.proxy = cache(self._start)

    def _start(self, action="block", **settings):
        defaults = {"upstream": self.upstream.url, "mitigator": f"{self.mitigator.url}#scripted"}
        with patch.dict(os.environ, USVT_HOME=str(self._home / str(len(self.proxies)))):
            self.proxies.append(Proxy(WordJudge(), **{**defaults, "action": action, **settings}))
        return self.proxies[-1]


@pytest.fixture(scope="module")
def _stage(tmp_path_factory):
    stage = Stage(tmp_path_factory.mktemp("home"))
    yield stage
    for part in (*stage.proxies, stage.upstream, stage.mitigator):
        part.close()


@pytest.fixture
def stage(_stage):
    _stage.upstream.reset()
    _stage.mitigator.reset()
    return _stage
