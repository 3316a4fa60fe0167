import hashlib
import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from abi_pin.release.wheelhouse import refusals_of_pypi
from support.cli import abi_pin, refusal, report
from support.environments import run
from support.releases import (
    NEW,
    OLD,
    adapter,
    edit,
    labels_in,
    metadata,
    one,
    payload,
    slim,
    tree,
    twine_check,
)
from support.wheels import make_wheel

PLATFORM = f"py3-none-linux_{os.uname().machine}"


def build(project, out, *pythons, options=(), **keywords):
    return abi_pin(
        "build", project, "--out", out, *(f"--python={each}" for each in pythons), *options, **keywords
    )


def compiled(result):
    return re.findall(r"building toyext's (\w+) component", result.stderr)


def test_a_release_has_one_name(dist):
    assert set(tree(dist)) == {
        f"toyext-1.0-{PLATFORM}.whl",
        "toyext-1.0.tar.gz",
        f".variants/toyext-1.0-{PLATFORM}-{OLD}.whl",
        f".variants/toyext-1.0-{PLATFORM}-{NEW}.whl",
    }
    full = one(dist, "*.whl")
    assert {"toyext/torch.py", "toyext/_abi_pin/sources/native/core.h"} < payload(full).keys()
    assert labels_in(full) == {"generic", OLD, NEW} and labels_in(slim(dist, OLD)) == {"generic", OLD}
    for wheel in dist.rglob("*.whl"):
        assert re.findall(r"Requires-Dist: (.*)", metadata(wheel)) == ['torch; extra == "torch"']


def test_twine_takes_the_folder_as_it_is(dist):
    assert twine_check(dist).count("PASSED") == 2


def test_a_file_that_pypi_would_refuse_is_named(project, pythons, tmp_path):
    said = build(project, tmp_path / "out", pythons[0]).stderr
    assert re.findall(r"warning: PyPI refuses (\S+), whose tag", said) == [f"toyext-1.0-{PLATFORM}.whl"]
    for size, count in ((100 << 20, 0), ((100 << 20) + 1, 1)):
        with open(tmp_path / "large-1-py3-none-manylinux_2_28_x86_64.whl", "wb") as file:
            file.truncate(size)
        assert len(list(refusals_of_pypi(tmp_path))) == count


def test_the_sdist_has_the_metadata_of_the_wheel(dist):
    with tarfile.open(dist / "toyext-1.0.tar.gz") as archive:
        assert archive.extractfile("toyext-1.0/PKG-INFO").read().decode() == metadata(
            one(dist, "toyext-*.whl")
        )


def test_another_folder_and_cache_give_the_same_bytes(dist, project, pythons, tmp_path, home):
    result = build(project, tmp_path / "out", *pythons, options=["--json"], env={"ABI_PIN_HOME": home})
    assert tree(tmp_path / "out") == tree(dist)
    artifacts = json.loads(result.stdout)["artifacts"]
    assert {each["variant"] for each in artifacts} == {None, OLD, NEW}
    assert all(
        hashlib.sha256(Path(each["path"]).read_bytes()).hexdigest() == each["sha256"] for each in artifacts
    )


def test_the_cache_goes_by_sources_abi_and_flags(project, pythons, tmp_path):
    out = tmp_path / "out"
    assert compiled(build(project, out, pythons[0])) == ["core", "torch"]
    edit(project / "src/toyext/torch.py", "apply =", "# Python is not compiled.\napply =")
    assert compiled(build(project, out, *pythons)) == ["torch"]
    edit(project / "native/adapter.cc", "-1", "-2")
    assert compiled(build(project, out, pythons[0])) == ["torch"]
    assert compiled(build(project, out, pythons[0], env={"CXXFLAGS": "-O1"})) == ["torch"]
    edit(project / "native/core.h", "long value", "long number")
    assert compiled(build(project, out, pythons[0])) == ["core", "torch"]


