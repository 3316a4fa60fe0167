"""Choosing a framework together with its extensions."""

import hashlib
import os
import shlex

import pytest

from support.cli import abi_pin, refusal, report
from support.installing import names_in
from support.server import Server
from support.toy import compile_library
from support.wheels import make_pure_sdist, make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture
def empty(make_venv):
    return make_venv()


@pytest.fixture
def places(links, empty):
    return "--no-index", "-f", links, "--python", empty.python


@pytest.fixture
def resolve(places):
    return lambda *arguments, **options: report("resolve", *arguments, *places, **options)


@pytest.fixture
def torch(toy, links):
    """Publish a release of the tiny framework, which may have requirements and another library."""

    def publish(version, requires=(), *, cuda=None, replaced=None, folder=links, **options):
        tree = toy.tree(version.partition("+")[0], cuda=cuda)
        files = {str(path.relative_to(tree)): path for path in sorted(tree.rglob("*")) if path.is_file()}
        return make_wheel(
            folder, "torch", version, {**files, **(replaced or {})}, requires=requires, **options
        )

    return publish


def versions(data):
    return {each["name"]: each["version"] for each in data["resolutions"]}


def row(data, name):
    return next(each for each in data["resolutions"] if each["name"] == name)


def test_a_pin_on_an_extension_chooses_the_framework(torch, release, pure, resolve, empty):
    torch("2.7.1", ["blas==2.0"]), torch("2.5.1", ["blas==1.0"])
    pure("blas", "1.0"), pure("blas", "2.0")
    release("vision", "2.0", "2.7.1", ["torch==2.7.1"])
    release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    assert versions(resolve("torch", "vision")) == {"torch": "2.7.1", "vision": "2.0"}
    planned = resolve("torch", "vision==1.0")
    assert versions(planned) == {"torch": "2.5.1", "vision": "1.0"}
    assert [each["reason"] for each in row(planned, "torch")["rejected"]] == [
        "vision 1.0 requires torch==2.5.1"
    ]
    assert not names_in(empty)
    done = resolve("torch", "vision==1.0", "--install")
    assert [(each["name"], each["version"], each["action"]) for each in done["resolutions"]] == [
        ("torch", "2.5.1", "pick"),
        ("vision", "1.0", "pick"),
    ]
    assert [(each["name"], each["version"]) for each in done["dependencies"]] == [("blas", "1.0")]
    assert empty.run("import blas, vision; print(vision.apply(20), blas.version)").stdout == "41 1.0\n"


def test_the_newest_extension_wins_over_the_newest_framework(torch, release, pure, resolve):
    torch("2.13.0"), torch("2.7.1")
    release("engine", "2.0", "2.7.1", ["torch==2.7.1"])
    release("engine", "1.0", "2.13.0", ["torch==2.13.0"])
    pure("app", "1.0", ["engine"])
    assert versions(resolve("torch", "app")) == {"torch": "2.7.1", "app": "1.0"}


def test_binaries_choose_the_framework_where_the_metadata_is_silent(torch, release, resolve):
    torch("2.13.0"), torch("2.7.1"), torch("2.5.1")
    release("ops", "1.0", "2.5.1")
    found = resolve("ops", "--allow-unproven")
    assert versions(found) == {"ops": "1.0", "torch": "2.5.1"}
    assert "ops 1.0 does not fit torch 2.13.0" in row(found, "torch")["rejected"][0]["reason"]


def test_a_label_chooses_the_framework(torch, release, resolve):
    torch("2.13.0"), torch("2.7.1")
    release("scatter", "1.0+pt27cpu", "2.7.1")
    assert versions(resolve("torch", "scatter")) == {"torch": "2.7.1", "scatter": "1.0+pt27cpu"}


def test_a_framework_that_nobody_named_is_not_installed_but_the_fix_names_it(torch, release, links, empty):
    torch("2.5.1"), release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    settings = {"UV_FIND_LINKS": links, "UV_NO_INDEX": "1", "UV_OFFLINE": "1"}
    asked = ("resolve", "vision", "--no-index", "--python", empty.python)
    assert "Add torch and --install" in abi_pin(*asked, env=settings).stderr
    (vision,) = report(*asked, "--install", env=settings, status=1)["resolutions"]
    assert not names_in(empty)
    abi_pin(*shlex.split(vision["fix"])[1:], "--no-index", env=settings)
    assert names_in(empty) == {"torch", "vision"}


