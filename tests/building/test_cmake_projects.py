"""`find_package(Torch)` on real torch, under scikit-build-core and under a `setup.py` that calls CMake."""

import os

import pytest

from abi_pin.core.elf import ElfFile
from support.cli import abi_pin, report
from support.cuda_projects import KERNEL, unpacked
from support.environments import clone
from support.foreign_projects import files_of, resolving, with_build_tools, write_folder, write_sdist
from support.gpus import cuobjdump, toolkit
from support.releases import slim

SOURCE = """#include <ATen/Parallel.h>
extern "C" int threads() { return at::get_num_threads(); }
"""
# It takes any nvcc that it can find, and looks as hard as Horovod does.
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.10)
project(ops CXX)
include(CheckLanguage)
check_language(CUDA)
find_package(CUDAToolkit)
if(CUDAToolkit_FOUND AND NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  set(KERNELS kernel.cu)
endif()
find_package(Torch REQUIRED)
add_library(_C MODULE ops.cc ${KERNELS})
set_target_properties(_C PROPERTIES PREFIX "")
target_link_libraries(_C PRIVATE ${TORCH_LIBRARIES})
install(TARGETS _C DESTINATION ops)
"""
SETUP = """import subprocess, torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class CMakeBuild(build_ext):
    def run(self):
        prefix = f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"
        subprocess.check_call(["cmake", "-B", self.build_temp, prefix])
        subprocess.check_call(["cmake", "--build", self.build_temp])
        subprocess.check_call(["cmake", "--install", self.build_temp, "--prefix", self.build_lib])

setup(packages=["ops"], ext_modules=[Extension("ops._C", [])], cmdclass={"build_ext": CMakeBuild})
"""
USE = "import ops, torch; torch.set_num_threads(3); print(ops.library.threads())"
TABLE = '[tool.abi-pin.components.torch]\nframework = "torch"\nbuilder = "pep517"\n'
SYSTEMS = pytest.mark.parametrize("system", ["cmake", pytest.param("setuptools", marks=pytest.mark.slow)])


def project_files(system):
    own = {"CMakeLists.txt": CMAKE_LISTS, "ops.cc": SOURCE, "kernel.cu": KERNEL}
    return files_of(system, {**own, "setup.py": SETUP} if system == "setuptools" else own)


def beside_cuda_13(venv):
    """The variables of a machine with the build tools, and with the nvcc of CUDA 13."""
    venv.uv("uninstall", "setuptools")  # Python's own copy may be too old to make a wheel unaided.
    path = with_build_tools(venv)["PATH"]
    return {"PATH": f"{toolkit()}/bin{os.pathsep}{path}", "CUDACXX": toolkit() / "bin/nvcc", "CUDA_HOME": ""}


def cuda_libraries(library):
    return [name for name in ElfFile.open(str(library)).needed if "cuda" in name or "nv" in name]


@SYSTEMS
@pytest.mark.parametrize(
    ("torch", "label"),
    [
        ("2.13.0", "torch2.13.cxx11abi1.cpu"),
        pytest.param("2.5.1", "torch2.5.cxx11abi0.cpu", marks=pytest.mark.slow),
    ],
)
def test_an_sdist_finds_torch_and_has_no_kernels_as_the_dry_run_says(links, tmp_path, system, torch, label):
    write_sdist(links, project_files(system))
    venv = clone(f"torch-{torch}", tmp_path / "env")
    variables = beside_cuda_13(venv)
    # Most machines' pip gives 2.13.0 for CUDA 13, which this nvcc does fit.
    options = ("--gpu", "none") if (venv.site / "nvidia/cu13").exists() else ()
    for more in ((), ("--install",)):
        (row,) = report(*resolving(venv, links), *options, *more, env=variables)["resolutions"]
        assert (row["action"], row["variant"]) == ("build", label)
    assert venv.run(USE).stdout == "3\n"
    library = venv.site / "ops/_C.so"
    assert b".nv_fatbin" not in library.read_bytes() and cuda_libraries(library) == []


@pytest.mark.slow
@SYSTEMS
def test_a_matrix_gives_a_cpu_and_a_cuda_12_variant_of_one_torch(tmp_path, system):
    """The toolkit is fetched, and so is a gcc that its nvcc takes, which that of `--manylinux` is not."""
    files = project_files(system)
    files["pyproject.toml"] += TABLE + 'accelerator = "auto"\ncuda-archs = ["8.0"]\n'
    files["pyproject.toml"] += (
        'matrix = [{ requires = "torch==2.5.1", accelerator = "cpu" }, "torch==2.5.1"]\n'
    )
    source, dist = write_folder(tmp_path / "ops", files), tmp_path / "dist"
    venv = clone("torch-2.5.1", tmp_path / "env")
    options = ("--matrix", "--manylinux", "--python", venv.python, "--out", dist)
    abi_pin("build", source, *options, env=beside_cuda_13(venv), timeout=3600)

    assert cuda_libraries(unpacked(slim(dist, "torch2.5.cxx11abi0.cpu"), "_C.so", tmp_path)) == []
    assert "sm_80" in cuobjdump(unpacked(slim(dist, "torch2.5.cxx11abi0.cuda12"), "_C.so", tmp_path))
    venv.uv("install", "--no-index", "--find-links", dist, "ops")
    assert venv.run(USE).stdout == "3\n"
