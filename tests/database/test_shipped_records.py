import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from abi_pin.core import frameworks
from abi_pin.core.frameworks.abi import numbers
from abi_pin.database import catalog
from abi_pin.database.shipped import shipped_folder
from abi_pin.indexes.index import Index
from support.cli import report
from support.environments import real, run

FOLDER = Path(shipped_folder())
RECORDED = {
    "torch-2.5.1": "torch==2.5.1",
    "torch-2.7.1": "torch==2.7.1",
    "torch-2.14.1": "torch==2.14.1",
    "conda-torch-2.4": "torch==2.4.1@conda",
    "conda-torch-2.13": "torch==2.13.0@conda",
    "tensorflow-2.15.1": "tensorflow==2.15.1",
    "tensorflow-2.20.0": "tensorflow==2.20.0",
    "conda-tensorflow": "tensorflow==2.19.1@conda",
    "mxnet-1.6.0": "mxnet==1.6.0",
    "mxnet-1.9.1": "mxnet==1.9.1",
}


def minors(name, origin, machine="x86_64"):
    records = [r for r in catalog.shipped() if (r.name, r.origin, r.machine) == (name, origin, machine)]
    return [numbers(record.version)[:2] for record in records]


def test_every_minor_release_is_there_once():
    torch, tensorflow = minors("torch", "pip"), minors("tensorflow", "pip")
    assert torch == [(1, 13), *((2, minor) for minor in range(max(torch[-1][1], 14) + 1))]
    assert minors("torch", "pip", "aarch64") == torch[torch.index((2, 12)) :]
    assert tensorflow == [(2, minor) for minor in range(12, max(tensorflow[-1][1], 20) + 1)]
    assert minors("mxnet", "pip") == [(1, 6), (1, 7), (1, 9)]
    assert {(2, 1), (2, 4), (2, 13)} <= set(minors("torch", "conda"))


def test_the_folder_is_small_and_holds_no_address():
    files = [path for path in FOLDER.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 15_000_000
    assert not [path for path in files if path.suffix == ".json" and "://" in path.read_text()]
    assert {path.stem for path in FOLDER.glob("builds/*")} == {record.id for record in catalog.shipped()}
    assert all(re.fullmatch("[0-9a-f]{64}", record.artifact.sha256) for record in catalog.shipped())


def test_the_index_has_one_line_for_each_build():
    lines = [line.rstrip(",") for line in (FOLDER / "index.json").read_text().splitlines() if '"id"' in line]
    assert [json.loads(line) for line in lines] == [record.build for record in catalog.shipped()]


def test_each_cuda_build_holds_its_runtime():
    for record in catalog.shipped():
        assert record.accelerator == "cpu" or record.exports("cudaMalloc"), record.id


def test_a_real_build_can_be_added_and_checked_against(toy, make_venv, tmp_path):
    venv = real("torch-2.13.0")
    (added,) = report("db", "add", venv.prefix)["builds"]
    probed = report("probe", "--python", venv.prefix)["frameworks"][0]
    for key in ("name", "version", "cxx11_abi", "accelerator", "label", "exported_symbols"):
        assert added[key] == probed[key]
    binary = toy.extension(tmp_path / "toy.so", "2.13.0")
    installed = report("check", binary, "--python", venv.prefix, status=1)["targets"][0]
    recorded = report("check", binary, "--against", added["id"], "--python", make_venv().prefix, status=1)
    assert recorded["targets"][0]["binaries"] == installed["binaries"]


@pytest.mark.slow
@pytest.mark.parametrize(("environment", "spec"), RECORDED.items())
def test_a_record_says_what_the_installed_probe_says(environment, spec):
    found = report("db", "verify", "--python", real(environment).prefix)
    assert [each["record"] for each in found["installed"]] == [catalog.find(spec).id]


@pytest.mark.slow
def test_regenerating_gives_the_same_bytes(tmp_path):
    shutil.copytree(FOLDER, tmp_path / "abi_db")
    again = ["mxnet", "torch-2.14", "pytorch-2.13", "tensorflow-cpu-2.15"]
    script = FOLDER.parent / "scripts/refresh-db"
    run(
        sys.executable,
        script,
        "--out",
        tmp_path / "abi_db",
        *(f"--again={each}" for each in again),
        timeout=7200,
    )
    old, new = (
        {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}
        for root in (FOLDER, tmp_path / "abi_db")
    )
    remade = [
        name for name in old.keys() & new.keys() if name.startswith(tuple(f"builds/{a}" for a in again))
    ]
    assert remade
    # A release that has come out since changes the index and the tables, and no other record.
    assert [name for name in (old if old.keys() == new.keys() else remade) if old[name] != new[name]] == []


@pytest.mark.slow
def test_the_pythons_of_each_cuda_build_are_those_that_the_index_has_wheels_for():
    index, pythons = Index.from_settings(), [f"3.{minor}" for minor in range(7, 30)]
    records = [each for each in catalog.shipped() if each.origin == "pip" and each.gpu_code]
    assert records
    for record in records:
        wheels = [file.filename for file in index.files(record.name) if str(file.version) == record.version]
        linux = " ".join(name for name in wheels if "linux" in name and record.machine in name)
        published = [python for python in pythons if f"-cp{python.replace('.', '')}-" in linux]
        framework = frameworks.get(record.name)
        assert [python for python in pythons if framework.has_wheel(record.series, python)] == published
