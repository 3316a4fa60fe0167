"""The loader, `check`, `doctor`, `resolve` and `publish`, asked about the same variants."""

import json

import pytest

from abi_pin.core.variants import stamp
from support.cli import abi_pin, report
from support.judging import library
from support.releases import (
    NEW,
    OLD,
    adapter,
    edit,
    one,
    slim,
    swapped,
    with_library,
    without_adapters,
)
from support.toy import copy_project, without_compiler
from support.wheels import make_wheel

USE = "import toyext.torch as t; print(t.apply(20))"
CAUGHT = f"try:\n    {USE}\nexcept ImportError as error:\n    print(type(error).__name__, error.kind)"
ADAPTER = '#include <c10/toy.h>\nextern "C" int other();\nextern "C" long toyext_apply(long) {{ return {}; }}'


def rebuilt(built_on, body, cxx11=None):
    """The variant for 0.7, with every label in place and another library."""

    def make(dist, toy, folder):
        path = toy.extension(folder / "libtoyext_torch.so", built_on, cxx11, source=ADAPTER.format(body))
        stamp.write(path, OLD)
        files = adapter(dist, OLD)
        return with_library(files, next(name for name in files if name.endswith(".so")), path.read_bytes())

    return make


def with_manifest(**fields):
    def make(dist, toy, folder):
        files = adapter(dist, OLD)
        name = next(name for name in files if name.endswith("variant.json"))
        return {**files, name: json.dumps({**json.loads(files[name]), **fields})}

    return make


# What a wheel holds for torch 0.7, and the kind of its fault there.
VARIANTS = {
    "as it was built": (lambda dist, *_: adapter(dist, OLD), None),
    "another library that links": (rebuilt("0.7.1", "at::scale(20) + 1"), None),
    "for another series": (lambda dist, *_: adapter(dist, NEW), "framework-version"),
    "for the other string ABI": (with_manifest(cxx11_abi=False), "cxx11-abi"),
    "for CUDA": (with_manifest(accelerator="cuda12"), "cuda-mismatch"),
    "for another machine": (with_manifest(machine="riscv64"), "system-runtime"),
    "a replaced file": (
        lambda dist, *_: swapped(slim(dist, OLD), slim(dist, NEW), rehash=False),
        "stale-build",
    ),
    "a symbol of a later release": (rebuilt("0.13.0", "at::novelty()"), "framework-version"),
    "a symbol of nobody's": (rebuilt("0.7.1", "other()"), "system-runtime"),
}


def answers(wheel, environment, tmp_path):
    """Whether each of the five accepts it; the kinds of fault that the loader and `doctor` name."""
    where = ("--python", environment.prefix)

    def accepts(*arguments):
        status = abi_pin(*arguments, status=None).returncode
        assert status in (0, 1)
        return status == 0

    said = {
        "check, of the wheel": accepts("check", wheel, "--strict", *where),
        "resolve, from a folder": accepts(
            "resolve", "toyext", "--no-build", "--no-index", "-f", wheel.parent, *where
        ),
        "publish": accepts("publish", wheel, "--dry-run", "--to", tmp_path / "site"),
    }
    environment.unpack(wheel)
    loaded = environment.run(CAUGHT, env=without_compiler(tmp_path / "bin")).stdout.split()
    problems = report("doctor", *where, status=None)["problems"]
    said |= {
        "loader": loaded == ["41"],
        "check": accepts("check", "toyext", "--strict", *where),
        "doctor": not problems,
        "resolve": accepts("resolve", "toyext", "--no-build", "--no-index", *where),
    }
    return said, [*loaded[1:], *(problem["kind"] for problem in problems)]


@pytest.fixture
def empty_cache(dist, pythons, home, monkeypatch):
    """The build is recorded, and no variant lies in the cache."""
    monkeypatch.setenv("ABI_PIN_HOME", str(home))
    abi_pin("db", "add", *pythons)


@pytest.mark.parametrize("case", VARIANTS)
def test_all_five_agree(case, dist, toy, make_venv, empty_cache, tmp_path):
    make, kind = VARIANTS[case]
    files = without_adapters(one(dist, "toyext-*.whl")) | make(dist, toy, tmp_path)
    headers = ["Keywords: native-variants", "Provides-Extra: torch"]
    wheel = make_wheel(tmp_path / "links", "toyext", "1.0", files, headers=headers)
    said, kinds = answers(wheel, make_venv("0.7.1"), tmp_path)
    # A wheel that is honestly for another series may be published.
    assert said == dict.fromkeys(said, kind is None) | (
        {"publish": True} if case == "for another series" else {}
    )
    assert kinds == ([kind, kind] if kind else [])


def test_a_variant_that_needs_the_driver_is_built_and_shipped_without_one(
    make_venv, pythons, empty_cache, tmp_path
):
    # It has a name of the driver's family that no machine has, so that this holds beside a GPU too.
    driver = library(tmp_path / "stubs/libnvidia-absent.so.1", defines=["cuInit"])
    project = copy_project(tmp_path / "toyext")
    edit(project / "pyproject.toml", 'links = ["core"]', f'links = ["core"]\nlink-args = ["{driver}"]')
    with open(project / "native/adapter.cc", "a") as source:
        source.write('extern "C" void cuInit();\nvoid start() { cuInit(); }\n')
    built = abi_pin("build", project, "--out", tmp_path / "out", "--python", pythons[0])
    assert "link-checked, but not run" in built.stderr

    environment = make_venv("0.7.1")
    said, kinds = answers(one(tmp_path / "out", "toyext-*.whl"), environment, tmp_path)
    # Once installed it cannot be loaded or proven here. For the wheel, the driver is assumed.
    assert {name for name, accepted in said.items() if not accepted} == {"loader", "check"}
    assert kinds == ["cuda-mismatch"]
    assert report("check", "toyext", "--python", environment.prefix)["targets"][0]["verdict"] == "unproven"
    failure = environment.run(USE, check=False).stderr
    assert "from NVIDIA's driver" in failure and "building" not in failure

    with open(project / "native/adapter.cc", "a") as source:
        source.write('extern "C" void forgotten();\nvoid stop() { forgotten(); }\n')
    assert (
        "forgotten"
        in abi_pin("build", project, "--out", tmp_path / "out", "--python", pythons[0], status=3).stderr
    )
