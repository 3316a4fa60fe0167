"""What the asserts in a package's binaries do to its verdict."""

import pytest

from abi_pin.core.environment import Environment
from abi_pin.examine import worlds
from abi_pin.examine.judge import judge
from abi_pin.formats.opening import open_package
from support import asserts
from support.cli import abi_pin, report
from support.environments import real
from support.judging import library, verdict_of, words
from support.toy import compile_library
from support.wheels import make_wheel

OPERATOR = """#include <ATen/core/Tensor.h>
#include <torch/library.h>
at::Tensor twice(const at::Tensor& x, int64_t times) { return x.mul(times); }
TORCH_LIBRARY(sample, m) { m.def("twice", twice); }
"""


@pytest.fixture
def built(toy, tmp_path_factory):
    return lambda *names: asserts.holding(toy, tmp_path_factory.mktemp("ext") / "_C.so", *names)


@pytest.fixture
def wheel(tmp_path):
    return lambda files, *requires: make_wheel(tmp_path, "ext", "1", files, requires=requires)


@pytest.mark.parametrize(
    ("held", "installed", "expected", "built_for", "said"),
    [
        (["2.8"], "2.8.0+cpu", "compatible", ("2.8",), "compiled against torch 2.8"),
        (["2.8"], "2.8.9", "compatible", ("2.8",), "compiled against torch 2.8"),
        (["2.8 or 2.9"], "2.9.1", "compatible", ("2.8", "2.9"), "compiled against torch 2.8 or 2.9"),
        (["not torch's", "2.8"], "2.8.0", "compatible", ("2.8",), "compiled against torch 2.8"),
        (["2.8"], "2.9.0", "unproven", ("2.8",), "against torch 2.8, not 2.9"),
        (["2.8"], "2.7.1", "unproven", ("2.8",), "2.7.1 numbers its dispatch keys differently"),
        (["2.7, 2.8 or 2.9"], "2.8.0", "unproven", ("2.7", "2.8", "2.9"), "2.7, 2.8 or 2.9, which number"),
        (["2.8", "no release"], "2.8.0", "unproven", (), "nothing shows"),
        ([], "2.8.0", "unproven", (), "nothing shows"),
    ],
)
def test_a_binary_with_no_pin(built, make_venv, held, installed, expected, built_for, said):
    verdict = verdict_of(built(*held), make_venv(installed))
    assert (verdict.verdict, verdict.binaries[0].built_for) == (expected, built_for)
    assert said in words(verdict)


def test_it_outweighs_a_wrong_pin_and_takes_nothing_from_a_right_one(built, wheel, make_venv):
    venv = make_venv("2.9.0")
    verdict = verdict_of(wheel({"_C.so": built("2.8")}, "torch==2.9.0"), venv)
    assert (verdict.verdict, verdict.kind) == ("unproven", "framework-version")
    assert "resolve ext" in verdict.fix
    verdict = verdict_of(wheel({"_C.so": built("2.7, 2.8 or 2.9")}, "torch==2.9.0"), venv)
    assert [each.severity for each in verdict.reasons] == ["evidence"]


@pytest.mark.parametrize("installed", ["2.9.0.dev20250802", "2.9.0a0+git1234567"])
def test_a_pre_release_of_torch_gets_no_word_either_way(built, make_venv, installed):
    venv = make_venv(installed)
    for release in ("2.8", "2.9"):
        assert [each.kind for each in verdict_of(built(release), venv).reasons] == ["no-evidence"]


def test_the_files_of_a_package_narrow_each_other(built, wheel, make_venv):
    files = {"a.so": built("2.7, 2.8 or 2.9"), "b.so": built("2.8"), "c.so": built()}
    verdict = verdict_of(wheel(files), make_venv("2.8.0"))
    assert verdict.verdict == "compatible"
    assert {each.built_for for each in verdict.binaries} == {("2.7", "2.8", "2.9"), ("2.8",), ()}
    assert "torch 2.8, not 2.9" in verdict_of(wheel(files), make_venv("2.9.0")).summary


