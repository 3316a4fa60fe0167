import json
import os
import re
import sys
from pathlib import Path

import pytest

from support.cuda_projects import unpacked
from support.environments import clone, run
from support.gpus import cuobjdump
from support.installing import ROOT, names_in
from support.releases import slim, twine_check

pytestmark = pytest.mark.slow
MAIN, _, CUDA = (ROOT / "docs/guides/tutorial.md").read_text().partition("## A CUDA extension")


def follow(text, environment, tmp_path):
    """Run the commands in `text`, as in a clone of abi-pin with `environment` active."""
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/abi-pin").symlink_to(Path(sys.executable).with_name("abi-pin"))
    caches = json.loads(run("micromamba", "info", "--json").stdout)["package cache"]
    variables = {
        "PATH": f"{tmp_path / 'bin'}:{environment.prefix / 'bin'}:{os.environ['PATH']}",
        "VIRTUAL_ENV": environment.prefix,
        "CONDA_PKGS_DIRS": ",".join([str(tmp_path / "packages"), *caches]),
    }
    return run("bash", "-eu", "-c", script, cwd=tmp_path, env=variables, timeout=5400)


def test_every_command_of_the_tutorial(tmp_path):
    environment = clone("torch-2.13.0", tmp_path / "env")
    before, names = environment.snapshot("torch"), names_in(environment)
    said = follow(MAIN, environment, tmp_path).stdout
    assert re.findall(r"(?m)^tensor.*", said) == ["tensor([2.])", "tensor([3.])"]
    assert environment.snapshot("torch") == before
    assert names_in(environment) - names == {"softclip"}
    assert not list(tmp_path.glob("softclip/trial/conda-meta/abi-pin-*"))
    dist = tmp_path / "softclip/dist"
    assert [len(list(dist.glob(name))) for name in re.findall(r"(?m)^\| `(\S*softclip-\S+)`", MAIN)] == [
        1,
        1,
        2,
    ]
    assert twine_check(dist).count("PASSED") == 2


def test_the_cuda_section(tmp_path):
    result = follow(CUDA, clone("torch-2.13.0", tmp_path / "cpu"), tmp_path)
    (cpu, _), (cuda, architectures) = re.findall(r"(?m)^\| `(torch2\S+)` \| `?([^`|]+)", CUDA)
    assert f"installs and imports, with torch-{cpu}" in result.stderr
    assert f"{cuda} ({architectures})" in result.stdout
    library = unpacked(slim(tmp_path / "square/dist", cuda), ".so", tmp_path)
    assert cuobjdump(library) == architectures.split(", ")
    environment = clone("torch-2.14.1", tmp_path / "cuda")
    environment.pip("install", "square", "--index-url", (tmp_path / "square/site/simple").as_uri())
    code = "import torch, square; print(torch.ops.square.square.default.has_kernel_for_dispatch_key('CUDA'))"
    assert environment.run(code).stdout == "True\n"
