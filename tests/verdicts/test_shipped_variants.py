"""Verdicts on the wheels that abi-pin builds."""

import zipfile

import pytest

from support.cli import report
from support.installing import toy_wheelhouse
from support.judging import diagnosis, verdict_of, words
from support.releases import conda_package, variant_files


@pytest.fixture(scope="module")
def wheels(shared, toy):
    house = toy_wheelhouse(shared, toy)
    patterns = {"all": "toyext-1*", "2.5": ".variants/*torch2.5*", "2.13": ".variants/*torch2.13*"}
    return {name: next(house.glob(f"{pattern}.whl")) for name, pattern in patterns.items()}


@pytest.mark.parametrize(
    ("release", "label"),
    [
        ("2.5.1", "torch2.5.cxx11abi0.cpu"),
        ("2.13.0", "torch2.13.cxx11abi1.cpu"),
        ("2.14.1", "torch2.10.stable.cpu"),
    ],
)
def test_one_variant_must_fit(make_venv, wheels, release, label):
    verdict = verdict_of(wheels["all"], make_venv(release))
    assert (verdict.verdict, verdict.variants, verdict.frameworks) == (
        "compatible",
        ("generic", label),
        ("torch",),
    )
    assert [each.loads for each in verdict.binaries if each.counts] == [True, True]
    assert "Assumed" not in words(verdict)


def test_what_a_variant_links_is_assumed_when_another_package_has_it(make_venv, wheels, tmp_path):
    package = conda_package(tmp_path, "toyext-torch", "1.0", files=variant_files(wheels["2.5"], "torch"))
    verdict = verdict_of(package, make_venv("2.5.1"))
    assert verdict.verdict == "compatible" and "Assumed: libtoyext_core.so comes with" in words(verdict)


def test_a_manifest_of_another_line(make_venv, wheels):
    environment = make_venv("2.7.1")
    assert verdict_of(wheels["2.13"], environment).verdict == "unproven"
    assert verdict_of(wheels["2.5"], environment).verdict == "incompatible"
    assert verdict_of(wheels["2.5"], make_venv("2.5.1", cxx11=True)).kind == "cxx11-abi"


def test_a_replaced_library(make_venv, wheels, tmp_path):
    with (
        zipfile.ZipFile(wheels["2.5"]) as source,
        zipfile.ZipFile(tmp_path / wheels["2.5"].name, "w") as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name) + b"!" * name.endswith(".so"))
    verdict = verdict_of(tmp_path / wheels["2.5"].name, make_venv("2.5.1"))
    assert (verdict.verdict, verdict.kind) == ("incompatible", "stale-build")


def test_doctor_wants_one_loadable_variant_from_any_distribution(make_venv, wheels):
    environment = make_venv("2.13.0").unpack(wheels["2.5"])
    (problem,) = diagnosis(environment).problems
    assert (problem.subject, problem.kind) == ("toyext", "framework-version")
    assert (
        problem.fix.startswith("abi-pin resolve toyext --install")
        and "torch2.5.cxx11abi0.cpu" in problem.detail
    )
    assert (
        report("check", "toyext", "--python", environment.prefix, status=1)["targets"][0]["fix"]
        == problem.fix
    )
    assert not diagnosis(environment.unpack(wheels["2.13"])).problems
