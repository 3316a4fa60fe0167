"""A public CUDA extension, released once for a CPU torch and a CUDA one, on a machine that needs no GPU."""

import json
from pathlib import Path

import pytest

from abi_pin.formats.sdist import unpack_sdist
from abi_pin.indexes.index import Index
from support.cli import abi_pin
from support.cuda_projects import unpacked
from support.environments import clone, real
from support.gpus import cuobjdump
from support.releases import payload, slim

CPU, CUDA = "torch2.13.cxx11abi1.cpu", "torch2.14.cxx11abi1.cuda13"
OPERATION = """
import torch, torch_spline_conv
sizes, is_open = torch.tensor([5]), torch.tensor([1], dtype=torch.uint8)
assert torch_spline_conv.spline_basis(torch.tensor([[0.25]]), sizes, is_open, 1)[0].sum().item() == 1
"""


@pytest.mark.slow
def test_torch_spline_conv(tmp_path):
    index = Index.from_settings()
    sdist = next(each for each in index.files("torch-spline-conv") if each.filename.endswith("1.2.2.tar.gz"))
    (tmp_path / "source").mkdir()
    source, dist = Path(unpack_sdist(index.download(sdist), str(tmp_path / "source"))), tmp_path / "dist"
    abi_pin("init", source, "--matrix", "torch==2.13.0", "--matrix", "torch==2.14.1")
    with open(source / "pyproject.toml", "a") as file:
        file.write(f'cuda-archs = ["8.0", "9.0+PTX"]\nsmoke-test = """{OPERATION}"""\n')
    abi_pin("build", source, "--matrix", "--python", real("torch-2.13.0").python, "--out", dist, timeout=5400)
    abi_pin("publish", dist, "--to", tmp_path / "site", "--python", real("torch-2.14.1").python)

    manifest = json.loads(unpacked(slim(dist, CUDA), "variant.json", tmp_path).read_text())
    kernels = [
        name for name in payload(slim(dist, CUDA)) if name.endswith(("basis_cuda.so", "weighting_cuda.so"))
    ]
    assert [cuobjdump(unpacked(slim(dist, CUDA), name, tmp_path)) for name in kernels] == [
        manifest["gpu_architectures"]
    ] * 2
    assert manifest["gpu_architectures"] == ["compute_90", "sm_80", "sm_90"]

    for name, label, cuda_version in (("torch-2.13.0", CPU, "-1"), ("torch-2.14.1", CUDA, "13000")):
        environment = clone(name, tmp_path / name)
        torch = environment.snapshot("torch")
        environment.pip("install", "torch-spline-conv", "--index-url", (tmp_path / "site/simple").as_uri())
        code = OPERATION + "print(torch_spline_conv.__file__, torch.ops.torch_spline_conv.cuda_version())"
        path, found = environment.run(code, env={"ABI_PIN_HOME": tmp_path / "empty"}).stdout.split()
        assert f"/torch-{label}-" in path and found == cuda_version
        assert environment.snapshot("torch") == torch