def test_a_recorded_framework_is_not_downloaded_and_a_patch_release_is_assumed(
    torch, release, empty, tmp_path
):
    ballast = {"torch/ballast": hashlib.shake_128().digest(2 << 20)}
    newest, patch = (torch(each, replaced=ballast) for each in ("2.7.1", "2.7.0"))
    abi_pin("db", "add", newest)
    with Server() as server:
        for wheel in (newest, patch, release("vision", "1.0", "2.7.1", ["torch==2.7.0"])):
            server.publish(wheel)
        arguments = ("resolve", "torch", "vision", "-i", server.index, "--python", empty.python)
        found = report(*arguments, "--pin", tmp_path / "pins.txt")
        assert server.sent < 1 << 20
        assert (row(found, "torch")["version"], row(found, "torch")["assumed"]) == ("2.7.0", "torch 2.7.1")
        assert "Assumed: torch 2.7.0 has no record" in abi_pin(*arguments).stdout
        empty.uv("install", "-r", tmp_path / "pins.txt")
    assert (
        empty.run("import torch, vision; print(torch.__version__, vision.apply(20))").stdout == "2.7.0 41\n"
    )
    abi_pin("doctor", "--pin", tmp_path / "pins.txt", "--python", empty.python)


def test_a_series_with_no_record_is_recorded_only_when_nothing_else_will_do(torch, empty):
    tag = f"py3-none-manylinux_2_17_{os.uname().machine}"
    with Server() as server:
        server.publish(torch("0.9.0", tag=tag))
        server.publish(recorded := torch("0.8.0", tag=tag))
        abi_pin("db", "add", recorded)
        places = ("-i", server.index, "--python", empty.python)
        (chosen,) = report("resolve", "torch", *places)["resolutions"]
        assert (
            chosen["version"] == "0.8.0" and "abi-pin db add torch==0.9.0" in chosen["rejected"][0]["reason"]
        )
        assert versions(report("resolve", "torch>0.8", *places)) == {"torch": "0.9.0"}
        assert versions(report("resolve", "torch", *places)) == {"torch": "0.9.0"}


def test_the_gpu_and_the_driver_choose_the_build(torch, toy, nvcc, links, resolve, tmp_path):
    for version, cuda, codes in (("2.13.0", "13.0", "sm_90"), ("2.7.1", "12.6", "sm_80 sm_90")):
        library = nvcc.library(tmp_path / version / "libtorch_cuda.so", codes)
        torch(version, cuda=cuda, replaced={"torch/lib/libtorch_cuda.so": library})
    torch("2.14.0+cpu")
    assert versions(resolve("torch")) == {"torch": "2.14.0+cpu"}
    assert versions(resolve("torch", "--gpu", "9.0", "--driver", "580")) == {"torch": "2.13.0"}
    assert versions(resolve("torch", "--gpu", "9.0", "--driver", "550")) == {"torch": "2.7.1"}
    assert versions(resolve("torch", "--gpu", "8.6")) == {"torch": "2.7.1"}
    assert "no code for sm_75" in str(resolve("torch", "--gpu", "7.5", status=1))
    assert "uses no NVIDIA GPU" in resolve("torch==2.14.0", "--gpu", "9.0")["warnings"][0]["detail"]
    (failed,) = resolve("torch==2.13.0", "--gpu", "8.6", status=1)["resolutions"]
    assert failed["relax"] == [{"requirement": "torch==2.13.0", "version": "2.7.1"}]

    for version, built_for, cuda, codes in (
        ("2", "2.13.0", "13.0", "sm_80"),
        ("1", "2.7.1", "12.6", "sm_90"),
    ):
        binary = toy.extension(
            tmp_path / f"{version}.so", built_for, cuda=cuda, arguments=nvcc.arguments(codes)
        )
        make_wheel(links, "ext", version, {"ext/libext.so": binary}, requires=[f"torch=={built_for}"])
    assert versions(resolve("torch", "ext", "--gpu", "9.0")) == {"torch": "2.7.1", "ext": "1"}


def test_it_says_why_newer_frameworks_were_passed_over(torch, release, places):
    torch("2.7.1"), torch("2.5.1"), release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    shown = abi_pin("resolve", "torch", "vision", *places).stdout.splitlines()
    assert shown[0].endswith("(passed over 1 that would not suit the other packages)")


