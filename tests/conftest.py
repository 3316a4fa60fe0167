import os
import shutil

import pytest
from hypothesis import settings

from support.environments import Venv, own_micromamba
from support.gpus import Nvcc
from support.toy import Toy, copy_project

pytest_plugins = ["support.install_fixtures", "support.release_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that need more real frameworks")


def pytest_configure(config):
    # Without bytecode, each of the many subprocesses would compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Unbuffered, one `print` is several writes, and the lines of a job's ranks run into each other.
    os.environ.pop("PYTHONUNBUFFERED", None)
    if not shutil.which("micromamba"):
        os.environ["PATH"] += f"{os.pathsep}{own_micromamba().parent}"


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session", autouse=True)
def _session_isolation(tmp_path_factory):
    """Keep the user's cache and active environment out of the tests, and the tests out of them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "ABI_PIN_NO_BUILD", "ABI_PIN_VARIANT"):
            patch.delenv(name, raising=False)
        for name in ("ABI_PIN_GPU", "ABI_PIN_DRIVER", "CUDA_VISIBLE_DEVICES"):
            patch.delenv(name, raising=False)
        patch.setenv("ABI_PIN_HOME", str(tmp_path_factory.mktemp("session-home")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """This test's own `ABI_PIN_HOME`."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ABI_PIN_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder that all the workers of one run share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "shared"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def toy(shared):
    (shared / "toy").mkdir(exist_ok=True)
    return Toy(shared / "toy")


@pytest.fixture(scope="session")
def nvcc(shared):
    return Nvcc(shared / "nvcc")


@pytest.fixture
def make_venv(tmp_path, toy):
    """`make_venv("2.5.1")` is a new environment with that release of the tiny framework."""
    made = []

    def make(version=None, *, cxx11=None, cuda=None, pip=False):
        made.append(Venv.create(tmp_path / f"env{len(made)}", pip=pip))
        return toy.install(made[-1], version, cxx11, cuda) if version else made[-1]

    yield make
    for each in made:
        shutil.rmtree(each.prefix, ignore_errors=True)


@pytest.fixture
def project(tmp_path):
    """A private copy of the tiny project, `toyext`."""
    return copy_project(tmp_path / "toyext")
