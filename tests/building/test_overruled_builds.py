"""Other people's builds are held to the framework's rules, whichever build system they have."""

import itertools
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import abi_pin, report
from support.environments import clone, real, run
from support.foreign_projects import (
    WITH_KERNEL,
    files_of,
    resolving,
    with_build_tools,
    write_folder,
    write_sdist,
)
from support.gpus import cuobjdump, toolkit
from support.releases import one
from support.toy import compile_library
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")

SOURCE = """#include <c10/toy.h>
#include <optional>
extern "C" long apply(long x) { return *std::optional<long>(at::scale(x)) + c10::greet("").size() - 5; }
"""
# With it the build succeeds, and gives the wrong answer.
DECOY = """#include <string>
namespace c10 { std::string greet(const std::string& name); }
namespace at { inline long scale(long) { return -1; } }
"""
TORCH_FOLDER = "import torch; print(torch.__path__[0], end='')"
SCRIPTS = {
    "setuptools": {
        "setup.py": """import torch, warnings
from setuptools import Extension, setup
warnings.warn("for the maintainer")
root = torch.__path__[0]
setup(packages=["ops"], ext_modules=[Extension(
    "ops._C", ["ops.cc"], include_dirs=["decoy", root + "/include"], library_dirs=[root + "/lib"],
    libraries=["c10", "torch_cpu"], define_macros=[("_GLIBCXX_USE_CXX11_ABI", "FLAG")],
    extra_compile_args=["-std=c++14"])])
"""
    },
    "cmake": {
        "CMakeLists.txt": f"""cmake_minimum_required(VERSION 3.18)
project(ops CXX)
set(CMAKE_CXX_STANDARD 14)
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${{Python_EXECUTABLE}} -c "{TORCH_FOLDER}" OUTPUT_VARIABLE TORCH)
add_library(_C MODULE ops.cc)
set_target_properties(_C PROPERTIES PREFIX "")
target_compile_definitions(_C PRIVATE _GLIBCXX_USE_CXX11_ABI=FLAG)
target_include_directories(_C PRIVATE decoy)
target_include_directories(_C SYSTEM PRIVATE ${{TORCH}}/include)
target_link_libraries(_C PRIVATE ${{TORCH}}/lib/libtorch_cpu.so ${{TORCH}}/lib/libc10.so)
install(TARGETS _C DESTINATION ops)
"""
    },
    "meson": {
        "meson.build": f"""project('ops', 'cpp', default_options: ['cpp_std=c++14'])
python = import('python').find_installation(pure: false)
torch = run_command(python, '-c', '''{TORCH_FOLDER}''', check: true).stdout()
python.extension_module('_C', 'ops.cc', install: true, subdir: 'ops', gnu_symbol_visibility: 'default',
  cpp_args: ['-I../decoy', '-I' + torch + '/include', '-D_GLIBCXX_USE_CXX11_ABI=FLAG'],
  link_args: ['-L' + torch + '/lib', '-lc10', '-ltorch_cpu'])
python.install_sources('ops/__init__.py', subdir: 'ops')
"""
    },
    "make": {
        "Makefile": """_C.so:
\tg++ -std=c++14 -D_GLIBCXX_USE_CXX11_ABI=FLAG -Idecoy -I$(TORCH)/include -shared -fPIC ops.cc \
-L$(TORCH)/lib -lc10 -ltorch_cpu -o $@
"""
    },
}
USE = "import ops; print(ops.library.apply(20))"


def wrong_in_three_ways(system, flag, source=SOURCE):
    ((name, script),) = SCRIPTS[system].items()
    return files_of(system, {name: script.replace("FLAG", flag), "ops.cc": source, "decoy/c10/toy.h": DECOY})


def log_of(said):
    return Path(re.search(r"(?m)^  log: (.+)$", said)[1]).read_text()


