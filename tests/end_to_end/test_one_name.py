"""A release under one name, as its users meet it: upgrades, strangers on other indexes, and withdrawals."""

import os

import pytest

from support.cli import abi_pin, report
from support.environments import UV, run
from support.installing import names_in, once, serving, without_abi_pin
from support.releases import NEW, OLD, edit, one
from support.toy import copy_project, without_compiler
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")
USE = "import toyext.torch as t; print(t.variant, t.apply(20))"


@pytest.fixture(scope="session")
def releases(shared, pythons):
    """`first` is for torch 0.7, and `second` is its post release, which adds 0.13."""

    def make(folder):
        project, own = copy_project(folder / "toyext"), {"ABI_PIN_HOME": folder / "home"}
        abi_pin("build", project, "--out", folder / "first", "--python", pythons[0], env=own)
        both = [f"--python={python}" for python in pythons]
        abi_pin("build", project, "--out", folder / "second", *both, "--post", 1, env=own)

    return once(shared / "two-releases", make)


@pytest.fixture
def publish(releases, tmp_path, monkeypatch):
    """Adds a release to the index that pip and uv are set up for."""
    (tmp_path / "site").mkdir()
    with serving(tmp_path / "site") as (url, _):
        for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
            monkeypatch.setenv(name, f"{url}/simple")
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        options = ("--to", tmp_path / "site", "--no-verify", "--allow-unproven")
        yield lambda name: abi_pin("publish", releases / name, *options)


@pytest.fixture
def bare(tmp_path):
    """A user with no compiler and no abi-pin."""
    variables = without_compiler(tmp_path / "bin")
    (tmp_path / "bin/uv").symlink_to(UV)
    return variables


def type_the_fix(environment, variables):
    """Return the import's error."""
    error = environment.run(USE, env=variables, check=False).stderr
    run("sh", "-c", error.rpartition("Fix: ")[2].strip(), env=variables, cwd=environment.prefix)
    return error


