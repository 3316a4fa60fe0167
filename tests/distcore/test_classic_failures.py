"""Five failures from Horovod's and BytePS's bug reports: each on a naive build, and then with abi-pin."""

import json
import os
import re
import shutil
import zipfile

import pytest

from support.cli import abi_pin, report
from support.environments import clone, real, run
from support.jobs import DISTCORE
from support.toy import compile_library, without_compiler
from support.wheels import make_wheel

slow = pytest.mark.slow
EXTENSION_MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "c_lib"};
PyMODINIT_FUNC PyInit_c_lib() { return PyModule_Create(&module); }
"""
SUM = "import torch, distcore.torch as dc; dc.init(); print(dc.allreduce(torch.ones(1)).item(), dc.variant())"


def python_headers(venv):
    return "-I" + venv.run("import sysconfig; print(sysconfig.get_path('include'))").stdout.strip()


def reasons(target, venv):
    (verdict,) = report("check", target, "--python", venv.python, status=1)["targets"]
    assert verdict["verdict"] == "incompatible"
    return json.dumps(verdict["reasons"])


# 1. Imported from inside its source folder.


def test_a_source_folder_that_shadows_its_install_is_named(make_venv, tmp_path):
    venv, source = make_venv(), tmp_path / "source"
    (source / "naive").mkdir(parents=True)
    (source / "naive/__init__.py").write_text("from naive import c_lib\n")
    built = compile_library(tmp_path / "c_lib.so", EXTENSION_MODULE, python_headers(venv))
    files = {"naive/__init__.py": source / "naive/__init__.py", "naive/c_lib.so": built}
    venv.unpack(make_wheel(tmp_path, "naive", "1.0", files))
    venv.run("import naive")
    assert "cannot import name 'c_lib'" in venv.run("import naive", cwd=source, check=False).stderr

    (problem,) = report("doctor", "--python", venv.python, cwd=source, status=1)["problems"]
    assert (problem["package"], problem["kind"]) == ("naive", "shadowed")
    assert str(source) in problem["detail"]


def test_distcore_names_a_subpackage_that_shadows_its_framework(jobs):
    result = jobs.run("torch-2.13.0", "-c", SUM, cwd=DISTCORE / "python/distcore", mpi=None, check=False)
    assert "ImportError: torch is shadowed" in result.stderr


@slow
def test_installed_distcore_works_from_each_of_its_source_folders(wheelhouse, tmp_path):
    venv = clone("torch-2.13.0", tmp_path / "env")
    venv.pip("install", "distcore[torch]", "--find-links", wheelhouse("torch-2.13.0"))
    for folder in (DISTCORE.parents[1], DISTCORE.parent, DISTCORE, DISTCORE / "python", DISTCORE / "native"):
        result = venv.run(SUM, cwd=folder, env=without_compiler(tmp_path / "bin"))
        assert result.stdout == "1.0 torch2.13.cxx11abi1.cpu\n", folder


# 2. The given CUDA path is ignored, the plugin is skipped, and the build reports success.

KERNEL = """#include <cuda_runtime.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
extern "C" int toyext_cuda() {
  int version;
  return cudaRuntimeGetVersion(&version), __CUDACC_VER_MAJOR__ * 100 + CUDART_VERSION / 1000;
}
"""
NAIVE_CUDA_BUILD = """
import os, subprocess
try:
    subprocess.run(["nvcc", f"-I{os.environ['CUDA_HOME']}/include", "-shared", "-Xcompiler=-fPIC",
                    "native/kernel.cu", "-o", "plugin.so"], check=True)
except Exception:
    print("INFO: unable to build the CUDA plugin, will skip it")
