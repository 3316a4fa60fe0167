import os
import shutil

import pytest

from abi_pin.core.compile import Toolchain
from abi_pin.core.elf import ElfFile
from abi_pin.core.environment import Environment
from abi_pin.core.frameworks.abi import numbers
from abi_pin.release.compilers import wrapped
from support.cli import abi_pin
from support.environments import run
from support.releases import (
    NEW,
    adapter,
    edit,
    one,
)
from support.toy import compile_library

PLATFORM = f"manylinux_2_28_{os.uname().machine}"
SYSTEM = {"CC": "gcc", "CXX": "g++"}
NEWER = """#include <filesystem>
#include <sstream>
#include <thread>
extern "C" long newer() {
  std::ostringstream text;
  std::thread([&] { text << std::filesystem::path("a/b").filename().string(); }).join();
  return text.str().size();
}
"""


def build(project, python, out, **options):
    return abi_pin("build", project, "--manylinux", "--python", python, "--out", out, **options)


def installed(environment, out):
    return environment.unpack(one(out, f"toyext-*{PLATFORM}.whl"))


def test_an_entrys_flags_reach_the_portable_compiler(project, make_venv, tmp_path):
    entry = '{ requires = "torch==0.13.0", environment = { CXXFLAGS = "-DSTEP=0" } }'
    edit(project / "pyproject.toml", 'extra = "torch"', f'extra = "torch"\nmatrix = [{entry}]')
    edit(project / "native/adapter.cc", "at::scale(value)", "at::scale(value + STEP)")
    environment = make_venv("0.13.0")
    build(project, environment.python, tmp_path / "out", env=SYSTEM)
    assert (
        installed(environment, tmp_path / "out").run("import toyext.torch as t; print(t.apply(20))").stdout
        == "41\n"
    )


def test_other_libraries_are_vendored_the_framework_is_not_and_no_rpath_is_absolute(
    project, make_venv, tmp_path
):
    other = compile_library(tmp_path / "lib/libother.so", 'extern "C" long zero() { return 0; }')
    edit(project / "native/adapter.cc", '#include "core.h"', '#include "core.h"\nextern "C" long zero();')
    edit(project / "native/adapter.cc", "(at::scale(value))", "(at::scale(value) + zero())")
    arguments = f'link-args = ["{other}", "-Wl,-rpath", "-Wl,{other.parent}"]'
    edit(project / "pyproject.toml", 'links = ["core"]', f'links = ["core"]\n{arguments}')
    environment = make_venv("0.13.0")
    build(project, environment.python, tmp_path / "out", env=SYSTEM)
    libraries = {
        n.rpartition("/")[2]: ElfFile(d, n) for n, d in adapter(tmp_path / "out", NEW).items() if ".so" in n
    }
    assert sorted(name[:8] for name in libraries) == ["libother", "libtoyex"]
    library = libraries["libtoyext_torch.so"]
    assert {"libtorch_cpu.so", "libtoyext_core.so"} < set(library.needed)
    assert (library.runpath or library.rpath) == "$ORIGIN/vendored.libs"
    other.unlink()
    code = "import toyext.torch as t; print(t.apply(20))"
    assert installed(environment, tmp_path / "out").run(code, env={"ABI_PIN_NO_BUILD": "1"}).stdout == "41\n"


def test_a_wrapped_compiler_leaves_no_rpath_however_it_is_asked_for(tmp_path):
    (tmp_path / "compiler_compat").mkdir()
    (tmp_path / "compiler_compat/ld").symlink_to(shutil.which("false"))
    (tmp_path / "a b.c").write_text("int one(void) { return 1; }")
    compiler = wrapped(Toolchain.find(Environment.current())).cc
    options = ("-B", tmp_path / "compiler_compat", "-shared", "-Wl,-rpath,/here", "-Wl,-rpath=/there")
    run(*compiler, *options, "a b.c", "-o", "a.so", cwd=tmp_path, env={"LD_RUN_PATH": "/elsewhere"})
    library = ElfFile.open(tmp_path / "a.so")
    assert library.provides("one") and not (library.rpath or library.runpath)


def test_a_binary_that_needs_a_newer_system_is_not_called_portable(project, pythons, tmp_path):
    (project / "native/adapter.cc").write_text((project / "native/adapter.cc").read_text() + NEWER)
    line = build(project, pythons[1], tmp_path / "out", env=SYSTEM, status=3).stderr.splitlines()[-1]
    assert f"making {NEW} portable failed" in line and "too-recent" in line
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_provisioned_toolchain_makes_that_same_code_portable(project, make_venv, tmp_path):
    (project / "native/adapter.cc").write_text((project / "native/adapter.cc").read_text() + NEWER)
    environment = make_venv("0.13.0")
    build(project, environment.python, tmp_path / "out")
    (library,) = (ElfFile(d, n) for n, d in adapter(tmp_path / "out", NEW).items() if n.endswith(".so"))
    ceilings = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 25)}
    needed = [version.partition("_") for _, version in library.needed_versions]
    assert all(numbers(number) <= ceilings.get(family, (99,)) for family, _, number in needed)
    assert not (library.rpath or library.runpath) and not list(
        library.exports_with_prefix("_ZNSt10filesystem7__cxx114path14_M_split")
    )
    code = "from toyext import runtime; print(runtime.load('toyext', 'torch').handle.newer())"
    assert installed(environment, tmp_path / "out").run(code, env={"ABI_PIN_NO_BUILD": "1"}).stdout == "1\n"