def test_an_empty_file_of_requirements_gets_a_warning(places, tmp_path):
    (tmp_path / "r.txt").write_text("# nothing\n")
    assert "there is no requirement in" in abi_pin("resolve", "-r", tmp_path / "r.txt", *places).stderr


def test_it_says_which_requirement_to_relax(torch, release, places, resolve):
    torch("2.7.1"), torch("2.5.1")
    release("vision", "2.0", "2.7.1", ["torch==2.7.1"])
    release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    release("audio", "1.0", "2.5.1", ["torch==2.5.1"])
    shown = abi_pin("resolve", "torch==2.5.1", "vision==2.0", *places, status=1).stdout.splitlines()
    assert shown[0] == "torch and vision: nothing fits"
    assert shown[-2:] == ["  Relax torch==2.5.1: 2.7.1 would do", "  Or relax vision==2.0: 1.0 would do"]
    failed = resolve("torch>=2", "vision==2.0", "audio", status=1)
    assert row(failed, "audio")["relax"] == [{"requirement": "vision==2.0", "version": "1.0"}]
    release("video", "1.0", "2.7.1", ["torch==2.7.1"])
    assert (
        "  Leave out audio\n  Or leave out video"
        in abi_pin("resolve", "audio", "video", *places, status=1).stdout
    )


def test_an_old_framework_gets_the_numpy_that_it_was_built_for(torch, pure, resolve, empty):
    torch("2.2.2"), pure("numpy", "1.26.4"), pure("tool", "1.0", ["numpy"])
    empty.unpack(pure("numpy", "2.0.0"))
    (numpy,) = resolve("torch", "tool", "--install")["dependencies"]
    assert (numpy["version"], numpy["replaces"]) == ("1.26.4", "2.0.0")
    assert empty.run("import numpy; print(numpy.version)").stdout == "1.26.4\n"


def test_a_failed_import_undoes_the_framework_too(torch, links, resolve, empty):
    torch("2.7.1")
    make_wheel(
        links, "tool", "1.0", {"tool.py": "import os; os.abort()"}, requires=["torch"], tag="py3-none-any"
    )
    resolve("torch", "tool", "--install", status=1)
    assert not names_in(empty)


def test_against_a_recorded_build_whatever_is_installed(torch, release, links, make_venv, tmp_path):
    abi_pin("db", "add", torch("0.7.1", folder=tmp_path / "elsewhere"))
    release("vision", "2.0", "2.7.1", ["torch==2.7.1"])
    release("vision", "1.0", "0.7.1", ["torch==0.7.*"])
    arguments = ("resolve", "vision", "--no-index", "-f", links, "--python", make_venv("2.7.1").python)
    assert versions(report(*arguments, "--against", "torch==0.7.1", "--pin", tmp_path / "pins")) == {
        "vision": "1.0"
    }
    assert "# abi-pin: held torch==0.7.1" in (tmp_path / "pins").read_text()
    assert "torch 0.7.0 has no record" in report(*arguments, "--against", "torch==0.7.0")["assumptions"][0]
    assert (
        "--against names torch 0.7.1"
        in abi_pin(*arguments, "torch>1", "--against", "torch==0.7.1", status=1).stdout
    )
    assert "cannot go with --install" in refusal(*arguments, "--against", "torch==0.7.1", "--install")


def test_a_pin_file_for_another_python(torch, release, pure, places, resolve, tmp_path):
    torch("2.7.1", ["shim; python_version >= '3.13'"]), pure("shim", "1.0")
    machine = os.uname().machine
    wheel = release("vision", "1.0", "2.7.1", ["torch==2.7.1"], tag=f"cp313-cp313-linux_{machine}")
    release("vision", "2.0", "2.7.1", ["torch==2.7.1"], tag=f"cp39-cp39-linux_{machine}")
    other = ("torch", "vision", "--python-version", "3.13")
    assert versions(resolve(*other, "--pin", tmp_path / "pins")) == {"torch": "2.7.1", "vision": "1.0"}
    pins = (tmp_path / "pins").read_text()
    assert "shim==1.0" in pins and hashlib.sha256(wheel.read_bytes()).hexdigest() in pins
    assert "another Python" in refusal("resolve", *other, *places, "--install")
    assert "Wrote" in abi_pin("resolve", *other, *places, "--pin", tmp_path / "again").stderr