def test_a_build_for_each_release(built, wheel, make_venv):
    old, new, venv = built("2.8"), built("2.9"), make_venv("2.9.0")
    named = verdict_of(wheel({"torch-2.8/_C.so": old, "torch-2.9/_C.so": new}), venv)
    assert {each.severity for each in named.reasons} == {"evidence"}
    assert {each.built_for for each in named.binaries} == {("2.8",), ("2.9",)}

    files = {"old.so": old, "new.so": new}
    assert verdict_of(wheel(files), venv).kind == "no-evidence"
    pinned = verdict_of(wheel(files, "torch==2.9.0"), venv)
    assert pinned.verdict == "compatible"
    assert "old.so was compiled against torch 2.8, not 2.9" in words(pinned)
    assert "torch 2.8 or 2.9, and torch 2.7.1" in verdict_of(wheel(files), make_venv("2.7.1")).summary


@pytest.mark.parametrize(("installed", "expected"), [("2.9.0", "compatible"), ("2.7.1", "unproven")])
def test_a_smoke_test_answers_the_doubt_only_with_the_same_dispatch_keys(
    built, make_venv, installed, expected
):
    smoke = "import ctypes, torch; assert ctypes.CDLL(target).apply(20) == 41"
    command = ("check", built("2.8"), "--python", make_venv(installed).prefix, "--smoke", smoke)
    (checked,) = report(*command, status=int(expected == "unproven"))["targets"]
    said = "\n".join(each["detail"] for each in checked["reasons"])
    assert checked["verdict"] == expected
    assert "A smoke test ran an operation" in said and "compiled against torch 2.8" in said


def test_resolve_takes_the_release_whose_asserts_name_the_installed_torch(built, make_venv, tmp_path):
    for version, series in (("3.0", "2.9"), ("2.0", "2.8"), ("1.0", "2.7")):
        files = {"ext/__init__.py": "", "ext/_C.so": built(series)}
        make_wheel(tmp_path, "ext", version, files, requires=["torch>=2"])
    places = ("--no-index", "-f", tmp_path, "--python", make_venv("2.8.0").python)
    (resolution,) = report("resolve", "ext", *places)["resolutions"]
    assert (resolution["action"], resolution["version"]) == ("pick", "2.0")
    (rejected,) = resolution["rejected"]
    assert "compiled against torch 2.9, not 2.8" in rejected["reason"]


def test_a_stable_file_that_lacks_only_a_foreign_library_is_still_evidence(toy, wheel, make_venv, tmp_path):
    def stable(name, *arguments):
        source = 'extern "C" long aoti_torch_scale(long);\nlong apply(long x) { return aoti_torch_scale(x); }'
        return toy.extension(tmp_path / name, "2.13.0", source=source, arguments=arguments)

    venv, core = make_venv("2.13.0"), stable("core.so")
    video = stable("video.so", library(tmp_path / "libavcodec.so.60"))
    verdict = verdict_of(wheel({"core.so": core, "video.so": video}), venv)
    assert verdict.verdict == "compatible" and "only the stable ABI" in verdict.summary
    assert verdict_of(wheel({"video.so": video}), venv).verdict == "incompatible"
    gpu = stable("gpu.so", library(tmp_path / "libcudart.so.12"))
    assert verdict_of(wheel({"core.so": core, "gpu.so": gpu}), venv).verdict == "incompatible"


def test_real_headers_with_the_shipped_table(tmp_path, make_venv):
    venv = real("torch-2.13.0")
    torch = venv.site / "torch"
    flags = ["-std=c++20", "-s", f"-I{torch}/include", f"-L{torch}/lib", "-lc10", "-ltorch_cpu"]
    binary = compile_library(tmp_path / "sample.so", OPERATOR, *flags)
    (checked,) = report("check", binary, "--python", venv.prefix)["targets"]
    assert checked["verdict"] == "compatible" and "2.13" in checked["binaries"][0]["built_for"]
    assert "loads, built for 2.13" in abi_pin("check", "-v", binary, "--python", venv.prefix).stdout

    bare = Environment.locate(make_venv().prefix)
    with open_package(binary) as package:
        same, older = (judge(package, worlds.installed(bare, f"torch=={each}")) for each in ("2.13", "2.12"))
    assert same.verdict == "compatible"
    assert older.verdict != "compatible" and "2.12.1 numbers its dispatch keys differently" in words(older)
