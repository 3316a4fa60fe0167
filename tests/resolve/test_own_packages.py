"""Resolving a package that was built with abi-pin."""

import shutil

import pytest

from support.cli import abi_pin, refusal, report
from support.environments import run
from support.installing import names_in, serving, with_dependencies
from support.releases import metadata
from support.toy import without_compiler
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")
USE = "import toyext.torch as t; print(t.apply(20), t.variant)"
PREBUILT = {"ABI_PIN_NO_BUILD": "1", "ABI_PIN_HOME": "/dev/null/home"}


def resolve(venv, *arguments, **options):
    (resolution,) = report("resolve", *arguments, "--python", venv.python, **options)["resolutions"]
    return resolution


def reasons(resolution):
    return {each["candidate"]: each["reason"] for each in resolution["rejected"]}


@pytest.mark.parametrize(
    ("version", "label"),
    [
        ("2.5.1", "torch2.5.cxx11abi0.cpu"),
        ("2.5.0", "torch2.5.cxx11abi0.cpu"),
        ("2.13.0", "torch2.13.cxx11abi1.cpu"),
        ("2.14.1", "torch2.10.stable.cpu"),
    ],
)
def test_picks_the_variant_and_gives_a_reason_for_each_other(make_venv, wheelhouse, version, label):
    venv = make_venv(version)
    before = set(venv.site.iterdir())
    resolution = resolve(venv, "toyext", "--find-links", wheelhouse)
    assert (resolution["action"], resolution["variant"], resolution["version"]) == ("pick", label, "1.0")
    every = {"torch2.5.cxx11abi0.cpu", "torch2.13.cxx11abi1.cpu", "torch2.10.stable.cpu"}
    assert set(reasons(resolution)) == every - {label}
    assert set(venv.site.iterdir()) == before


def test_the_same_version_with_the_other_flag_is_built(make_venv, wheelhouse, home):
    resolution = resolve(make_venv("2.5.1", cxx11=True), "toyext", "--find-links", wheelhouse)
    assert (resolution["action"], resolution["variant"]) == ("build", "torch2.5.cxx11abi1.cpu")
    assert "pre-CXX11 ABI" in reasons(resolution)["torch2.5.cxx11abi0.cpu"]
    assert not list(home.rglob("*.so")), "a report must build nothing"


def test_a_variant_that_is_built_joins_the_published_ones(make_venv, wheelhouse):
    venv = make_venv("2.5.1", cxx11=True)
    resolve(venv, "toyext", "--find-links", wheelhouse, "--install")
    built = {path.parent.name for path in venv.site.glob("toyext.variants/*/*/*.so")}
    assert {"torch-torch2.5.cxx11abi1.cpu", "torch-torch2.13.cxx11abi1.cpu"} <= built


def test_no_build_says_which_frameworks_have_a_variant(make_venv, wheelhouse):
    resolution = resolve(make_venv("2.7.1"), "toyext", "--find-links", wheelhouse, "--no-build", status=1)
    assert (resolution["action"], resolution["variant"]) == ("none", None)
    assert {"torch 2.5", "torch 2.13"} <= set(resolution["would_work_with"])


def test_a_label_never_overrules_the_link_check(make_venv, wheelhouse, toy):
    venv = make_venv("2.5.1")
    shutil.copy(toy.tree("2.7.1", False) / "torch/lib/libtorch_cpu.so", venv.site / "torch/lib")
    resolution = resolve(venv, "toyext", "--find-links", wheelhouse)
    assert resolution["action"] == "build"
    assert "_ZN2at5scaleEl" in reasons(resolution)["torch2.5.cxx11abi0.cpu"]


@pytest.mark.parametrize(("version", "label"), [("2.5.1", "2.5.cxx11abi0"), ("2.14.1", "2.10.stable")])
def test_from_an_index_only_the_chosen_variant_is_downloaded(make_venv, wheelhouse, tmp_path, version, label):
    (folder := tmp_path / "simple/toyext").mkdir(parents=True)
    for wheel in wheelhouse.rglob("*.whl"):
        shutil.copy(wheel, folder)
        (folder / f"{wheel.name}.metadata").write_text(metadata(wheel))
    with serving(tmp_path) as (url, asked):
        resolution = resolve(make_venv(version), "toyext", "--index-url", f"{url}/simple")
    assert resolution["file"].endswith(f"-torch{label}.cpu.whl") and len(resolution["rejected"]) == 2
    assert {path.rpartition("/")[2] for path in asked if path.endswith(".whl")} == {resolution["file"]}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_install_picks_and_then_keeps(make_venv, wheelhouse, tmp_path, installer):
    venv = with_dependencies(make_venv("2.5.1"))
    if installer == "uv":
        shutil.rmtree(venv.site / "pip")
    torch = venv.snapshot("torch")
    arguments = ["toyext[torch]", "--find-links", wheelhouse, "--no-index", "--install"]
    assert resolve(venv, *arguments, env=without_compiler(tmp_path / "bin"))["action"] == "pick"
    assert (venv.site / "toyext-1.0.dist-info/INSTALLER").read_text().strip() == installer
    assert venv.run(USE, env=PREBUILT).stdout == "41 torch2.5.cxx11abi0.cpu\n"
    assert resolve(venv, *arguments)["action"] == "keep"
    assert resolve(venv, cwd=venv.prefix)["action"] == "keep", "with no argument: what is installed"
    assert venv.snapshot("torch") == torch
    assert "No problem" in abi_pin("doctor", "--python", venv.python, cwd=venv.prefix).stdout


