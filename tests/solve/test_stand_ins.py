"""A release that installs, and does not do the job, is never a success."""

import pytest

from support.cli import report
from support.server import Server
from support.wheels import PLATFORM, make_pure_sdist, make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture
def resolve(links, make_venv):
    venv = make_venv("2.5.1")

    def call(*arguments, **options):
        return report("resolve", *arguments, "--no-index", "-f", links, "--python", venv.python, **options)

    call.venv = venv
    return call


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_a_release_that_only_reserves_the_name(resolve, release, links, kind):
    release("codec", "1.0", "2.13.0", ["torch==2.13.0"])
    if kind == "wheel":
        make_wheel(links, "codec", "0.0.1", {}, tag="py3-none-any")
    else:
        make_pure_sdist(links, "codec", "0.0.1")
    resolve("codec", "--install", status=1)
    assert "codec" not in resolve.venv.uv("freeze").stdout


def test_a_cutoff_date_does_not_make_an_empty_release_a_success(make_venv, release, links, monkeypatch):
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2021-01-01T00:00:00Z")
    venv, empty = make_venv("2.5.1"), make_wheel(links, "codec", "0.0.1", {}, tag="py3-none-any")
    with Server() as server:
        server.publish(empty, form="json", uploaded="2020-01-01T00:00:00Z")
        server.publish(release("codec", "1.0", "2.5.1"), form="json", uploaded="2022-01-01T00:00:00Z")
        found = report("resolve", "codec", "--index-url", server.index, "--python", venv.python, status=1)
    assert "no stand-in" in str(found)


def test_an_sdist_may_carry_its_sources_in_an_archive(resolve, release, links):
    """Only its build tells, and one that makes nothing is still no stand-in."""
    release("codec", "1.0", "2.13.0", ["torch==2.13.0"])
    make_pure_sdist(links, "codec", "0.9", more={"codec-cxx.tar.gz": ""})
    assert resolve("codec")["resolutions"][0]["action"] == "build"
    resolve("codec", "--install", status=1)
    assert "codec" not in resolve.venv.uv("freeze").stdout


def test_a_pure_twin_is_the_last_resort_and_is_said_to_be(resolve, release, links):
    release("quant", "2.0", "2.13.0", ["torch"])
    make_wheel(links, "quant", "2.0", {"quant.py": "x = 1"}, requires=["torch"], tag="py3-none-any")
    found = resolve("quant")
    assert found["resolutions"][0]["file"].endswith("-any.whl")
    assert "lacks the compiled code" in found["warnings"][0]["detail"]
    release("quant", "1.0", "2.5.1", ["torch==2.5.1"])
    resolve("quant", "--install")
    resolve.venv.run("import quant; assert quant.apply(20) == 41")


def test_a_release_whose_extra_asks_for_a_later_framework_gives_way(resolve, pure):
    newest = pure("models", "2.0", ['torch>=2.6; extra == "torch"'])
    pure("models", "1.0", ['torch>=2.1; extra == "torch"'])
    assert resolve("models")["resolutions"][0]["version"] == "1.0"
    report("check", newest, "--strict", "--python", resolve.venv.python)


def test_a_dependency_that_has_only_an_sdist_is_pinned(resolve, pure, links, make_venv, tmp_path):
    pure("app", "1.0", ["source"]), make_pure_sdist(links, "source", "1.0")
    resolve("app", "--pin", tmp_path / "pins.txt")
    assert "source==1.0" in (tmp_path / "pins.txt").read_text()
    other = make_venv("2.5.1")
    other.uv("install", "--no-index", "--require-hashes", "-r", tmp_path / "pins.txt")
    other.run("import app, source")


def test_a_release_whose_import_only_raises_is_refused_by_every_command(resolve, pure, links):
    files = {"comms/__init__.py": '"""Not here."""\nraise ImportError("see our own index")'}
    wheel = make_wheel(links, "comms", "0.0.1", files, tag="py3-none-any")
    pure("app", "1.0", ["comms"])
    resolve("comms", status=1), resolve("app", status=1)
    resolve.venv.uv("install", wheel)
    resolve.venv.run("import unittest; unittest.TestCase().assertRaises(ImportError, __import__, 'comms')")
    report("doctor", "--python", resolve.venv.python, status=1)
    guarded = {"comms/__init__.py": "import sys\nif sys.platform == 'other':\n    raise ImportError"}
    make_wheel(links, "comms", "0.0.2", guarded, tag="py3-none-any")
    resolve("comms", "--install")
    resolve.venv.run("import comms")
    report("doctor", "--python", resolve.venv.python)


def test_a_loose_tag_does_not_bring_back_a_release_from_before_this_python(resolve, release):
    release("graphs", "2.0", "2.13.0")
    release("graphs", "0.1", "2.5.1", ["torch==2.5.1"])
    assert resolve("graphs")["resolutions"][0]["version"] == "0.1"
    release("graphs", "1.0", "2.5.1", tag=PLATFORM.replace("py3-none", "cp36-cp36m"))
    resolve("graphs", status=1)
    assert resolve("graphs==0.1")["resolutions"][0]["version"] == "0.1"


def test_a_repair_keeps_the_name_that_the_user_imports(resolve, release, links, toy, tmp_path):
    venv, places = resolve.venv, ("--no-index", "-f", links, "--python", resolve.venv.python)
    venv.uv("install", "--no-deps", release("ops", "3.0", "2.13.0", ["torch==2.13.0"]))
    toy.extension(tmp_path / "_C.so", "2.5.1")
    renamed = {"new_ops/__init__.py": "", "new_ops/_C.so": tmp_path / "_C.so"}
    make_wheel(links, "ops", "2.0", renamed, requires=["torch==2.5.1"])
    refused = report("doctor", "--fix", "--yes", *places, status=1)
    assert "no module ops" in str(refused)
    assert "ops-3.0" in venv.uv("freeze").stdout
    release("ops", "1.0", "2.5.1", ["torch==2.5.1"])
    report("doctor", "--fix", "--yes", *places)
    venv.run("import ops; assert ops.apply(20) == 41")
    resolve("ops==2.0", "--install")
    venv.run("import new_ops")
