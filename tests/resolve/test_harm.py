"""A plan is judged as the environment that it would make, and only for what it brings in."""

import json

import pytest

from support.cli import abi_pin, refusal, report
from support.server import Server
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture
def install(links):
    """A refusal must leave every file as it was."""

    def call(venv, *asked, status=0):
        before = venv.contents()
        words = ("--install", "--no-index", "-f", links, "--python", venv.python)
        data = report("resolve", *asked, *words, status=status)
        assert data["installed"] == (status == 0)
        assert status == 0 or venv.contents() == before
        return data

    return call


@pytest.fixture
def have(tmp_path):
    def put(venv, name, version, files=None, requires=()):
        files = {f"{name}.py": ""} if files is None else files
        venv.unpack(make_wheel(tmp_path / "had", name, version, files, requires=requires))

    return put


def versions(data):
    return {each["name"]: each["version"] for each in (*data["resolutions"], *data["dependencies"])}


def why(data):
    return json.dumps(data["resolutions"])


@pytest.mark.parametrize("asked", ["comm-cu12", "app"])
def test_another_packages_files_are_not_overwritten(make_venv, links, have, pure, install, asked):
    venv = make_venv()
    have(venv, "comm-cu13", "1.0", {"vendor/comm/a.py": "13", "vendor/comm/b.h": "13", "vendor/same.h": ""})
    files = {"vendor/comm/a.py": "12", "vendor/comm/b.h": "12", "vendor/same.h": ""}
    wheel = make_wheel(links, "comm-cu12", "1.0", files, tag="py3-none-any")
    pure("app", "1.0", ["comm-cu12"])
    assert "would overwrite 2 files of comm-cu13 1.0" in why(install(venv, asked, status=1))
    shown = abi_pin("check", wheel, "--python", venv.python, status=1).stdout
    assert "vendor/comm/a.py\n" in shown
    assert "vendor/comm/b.h\n" in shown


def test_two_new_wheels_may_not_overwrite_each_other(make_venv, links, install):
    for name in ("vision", "vision-headless"):
        make_wheel(links, name, "1.0", {"cv/__init__.py": f"# {name}"})
    assert "would overwrite 1 file" in why(install(make_venv(), "vision", "vision-headless", status=1))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"lib/same.py": "1"}, {"lib/same.py": "1"}),
        ({"tests/__init__.py": "1"}, {"tests/__init__.py": "2"}),
        ({"LICENSE": "1"}, {"LICENSE": "2"}),
        (
            {"ns/__init__.py": "# a", "ns/a/__init__.py": ""},
            {"ns/__init__.py": "# b", "ns/b/__init__.py": ""},
        ),
    ],
)
def test_a_harmless_overlap_is_a_warning(make_venv, links, have, install, theirs, ours):
    venv = make_venv()
    have(venv, "old", "1.0", theirs)
    make_wheel(links, "new", "1.0", ours)
    (warning,) = install(venv, "new")["warnings"]
    assert warning["package"] == "new"
    assert "old 1.0" in warning["detail"]


def test_another_packages_command_is_a_warning(make_venv, links, install):
    venv = make_venv()
    for name in ("first", "second"):
        script = {f"{name}-1.0.dist-info/entry_points.txt": f"[console_scripts]\ntool = {name}:main\n"}
        make_wheel(links, name, "1.0", {f"{name}.py": "", **script})
    assert install(venv, "first")["warnings"] == []
    assert "replaces 1 command of first 1.0" in install(venv, "second")["warnings"][0]["detail"]


@pytest.mark.parametrize(("last", "status"), [("headless", 0), ("full", 1)])
def test_an_overlap_from_before_refuses_only_while_the_other_has_its_file(
    make_venv, links, have, install, last, status
):
    venv = make_venv()
    for name in sorted(["full", "headless"], key=last.__eq__):
        have(venv, name, "1.0", {"cv/__init__.py": f"# {name}"})
    make_wheel(links, "headless", "2.0", {"cv/__init__.py": "# headless 2"})
    install(venv, "headless>=2", status=status)


