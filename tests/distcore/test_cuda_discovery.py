"""Which CUDA and NCCL a build uses. Each tiny toolkit here marks its header and its library with a number."""

import os
import sys
from pathlib import Path

import pytest

from abi_pin.core import frameworks
from abi_pin.core.compile import build_variant
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, ExternalError, InputError
from abi_pin.core.target import Target
from abi_pin.core.variants.table import read_project
from support.environments import run
from support.toy import compile_library, without_compiler

TABLE = """
[tool.abi-pin.components.gpu]
framework = "{framework}"
accelerator = "cuda"
sources = ["native/{source}"]
"""
SOURCE = """#include <cuda_runtime_api.h>
int cuda_library_mark(void);
int marks(void) { return 10 * CUDA_HEADER_MARK + cuda_library_mark(); }
"""


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """The only folder on PATH. It has the compiler, and none of the machine's CUDA."""
    folder = Path(without_compiler(tmp_path / "programs")["PATH"])
    for name in ("cc", "c++", "gcc", "g++", "as", "ld", "ar"):
        (folder / name).symlink_to(run("which", name).stdout.strip())
    monkeypatch.setenv("PATH", str(folder))
    for name in ("ABI_PIN_CUDA_HOME", "CUDA_HOME", "CUDA_PATH", "NCCL_HOME", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    return folder


def toolkit(root, mark, major=13):
    for header in ("crt/host_config.h", "nv/target"):
        (root / "include" / header).parent.mkdir(parents=True, exist_ok=True)
        (root / "include" / header).touch()
    defines = f"#define CUDART_VERSION  {major}040\n#define CUDA_HEADER_MARK {mark}\n"
    (root / "include/cuda_runtime_api.h").write_text(defines)
    (root / "lib").mkdir(exist_ok=True)
    run(
        "cc",
        "-fPIC",
        "-c",
        "-xc",
        "-",
        "-o",
        root / "mark.o",
        input=f'char driver[] = "libcuda.so.1"; int cuda_library_mark() {{ return {mark}; }}',
    )
    run("ar", "rcs", root / "lib/libcudart_static.a", root / "mark.o")
    (root / "bin").mkdir(exist_ok=True)
    (root / "bin/nvcc").write_text(f"#!/bin/sh\necho '#$ _HERE_={root}/bin' >&2\n")
    (root / "bin/nvcc").chmod(0o755)
    return root


def nccl(root, cuda="13.0"):
    compile_library(
        root / "lib/libnccl.so.2", f'extern const char banner[] = "NCCL version 2.28.3+cuda{cuda}";'
    )
    return root


@pytest.fixture
def build(project):
    """Builds the component, and returns the marks of the header and the library that it got."""
    table = (project / "pyproject.toml").read_text()

    def build(venv, framework="torch", source="gpu.c"):
        (project / "native" / source).write_text(SOURCE)
        (project / "pyproject.toml").write_text(table + TABLE.format(framework=framework, source=source))
        read, environment = read_project(str(project)), Environment.locate(venv.python)
        (abi,) = frameworks.get(framework).probe(environment)
        variant = build_variant(read, read.component("gpu"), abi, Target(environment))
        assert variant.label.endswith(abi.runtime)
        return int(
            run(sys.executable, "-c", f"import ctypes; print(ctypes.CDLL({variant.path!r}).marks())").stdout
        )

    return build


def test_each_place_outranks_the_later_ones(build, make_venv, tmp_path, programs, monkeypatch):
    venv = make_venv("2.13.0", cuda="13.0")
    (programs / "nvcc").symlink_to(toolkit(tmp_path / "on-path", 1) / "bin/nvcc")
    assert build(venv) == 11
    (venv.prefix / "conda-meta").mkdir()
    toolkit(venv.prefix / f"targets/{os.uname().machine}-linux", 2)
    assert build(venv) == 22
    toolkit(venv.site / "nvidia/cu13", 3)
    assert build(venv) == 33
    monkeypatch.setenv("CUDA_HOME", str(toolkit(tmp_path / "an odd place", 4)))
    assert build(venv) == 44
    monkeypatch.setenv("ABI_PIN_CUDA_HOME", str(toolkit(tmp_path / "explicit", 5)))
    assert build(venv) == 55


def test_another_cuda_in_the_users_flags_does_not_get_in(build, make_venv, tmp_path, monkeypatch):
    other = toolkit(tmp_path / "other", 1)
    for name, value in {
        "CFLAGS": f"-I{other}/include",
        "CPATH": f"{other}/include",
        "LDFLAGS": f"-L{other}/lib",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CUDA_HOME", str(toolkit(tmp_path / "chosen", 2)))
    assert build(make_venv("2.13.0", cuda="13.0")) == 22


def test_an_nvcc_that_is_a_script_leads_to_its_toolkit(build, make_venv, tmp_path, programs):
    (programs / "nvcc").write_text(f'#!/bin/sh\nexec {toolkit(tmp_path / "real", 6)}/bin/nvcc "$@"\n')
    (programs / "nvcc").chmod(0o755)
    assert build(make_venv("2.13.0", cuda="13.0")) == 66


def test_the_wheels_of_cuda_12_make_one_toolkit(build, make_venv):
    venv = make_venv("2.7.1", cuda="12.6")
    toolkit(venv.site / "nvidia/cu13", 1)
    runtime = toolkit(venv.site / "nvidia/cuda_runtime", 2, major=12)
    (venv.site / "nvidia/cuda_nvcc/include").mkdir(parents=True)
    (runtime / "include/crt").rename(venv.site / "nvidia/cuda_nvcc/include/crt")
    assert build(venv) == 22


@pytest.mark.parametrize("setting", ["ABI_PIN_CUDA_HOME", "CUDA_HOME"])
@pytest.mark.parametrize(
    ("major", "removed", "message"),
    [
        (12, None, "is CUDA 12.4, but torch 2.13.0 was built with CUDA 13.0"),
        (13, "include/cuda_runtime_api.h", "is no CUDA toolkit"),
        (13, "include/crt", "lacks include/crt/host_config.h"),
        (13, "lib", "lacks lib/libcudart.so.13"),
        (13, "bin", "lacks bin/nvcc"),
    ],
)
def test_a_wrong_setting_fails_though_a_right_cuda_is_at_hand(
    build, make_venv, tmp_path, monkeypatch, setting, major, removed, message
):
    venv, wrong = make_venv("2.13.0", cuda="13.0"), toolkit(tmp_path / "wrong", 1, major)
    toolkit(venv.site / "nvidia/cu13", 2)
    if removed:
        (wrong / removed).rename(tmp_path / "removed")
    monkeypatch.setenv(setting, str(wrong))
    with pytest.raises(InputError, match=f"{setting} is {wrong}, which {message}"):
        build(venv, source="gpu.cu")


def test_with_no_fit_cuda_each_candidate_gets_a_reason(build, make_venv, tmp_path, programs):
    venv = make_venv("2.13.0", cuda="13.0")
    with pytest.raises(ExternalError, match="nvcc is not on PATH"):
        build(venv)
    (toolkit(venv.site / "nvidia/cu13", 1) / "include/nv/target").unlink()
    (programs / "nvcc").symlink_to(toolkit(tmp_path / "old", 2, major=12) / "bin/nvcc")
    with pytest.raises(ExternalError, match=r"wheels\) lacks include/nv/target; .* is CUDA 12\.4") as caught:
        build(venv)
    assert "nvidia-cuda-cccl==13.*" in caught.value.fix


def test_a_cuda_component_is_never_built_for_a_cpu_framework(build, make_venv, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(toolkit(tmp_path / "cuda", 1)))
    with pytest.raises(AbiPinError, match=r"needs cuda, but torch 2\.13\.0 is a cpu build"):
        build(make_venv("2.13.0"))


def test_nccl_is_found_in_the_same_order(make_venv, tmp_path, programs, monkeypatch):
    venv = make_venv()

    def found():
        (abi,) = frameworks.get("nccl").probe(Environment.locate(venv.python))
        assert (abi.version, abi.label) == ("2.28.3", "nccl2.cuda13")
        return Path(abi.location)

    (programs / "nvcc").symlink_to(nccl(toolkit(tmp_path / "on-path", 1)) / "bin/nvcc")
    assert found() == tmp_path / "on-path"
    for place in (venv.prefix, venv.site / "nvidia/nccl"):
        assert nccl(place) == found()
    for setting in ("CUDA_HOME", "NCCL_HOME", "ABI_PIN_NCCL_HOME"):
        monkeypatch.setenv(setting, str(nccl(tmp_path / setting)))
        assert found() == tmp_path / setting
    (tmp_path / "ABI_PIN_NCCL_HOME/lib/libnccl.so.2").write_text("not a library")
    with pytest.raises(InputError, match=r"ABI_PIN_NCCL_HOME is .* which has no usable"):
        found()


def test_nccl_must_have_the_frameworks_cuda(build, make_venv, tmp_path, monkeypatch):
    venv = make_venv("2.13.0", cuda="13.0")
    monkeypatch.setenv("CUDA_HOME", str(nccl(toolkit(tmp_path / "old", 1, major=12), "12.4")))
    with pytest.raises(InputError, match=r"is a cuda12 build, but torch 2\.13\.0 is a cuda13 build"):
        build(venv, "nccl")
    monkeypatch.setenv("CUDA_HOME", str(nccl(toolkit(tmp_path / "new", 2))))
    assert build(venv, "nccl") == 22
