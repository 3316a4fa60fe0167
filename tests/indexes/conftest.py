import os
import random

import pytest

from support.server import Server
from support.wheels import make_wheel


@pytest.fixture(autouse=True)
def _no_machine_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def wheel(tmp_path):
    """A wheel of about 1 MB, nearly all of it one member that does not compress."""
    files = {"demo/ballast.bin": random.Random(0).randbytes(1 << 20), "demo/__init__.py": ""}
    return make_wheel(tmp_path / "made", "demo", "1.0", files, requires=["torch==2.5.*"])