def test_what_the_framework_pins_through_an_extra_is_held(make_venv, have, pure, install):
    venv = make_venv("2.13.0")
    (metadata,) = venv.site.glob("torch-*.dist-info/METADATA")
    metadata.write_text(metadata.read_text() + "Requires-Dist: toolkit[blas]==13.0.1\n")
    have(venv, "toolkit", "13.0.1", requires=["blas==13.0.2.*; extra == 'blas'"])
    have(venv, "blas", "13.0.2.1")
    pure("blas", "13.0.3.1")
    pure("app", "2.0", ["blas>=13.0.3"]), pure("app", "1.0", ["blas"])
    assert "torch's toolkit requires blas==13.0.2.*" in why(install(venv, "app>=2", status=1))
    assert versions(install(venv, "app")) == {"app": "1.0"}


def test_what_other_packages_require_is_held(make_venv, have, pure, install):
    venv = make_venv()
    have(venv, "arrays", "1.5")
    have(venv, "plots", "1.0", requires=["arrays<2"])
    pure("arrays", "2.0"), pure("arrays", "1.9")
    pure("app", "2.0", ["arrays>=2"]), pure("app", "1.0", ["arrays>=1.8"])
    assert "the installed plots 1.0 requires arrays<2" in why(install(venv, "app>=2", status=1))
    assert versions(install(venv, "app")) == {"app": "1.0", "arrays": "1.9"}
    pure("plots", "2.0", ["arrays"])
    assert versions(install(venv, "app>=2", "plots>=2"))["arrays"] == "2.0"


def test_what_conda_packages_require_is_held(make_venv, have, pure, install):
    venv = make_venv()
    have(venv, "arrays", "1.5")
    (venv.site / "arrays-1.5.dist-info/INSTALLER").write_text("conda")
    (venv.prefix / "conda-meta").mkdir()
    for name, depends in (("arrays", []), ("solver", ["arrays >=1.2,<2.0a0"])):
        record = {"name": name, "version": "1.5", "depends": depends}
        (venv.prefix / f"conda-meta/{name}-1.5-0.json").write_text(json.dumps(record))
    pure("arrays", "2.0"), pure("arrays", "1.9")
    assert "conda's solver 1.5 requires arrays" in why(install(venv, "arrays>=2", status=1))
    data = install(venv, "arrays>=1.6")
    assert versions(data) == {"arrays": "1.9"}
    assert "conda's arrays 1.5" in data["warnings"][0]["detail"]


def test_an_egg_has_files_and_requirements_too(make_venv, links, have, pure, install):
    venv = make_venv()
    have(venv, "arrays", "1.0")
    (info := venv.site / "plots-1.0-py3.11.egg-info").mkdir()
    (info / "PKG-INFO").write_text("Name: plots\nVersion: 1.0\n")
    (info / "requires.txt").write_text("arrays<2\n\n[more]\narrays<1\n")
    (venv.site / "plots.py").write_text("theirs = 1")
    pure("arrays", "2.0"), make_wheel(links, "other", "1.0", {"plots.py": ""})
    assert "plots 1.0 requires arrays<2" in why(install(venv, "arrays>=2", status=1))
    assert "would overwrite 1 file of plots" in why(install(venv, "other", status=1))


def test_a_dependency_by_address_replaces_another_release(make_venv, have, pure, tmp_path, install):
    venv = make_venv()
    have(venv, "lib", "1.0")
    pure("app", "1.0", [f"lib @ {pure('lib', '2.0', folder=tmp_path / 'apart').as_uri()}"])
    assert versions(install(venv, "app")) == {"app": "1.0", "lib": "2.0"}
    assert versions(install(venv, "app")) == {"app": "1.0"}


def test_a_conflict_from_before_is_not_this_plans(make_venv, have, pure, install):
    venv = make_venv()
    have(venv, "arrays", "2.0")
    have(venv, "plots", "1.0", requires=["arrays<2", "absent"])
    pure("arrays", "2.1")
    assert install(venv, "arrays>2")["warnings"] == []


