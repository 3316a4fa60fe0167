"""What earlier releases built, cached and published still opens. Never regenerate the samples: add more.

0.1.0 made `v1/0.1.0` on x86_64 with CPython 3.11, from three projects. `toyext` is `support/toy_project`.
`scaler` has `builder = "pep517"` and one abi3 module. `ops` is the same with no `[tool.abi-pin]` table.

links/        The sdist of `ops`, and the tiny framework. The caches name its build-ids, which another
              compiler would not reproduce.
site/         `build` of `toyext` and `scaler` for 0.5.1 and 0.13.0, then `publish` of the wheels, and of
              `toyext`'s packed as conda packages. abi-pin's own wheel was left out.
stable/       From `build` of `toyext` with a stable variant, on 2.13.0.
team.abidb    `db export` of 0.5.1 and 0.13.0.
home.zip      `ABI_PIN_HOME` after these, on 0.9.0: `db add`, `resolve --install` of the three projects, an
              import, and `check ops --smoke`. `records.json` and `history.json` are what `db list --local`
              and `db history` then printed.
pins.txt      `resolve ops --pin` there. In it and in the receipt, the working folder was renamed `/sample`.

0.2.0 made `v1/0.2.0/site`: `build` of `toyext` for those two releases, and `publish` without abi-pin's wheel.

These tests use only the command line and `abi_pin.runtime`.
"""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import zstandard

from support.cli import abi_pin, report
from support.conda_packages import make_conda_package
from support.installing import names_in, serving, with_dependencies
from support.releases import edit
from support.toy import without_compiler
from support.wheels import make_wheel

SAMPLES = Path(__file__).with_name("v1") / "0.1.0"
SITE = SAMPLES / "site"
LABELS = {
    "0.5.1": "torch0.5.cxx11abi0.cpu",
    "0.9.0": "torch0.9.cxx11abi1.cpu",
    "0.13.0": "torch0.13.cxx11abi1.cpu",
}
PUBLISHED = ["0.5.1", "0.13.0"]
SITE_0_2 = SAMPLES.with_name("0.2.0") / "site"
USE = "import toyext.torch as t; print(t.variant, t.apply(20))"


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    for name in ("FIND_LINKS", "EXTRA_INDEX_URL", "CONSTRAINT"):
        monkeypatch.delenv(f"PIP_{name}", raising=False)


@pytest.fixture
def bare(tmp_path):
    """Variables under which there is no compiler, and none of this machine's pip configuration."""
    return {**without_compiler(tmp_path / "bin"), "PIP_CONFIG_FILE": "/dev/null"}


@pytest.fixture
def old_home(home):
    with zipfile.ZipFile(SAMPLES / "home.zip") as archive:
        archive.extractall(home)
    return home


@pytest.fixture
def framework(make_venv):
    return lambda version: make_venv().unpack(one(SAMPLES, f"links/torch-{version}-*"))


@pytest.fixture
def installed(framework):
    """The base and all-variants wheels of both projects, beside a release of the framework."""

    def make(version):
        environment = framework(version).with_loader()
        for name in ("toyext", "toyext-torch", "scaler", "scaler-torch"):
            environment.unpack(wheel(name))
        return environment

    return make