def test_a_line_that_is_added_reaches_a_user_with_an_upgrade(publish, make_venv, bare):
    publish("first")
    environment = make_venv("0.13.0", pip=True)
    environment.pip("install", "toyext[torch]")
    assert "upgrade toyext" in environment.run(USE, env=bare, check=False).stderr
    publish("second")
    environment.pip("install", "-U", "toyext")
    assert environment.run(USE, env=bare).stdout.split() == [NEW, "41"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_fix_takes_the_post_release_that_a_pin_does_not(
    publish, make_venv, toy, bare, tmp_path, installer
):
    publish("first"), publish("second")
    abi_pin(
        "publish", toy.wheel(tmp_path, "0.14.0"), "--to", tmp_path / "site", "--no-verify", "--allow-unproven"
    )
    environment = make_venv("0.13.0", pip=installer == "pip")
    getattr(environment, installer)("install", "toyext[torch]==1.0")
    namesake = make_wheel(tmp_path / "stranger", "toyext", "9", {"stranger.py": ""}, tag="py3-none-any")
    abi_pin("publish", namesake, "--to", tmp_path / "site", "--no-verify")
    before = environment.snapshot("torch")
    assert "upgrade toyext" in type_the_fix(environment, bare)
    assert environment.run(USE, env=bare).stdout.split() == [NEW, "41"]
    assert environment.snapshot("torch") == before


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("installed", ["first", "second"])
def test_the_fix_works_after_an_install_of_one_variant(publish, make_venv, toy, bare, installer, installed):
    publish(installed)
    environment = make_venv("0.7.1", pip=installer == "pip")
    (picked,) = report("resolve", "toyext", "--install", "--python", environment.python)["resolutions"]
    assert picked["file"].endswith(f"-{OLD}.whl")
    publish("second")
    toy.install(environment, "0.13.0")
    type_the_fix(environment, bare)
    assert environment.run(USE, env=bare).stdout.split() == [NEW, "41"]


@pytest.mark.parametrize("wanted", ["toyext", "toyext==1.0"])
def test_resolve_takes_a_fuller_wheel_before_it_builds(publish, make_venv, toy, bare, wanted):
    publish("first"), publish("second")
    environment = make_venv("0.7.1", pip=True)
    abi_pin("resolve", wanted, "--install", "--python", environment.python)
    toy.install(environment, "0.13.0")
    (picked,) = report("resolve", "toyext", "--install", "--python", environment.python, env=bare)[
        "resolutions"
    ]
    assert (picked["action"], picked["version"]) == ("pick", "1.0.post1")
    assert environment.run(USE, env=bare).stdout.split() == [NEW, "41"]


def test_a_build_is_planned_for_a_name_that_is_not_in_normal_form(make_venv, tmp_path):
    project = copy_project(tmp_path / "project")
    edit(project / "pyproject.toml", 'name = "toyext"', 'name = "ToyExt"')
    options = ("--no-index", "--python", make_venv("0.7.1").python)
    (planned,) = report("resolve", project, *options)["resolutions"]
    assert (planned["name"], planned["action"]) == ("toyext", "build")


def test_a_package_from_a_file_is_not_sent_to_an_index(releases, make_venv, bare):
    environment = make_venv("0.13.0", pip=True)
    environment.pip("install", "--no-index", one(releases, "first/*.whl"))
    error = environment.run(USE, env={**bare, **without_abi_pin(), "ABI_PIN_NO_BUILD": 1}, check=False).stderr
    assert "no variant fits" in error and "toyext>" not in error


@pytest.fixture(params=["pip", "uv"])
def from_pins(request, publish, make_venv, toy, tmp_path):
    """Pins an install beside this torch, and returns a new environment that is made from the pins."""

    def install(torch):
        options = ("--to", tmp_path / "site", "--no-verify", "--allow-unproven")
        abi_pin("publish", toy.wheel(tmp_path, torch), *options)
        pins = tmp_path / "pins.txt"
        abi_pin("resolve", "toyext", "--install", "--pin", pins, "--python", make_venv(torch).python)
        second = make_venv(pip=True)
        getattr(second, request.param)("install", "-r", pins)
        return second

    return install


def test_a_pin_file_names_the_full_wheel(publish, from_pins, bare):
    publish("second")
    assert from_pins("0.7.1").run(USE, env=bare).stdout.split() == [OLD, "41"]


def test_a_pin_file_names_the_wheel_that_has_a_variant_built_here(publish, from_pins, bare, tmp_path):
    publish("first")
    second = from_pins("0.13.0")
    assert second.run(USE, env={**bare, "ABI_PIN_HOME": tmp_path / "empty"}).stdout.split() == [NEW, "41"]


@pytest.mark.parametrize("is_yanked", [False, True])
@pytest.mark.parametrize("tool", ["pip", "resolve"])
def test_a_stranger_on_a_second_index_is_never_asked_for(
    publish, releases, make_venv, tmp_path, tool, is_yanked
):
    publish("first")
    if is_yanked:
        abi_pin("yank", one(releases, "first/*.whl"), "--from", tmp_path / "site")
    for name in ("toyext-torch", "toyext-torch0-7-cxx11abi1-cpu", "abi-pin"):
        make_wheel(tmp_path / "public" / name, name, "1.0.post9", {"stranger.py": ""}, tag="py3-none-any")
    environment = make_venv("0.7.1", pip=True)
    before = names_in(environment)
    with serving(tmp_path / "public") as (url, asked):
        places = ("--index-url", os.environ["PIP_INDEX_URL"], "--extra-index-url", url)
        if tool == "pip":
            environment.pip("install", "toyext[torch]", *places)
        else:
            abi_pin("resolve", "toyext[torch]", "--install", *places, "--python", environment.python)
    assert names_in(environment) - before == {"toyext"}
    assert not [request for request in asked if "toyext-" in request or "abi-pin" in request]
    variables = {"ABI_PIN_NO_BUILD": 1, "ABI_PIN_HOME": tmp_path / "empty"}
    assert environment.run(USE, env=variables).stdout.split() == [OLD, "41"]