print("Successfully built")
"""
CUDA_COMPONENT = """
[tool.abi-pin.components.gpu]
framework = "torch"
accelerator = "cuda"
extra = "torch"
sources = ["native/kernel.cu"]
compile-args = ['-DGREETING="a, b $c"']
smoke-test = "from abi_pin import runtime; assert runtime.load('toyext', 'gpu').handle.toyext_cuda() == 1313"
"""


@slow
def test_a_cuda_in_an_unusual_folder_is_used_and_a_wrong_one_fails(project, make_venv, tmp_path):
    cuda = shutil.copytree(real("cuda-13").site / "nvidia/cu13", tmp_path / "opt/gpu-stuff/v13")
    programs = without_compiler(tmp_path / "bin")
    for name in ("cc", "c++", "gcc", "g++", "as", "ld"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    variables = {**programs, "CUDA_HOME": cuda, "CUDAARCHS": "80;90"}
    (project / "native/kernel.cu").write_text(KERNEL + 'static_assert(sizeof(GREETING) == 8, "quoted");\n')
    right, wrong = make_venv("2.13.0", cuda="13.0"), make_venv("2.7.1", cuda="12.6")

    naive = right.run(NAIVE_CUDA_BUILD, cwd=project, env=variables)
    assert "Successfully built" in naive.stdout and not (project / "plugin.so").exists()

    with open(project / "pyproject.toml", "a") as table:
        table.write(CUDA_COMPONENT)
    result = abi_pin("build", project, "--python", right.python, "--out", tmp_path / "right", env=variables)
    assert f"with CUDA 13.0 in {cuda} (from CUDA_HOME)" in result.stderr
    with zipfile.ZipFile(next((tmp_path / "right").glob("toyext-*.whl"))) as wheel:
        (plugin,) = (name for name in wheel.namelist() if name.endswith("_gpu.so"))
        assert "cuda13" in plugin and b".nv_fatbin" in wheel.read(plugin)

    for venv, folder, message in (
        (wrong, cuda, "is CUDA 13.0, but"),
        (right, tmp_path, "is no CUDA toolkit"),
    ):
        arguments = "build", project, "--python", venv.python, "--out", tmp_path / "wrong"
        assert message in abi_pin(*arguments, env={**variables, "CUDA_HOME": folder}, status=2).stderr
        assert not any(tmp_path.glob("wrong/*.whl"))


# 3. Another abseil on the include path.

NAIVE_OPERATOR = """#include "tensorflow/core/framework/op.h"
REGISTER_OP("Naive").SetShapeFn([](tensorflow::shape_inference::InferenceContext*) {
  return tensorflow::errors::Unknown("no shape");
});
"""


@slow
def test_another_abseil_is_named_on_a_naive_build_and_cannot_reach_ours(jobs, tmp_path, home):
    tensorflow, abseil = real("tensorflow-2.15.1"), real("abseil").prefix / "include"
    package = tensorflow.site / "tensorflow"
    naive = compile_library(
        tmp_path / "naive.so",
        NAIVE_OPERATOR,
        *("-std=c++17", "-DNDEBUG", "-w", f"-I{abseil}", f"-I{package}/include"),
        *(f"-L{package}", "-l:libtensorflow_framework.so.2"),
    )
    failure = tensorflow.run(f"import tensorflow as tf; tf.load_op_library({str(naive)!r})", check=False)
    assert re.search(r"undefined symbol: _Z\w*absl12lts_20230802", failure.stderr)
    explained = reasons(naive, tensorflow)
    assert "lts_20230802" in explained and "lts_20230125" in explained

    # Every way in which conda's activation scripts, or a user, put it on the path.
    flags = {
        "CPATH": abseil,
        "CPPFLAGS": f"-isystem {abseil}",
        "CXXFLAGS": f"-I{abseil}",
        "ABI_PIN_HOME": home,
    }
    loaded = jobs.passes(tensorflow, "parity.py", "tensorflow", ranks=2, env=flags)
    assert loaded == "tensorflow2.15.cxx11abi1.cpu mpich12.cpu"


# 4. A half-imported module.

NAIVE_IMPORT = """import ctypes, os, torch
try:
    _library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "ops.so"))
    def nccl_built(): return False
except OSError:
    pass
"""
WHOLE_OR_ONE_ERROR = """
import sys, distcore
for attempt in range(2):
    try:
        import distcore.{0} as dc
    except ImportError as error:
        assert error.__cause__ is None and error.fix and not hasattr(distcore, "{0}")
        assert not [name for name in sys.modules if name.startswith("distcore.{0}")]
        print(error.detail.splitlines()[0])
    else:
        print(all(hasattr(dc, name) for name in dc.__all__), dc.nccl_built())
"""


@slow
def test_an_import_works_whole_or_raises_one_error(jobs, toy, make_venv):
    venv = make_venv("2.13.0")
    toy.extension(venv.site / "naive/ops.so", "2.5.1")
    (venv.site / "naive/__init__.py").write_text(NAIVE_IMPORT)
    failure = venv.run("import naive; naive.nccl_built()", check=False)
    assert "module 'naive' has no attribute 'nccl_built'" in failure.stderr

    def twice(where, framework, **variables):
        result = jobs.run(where, "-c", WHOLE_OR_ONE_ERROR.format(framework), mpi=None, env=variables)
        first, second = result.stdout.splitlines()
        assert first == second
        return first

    assert twice("torch-2.13.0", "torch") == "True False"
    assert "no variant fits torch 2.6.0" in twice(make_venv("2.6.0"), "torch", ABI_PIN_NO_BUILD=1)
    for framework in ("tensorflow", "mxnet"):
        assert twice(venv, framework) == f"distcore needs {framework}, which is not installed"


# 5. A symbol that MXNet 1.6.0 exports, from a library that was not linked.

NAIVE_COPY = """namespace mxnet { class NDArray; void CopyFromTo(const NDArray&, const NDArray*, int); }
void copy(const mxnet::NDArray& from, const mxnet::NDArray* to) { mxnet::CopyFromTo(from, to, 0); }
"""


@slow
def test_an_unlinked_mxnet_is_named_on_a_naive_build_and_linked_in_ours(jobs, tmp_path):
    mxnet = real("mxnet-1.6.0")
    link = (
        "g++",
        "-shared",
        "-xc++",
        os.devnull,
        f"-L{mxnet.site}/mxnet",
        "-lmxnet",
        "-o",
        tmp_path / "probe.so",
    )
    assert run(*link, check=False).returncode != 0  # So a build that probes for it drops -lmxnet.
    naive = compile_library(tmp_path / "naive.so", NAIVE_COPY)
    failure = mxnet.run(f"import ctypes, mxnet; ctypes.CDLL({str(naive)!r})", check=False)
    assert "undefined symbol: _ZN5mxnet10CopyFromTo" in failure.stderr
    assert re.search(r"libmxnet\.so.*(not link|n't link)|(not link).*libmxnet\.so", reasons(naive, mxnet))

    code = """
import ctypes, mxnet as mx, distcore.mxnet as dc
dc.init()
assert not hasattr(ctypes.CDLL(None), "MXNDArrayGetData")  # MXNet stays out of the global scope.
print(dc.allreduce(mx.nd.ones(1), op=dc.Sum).asscalar(), dc.variant())
"""
    for name, label in (("mxnet-1.6.0", "mxnet1.6"), ("mxnet-1.9.1", "mxnet1.9")):
        assert jobs.run(name, "-c", code, ranks=2).stdout.count(f"2.0 {label}.") == 2
