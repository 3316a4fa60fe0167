"""The shipped records of extensions, and `db table`."""

import html.parser
from pathlib import Path

import pytest

from abi_pin.commands.table import PLATFORM, world_of
from abi_pin.core import frameworks
from abi_pin.database import assert_table, catalog, extensions
from abi_pin.database.shipped import shipped_folder
from abi_pin.examine import known_releases, rule
from abi_pin.examine.judge import claims, judge
from support.cli import abi_pin, refusal, report
from support.environments import clone, real
from support.installing import versions_in


def fitting(name, build):
    (project,) = report("db", "table", name, "--against", build)["projects"]
    (column,) = project["builds"]
    return column["fits"], {each["version"]: each["verdict"] for each in column["releases"]}


def test_they_are_small_and_each_listed_project_has_them():
    folder = Path(shipped_folder())
    listed = [
        line.partition(" =")[0]
        for line in (folder / "extensions.toml").read_text().splitlines()
        if " = " in line
    ]
    assert sorted(listed) == extensions.names()
    assert sum(path.stat().st_size for path in (folder / "extensions").iterdir()) < 3e6


def test_a_date_breaks_a_tie_and_is_never_evidence_against():
    fits, verdicts = fitting("torchcodec", "torch==2.7.1@pip")
    assert fits[-1] == "0.5" and verdicts["0.7.0"] == "unproven"
    assert fitting("torchcodec", "torch==2.8@pip")[1]["0.5"] == "unproven"
    assert fitting("torchao", "torch==2.8@pip")[1]["0.12.0"] == "compatible"  # It is older than 2.8.0.


def test_no_date_would_prove_a_wheel_on_an_older_torch_than_it_pins():
    table, dated = assert_table.shipped("torch"), 0
    for wheel in (wheel for name in extensions.names() for wheel in extensions.project(name).wheels):
        pin = claims.read_pin(wheel["requires"], frameworks.get("torch"), PLATFORM)
        own = (
            pin and pin.series and next((each for each in table.releases if each.series == pin.series), None)
        )
        if own and wheel["built"] > "2000":
            assert own.may_be_in(wheel["built"]), wheel["filename"]
            dated += 1
    assert dated > 80


@pytest.mark.parametrize(
    "build",
    [
        "torch==2.4@conda",
        *(pytest.param(f"torch==2.{minor}@pip", marks=pytest.mark.slow) for minor in range(17)),
    ],
)
def test_what_is_not_judged_would_fail_the_judge(build):
    world = world_of(catalog.find(build, "pip", "x86_64"))
    (abi,), spared = world.target.imported_abis, 0
    for releases in known_releases.shipped("torch", PLATFORM).values():
        for release in releases[::4] if "conda" in build else releases:
            if known_releases.by_record(release, abi):
                assert rule.problems(judge(release.needs(), world, quick=True)), release.title
                spared += 1
    assert spared > 20


def test_another_pythons_wheel_gets_the_same_answer():
    world = world_of(catalog.find("torch==2.7.1", "pip", "x86_64"))
    other = world_of(catalog.find("torch==2.7.1", "pip", "x86_64"))
    other.environment.platform = other.platform = PLATFORM._replace(python="3.13.0")
    for name in ("torchcodec", "torchvision", "torchrl"):
        ours, theirs = (
            known_releases.fits(known_releases.shipped("torch", each.platform)[name], each)
            for each in (world, other)
        )
        assert [fit.standing for fit in ours] == [fit.standing for fit in theirs]


def test_the_table_is_the_same_on_any_machine_and_ffmpeg_is_a_note(tmp_path, toy):
    asked = ("db", "table", "torchcodec", "xformers", "--against", "torch>=2.7,<2.11@pip")
    toy.extension(tmp_path / "libavcodec.so.61", "2.7.1")
    elsewhere = {"LD_LIBRARY_PATH": tmp_path, "ABI_PIN_GPU": "sm_35", "ABI_PIN_DRIVER": "450"}
    shown = abi_pin(*asked, "--format", "markdown").stdout
    assert shown == abi_pin(*asked, "--format", "markdown", env=elsewhere).stdout
    assert "| torch 2.7.1 | 0.3.0 to 0.5 | 0.0.31 to 0.0.31.post1 |" in shown
    assert "torchcodec may also need the system's libavcodec" in shown and "needs mslk" in shown
    assert "0.3.0 to 0.7.0 ?" in abi_pin(*asked).stdout
    abi_pin(*asked, "--out", tmp_path / "table.html")
    tags = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "table.html").read_text())
    assert [each["class"] for tag, each in tags if tag == "td"].count("verdict compatible") == 7
    assert not any({"src", "href"} & each.keys() for _, each in tags)
    assert "not among the known" in refusal("db", "table", "absent")


def test_resolve_and_check_download_no_wheel_that_has_a_record(tmp_path):
    python, limit = ("--python", real("torch-2.13.0").python), ("--max-download", "25MB")
    found = report(
        "resolve",
        "fbgemm-gpu",
        "torchao",
        "--against",
        "torch==2.6.0",
        "--python-version",
        "3.11",
        *limit,
        *python,
    )
    assert [each["version"] for each in found["resolutions"]][:2] == ["1.1.0", "0.9.0"]
    report("check", "xformers==0.0.31", *python, "--max-download", "1MB", status=1)


def test_beside_cpu_torch_only_what_loads_gets_in(tmp_path):
    venv = clone("torch-2.13.0", tmp_path / "env")
    torch = versions_in(venv)["torch"]
    bounds = {
        each["package"]: each["specifier"] for each in report("guard", "--python", venv.python)["bounds"]
    }
    label = "".join(torch.partition("+")[1:])
    assert bounds["torchvision"] == f"==0.28.0{label}"
    for name in ("torchvision", "torchtext"):
        if venv.pip("install", name, check=False).returncode == 0:
            venv.run(f"import torch, {name}; {name}.ops.nms(torch.rand(4, 4), torch.rand(4), 0.5)")
    assert versions_in(venv)["torch"] == torch and "torchtext" not in versions_in(venv)