def test_install_builds_from_the_shipped_sources_after_an_upgrade(make_venv, wheelhouse, toy, tmp_path):
    venv = with_dependencies(make_venv("2.5.1"))
    venv.uv("install", "--no-index", "--find-links", wheelhouse, "toyext[torch]")
    toy.install(venv, "2.7.1")

    bare = without_compiler(tmp_path / "bin")
    line = refusal(
        "resolve", "toyext", "--install", "--no-index", "--python", venv.python, env=bare, status=3
    )
    assert "no C++ compiler" in line
    assert "Fix:" in line

    assert resolve(venv, "toyext", "--install", "--no-index")["action"] == "build"
    assert venv.run(USE, env=PREBUILT).stdout == "41 torch2.7.cxx11abi1.cpu\n"
    assert {name for name in names_in(venv) if "toyext" in name} == {"toyext"}
    assert toy.install(venv, "2.13.0").run(USE, env=PREBUILT).stdout == "41 torch2.13.cxx11abi1.cpu\n"
    venv.pip("check")


def test_an_extra_installs_a_framework_that_has_a_variant(make_venv, wheelhouse, toy, links):
    for version in ("2.5.1", "2.13.0", "2.14.1"):
        toy.wheel(links, version)
    venv = with_dependencies(make_venv())
    places = ["--find-links", wheelhouse, "--find-links", links, "--no-index"]
    assert "toyext[torch]" in resolve(venv, "toyext", *places, status=1)["fix"]
    assert resolve(venv, "toyext[torch]", *places, "--install")["variant"] == "torch2.13.cxx11abi1.cpu"
    assert venv.run("import torch; print(torch.__version__)").stdout == "2.13.0\n"


def test_a_git_url_is_built_and_an_edit_is_noticed(make_venv, project):
    venv = with_dependencies(make_venv("2.7.1"))
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", "x"],
    ):
        run("git", *step, cwd=project)
    assert (
        resolve(venv, f"toyext[torch] @ git+file://{project}", "--install", "--no-index")["action"] == "build"
    )
    assert venv.run(USE, env=PREBUILT).stdout == "41 torch2.7.cxx11abi1.cpu\n"

    assert resolve(venv, cwd=project)["action"] == "keep"
    source = project / "native/core.c"
    source.write_text(source.read_text().replace("+ 1", "+ 1 + (value == 40 ? 0 : 5)"))
    assert resolve(venv, cwd=project)["action"] == "build"
    result = abi_pin("resolve", "--install", "--no-index", "--python", venv.python, cwd=project, status=3)
    assert "smoke test" in result.stderr
    assert venv.run(USE, env=PREBUILT).stdout == "41 torch2.7.cxx11abi1.cpu\n", "the working install stays"


def test_a_corrupt_wheel_is_named(make_venv, wheelhouse, tmp_path):
    copy = shutil.copytree(wheelhouse, tmp_path / "copy")
    (wheel,) = copy.glob("*.whl")
    wheel.write_bytes(wheel.read_bytes()[:900])
    python = make_venv("2.5.1").python
    assert wheel.name in refusal("resolve", "toyext", "--find-links", copy, "--python", python)
    assert wheel.name in refusal("resolve", wheel, "--python", python)


def test_unregistered_names_are_not_looked_up_on_the_configured_index(make_venv, tmp_path):
    make_wheel(tmp_path / "index/distcore", "distcore", "99", {}, tag="py3-none-any")
    venv = make_venv("2.5.1")
    with serving(tmp_path / "index") as (url, asked):
        assert (
            resolve(venv, "distcore", env={"PIP_INDEX_URL": url}, cwd=tmp_path, status=1)["action"] == "none"
        )
        assert not asked
        assert resolve(venv, "distcore", "--index-url", url, cwd=tmp_path)["version"] == "99"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["not a requirement!"], "is not a requirement"),
        (["./nowhere"], "no such folder"),
        (["gone-1.0-py3-none-any.whl"], "does not exist"),
        (["git+ext::sh"], "not a git URL"),
        (["x", "--find-links", "nowhere"], "no such folder"),
        (["x", "--pin", "nowhere/pins.txt"], "cannot write nowhere/pins.txt"),
        (["x", "--channel", "conda-forge"], "needs a conda environment"),
    ],
)
def test_bad_input_gets_one_line(make_venv, tmp_path, arguments, cause):
    assert cause in refusal("resolve", *arguments, "--python", make_venv().python, cwd=tmp_path)


def test_a_misspelt_extra_is_refused(make_venv, wheelhouse):
    line = refusal(
        "resolve", "toyext[troch]", "--find-links", wheelhouse, "--python", make_venv("2.5.1").python
    )
    assert "'troch'" in line
