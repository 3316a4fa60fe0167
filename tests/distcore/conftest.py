import pytest
from filelock import FileLock

from support.cli import abi_pin
from support.environments import real
from support.jobs import DISTCORE, Jobs


@pytest.fixture(scope="session")
def jobs(shared):
    return Jobs(shared / "distcore")


@pytest.fixture(scope="session")
def wheelhouse(jobs):
    """`wheelhouse("torch-2.13.0")` is a folder with distcore's wheels, built for that real environment."""

    def build(name):
        folder = jobs.folder / f"wheels-{name}"
        with FileLock(f"{folder}.lock"):
            if not any(folder.glob("distcore-*.whl")):
                home = {"ABI_PIN_HOME": jobs.folder / "builder-home"}
                abi_pin("build", DISTCORE, "--python", real(name).python, "--out", folder, env=home)
        return folder

    return build
