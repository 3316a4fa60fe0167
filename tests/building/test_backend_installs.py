import sys
import tarfile

import pytest
import tomli

from abi_pin.building.repacking import own_wheel
from support.cli import refusal
from support.environments import run
from support.releases import NEW, OLD, edit, one, payload, tree
from support.toy import without_compiler

USE = "import toyext.torch as t; print(t.variant, t.apply(20))"
NO_BUILD = {"ABI_PIN_NO_BUILD": "1"}


@pytest.fixture
def links(dist, monkeypatch, home):
    """An empty build cache, and a release that is all there is to install from."""
    monkeypatch.setenv("ABI_PIN_HOME", str(home))
    return ("--no-index", "--find-links", dist)


def hook(folder, name, out, *settings, **options):
    code = f"from abi_pin import backend; print(backend.{name}({str(out)!r}, *{settings!r}))"
    out.mkdir(exist_ok=True)
    return run(sys.executable, "-c", code, cwd=folder, **options)


def unpacked(sdist, folder):
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, filter="data")
    return folder / sdist.name.removesuffix(".tar.gz")


def test_pip_builds_for_the_first_environment_and_its_cached_wheel_harms_no_other(links, make_venv, tmp_path):
    arguments = (
        "install",
        "-v",
        "toyext[torch]",
        "--no-binary",
        "toyext",
        "--cache-dir",
        tmp_path / "cache",
    )
    first, second = (make_venv(version, pip=True) for version in ("0.7.1", "0.13.0"))
    before = [each.snapshot("torch") for each in (first, second)]
    assert f"smoke-testing {OLD}" in first.pip(*arguments, *links).stderr
    assert "Using cached toyext-1.0" in second.pip(*arguments, *links).stdout
    assert list(first.site.glob(f"toyext.variants/toyext/torch-{OLD}/*.so"))
    assert first.run(USE, env=NO_BUILD).stdout.split() == [OLD, "41"]
    assert second.run(USE).stdout.split() == [NEW, "41"]
    assert [each.snapshot("torch") for each in (first, second)] == before


def test_uv_hides_the_target_so_the_loader_chooses(links, make_venv, tmp_path):
    arguments = (
        "-v",
        "toyext[torch]",
        "--no-binary",
        "toyext",
        "--cache-dir",
        tmp_path / "cache",
        *links,
    )
    for version, label in (("0.7.1", OLD), ("0.13.0", NEW)):
        environment = make_venv(version, pip=True)
        before = environment.snapshot("torch")
        said = environment.uv("install", *arguments).stderr
        assert ("will choose or build its torch component at import" in said) == (
            label == OLD
        )  # Then cached.
        assert environment.run(USE).stdout.split() == [label, "41"]
        assert environment.snapshot("torch") == before


def test_the_build_fails_when_the_variant_cannot_be_made(dist, pythons, tmp_path, home):
    source, target = unpacked(dist / "toyext-1.0.tar.gz", tmp_path), {"python": str(pythons[0])}
    bare = {**without_compiler(tmp_path / "bin"), "ABI_PIN_HOME": home}
    result = hook(source, "build_wheel", tmp_path / "out", target, check=False, env=bare)
    assert result.returncode == 1 and "no C compiler is installed. Fix:" in result.stderr
    edit(source / "native/adapter.cc", "at::scale(value)", "at::scale(value) + 1")
    result = hook(source, "build_wheel", tmp_path / "out", target, check=False, env={"ABI_PIN_HOME": home})
    assert result.returncode == 1 and "smoke test" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr and not tree(tmp_path / "out")


def test_a_variant_in_the_cache_is_not_built_again(dist, pythons, tmp_path):
    source = unpacked(dist / "toyext-1.0.tar.gz", tmp_path)
    result = hook(source, "build_wheel", tmp_path / "out", {"python": str(pythons[1])})
    assert "building" not in result.stderr and f"smoke-testing {NEW}" in result.stderr
    assert payload(one(tmp_path / "out", "*")).items() < payload(one(dist, "*.whl")).items()


def test_the_sdist_builds_with_nothing_but_python(dist, project, make_venv, tmp_path):
    hook(project, "build_sdist", out := tmp_path / "out")
    assert tree(out).items() < tree(dist).items()
    source, bare = unpacked(one(out, "*"), tmp_path), make_venv("0.7.1")
    assert tomli.loads((source / "pyproject.toml").read_text())["build-system"]["requires"] == [
        "tomli>=2; python_version < '3.11'"
    ]
    code = "import sys; sys.path.insert(0, '_abi_pin_backend'); from abi_pin import backend as b\n"
    (again := tmp_path / "again").mkdir()
    bare.run(f"{code}b.build_sdist({str(again)!r}); b.build_wheel({str(again)!r})", cwd=source)
    assert one(again, "*.tar.gz").read_bytes() == one(out, "*").read_bytes()
    assert payload(one(again, "*.whl")).items() < payload(one(dist, "*.whl")).items()


def test_a_table_that_cannot_be_rewritten_is_refused_before_any_build(project, pythons, tmp_path):
    table = '[build-system]\nrequires = ["abi-pin"]\nbuild-backend = "abi_pin.backend"'
    edit(project / "pyproject.toml", table, 'build-system.requires = ["abi-pin"]')
    assert "on a line of its own" in refusal(
        "build", project, "--python", pythons[0], "--out", tmp_path / "out"
    )


def test_a_checkout_needs_no_other_wheel(dist, project, make_venv, tmp_path):
    environment = make_venv("0.7.1")
    hook(project, "build_wheel", tmp_path / "out", {"python": str(environment.python)})
    wheel = one(tmp_path / "out", "*")
    variables = {**NO_BUILD, "ABI_PIN_HOME": tmp_path / "empty"}
    assert environment.unpack(wheel).run(USE, env=variables).stdout.split() == [OLD, "41"]


def test_an_editable_install_follows_the_sources(links, build_requirements, project, make_venv, tmp_path):
    environment = make_venv("0.7.1", pip=True)
    own_wheel().write(tmp_path)
    environment.uv(
        "install", "--no-cache", "-e", f"{project}[torch]", *links, "-f", build_requirements, "-f", tmp_path
    )
    assert environment.run(USE).stdout.split() == [OLD, "41"]
    edit(project / "native/core.c", "+ 1", "+ 2")
    assert environment.run(USE).stdout.split() == [OLD, "42"]


def test_an_operation_is_not_tried_before_the_dependencies_are_there(project, pythons, tmp_path):
    edit(project / "pyproject.toml", "dependencies = []", 'dependencies = ["yet-to-come"]')
    edit(project / "src/toyext/__init__.py", "try:", "import yet_to_come\ntry:")
    assert (
        f"loading {OLD}" in hook(project, "build_wheel", tmp_path / "out", {"python": str(pythons[0])}).stderr
    )
