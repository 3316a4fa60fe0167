"""`--python-version` and `--platform`."""

import struct

import pytest

from abi_pin.core.platform import this_platform
from support.cli import refusal, report
from support.judging import library
from support.toy import compile_library
from support.wheels import make_wheel

HERE = this_platform().architecture
OTHER, ITS_NUMBER = ("aarch64", 183) if HERE == "x86_64" else ("x86_64", 62)


def checked(target, *flags):
    (found,) = report("check", target, *flags, status=None)["targets"]
    return found


def relabel(path):
    """The link check reads nothing else that differs between the two machines."""
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(data[:18] + struct.pack("<H", ITS_NUMBER) + data[20:])
    return path


def test_a_wheel_for_another_python(tmp_path):
    module = library(tmp_path / "m.so", defines=["PyInit_m"], uses=["PyList_GetItemRef"])
    files = {f"m.cpython-313-{HERE}-linux-gnu.so": module}
    wheel = make_wheel(tmp_path, "m", "1", files, tag=f"cp313-cp313-linux_{HERE}")
    assert checked(wheel, "--python-version", "3.13")["verdict"] == "compatible"
    other = checked(wheel, "--python-version", "3.13t")
    assert (other["verdict"], other["fix"]) == ("incompatible", "abi-pin resolve m --python-version 3.13t")


def test_the_described_glibc_is_checked(tmp_path):
    source = "#include <unistd.h>\nint tid() { return gettid(); }"  # From glibc 2.30 on.
    binary = compile_library(tmp_path / "libtid.so", source)
    assert checked(binary, "--platform", f"manylinux_2_31_{HERE}")["verdict"] == "compatible"
    old = checked(binary, "--platform", f"{HERE}-manylinux_2_28")
    assert old["binaries"][0]["missing_versions"] == ["GLIBC_2.30"] and "LD_PRELOAD" not in old["fix"]


def test_the_system_stands_in_for_nothing_but_itself(tmp_path):
    def verdict(symbol):
        binary = library(tmp_path / f"lib{symbol}.so", uses=[symbol], needs=["libz.so.1", "libGL.so.1"])
        return checked(relabel(binary), "--platform", f"manylinux_2_28_{OTHER}")["verdict"]

    assert [verdict(each) for each in ("dlsym", "glClear", "torch_library_impl", "_ZN3foo3barEv")] == [
        *("compatible", "compatible"),
        *("incompatible", "incompatible"),
    ]


@pytest.mark.parametrize(("built_for", "verdict"), [("2.7.1", "compatible"), ("2.5.1", "incompatible")])
def test_a_build_for_another_architecture(toy, make_venv, tmp_path, built_for, verdict):
    venv = make_venv("2.7.1")
    for path in venv.site.glob("torch/lib/*.so"):
        relabel(path)
    (added,) = report("db", "add", venv.prefix)["builds"]
    files = {"ext/libext.so": relabel(toy.extension(tmp_path / "ext.so", built_for))}
    wheel = make_wheel(tmp_path, "ext", "1", files, requires=["torch==2.7.1"], tag=f"py3-none-linux_{OTHER}")
    assert checked(wheel, "--against", "torch==2.7.1", "--platform", f"linux_{OTHER}")["verdict"] == verdict
    assert "--platform" in refusal("check", wheel, "--against", added["id"])