@pytest.mark.parametrize(
    ("system", "torch", "flag"),
    [("setuptools", "2.5.1", "1"), ("cmake", "2.7.1", "0"), ("meson", "2.5.1", "1"), ("make", "2.7.1", "0")],
)
def test_the_standard_the_flag_and_a_decoy_header_are_overruled(make_venv, links, system, torch, flag):
    write_sdist(links, wrong_in_three_ways(system, flag))
    venv = make_venv(torch)
    said = abi_pin(*resolving(venv, links), "--install", env=with_build_tools(venv)).stderr
    assert venv.run(USE).stdout == "41\n"
    assert "for the maintainer" not in said
    dialect = "gnu" if system == "cmake" else "c"
    for text in (said, log_of(said)):
        assert f"overruled in 1 command: raised {dialect}++14 to {dialect}++17, which torch {torch}" in text
        assert f"set _GLIBCXX_USE_CXX11_ABI to {1 - int(flag)}, as torch {torch} has it" in text
        assert re.search(rf"put the headers of torch {torch} ahead of \S+/decoy, which also has c10", text)


def test_without_the_wrappers_each_fault_does_its_harm(make_venv, links):
    venv, files = make_venv("2.7.1"), wrong_in_three_ways("make", "0")
    plainly = (*resolving(venv, links), "--install", "--no-wrappers")
    write_sdist(links, files)
    assert "optional" in abi_pin(*plainly, status=3).stderr.splitlines()[-1]
    files["Makefile"] = files["Makefile"].replace("c++14", "c++17")
    write_sdist(links, files)
    assert "would not load" in abi_pin(*plainly, status=3).stderr.splitlines()[-1]
    files["Makefile"] = files["Makefile"].replace("ABI=0", "ABI=1")
    write_sdist(links, files)
    abi_pin(*plainly)
    assert venv.run(USE).stdout == "0\n"

    twin = make_venv("2.7.1")
    assert report(*resolving(twin, links), "--install")["resolutions"][0]["action"] == "build"
    assert twin.run(USE).stdout == "41\n"


def test_a_maintainers_own_backend_is_overruled_too(make_venv, tmp_path):
    source = write_folder(tmp_path / "ops", wrong_in_three_ways("make", "0"))
    venv = make_venv("2.7.1")
    abi_pin("init", source, "--python", venv.python)
    build = ("build", source, "--python", venv.python, "--out", tmp_path / "out", "--no-index")
    error = abi_pin(*build, "--no-wrappers", status=3).stderr.splitlines()[-1]
    assert "optional" in error and "(log: " in error
    assert "raised c++14 to c++17" in abi_pin(*build).stderr
    venv.unpack(one(tmp_path / "out", "ops-*.whl"))
    assert venv.run(USE).stdout == "41\n"


def test_a_variable_that_the_build_reads_is_in_the_cache_key(make_venv, links):
    files = wrong_in_three_ways("make", "1", SOURCE.replace("- 5", "- 5 + EXTRA"))
    files["Makefile"] = files["Makefile"].replace("-shared", "-DEXTRA=$(OPS_EXTRA) -shared")
    write_sdist(links, files)
    for extra, jobs, action in ((1, 1, "build"), (2, 1, "build"), (1, 4, "pick")):
        venv, variables = make_venv("2.7.1"), {"OPS_EXTRA": extra, "MAX_JOBS": jobs}
        (row,) = report(*resolving(venv, links), "--install", env=variables)["resolutions"]
        assert (row["action"], venv.run(USE).stdout) == (action, f"{41 + extra}\n")


def test_a_checkout_around_the_cache_is_not_taken_for_the_projects(make_venv, links, home):
    run("git", "init", home)
    files = wrong_in_three_ways("make", "1")
    files["Makefile"] += "\t! git rev-parse --show-toplevel\n"
    write_sdist(links, files)
    venv = make_venv("2.7.1")
    abi_pin(*resolving(venv, links), "--install")
    assert venv.run(USE).stdout == "41\n"


