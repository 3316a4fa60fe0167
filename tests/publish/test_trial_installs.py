"""What `publish` proves before it uploads anything."""

import os
import shutil
from pathlib import Path

import pytest

from abi_pin.core.environment import Environment
from abi_pin.core.processes import silent
from abi_pin.indexes.installer import Installer, create_environment
from abi_pin.indexes.places import Places
from abi_pin.publish.environment_copy import as_if_installed, link_the_rest
from abi_pin.publish.stores import open_store
from support.cli import abi_pin, refusal, report
from support.environments import UV, Venv
from support.releases import NEW, OLD, edit, one, slim
from support.wheels import make_wheel


@pytest.fixture(autouse=True)
def others(tmp_path, monkeypatch):
    """The index that has everybody else's packages."""
    wheel = make_wheel(tmp_path / "others-wheels", "helper", "1", {"helper.py": ""}, tag="py3-none-any")
    abi_pin("publish", wheel, "--to", tmp_path / "others", "--no-verify")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, (tmp_path / "others/simple").as_uri())


def plain(folder, *requires, code=""):
    return make_wheel(folder, "plain", "1", {"plain.py": code}, tag="py3-none-any", requires=requires)


@pytest.mark.parametrize(
    ("requires", "variables", "status"),
    [
        (["helper", "torch>=2.5"], {}, 0),
        (["helper>=2"], {}, 1),
        (["packaging"], {}, 1),  # abi-pin's own environment has it.
        ([], {"PIP_NO_INDEX": "1"}, 0),
    ],
)
def test_a_clean_environment_must_find_every_requirement(place, tmp_path, requires, variables, status):
    said = abi_pin("publish", plain(tmp_path, *requires), "--to", place, env=variables, status=status).stderr
    assert ("nothing was published, since a clean environment cannot install plain==1" in said) == bool(
        status
    )
    assert open_store(place).has("simple/plain/plain-1-py3-none-any.whl") != bool(status)


def test_an_index_that_is_down_stops_the_trial_unless_it_is_skipped(tmp_path):
    down = (tmp_path / "unmounted").as_uri()
    words = ("publish", plain(tmp_path / "dist"), "--to", tmp_path / "site")
    variables = {"PIP_EXTRA_INDEX_URL": down, "UV_EXTRA_INDEX_URL": down}
    assert "--skip-index" in report(*words, env=variables, status=3)["error"]["fix"]
    assert report(*words, "--skip-index", down, env=variables)["verified"]


def test_a_dry_run_tries_too_and_writes_nothing(make_venv, tmp_path):
    options = ("--to", tmp_path / "site", "--dry-run")
    assert "cannot install" in abi_pin("publish", plain(tmp_path, "mistyped"), *options, status=1).stderr
    found = report("publish", plain(tmp_path, "helper"), *options, "--python", make_venv().python)
    assert found["verified"] and not found["published"] and not (tmp_path / "site").exists()


