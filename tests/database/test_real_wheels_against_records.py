"""Public wheels get the same answer from a record as from the installed build."""

import pytest

from abi_pin.core.environment import Environment
from abi_pin.examine import worlds
from abi_pin.examine.judge import judge
from abi_pin.formats.opening import open_package
from support.environments import CACHE, real

TORCH = ["torchvision==0.20.1", "torchvision==0.22.1", "torchaudio==2.7.1", "torchtext==0.18.0"]
TENSORFLOW = ["tensorflow-text==2.15.0", "tensorflow-text==2.20.1"]


def download(requirement):
    folder = CACHE / "database-wheels" / requirement
    if not any(folder.glob("*.whl")):
        real("torch-2.13.0").pip("download", "--quiet", "--no-deps", "--dest", folder, requirement)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "requirements"),
    [
        *((f"torch=={version}", TORCH) for version in ("2.5.1", "2.7.1", "2.14.1")),
        *((f"tensorflow=={version}", TENSORFLOW) for version in ("2.15.1", "2.20.0")),
    ],
)
def test_a_record_gives_the_installed_answer(make_venv, build, requirements):
    installed = worlds.installed(Environment.locate(real(build.replace("==", "-")).prefix))
    recorded = worlds.installed(Environment.locate(make_venv().prefix), build)
    lacking = 0
    for requirement in requirements:
        with open_package(download(requirement)) as package:
            expected, found = (judge(package, host, quick=True) for host in (installed, recorded))
        assert (found.verdict, found.binaries) == (expected.verdict, expected.binaries), requirement
        lacking += any(binary.missing_symbols for binary in expected.binaries)
    assert lacking