def test_a_failure_is_the_error_that_stopped_the_build_with_its_reading(make_venv, links):
    files = wrong_in_three_ways("make", "1", "#include <c10/toy.h>\n#include <THC/THC.h>\n")
    probes = (
        "\t-python -c 'import tensorflow'\n\t-echo '#include <mxnet/base.h>' | g++ -E -xc++ - >/dev/null\n"
    )
    configured = "\t@echo '-- Build files have been written to: here'\n"
    files["Makefile"] = files["Makefile"].replace("_C.so:\n", f"_C.so:\n{probes}{configured}")
    write_sdist(links, files)
    said = abi_pin(*resolving(make_venv("2.7.1"), links), "--install", status=3).stderr
    assert "No module named 'tensorflow'" in log_of(said) and "mxnet/base.h: No such file" in log_of(said)
    error = said.splitlines()[-1]
    assert "ops.cc:2:10: fatal error: THC/THC.h: No such file" in error and "tensorflow" not in error
    assert "written for another version of the framework" in error


def pack(library):
    """Make the toy's library as MXNet 1.6.0's is: with no soname, and with sections that `ld` cannot read."""
    content = bytearray(library.read_bytes())
    entry = content.index(struct.pack("<q", 14), dynamic_offset(library))
    content[entry : entry + 8] = struct.pack("<q", 21)  # DT_SONAME becomes DT_DEBUG.
    content[58:60] = struct.pack("<H", 1)  # The size of a section's header, which the loader never reads.
    library.write_bytes(content)


def dynamic_offset(library):
    return int(re.search(r"at offset (0x\w+)", run("readelf", "--dynamic", library).stdout)[1], 16)


@pytest.mark.parametrize("named", ["-l torch_cpu -Wl,-z,defs", "$(TORCH)/lib/libtorch_cpu.so"])
def test_a_packed_library_is_linked_through_a_stand_in(make_venv, links, named):
    rule = (
        f"$(CXX) -I$(TORCH)/include -shared -fPIC ops.cc -Wl,--as-needed -L$(TORCH)/lib -lc10 {named} -o $@"
    )
    write_sdist(links, files_of("make", {"Makefile": f"_C.so:\n\t{rule}\n", "ops.cc": SOURCE}))
    venv = make_venv("2.7.1")
    pack(venv.site / "torch/lib/libtorch_cpu.so")
    error = abi_pin(*resolving(venv, links), "--install", "--no-wrappers", status=3).stderr.splitlines()[-1]
    assert re.search(r"failed: \S+libtorch_cpu.so: file not recognized", error)
    assert "linked a stand-in for libtorch_cpu.so" in abi_pin(*resolving(venv, links), "--install").stderr
    assert venv.run(USE).stdout == "41\n"


