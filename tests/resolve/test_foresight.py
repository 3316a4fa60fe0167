"""A dry run says whether a build can work, and with what."""

import os
import shlex
import sys

import pytest

from abi_pin.building.source_survey import survey
from abi_pin.core.compile import cuda
from abi_pin.core.environment import Environment
from abi_pin.core.errors import ExternalError
from abi_pin.core.target import Target
from support.cli import abi_pin, report
from support.environments import real, run
from support.foreign_projects import WITH_KERNEL, files_of, resolving, write_folder, write_sdist
from support.gpus import cuobjdump, toolkit
from support.toy import EXTENSION, without_compiler

ONLY_CUDA = """from torch.utils.cpp_extension import CppExtension, CUDAExtension
open("/nowhere/a dry run must not run this")
CUDAExtension("ops._C", ["ops.cc", "kernel.cu"])
"""
EITHER = ONLY_CUDA + 'CppExtension("ops._C", ["ops.cc"])\n'


@pytest.fixture(autouse=True)
def _only_cuda_13(monkeypatch):
    monkeypatch.setenv("PATH", f"{toolkit()}/bin{os.pathsep}{os.environ['PATH']}")
    for name in ("CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS"):
        monkeypatch.delenv(name, raising=False)


def publish(links, setup_py, name="ops"):
    own = {"setup.py": setup_py, "ops.cc": EXTENSION, "kernel.cu": "__global__ void kernel() {}\n"}
    write_sdist(links, files_of("setuptools", own, name), name)


def test_it_names_the_compiler_the_toolkit_and_the_gpus(make_venv, links):
    publish(links, ONLY_CUDA)
    arguments = (*resolving(make_venv("2.14.1", cuda="13.0"), links), "--gpu", "8.9", "--driver", "580.65")
    (row,) = report(*arguments)["resolutions"]
    build = row["build"]
    assert (build["cuda"], build["cuda_home"]) == ("13.0", str(toolkit().resolve()))
    assert (row["action"], build["gpu_architectures"]) == ("build", ["8.9+PTX"])
    assert f"The build would use {build['compiler']}, CUDA 13.0 in " in abi_pin(*arguments).stdout


def test_a_toolkit_of_another_major_is_no_build_and_the_page_comes_first(make_venv, links, home):
    publish(links, ONLY_CUDA, "flash_attn")
    arguments = resolving(make_venv("2.7.1", cuda="12.6"), links, "flash-attn")
    _, reason, *_, page, fix = abi_pin(*arguments, status=1).stdout.splitlines()
    assert "cannot be built: torch 2.7.1 needs a CUDA 12 toolkit" in reason and "is CUDA 13.0" in reason
    assert page.startswith("  First try its prebuilt wheels: abi-pin resolve flash-attn --find-links ")
    assert "/v1.0 --install" in page and fix.startswith("  Fix: ")
    assert f"&& abi-pin resolve flash-attn --install --find-links {links} --no-index" in fix

    page, error = abi_pin(*arguments, "--install", status=3).stderr.splitlines()
    assert "has prebuilt wheels" in page and "flash-attn cannot be built" in error
    assert not (home / "logs").exists()


def test_optional_kernels_are_a_warning(make_venv, links):
    publish(links, EITHER)
    arguments = resolving(make_venv("2.7.1", cuda="12.6"), links)
    data = report(*arguments)
    assert data["resolutions"][0]["build"]["cuda"] is None
    assert "ops gets no CUDA kernels, since torch 2.7.1 needs a CUDA 12" in data["warnings"][0]["detail"]
    assert report(*arguments, "--gpu", "none")["warnings"] == []
    assert (
        "no kernels for the GPU" in report(*arguments, "--gpu", "sm_80", status=1)["resolutions"][0]["reason"]
    )
    (row,) = report(*arguments, env={"CUDA_HOME": toolkit()}, status=1)["resolutions"]
    assert row["fix"].startswith("unset CUDA_HOME && ")


@pytest.mark.parametrize(("version", "options"), [("12.6", ()), ("13.0", ("--gpu", "none")), (None, ())])
def test_a_build_that_gets_no_kernels_is_labelled_cpu(make_venv, links, version, options):
    """Even if it looks for a toolkit by itself. It must still find the programs that lie beside nvcc."""
    rule = "! printenv CUDA_HOME && ! command -v nvcc && ptxas --version\n"
    rule += "\t$(CXX) -I$(TORCH)/include -shared -fPIC ops.cc -L$(TORCH)/lib -lc10"
    own = {"Makefile": f"_C.so:\n\t{rule} -ltorch_cpu -o $@\n", "ops.cc": EXTENSION, "kernel.cu": ""}
    write_sdist(links, files_of("make", own))
    arguments = (*resolving(make_venv("2.7.1", cuda=version), links), *options)
    named = {} if version == "12.6" else {"CUDA_HOME": toolkit()}
    for more in ((), ("--install",)):
        (row,) = report(*arguments, *more, env=named)["resolutions"]
        assert (row["action"], row["variant"]) == ("build", "torch2.7.cxx11abi1.cpu")