def one(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def wheel(name):
    return one(SITE / "simple" / name, "*.whl")


def assert_computes(environment, version, variables):
    assert environment.run(USE, env=variables).stdout == f"{LABELS[version]} 41\n"


def assert_healthy(environment, *options):
    found = report("doctor", "--python", environment.python, *options, cwd=environment.prefix)
    assert found["problems"] == found["warnings"] == []


def actions(environment, *arguments, **options):
    found = report("resolve", *arguments, "--python", environment.python, **options)
    return {each["name"]: each["action"] for each in found["resolutions"]}


def assert_includes(now, then):
    """All that was there is unchanged. Objects may have gained keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_includes(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_includes(*pair)
    else:
        assert now == then


@pytest.mark.parametrize("version", PUBLISHED)
def test_installed_wheels_compute_and_are_accepted(installed, bare, version):
    environment = installed(version)
    assert_computes(environment, version, bare)
    report("check", "toyext", "scaler", "--strict", "--python", environment.python)
    assert_healthy(environment)


def test_a_stable_variant_serves_a_later_framework(make_venv, bare):
    environment = make_venv("2.14.1").with_loader()
    for each in (SAMPLES / "stable").iterdir():
        environment.unpack(each)
    code = "import toyext.torch as t; print(t.variant, t.apply(20))"
    assert environment.run(code, env=bare).stdout == "torch2.10.stable.cpu 41\n"
    assert_healthy(environment)


def test_check_tells_which_files_fit(framework):
    python = framework("0.5.1").python
    fitting = [*SITE.glob("simple/*-torch0-5-*/*.whl"), one(SITE, "linux-64/*torch0_5*")]
    others = [*SITE.glob("simple/*-torch0-13-*/*.whl"), one(SITE, "linux-64/*torch0_13*")]
    for files, verdict, status in ((fitting, "compatible", 0), (others, "incompatible", 1)):
        found = report("check", *files, "--python", python, status=status)
        assert [each["verdict"] for each in found["targets"]] == [verdict] * 3


def test_the_shipped_sources_build_for_another_framework(installed, bare):
    environment = with_dependencies(installed("0.9.0"))
    assert environment.run("import toyext.torch as t; print(t.apply(20))").stdout == "41\n"
    assert_computes(environment, "0.9.0", bare)


def test_cached_variants_need_no_compiler(installed, old_home, bare):
    environment = installed("0.9.0")
    assert_computes(environment, "0.9.0", bare)
    code = "from abi_pin import runtime; print(runtime.select('toyext', 'torch').chosen.path)"
    assert Path(environment.run(code, env=bare).stdout.strip()).is_relative_to(old_home)
    assert_healthy(environment)


def test_an_old_receipt_does_not_mislead_an_import(installed, old_home, bare):
    environment, receipt = installed("0.13.0"), one(old_home, "receipts-v1/*")
    assert_computes(environment, "0.13.0", bare)
    for own in set(old_home.glob("receipts-v1/*")) - {receipt}:  # Their names depend on the environment.
        shutil.copyfile(receipt, own)
    assert_computes(environment, "0.13.0", bare)


def test_a_cached_wheel_serves_the_python_that_built_it(framework, old_home, bare):
    arguments = (framework("0.9.0"), "ops", "--no-index", "--find-links", SAMPLES / "links")
    if sys.version_info[:2] == (3, 11):
        assert actions(*arguments, env=bare) == {"ops": "pick"}
    assert actions(*arguments, env={"CXXFLAGS": "-O1"}) == {"ops": "build"}


def test_the_database_and_history_read_whole_before_and_after_a_write(framework, old_home):
    records, history = (json.loads((SAMPLES / f"{name}.json").read_text()) for name in ("records", "history"))
    assert_includes(report("db", "list", "--local"), records)
    assert_includes(report("db", "history"), history)
    report("db", "add", framework("0.5.1").python)
    assert_includes(report("db", "list", "torch==0.9.0"), records)
    assert_includes(report("db", "history"), history)
    assert [each["version"] for each in report("db", "which", "_ZN2at5scaleElb")["builds"]] == ["0.9.0"]


def test_a_recorded_smoke_test_is_still_evidence(framework, old_home, tmp_path):
    arguments = ("check", one(old_home, "wheels-v1/*/ops-*"), "--python", framework("0.9.0").python)

    def evidence(**options):
        (target,) = report(*arguments, **options)["targets"]
        return " ".join(each["detail"] for each in target["reasons"] if each["severity"] == "evidence")

    assert "smoke test" in evidence()
    assert "smoke test" not in evidence(env={"ABI_PIN_HOME": tmp_path / "empty"})


def test_the_pin_file(framework, old_home):
    pin = ("--pin", SAMPLES / "pins.txt")
    assert_healthy(framework("0.9.0").unpack(one(old_home, "wheels-v1/*/ops-*")), *pin)
    drifted = report("doctor", *pin, "--python", framework("0.13.0").python, status=1)
    assert {each["package"] for each in drifted["problems"]} == {"ops", "torch"}


@pytest.mark.parametrize("source", ["team.abidb", "site/abi-records"])
def test_exported_and_published_records(framework, make_venv, source):
    report("db", "merge", SAMPLES / source)
    assert {each["version"] for each in report("db", "list", "--local")["builds"]} == set(PUBLISHED)
    against = ("--against", "torch==0.5.1", "--python", make_venv().python)
    report("check", wheel("toyext-torch"), wheel("scaler-torch"), "--strict", *against)
    report("db", "verify", "--python", framework("0.13.0").python)


@pytest.mark.parametrize("version", PUBLISHED)
def test_resolve_installs_from_the_index_and_takes_nothing_of_a_strangers(framework, bare, version, tmp_path):
    make_wheel(tmp_path / "public/toyext-torch", "toyext-torch", "1.0.post9", {}, tag="py3-none-any")
    environment = with_dependencies(framework(version))
    with serving(SITE_0_2) as (url, _), serving(tmp_path / "public") as (other, asked):
        options = ("--install", "--no-build", "--index-url", f"{url}/simple", "--extra-index-url", other)
        assert actions(environment, "toyext[torch]", *options, env=bare) == {"toyext": "pick"}
    assert not any("toyext-torch" in request for request in asked)
    assert_computes(environment, version, bare)


@pytest.mark.parametrize("tool", [pytest.param("pip", marks=pytest.mark.slow), "uv", "resolve"])
def test_an_index_takes_a_release_under_one_name_and_its_users_upgrade(
    framework, project, bare, tmp_path, tool
):
    site = Path(shutil.copytree(SITE_0_2, tmp_path / "site"))
    environment, index = with_dependencies(framework("0.5.1")), ("--index-url", (site / "simple").as_uri())
    edit(project / "pyproject.toml", 'version = "1.0"', 'version = "1.1"')
    abi_pin("build", project, "--python", environment.python, "--out", tmp_path / "out")
    abi_pin("db", "add", environment.python)
    abi_pin("publish", tmp_path / "out", "--to", site)

    installer = environment.uv if tool == "uv" else environment.pip
    installer("install", "--no-cache-dir", "toyext[torch]==1.0", *index)
    assert_computes(environment, "0.5.1", bare)
    if tool == "resolve":
        assert actions(environment, "toyext[torch]>1", "--install", *index) == {"toyext": "pick"}
    else:
        installer("install", "--no-cache-dir", "toyext[torch]>1", *index)
        installer("uninstall", *(["--yes"] if tool == "pip" else []), "toyext-torch")
    assert {name for name in names_in(environment) if "toyext" in name} == {"toyext"}
    assert_computes(environment, "0.5.1", {**bare, "ABI_PIN_HOME": tmp_path / "empty"})
    environment.pip("check")


@pytest.mark.parametrize("named", ["toyext-torch", "toyext-torch0-5-cxx11abi0-cpu"])
def test_a_yank_there_withdraws_every_wheel_that_has_the_binary(tmp_path, named):
    site = Path(shutil.copytree(SITE_0_2, tmp_path / "site"))
    withdrawn = report("yank", one(site, f"simple/{named}/*.whl"), "--from", site)["files"]
    assert {each["file"] for each in withdrawn} == {path.name for path in site.glob("simple/toyext-*/*.whl")}


def test_publish_adds_to_the_index_and_the_channel_and_loses_nothing(framework, tmp_path):
    site = Path(shutil.copytree(SITE, tmp_path / "site"))
    before = listed(site)
    report("db", "merge", SAMPLES / "team.abidb")
    added = [
        make_wheel(tmp_path, "toyext", "0.1", {"toyext.py": ""}, tag="py3-none-any"),
        make_conda_package(tmp_path, "toyext", "0.1", {"share/toyext": ""}),
    ]
    report("publish", *added, *SITE.glob("simple/*/*.whl"), "--to", site, "--no-verify")

    after = listed(site)
    assert_includes(after, before)
    for index in ("simple/toyext/index.json", "simple/toyext/index.html"):
        assert set(after[index]) - set(before[index]) == {added[0].name}
    for index in ("linux-64/repodata.json", "linux-64/repodata.json.zst"):
        assert set(after[index]) - set(before[index]) == {added[1].name}
    for path in SITE.rglob("*"):
        if path.is_file() and (name := str(path.relative_to(SITE))) not in before:
            assert (site / name).read_bytes() == path.read_bytes(), name


def listed(site):
    """For each index file in a published place, its entries by name."""
    found = {}
    for path in site.glob("simple/**/index.html"):
        links = re.findall(r'<a href="([^"]+)"[^>]*>([^<]+)</a>', path.read_text())
        found[path] = {name: address for address, name in links}
    for path in site.glob("simple/*/index.json"):
        found[path] = {each["filename"]: each for each in json.loads(path.read_text())["files"]}
    path = site / "simple/index.json"
    found[path] = {each["name"]: each for each in json.loads(path.read_text())["projects"]}
    for path in site.glob("*/repodata.json*"):
        data = zstandard.decompress(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes()
        found[path] = json.loads(data)["packages.conda"]
    return {str(path.relative_to(site)): entries for path, entries in found.items()}