def test_a_build_that_prints_nothing_shows_its_step_while_it_runs(make_venv, links, tmp_path):
    files = wrong_in_three_ways("make", "1")
    waiting = f"\t@until test -e {tmp_path}/seen; do sleep 0.1; done\n"
    files["Makefile"] = files["Makefile"].replace("\tg++", "\t@g++") + waiting
    write_sdist(links, files)
    command = [sys.executable, "-m", "abi_pin", *resolving(make_venv("2.7.1"), links), "--install"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as build:
        steps = (line for line in build.stderr if line.endswith(" s)\n"))
        shown = any("compiling ops.cc" in step for step in itertools.islice(steps, 3))
        (tmp_path / "seen").touch()
        build.communicate()
    assert shown and build.returncode == 0


def test_a_second_framework_may_be_left_out_but_not_fail_unseen(make_venv, links, tmp_path):
    files = {**wrong_in_three_ways("make", "1"), "for_tf.cc": "#include <tensorflow/core/gone.h>\n"}
    files["Makefile"] += '\t-test -n "$(WITHOUT_TF)" || g++ -c for_tf.cc\n'
    write_sdist(links, files)
    library = compile_library(tmp_path / "libtensorflow_framework.so.2", "void f() {}")
    tensorflow = {"tensorflow/__init__.py": "", f"tensorflow/{library.name}": library}
    venv = make_venv("2.7.1").unpack(make_wheel(tmp_path, "tensorflow", "2.19.0", tensorflow))
    error = abi_pin(*resolving(venv, links), "--install", status=3).stderr.splitlines()[-1]
    assert "nothing that links tensorflow" in error and "It went on after: for_tf.cc:1:10: fatal" in error
    said = abi_pin(*resolving(venv, links), "--install", env={"WITHOUT_TF": 1}).stderr
    assert "Warning: ops-1.0.tar.gz built nothing that links tensorflow" in said
    assert venv.run(USE).stdout == "41\n"


KERNEL = """#include <cuda_runtime.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
"""
VERSION = '#include <cuda_runtime_api.h>\nextern "C" int toolkit() { return CUDART_VERSION; }\n'


def test_the_chosen_toolkit_supplies_nvcc_and_the_headers(make_venv, tmp_path):
    """The project names another toolkit's headers, and another nvcc comes first on PATH."""
    own = {"Makefile": WITH_KERNEL, "ops.cc": SOURCE + VERSION, "kernel.cu": KERNEL}
    own["other/include/cuda_runtime_api.h"] = "#define CUDART_VERSION 11080\n"
    own["other/include/cuda_runtime.h"] = "#error This is another toolkit.\n"
    source = write_folder(tmp_path / "ops", files_of("make", own))
    venv = make_venv("2.14.1", cuda="13.0")
    (venv.prefix / "bin/nvcc").symlink_to(shutil.which("false"))
    with open(source / "pyproject.toml", "a") as file:
        file.write('[tool.abi-pin.components.torch]\nframework = "torch"\nbuilder = "pep517"\n')
        file.write('accelerator = "cuda"\ncuda-archs = ["8.9"]\n')
    options = ("--python", venv.python, "--out", tmp_path / "out", "--no-index", "--cuda-home", toolkit())
    said = abi_pin("build", source, *options, env={"TORCH_CUDA_ARCH_LIST": "8.0", "CUDA_HOME": "/"}).stderr
    assert re.search(r"in 2 commands: put the headers of CUDA 13.0 ahead of \S+/other/include", said)
    venv.unpack(one(tmp_path / "out", "ops-*.whl"))
    assert venv.run("import ops; print(ops.library.toolkit())").stdout == "13000\n"
    assert cuobjdump(one(venv.site, "ops.variants/*/*/ops/_C.so")) == ["compute_89", "sm_89"]


def test_an_sdist_takes_its_toolkit_from_nvidias_wheels(make_venv, links):
    own = {"Makefile": WITH_KERNEL, "ops.cc": SOURCE + VERSION, "kernel.cu": KERNEL}
    write_sdist(links, files_of("make", own))
    venv = make_venv("2.14.1", cuda="13.0").adopt(real("cuda-13"))
    variables = {"TORCH_CUDA_ARCH_LIST": "9.0", "CUDA_HOME": "", "CUDA_PATH": ""}
    said = abi_pin(*resolving(venv, links), "--install", env=variables)
    assert "(from NVIDIA's wheels)" in said.stderr and "installed torch2.14.cxx11abi1.cuda13" in said.stdout
    assert cuobjdump(venv.site / "ops/_C.so") == ["compute_90", "sm_90"]


REAL_SOURCE = """#include <ATen/core/Tensor.h>
#include <torch/library.h>
TORCH_LIBRARY(ops, library) {
  library.def("grow", [](const at::Tensor& x, std::string word) { return x.add(long(word.size())); });
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("system", ["setuptools", "cmake"])
def test_on_real_torch(links, tmp_path, system):
    files = wrong_in_three_ways(system, "0", REAL_SOURCE)
    write_sdist(links, {**files, "decoy/c10/macros/Macros.h": "#error This is another torch.\n"})
    venv = clone("torch-2.13.0", tmp_path / "env")
    said = abi_pin(*resolving(venv, links), "--install", env=with_build_tools(venv)).stderr
    assert said.count("overruled in 1 command") == 3
    code = "import ops, torch; print(torch.ops.ops.grow(torch.ones(2), 'abc').tolist())"
    assert venv.run(code).stdout == "[4.0, 4.0]\n"
