"""distcore for conda-forge's pytorch, from its table to two ranks."""

import json
import os
from pathlib import Path

import pytest
import tomli

from abi_pin.formats.opening import open_package
from support import services
from support.cli import abi_pin, report
from support.environments import Venv, real, run
from support.installing import once
from support.jobs import DISTCORE, finish
from support.programs import program
from support.releases import conda_package, one, with_library
from support.wheels import make_wheel

pytestmark = pytest.mark.slow

VERSION = tomli.loads((DISTCORE / "pyproject.toml").read_text())["project"]["version"]
PYTORCH = {"2.4": "pytorch=2.4.1=cpu_generic*", "2.13": "pytorch=2.13.0=cpu_generic*"}
JOB = """
import os, torch, distcore.torch as dc
dc.init()
total = dc.allreduce(torch.tensor([dc.rank() + 1.0]), op=dc.Sum).item()
os.write(1, f"{dc.variant()} {dc.size()} {total}\\n".encode())
"""


def build(out, *options, **variables):
    arguments = ("build", DISTCORE, "--format", "conda", "--component", "torch", "--out", out, *options)
    return report(*arguments, env={"ABI_PIN_HOME": f"{out}-home", **variables}, timeout=3600)


@pytest.fixture(scope="session")
def channel(shared):
    return once(shared / "distcore-conda", build)


def two_ranks(address, series, folder):
    """What each rank prints, in a new environment that has no compiler of its own and may not build."""
    caches = json.loads(run("micromamba", "info", "--json").stdout)["package cache"]
    # Packages of the same name from another run must neither be used nor be replaced.
    variables = {"CONDA_PKGS_DIRS": ",".join([str(folder / "packages"), *caches])}
    wanted = ("python=3.11", PYTORCH[series], "distcore-torch", "mpich")
    channels = ("--override-channels", "-c", address, "-c", "conda-forge")
    run(
        "micromamba",
        "create",
        "-qy",
        "--no-pyc",
        "-p",
        folder / "env",
        *channels,
        *wanted,
        env=variables,
        timeout=1800,
    )
    environment = Venv(folder / "env")
    assert not list(environment.prefix.glob("conda-meta/abi-pin-*"))
    abi_pin("check", "--strict", "distcore-torch", "--python", environment.prefix)
    launcher = (
        environment.prefix / "bin/mpiexec",
        "-launcher",
        "fork",
        "-iface",
        "lo",
        "-hosts",
        "127.0.0.1",
    )
    variables = {"ABI_PIN_NO_BUILD": "1", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}
    return finish(
        *launcher, "-n", 2, environment.python, "-c", JOB, env=variables, cwd=folder
    ).stdout.splitlines()


@pytest.mark.parametrize("series", PYTORCH)
@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_each_pytorch_gets_its_variant(channel, kind, series, request, tmp_path):
    place, address = request.getfixturevalue("bucket") if kind == "s3" else [tmp_path / "place"] * 2
    assert report("publish", channel, "--to", place)["verified"]
    assert two_ranks(address, series, tmp_path) == [f"torch{series}.cxx11abi1.cpu 2 3.0"] * 2


def test_a_second_build_keeps_the_packages(channel):
    before = {path: path.read_bytes() for path in channel.rglob("distcore*.conda")}
    assert {each["status"] for each in build(channel)["builds"]} == {"cached"}
    assert len(before) == 5 and all(path.read_bytes() == content for path, content in before.items())


def test_no_binary_names_a_folder_of_the_builder(channel):
    for path in channel.rglob("distcore*.conda"):
        with open_package(path) as package:
            library = package.binaries[0].open()
            assert not (library.rpath or library.runpath) and library.data.find(b"placehold", 0) < 0


def test_a_real_quetz_server_takes_the_release(channel, tmp_path):
    with services.quetz(tmp_path) as (url, key):
        assert report("publish", channel, "--to", f"quetz+{url}/channel0", env={"QUETZ_API_KEY": key})[
            "verified"
        ]


def test_a_2_13_binary_labelled_2_4_is_refused(channel, tmp_path):
    with (
        open_package(one(channel, "*/*torch2_4_*")) as old,
        open_package(one(channel, "*/*torch2_13_*")) as new,
    ):
        files = {name.removeprefix("site-packages/"): data for name, data in old.manifests.items()}
        path = old.binaries[0].path.removeprefix("site-packages/")
        files = with_library(files, path, new.binaries[0].open().data[:])
    for forged in (
        conda_package(tmp_path, "distcore-torch", VERSION, "torch2_4_cpu_0", files, (), ["pytorch 2.4.*"]),
        make_wheel(tmp_path, "distcore-torch2-4-cxx11abi1-cpu", VERSION, files),
    ):
        said = abi_pin("publish", forged, "--to", tmp_path / "place", status=1).stderr
        assert "was built for torch2.13.cxx11abi1.cpu" in said and not (tmp_path / "place").exists()


def test_conda_build_makes_the_same_packages(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/conda-build").symlink_to(program("conda-build", "conda-build"))
    options = ("--builder", "conda-build", "--python", real("conda-torch-2.4").prefix)
    built = build(tmp_path / "out", *options, PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert [Path(each["path"]).name for each in built["artifacts"] if each["kind"] == "variant"] == [
        f"distcore-torch-{VERSION}-torch2_4_cpu_0.conda"
    ]
    assert report("publish", tmp_path / "out", "--to", tmp_path / "place")["verified"]
    assert two_ranks(tmp_path / "place", "2.4", tmp_path) == ["torch2.4.cxx11abi1.cpu 2 3.0"] * 2
    assert list(tmp_path.glob("packages/**/distcore-torch-*/info/licenses/**/LICENSE"))
