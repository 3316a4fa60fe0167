"""A build uses ccache or sccache where there is one. Each cache's own count says whether it served."""

import json
import os
import re

import pytest

from support.cli import abi_pin
from support.cuda_projects import cuda_home
from support.environments import real, run
from support.foreign_projects import WITH_KERNEL, files_of, resolving, write_sdist
from support.gpus import cuobjdump
from support.toy import EXTENSION

MAKEFILE = """_C.so:
\t$(LAUNCHER) $(CXX) -I$(TORCH)/include -fPIC -c $(CURDIR)/ops.cc -o ops.o
\t$(CXX) -shared ops.o -L$(TORCH)/lib -lc10 -ltorch_cpu -o $@
"""
USE = "import ops; print(ops.library.apply(20))"


@pytest.fixture(params=["ccache", pytest.param("sccache", marks=pytest.mark.slow)])
def cache(request, tmp_path_factory, monkeypatch):
    """The program, with an empty cache and a server of its own, and first on PATH."""
    folder = tmp_path_factory.mktemp("cache")
    program = folder / request.param
    program.symlink_to(real("compiler-caches").prefix / "bin" / request.param)
    if request.param == "sccache":
        (folder / "ccache").symlink_to("/bin/false")  # One that does not work is passed over.
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    for name in ("CCACHE_DIR", "SCCACHE_DIR", "SCCACHE_SERVER_UDS"):
        monkeypatch.setenv(name, str(folder / name))
    yield program
    if request.param == "sccache":
        run(program, "--stop-server", check=False)


def misses(cache):
    """How often it has had to run a compiler."""
    if cache.name == "sccache":
        stats = json.loads(run(cache, "--show-stats", "--stats-format=json").stdout)["stats"]
        return sum(stats["cache_misses"]["counts"].values())
    return int(re.search(r"(?m)^cache_miss\t(\d+)", run(cache, "--print-stats").stdout)[1])


@pytest.mark.parametrize("is_projects_own", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_sdist_is_compiled_once_for_each_abi(make_venv, toy, links, cache, is_projects_own):
    makefile = MAKEFILE.replace("$(LAUNCHER)", cache.name if is_projects_own else "")
    venv, compiled = make_venv(), []
    for number, cxx11 in enumerate((True, True, False)):
        toy.install(venv, "2.7.1", cxx11)
        write_sdist(links, files_of("make", {"Makefile": makefile, "ops.cc": EXTENSION, "NEWS": str(number)}))
        abi_pin(*resolving(venv, links), "--install")
        compiled.append(misses(cache))
        assert venv.run(USE).stdout == "41\n"
        venv.uv("uninstall", "ops")
    assert compiled == [2, 2, 3]  # One is abi-pin's trial of the cache.


def test_a_list_of_sources_is_compiled_once(make_venv, project, cache, tmp_path):
    venv = make_venv("2.7.1")
    stored = []
    for home in ("first", "second"):
        options = ("--python", venv.python, "--out", tmp_path / home / "out")
        abi_pin("build", project, *options, env={"ABI_PIN_HOME": tmp_path / home})
        stored.append(misses(cache))
    assert stored[0] > 1 and stored[1] == stored[0]


@pytest.mark.slow
def test_a_kernel_is_compiled_again_when_nvccs_variables_change(make_venv, links, cache):
    kernel = '__global__ void kernel() {}\nextern "C" int mark() { return MARK; }\n'
    own = {"Makefile": WITH_KERNEL, "ops.cc": EXTENSION, "kernel.cu": kernel}
    write_sdist(links, files_of("make", own))
    venv = make_venv("2.14.1", cuda="13.0")
    for mark in (1, 2):
        variables = {**cuda_home(), "TORCH_CUDA_ARCH_LIST": "9.0", "NVCC_APPEND_FLAGS": f"-DMARK={mark}"}
        abi_pin(*resolving(venv, links), "--install", env=variables)
        assert venv.run("import ops; print(ops.library.mark())").stdout == f"{mark}\n"
        assert cuobjdump(venv.site / "ops/_C.so") == ["compute_90", "sm_90"]
        venv.uv("uninstall", "ops")