@pytest.mark.parametrize("has_pip", [True, False])
@pytest.mark.parametrize("requirement", ["source", "middle", "source @ ADDRESS"])
def test_nobodys_sdist_is_built(make_venv, tmp_path, requirement, has_pip):
    (folder := tmp_path / "source-1").mkdir()
    (folder / "PKG-INFO").write_text("Metadata-Version: 2.1\nName: source\nVersion: 1\n")
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]'
    )
    (folder / "b.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    sdist = Path(shutil.make_archive(folder, "gztar", tmp_path, folder.name))
    middle = make_wheel(tmp_path, "middle", "1", {}, tag="py3-none-any", requires=["source"])
    abi_pin("publish", sdist, middle, "--to", tmp_path / "others", "--no-verify")
    wheel = plain(tmp_path, requirement.replace("ADDRESS", sdist.as_uri()))
    said = abi_pin(
        "publish", wheel, "--to", tmp_path / "site", "--python", make_venv(pip=has_pip).python
    ).stderr
    assert ("would build source" if "@" in requirement else "installs and imports") in said
    assert not (tmp_path / "ran").exists()


def test_neither_the_installer_nor_an_import_sees_a_key(make_venv, tmp_path):
    spy = (
        f"import os; open({str(tmp_path / 'seen')!r}, 'a').write(repr(os.environ) + os.path.expanduser('~'))"
    )
    environment = make_venv(pip=True)
    keys = dict.fromkeys(("AWS_SECRET_ACCESS_KEY", "TWINE_PASSWORD", "QUETZ_API_KEY"), "made-up-key")
    arguments = (
        "publish",
        plain(tmp_path, code=spy),
        "--to",
        tmp_path / "site",
        "--python",
        environment.python,
    )
    abi_pin(*arguments, env={**keys, "ANY_TOKEN": "made-up-key"})
    seen = (tmp_path / "seen").read_text()
    assert "made-up-key" not in seen and not seen.endswith(str(Path.home()))

    (tmp_path / "seen").unlink()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uv").write_text(f'#!/bin/sh\nenv >> {tmp_path / "seen"}\nexec {UV} "$@"\n')
    (tmp_path / "bin/uv").chmod(0o755)
    variables = {**keys, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    abi_pin(
        "publish", plain(tmp_path), "--to", tmp_path / "again", "--python", make_venv().python, env=variables
    )
    assert "made-up-key" not in (tmp_path / "seen").read_text()


def test_each_extra_is_tried(dist, project, pythons, tmp_path):
    edit(project / "pyproject.toml", '["torch"]', '["torch", "helper>=2"]')
    abi_pin("build", project, "--python", pythons[0], "--out", tmp_path / "out")
    said = abi_pin("publish", tmp_path / "out", "--to", tmp_path / "site", status=1).stderr
    assert "cannot install toyext[torch]==1.0" in said and "helper>=2" in said


def test_a_wheel_for_another_python_is_not_tried_and_that_is_said(tmp_path):
    wheel = make_wheel(tmp_path, "plain", "1", {}, tag="cp39-cp39-linux_x86_64", requires=["helper>=2"])
    assert "no install is tried of plain" in abi_pin("publish", wheel, "--to", tmp_path / "site").stderr


@pytest.mark.parametrize("has_pip", [pytest.param(True, marks=pytest.mark.slow), False])
def test_it_is_installed_and_imported_in_a_copy(dist, place, make_venv, has_pip):
    environment = make_venv("0.13.0", pip=has_pip)
    before = environment.contents()
    said = abi_pin("publish", dist, "--to", place, "--python", environment.python).stderr
    assert f"toyext[torch]==1.0 installs and imports, with core-generic, torch-{NEW}" in said
    assert environment.contents() == before


@pytest.mark.parametrize("has_pip", [True, False])
def test_a_namesake_on_another_index_is_named_and_never_run(dist, make_venv, tmp_path, has_pip):
    files = {"toyext/__init__.py": "raise SystemExit('a stranger')"}
    wheel = make_wheel(tmp_path / "strangers", "toyext", "1.0", files)
    abi_pin("publish", wheel, "--to", tmp_path / "others", "--no-verify")
    python = make_venv("0.13.0", pip=has_pip).python
    said = abi_pin("publish", dist, "--to", tmp_path / "site", "--python", python).stderr
    assert "warning: another toyext-1.0" in said and f"with core-generic, torch-{NEW}" in said


def test_no_variant_that_is_installed_or_cached_hides_one_that_is_not_published(
    dist, project, pythons, make_venv, tmp_path
):
    abi_pin("build", project, "--python", pythons[1], "--out", tmp_path / "out")
    environment = make_venv("0.7.1").unpack(slim(dist, OLD))
    environment.run("import toyext.torch")
    arguments = ("publish", tmp_path / "out", "--to", tmp_path / "site", "--python", environment.python)
    assert "its import failed" in abi_pin(*arguments, status=1).stderr


def test_an_import_that_fails_is_reported(make_venv, tmp_path):
    arguments = ("publish", plain(tmp_path, code="import helper"), "--to", tmp_path / "site", "--python")
    assert "No module named 'helper'" in abi_pin(*arguments, make_venv().python, status=1).stderr
    complete = make_venv().unpack(one(tmp_path, "others-wheels/*.whl"))
    assert report(*arguments, complete.python)["verified"]


def test_an_environment_that_can_prove_nothing_is_no_success(dist, packages, make_venv, tmp_path):
    options = ("--to", tmp_path / "site", "--python", make_venv().python)
    assert "cannot go with" in refusal("publish", dist, *options, "--no-verify")
    assert "no conda environment" in refusal("publish", packages, *options)
    assert not (tmp_path / "site").exists()
    assert "nothing that was given is for" in abi_pin("publish", dist, *options, status=1).stderr


def test_a_copy_shares_a_namespace_and_keeps_nothing_of_a_package_that_was_upgraded(make_venv, tmp_path):
    def wheel(name, version, *paths):
        return make_wheel(tmp_path / "wheels", name, version, dict.fromkeys(paths, ""), tag="py3-none-any")

    venv = make_venv(pip=True).unpack(wheel("a", "1", "space/a/old.py")).unpack(wheel("b", "1", "space/b.py"))
    wheel("a", "2", "space/a/new.py")
    before, original = venv.contents(), Environment.locate(venv.python)
    copy = create_environment(str(tmp_path / "copy"), original.python)
    with as_if_installed(copy, {"a": "1", "b": "1"}):
        Installer(copy, Places(find_links=[str(tmp_path / "wheels")]), silent, original).install(["a>1", "b"])
    link_the_rest(original, copy, ())
    site = Venv(copy.prefix).site
    assert sorted(str(path.relative_to(site)) for path in site.glob("space/**/*.py")) == [
        "space/a/new.py",
        "space/b.py",
    ]
    assert (site / "space/b.py").is_symlink() and venv.contents() == before