def test_a_changed_set_of_variants_is_the_next_post_release(project, pythons, tmp_path):
    out = tmp_path / "out"

    def releases():
        return {path.name.split("-")[1]: len(labels_in(path)) - 1 for path in out.glob("*.whl")}

    build(project, out, pythons[0])
    build(project, out, pythons[1])
    before = tree(out)
    build(project, out, pythons[1])
    assert tree(out) == before
    assert releases() == {"1.0": 1, "1.0.post1": 2}
    build(project, out, pythons[1], options=["--post", 5])
    assert releases() == {"1.0": 1, "1.0.post1": 2, "1.0.post5": 2}
    assert (out / "toyext-1.0.post5.tar.gz").exists()


def test_other_sources_replace_what_the_folder_had_of_that_version(project, pythons, tmp_path):
    build(project, out := tmp_path / "out", *pythons)
    edit(project / "native/adapter.cc", "-1", "-2")
    build(project, out, pythons[0])
    assert [labels_in(wheel) for wheel in out.rglob("*.whl")] == [{"generic", OLD}] * 2


def test_wheels_that_were_built_apart_merge_into_one_release(dist, project, tmp_path):
    for number, wheel in enumerate((slim(dist, OLD), slim(dist, NEW))):
        (tmp_path / f"jobs/{number}").mkdir(parents=True)
        shutil.copy(wheel, tmp_path / f"jobs/{number}")
    report("build", project, "--merge", tmp_path / "jobs", "--out", tmp_path / "out")
    assert tree(tmp_path / "out") == tree(dist)
    make_wheel(tmp_path / "part", "toyext", "1.0", adapter(dist, OLD))
    assert "variant of core" in refusal(
        "build", project, "--merge", tmp_path / "part", "--out", tmp_path / "out"
    )


def test_a_job_from_other_sources_stops_a_merge(dist, project, pythons, tmp_path):
    source = next(project.rglob("*.cc"))
    source.write_text(source.read_text() + "// edited\n")
    shutil.copytree(dist, tmp_path / "jobs/stale")
    build(project, tmp_path / "jobs/fresh", pythons[0])
    said = refusal("build", project, "--merge", tmp_path / "jobs", "--out", tmp_path / "out")
    assert "from other sources" in said and not (tmp_path / "out").exists()


def test_a_failing_compile_gives_the_first_error_and_the_log(project, pythons, tmp_path):
    edit(project / "native/adapter.cc", "at::scale(value)", "at::absent(value) + second_mistake")
    line = build(project, tmp_path / "out", pythons[0], status=3).stderr.splitlines()[-1]
    assert "'absent' is not a member of 'at'" in line and "second_mistake" not in line
    assert "second_mistake" in Path(re.search(r"\(log: (.*)\)", line)[1]).read_text()
    assert not (tmp_path / "out").exists()


def test_a_variant_that_fails_its_smoke_test_is_neither_packed_nor_cached(
    project, pythons, make_venv, tmp_path, home
):
    edit(project / "native/adapter.cc", "at::scale(value)", "at::scale(value) + 1")
    same_line = (pythons[0], make_venv("0.7.1").python)
    line = build(project, tmp_path / "out", *same_line, options=["-j1"], status=3).stderr.splitlines()[-1]
    assert f"the smoke test of toyext's torch component ({OLD}) failed" in line and "AssertionError" in line
    assert not (tmp_path / "out").exists() and not list(home.rglob("libtoyext_torch.so"))


def test_a_plain_build_imports_none_of_the_extras(dist, project, pythons, tmp_path):
    arguments = ("build", project, "--out", tmp_path / "out", "--python", pythons[0])
    imported = run(sys.executable, "-X", "importtime", "-m", "abi_pin", *arguments).stderr
    assert "abi_pin.release.wheelhouse" in imported
    assert not re.findall(r"\| +(rattler\w*|auditwheel|cibuildwheel|boto3)\n", imported)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--format=wheel", "--builder=conda-build"], "cannot make"),
        (["--format=conda", "--manylinux"], "is for wheels"),
        (["--matrix"], "has no matrix"),
        (["--entries"], "has no matrix"),
        (["--entry=absent"], "has no entry 'absent'; it has core"),
        (["--entry=core", "--component=torch"], "builds one entry"),
        (["--component=absent"], "has no component"),
        (["--python=/absent"], "not a Python environment"),
    ],
)
def test_options_that_cannot_be_met_are_refused(project, tmp_path, options, complaint):
    assert complaint in refusal("build", project, "--out", tmp_path / "out", *options)