def test_a_pin_on_another_patch_is_a_warning(make_venv, have, pure, install):
    venv = make_venv()
    have(venv, "arrays", "1.5.0")
    have(venv, "plots", "1.0", requires=["arrays==1.5.0"])
    pure("arrays", "1.5.1"), pure("arrays", "1.6.0")
    data = install(venv, "arrays>1.5.0")
    assert versions(data) == {"arrays": "1.5.1"}
    assert "plots 1.0 requires arrays==1.5.0" in data["warnings"][0]["detail"]


def test_a_framework_does_not_stay_when_the_rest_fails(make_venv, toy, links, release, install):
    toy.wheel(links, "2.13.0")
    assert "was not found" in why(install(make_venv(), "torch", "vision", status=1))
    release("vision", "1.0", "2.5.1", ["torch==2.5.1"])
    assert "requires torch==2.5.1" in why(install(make_venv(), "torch", "vision", status=1))


def test_a_bound_in_an_extra_counts(make_venv, pure, install):
    pure("models", "2.0", ["torch>=2.6; extra == 'torch'"])
    pure("models", "1.0", ["torch>=2.2; extra == 'torch'"])
    assert versions(install(make_venv("2.5.1"), "models[torch]")) == {"models": "1.0"}


@pytest.mark.parametrize("name", ["requirements.txt", "./requirements-dev.txt", "uv.lock"])
def test_a_list_of_requirements_is_no_package(make_venv, name):
    assert "lists packages" in refusal("resolve", name, "--python", make_venv().python)


def test_an_unsatisfiable_set_names_its_conflict(make_venv, pure, install):
    for version in range(1, 9):
        for name in "abcdef":
            pure(name, f"{version}.0")
        pure("left", f"{version}.0", ["shared<2"]), pure("right", f"{version}.0", ["shared>=2"])
    pure("shared", "1.0"), pure("shared", "2.0")
    reason = why(install(make_venv(), *"abcdef", "left", "right", status=1))
    assert "requires shared<2" in reason
    assert "requires shared>=2" in reason


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_secrets_in_a_frameworks_address_stay_there(make_venv, toy, tmp_path, home, tool):
    venv = make_venv(pip=tool == "pip")
    with Server(login="me:s3cret") as server:
        path = server.publish(toy.wheel(tmp_path, "2.5.1"))
        url = f"http://me:s3cret@{server.host}{path}?token=t0ken"
        words = ("--python", venv.python)
        runs = [abi_pin("resolve", url, "--install", "--json", "--debug", "--no-index", *words)]
        runs += [abi_pin("check", url.replace("torch-", "other-"), *words, status=None)]
    assert venv.run("import torch; print(torch.__version__)").stdout == "2.5.1\n"
    stored = [
        each.read_text(errors="replace")
        for place in (home, venv.site)
        for each in place.rglob("*")
        if each.is_file()
    ]
    for text in (*(each.stdout + each.stderr for each in runs), *stored):
        assert "s3cret" not in text
        assert "t0ken" not in text


def test_an_empty_placeholder_is_a_warning_and_a_metapackage_is_not(make_venv, links, pure):
    make_wheel(links, "kernels", "0.0.0", {}, tag="py3-none-any")
    make_wheel(links, "bundle", "0.0.1", {}, requires=["kernels"], tag="py3-none-any")
    pure("app", "1.0", ["bundle"])
    with Server() as server:
        for wheel in links.iterdir():
            server.publish(wheel)
        data = report("resolve", "app", "--index-url", server.index, "--python", make_venv().python)
    assert [(each["package"], each["kind"]) for each in data["warnings"]] == [("kernels", "not-built")]


@pytest.mark.parametrize(("driver", "warned"), [("535", [("nvidia-cuda-runtime", "driver")]), ("580", [])])
def test_cuda_wheels_that_the_driver_cannot_run_are_a_warning(make_venv, pure, install, driver, warned):
    pure("nvidia-cuda-runtime", "13.0.1")
    pure("app", "1.0", ["nvidia-cuda-runtime"])
    data = install(make_venv(), "app", "--driver", driver)
    assert [(each["package"], each["kind"]) for each in data["warnings"]] == warned
