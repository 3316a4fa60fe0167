import hashlib
import sys
from importlib import metadata

import pytest

from support import services
from support.cli import abi_pin
from support.environments import Venv, _cached
from support.installing import once
from support.releases import NEW, OLD, adapter, conda_package, one, without_adapters
from support.toy import copy_project

VERSIONS = ("0.7.1", "0.13.0")


@pytest.fixture(scope="session")
def pythons(shared, toy):
    """An environment for each line, which no test changes."""

    def make(folder):
        for version in VERSIONS:
            toy.install(Venv.create(folder / version), version)

    folder = once(shared / "release-environments", make)
    return [Venv(folder / version).python for version in VERSIONS]


@pytest.fixture(scope="session")
def _built(shared, pythons):
    def make(folder):
        own = {"ABI_PIN_HOME": folder / "home"}
        options = [f"--python={python}" for python in pythons]
        abi_pin("build", copy_project(folder / "toyext"), "--out", folder / "dist", *options, env=own)
        abi_pin("db", "add", *pythons, env=own)

    return once(shared / "release", make)


@pytest.fixture
def dist(_built, monkeypatch, home):
    """The tiny project's wheelhouse, with the builds that it is for in the database. Do not change it."""
    monkeypatch.setenv("ABI_PIN_HOME", str(_built / "home"))
    return _built / "dist"


@pytest.fixture
def packages(dist, tmp_path):
    """The same release as conda packages."""
    folder = tmp_path / "packages"
    conda_package(folder, "toyext", "1.0", "base_0", without_adapters(one(dist, "toyext-*.whl")))
    for label, series in ((OLD, "0.7"), (NEW, "0.13")):
        string, files = f"torch{series.replace('.', '_')}_cpu_0", adapter(dist, label)
        conda_package(
            folder, "toyext-torch", "1.0", string, files, ["toyext", "pytorch"], [f"pytorch {series}.*"]
        )
    return folder


@pytest.fixture(scope="session")
def upstream(shared):
    """A channel that has the framework, by name and version only."""

    def make(folder):
        packages = [conda_package(f"{folder}-packages", "pytorch", version) for version in VERSIONS]
        abi_pin("publish", *packages, "--to", folder, "--no-verify")

    return once(shared / "upstream", make)


@pytest.fixture(scope="session")
def _s3(tmp_path_factory):
    with services.s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(_s3, monkeypatch, tmp_path):
    """A fresh place on an S3 server, and its address over HTTP."""
    for name, value in _s3[1].items():
        monkeypatch.setenv(name, value)
    return f"s3://store/{tmp_path.name}", f"{_s3[1]['AWS_ENDPOINT_URL']}/store/{tmp_path.name}"


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    return request.getfixturevalue("bucket")[0] if request.param == "s3" else str(tmp_path / "place")


@pytest.fixture(scope="session")
def build_requirements():
    """A folder with the wheels of abi-pin's dependencies and of build tools, for builds with no index."""
    tools = ["setuptools", "setuptools-scm", "wheel", "auditwheel", "patchelf"]
    lines = [each for each in metadata.requires("abi-pin") if "extra ==" not in each] + tools

    def make(folder):
        Venv.create(folder, pip=True).pip("download", "--quiet", "--dest", folder / "wheels", *lines)

    key = hashlib.sha256(repr([sys.version, lines]).encode()).hexdigest()[:8]
    return _cached(f"build-requirements-{key}", make).prefix / "wheels"
