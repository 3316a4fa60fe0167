"""Files that lack nothing, and that `dlopen` refuses all the same."""

import sys

import pytest

from abi_pin.core.link import Process
from support import loader
from support.environments import run
from support.judging import library
from support.toy import compile_library


def started():
    process = Process()
    process.start(sys.executable)
    return process


def problem_of(path):
    """What the link check says, once the real loader has agreed."""
    link, real = started().check(str(path)), loader.ask(sys.executable, None, [path])[str(path)]
    assert link.loads == real["loads"], (link.problem, real["error"])
    return link.problem


def with_storage(path, size, *options, model="initial-exec"):
    name = path.stem
    source = f"__thread char {name}[{size}];\nchar* of_{name}() {{ return {name}; }}"
    return compile_library(path, source, f"-ftls-model={model}", "-Wl,--no-as-needed", *options)


def needing(path, *libraries):
    return library(path, needs=libraries, options=["-Wl,-rpath,$ORIGIN"])


def test_nodlopen_stops_the_file_and_what_needs_it(tmp_path, monkeypatch):
    closed = library(tmp_path / "libclosed.so", options=["-Wl,-z,nodlopen"])
    user = needing(tmp_path / "libuser.so", closed)
    assert "libclosed.so was linked with `-z nodlopen`" in problem_of(closed)
    assert "libclosed.so was linked with `-z nodlopen`" in problem_of(user)
    monkeypatch.setenv("LD_PRELOAD", str(closed))
    assert problem_of(user) is None


def test_nodefaultlib_hides_the_system_s_libraries(tmp_path):
    options = ["-Wl,--no-as-needed", "-l:libatomic.so.1"]
    assert problem_of(library(tmp_path / "libusual.so", options=options)) is None
    blind = library(tmp_path / "libblind.so", options=[*options, "-Wl,-z,nodefaultlib"])
    assert "needs libatomic.so.1, which is not found" in problem_of(blind)
    loaded = library(tmp_path / "libloaded.so", options=["-lc", "-Wl,-z,nodefaultlib"])
    assert problem_of(loaded) is None


@pytest.mark.parametrize(
    ("size", "model", "loads"),
    [(1600, "initial-exec", True), (1800, "initial-exec", False), (1 << 20, "global-dynamic", True)],
)
def test_static_tls_has_little_room(tmp_path, size, model, loads):
    assert (problem_of(with_storage(tmp_path / "libtls.so", size, model=model)) is None) == loads


def test_static_tls_adds_up_and_the_remedy_makes_room(tmp_path, monkeypatch):
    first, second = (with_storage(tmp_path / name, 1024) for name in ("liba.so", "libb.so"))
    both = needing(tmp_path / "libboth.so", first, second)
    assert problem_of(first) is None and "static TLS" in problem_of(both)
    (missing,) = started().check(str(both)).missing_libraries
    monkeypatch.setenv("GLIBC_TUNABLES", missing.tunables)
    assert problem_of(both) is None


def test_reaching_another_library_s_storage_takes_no_room(tmp_path):
    small = with_storage(tmp_path / "libsmall.so", 8)
    source = (
        'extern __thread char libsmall[8] __attribute__((tls_model("initial-exec")));\n'
        "__thread char own[1 << 16];\nchar* pick(int i) { return i ? own : libsmall; }"
    )
    assert problem_of(compile_library(tmp_path / "libuser.so", source, small, "-Wl,-rpath,$ORIGIN")) is None


def test_an_executable_stack_is_refused_from_glibc_2_41(tmp_path, monkeypatch):
    """The real loader answers for this machine's glibc only."""
    stack = library(tmp_path / "libstack.so", options=["-Wl,-z,execstack"])
    assert "RWE" in run("readelf", "-lW", stack).stdout
    user = needing(tmp_path / "libuser.so", stack)
    problem_of(user)

    def problem_on(glibc, path=user):
        process = started()
        process.glibc = glibc
        return process.check(str(path)).problem

    assert problem_on("2.40") is None and problem_on("2.41", library(tmp_path / "libplain.so")) is None
    assert problem_on("2.41") == "libstack.so needs an executable stack, which glibc 2.41 refuses"
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.rtld.execstack=2")
    assert problem_on("2.41") is None