def test_a_requirements_file_with_its_places_constraints_and_markers(torch, release, pure, empty, tmp_path):
    torch("2.7.1"), torch("2.5.1"), pure("tool", "1.0")
    release("vision", "2.0", "2.7.1", ["torch==2.7.1"])
    release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    (tmp_path / "held.txt").write_text("torch<2.6\n")
    lines = "--no-index\n-f links\n-c held.txt\ntorch\nvision  # pictures\nabsent; python_version < '3'\n"
    (tmp_path / "r.txt").write_text(lines)
    found = report(
        "resolve", "tool", "-r", tmp_path / "r.txt", "--python", empty.python, "--pin", tmp_path / "pins"
    )
    assert versions(found) == {"tool": "1.0", "torch": "2.5.1", "vision": "1.0"}
    empty.uv("install", "--no-index", "-r", tmp_path / "pins")
    assert names_in(empty) == {"tool", "torch", "vision"}


def test_the_hashes_of_a_requirements_file_hold(pure, empty, links, tmp_path):
    older, _ = pure("tool", "1.0"), pure("tool", "2.0")
    (tmp_path / "r.txt").write_text(f"tool --hash=sha256:{hashlib.sha256(older.read_bytes()).hexdigest()}\n")
    arguments = ("resolve", "-r", tmp_path / "r.txt", "--python", empty.python)
    with Server() as server:
        for wheel in links.iterdir():
            server.publish(wheel)
        assert versions(report(*arguments, "-i", server.index)) == {"tool": "1.0"}
    assert "none of the hashes" in refusal(*arguments, "--no-index", "-f", links, status=3)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("torch\nnot a requirement\n", "r.txt, line 2"),
        ("-e .\n", "no editable install"),
        (None, "cannot read"),
    ],
)
def test_a_bad_requirements_file_is_named(content, words, places, tmp_path):
    if content:
        (tmp_path / "r.txt").write_text(content)
    assert words in refusal("resolve", "-r", tmp_path / "r.txt", *places)


def test_an_sdist_is_planned_and_then_built_against_the_chosen_framework(torch, links, resolve, empty):
    torch("2.7.1"), make_pure_sdist(links, "tool", "1.0", requires=["torch>=2"])
    assert row(resolve("torch", "tool"), "tool")["action"] == "build"
    resolve("torch", "tool", "--install")
    assert names_in(empty) == {"torch", "tool"}


def test_releases_that_each_want_another_build_in_vain_are_not_all_downloaded(torch, release, links, empty):
    abi_pin("db", "add", torch("2.7.1"), torch("2.5.1"))
    for number in range(1, 4):
        release("vision", f"{number}.0", "2.5.1", ["torch<2.6"])
    for minor in range(24):
        release("ops", f"1.{minor}", "2.7.1" if minor else "2.5.1", ["torch"])
    with Server() as server:
        for wheel in links.iterdir():
            server.publish(wheel)
        found = report(
            "resolve", "vision", "ops", "--allow-unproven", "-i", server.index, "--python", empty.python
        )
    assert versions(found) == {"vision": "3.0", "ops": "1.0", "torch": "2.5.1"}
    assert sum(name.startswith("ops") for name in server.downloaded) < 12


def test_a_missing_system_library_is_named_and_no_older_sdist_is_built(torch, toy, links, resolve, tmp_path):
    torch("2.13.0"), torch("2.7.1"), make_pure_sdist(links, "codec", "0.0.1")
    library = compile_library(tmp_path / "libmovies.so.9", "")
    binary = toy.extension(tmp_path / "_C.so", "2.7.1", arguments=[library])
    make_wheel(links, "codec", "1.0", {"codec/__init__.py": "from . import _C", "codec/_C.so": binary})
    assert "needs libmovies.so.9" in row(resolve("torch", "codec", status=1), "codec")["reason"]
    toy_build = next(
        each["id"] for each in report("db", "list", "--local")["builds"] if each["version"] == "2.7.1"
    )
    failed = resolve("codec", "--against", toy_build, status=1)
    assert "libmovies.so.9" in row(failed, "codec")["rejected"][0]["reason"]