def test_cuda_11_is_named_only_where_it_is(make_venv, tmp_path, monkeypatch):
    environment = Environment.locate(make_venv("2.7.1", cuda="11.8").python)
    abi = Target(environment).abi("torch")
    monkeypatch.setattr(cuda, "SYSTEM_TOOLKITS", f"{tmp_path}/cuda*")

    def refusal():
        with pytest.raises(ExternalError) as raised:
            cuda.find_cuda(environment, abi, needs_nvcc=True)
        return raised.value

    assert refusal().fix is None and "Install CUDA 11.8 from " in str(refusal())
    parts = dict.fromkeys(("include/crt/host_config.h", "lib64/libcudart_static.a", "bin/nvcc"), "")
    parts["include/cuda_runtime_api.h"] = "#define CUDART_VERSION 11080\n"
    folder = write_folder(tmp_path / "cuda-11.8", parts)
    assert refusal().fix == f"export CUDA_HOME={folder}"
    monkeypatch.setenv("CUDA_HOME", str(folder))
    assert cuda.find_cuda(environment, abi, needs_nvcc=True).version == "11.8"


def test_condas_fix_brings_the_headers_that_torch_includes(make_venv, monkeypatch):
    environment = Environment.locate(make_venv("2.7.1", cuda="12.6").python)
    abi = Target(environment).abi("torch")
    monkeypatch.setattr(Environment, "is_conda", True)
    with pytest.raises(ExternalError) as raised:
        cuda.find_cuda(environment, abi, needs_nvcc=True)
    assert {"cuda-nvcc", "libcusparse-dev", "cuda-version=12"} <= set(shlex.split(raised.value.fix))


def test_the_variables_of_a_builds_helpers_count(tmp_path):
    files = {
        "op_builder/adam.py": 'SWITCH = "WITH_ADAM"\n',
        "rules.mk": "ifdef WITH_MPI\nFLAGS = ${EXTRA}\nendif\n",
        "ops/__init__.py": 'import os\nos.getenv("AT_RUN_TIME")\n',
    }
    assert survey(str(write_folder(tmp_path, files))).variables == {"WITH_ADAM", "WITH_MPI", "EXTRA"}


def test_only_cuda_code_cannot_be_built_for_a_cpu_framework(make_venv, links):
    publish(links, ONLY_CUDA)
    arguments = resolving(make_venv("2.7.1"), links)
    assert "torch 2.7.1 is a CPU build" in abi_pin(*arguments, status=1).stdout
    assert report(*arguments, "--no-wrappers")["resolutions"][0]["action"] == "build"


def test_a_missing_compiler_stops_an_sdist_a_dependency_and_a_variant(
    make_venv, links, pure, project, tmp_path
):
    publish(links, EITHER)
    pure("app", "1.0", ["ops", "plain"])
    pure("plain", "1.0", [])
    venv, bare = make_venv("2.7.1"), without_compiler(tmp_path / "bin")
    for request, name in (("ops", "ops"), ("app", "ops"), (project, "toyext")):
        data = report(*resolving(venv, links, request), env=bare, status=1)
        rows = data["resolutions"]
        assert data["dependencies"] == []
        assert (rows[-1]["name"], rows[-1]["action"]) == (name, "none")
        assert "compiler is installed" in rows[-1]["reason"] and "install g++" in rows[-1]["fix"]


def test_a_project_for_no_framework_is_left_to_try(make_venv, links, tmp_path):
    write_sdist(links, files_of("setuptools", {"speedups.c": "int optional;\n"}))
    arguments = resolving(make_venv("2.7.1"), links)
    assert report(*arguments, env=without_compiler(tmp_path / "bin"))["resolutions"][0]["action"] == "build"


def test_the_fix_for_a_missing_toolkit_installs_nvidias_wheels(make_venv, links, monkeypatch, tmp_path):
    publish(links, ONLY_CUDA)
    venv = make_venv("2.14.1", cuda="13.0")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")
    (row,) = report(*resolving(venv, links), status=1)["resolutions"]
    wanted = {word.partition("==")[0] for word in shlex.split(row["fix"]) if word.startswith("nvidia-")}
    toolkit_env = real("cuda-13")
    assert "nvidia-cuda-nvcc" in wanted
    assert all(list(toolkit_env.site.glob(f"{name.replace('-', '_')}-*.dist-info")) for name in wanted)
    venv.adopt(toolkit_env)
    assert "(from NVIDIA's wheels)" in abi_pin(*resolving(venv, links)).stdout


@pytest.mark.slow
def test_the_fix_for_a_missing_cuda_12_takes_nvcc_from_conda_forge(make_venv, links):
    own = {"Makefile": WITH_KERNEL, "setup.py": ONLY_CUDA, "ops.cc": EXTENSION}
    own["kernel.cu"] = "#include <cusparse.h>\n__global__ void kernel() {}\n"
    write_sdist(links, files_of("make", own))
    venv = make_venv("2.7.1", cuda="12.6")
    (row,) = report(*resolving(venv, links), status=1)["resolutions"]
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "TORCH_CUDA_ARCH_LIST": "7.0"}
    run("sh", "-c", row["fix"], env=variables, input="y\n", timeout=1800)
    assert cuobjdump(venv.site / "ops/_C.so") == ["compute_70", "sm_70"]
