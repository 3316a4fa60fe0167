"""Publishing a release again: with more lines, with fewer, and after a file has been withdrawn."""

import json

import pytest
from pypi_simple import ProjectPage

from abi_pin.publish.stores import open_store
from support.cli import abi_pin, refusal, report
from support.environments import run
from support.releases import (
    NEW,
    OLD,
    conda_package,
    edit,
    one,
    plain_wheels,
    slim,
    tree,
    variant_files,
    with_matrix,
)
from support.wheels import PLATFORM, make_wheel

USE = "import toyext.torch as t; print(t.variant, t.apply(20))"


def build(project, out, pythons, *options, **variables):
    abi_pin(
        "build", project, "--out", out, *(f"--python={each}" for each in pythons), *options, env=variables
    )
    return out


def plan(*paths, to, status=0, verify=False):
    """The action for each file, by its name up to the tags, and all the reasons."""
    found = report("publish", *paths, "--to", to, *([] if verify else ["--no-verify"]), status=status)[
        "artifacts"
    ]
    actions = {
        each["path"].rpartition("/")[2].partition("-py3")[0]: each["action"]
        for each in found
        if "/.variants/" not in each["path"]
    }
    return actions, " ".join(reason for each in found for reason in each["reasons"])


def page(place, name):
    return ProjectPage.from_html(name, open_store(str(place)).content(f"simple/{name}/index.html")).packages


def test_a_post_release_with_fewer_lines_is_refused_until_the_other_is_yanked(
    dist, project, pythons, tmp_path
):
    plan(dist, to=(site := tmp_path / "site"))
    before = tree(site)
    fewer = build(project, tmp_path / "fewer", pythons[1:], "--post", 1)
    actions, reasons = plan(fewer, to=site, status=1)
    assert [name for name in actions if actions[name] == "refuse"] == ["toyext-1.0.post1"]
    assert f"it would drop {OLD}, which users now get from toyext-1.0-" in reasons and tree(site) == before
    abi_pin("yank", one(dist, "*.whl"), "--from", site)
    assert plan(fewer, to=site)[0]["toyext-1.0.post1"] == "upload"


@pytest.mark.slow
def test_a_line_is_added_by_publishing_the_whole_folder_again(dist, project, pythons, make_venv, tmp_path):
    site = tmp_path / "site"
    plan(build(with_matrix(project, "0.7.1"), tmp_path / "first", pythons[:1]), to=site)
    first = tree(site)
    edit(project / "pyproject.toml", '"torch==0.7.1"', '"torch==0.7.1", "torch==0.13.0"')
    elsewhere = {"ABI_PIN_HOME": tmp_path / "ci", "CFLAGS": "-O1", "CXXFLAGS": "-O1"}  # No byte is as it was.
    said = abi_pin(
        "publish", build(project, tmp_path / "a", pythons, **elsewhere), "--to", site, status=1
    ).stderr
    assert "Fix: abi-pin build --matrix --post 1" in said
    second = build(project, tmp_path / "b", pythons, "--post", 1, **elsewhere)
    actions, _ = plan(second, to=site, verify=True)
    assert actions == {"toyext-1.0.post1": "upload", "toyext-1.0.post1.tar.gz": "upload"}
    now = tree(site)
    assert all(now[name] == first[name] for name in first if name.endswith((".whl", ".gz", ".metadata")))
    assert "upload" not in plan(second, to=site)[0].values() and tree(site) == now
    options = ("--no-build", "--python", pythons[0], "--index-url", (site / "simple").as_uri())
    (picked,) = report("resolve", "toyext[torch]", *options)["resolutions"]
    assert picked["action"] == "pick"
    for version, label in (("0.7.1", OLD), ("0.13.0", NEW)):
        environment = make_venv(version)
        environment.uv("install", "--no-cache", "toyext[torch]", "--index-url", (site / "simple").as_uri())
        variables = {"ABI_PIN_NO_BUILD": "1", "ABI_PIN_HOME": tmp_path / "empty"}
        assert environment.run(USE, env=variables).stdout.split() == [label, "41"]


def test_a_rebuilt_file_never_replaces_the_published_one(dist, project, pythons, tmp_path):
    plan(dist, to=(site := tmp_path / "site"))
    rebuilt = build(project, tmp_path / "flags", pythons, ABI_PIN_HOME=tmp_path / "ci", CXXFLAGS="-O1")
    assert "raise the version" in plan(rebuilt, to=site, status=1)[1]


def test_a_newer_sdist_may_not_take_the_place_of_a_wheel(dist, project, pythons, tmp_path):
    plan(dist, to=(site := tmp_path / "site"))
    post = build(project, tmp_path / "post", pythons, "--post", 1)
    assert "would have to compile it" in plan(one(post, "*.tar.gz"), to=site, status=1)[1]


def all_variants(folder, version, tag, *variants):
    """`variants` are pairs of a slim wheel, and the Python that its variant is to be for."""
    files = {}
    for wheel, python in variants:
        for name, data in variant_files(wheel, "torch").items():
            place, _, file = name.rpartition("/")
            if file == "variant.json":
                data = json.dumps({**json.loads(data), "python": python}).encode()
            files[f"{place}-{python}/{file}"] = data
    return make_wheel(folder, "toyext", version, files, tag=f"{tag}-{PLATFORM.rpartition('-')[2]}")


def test_lines_count_for_each_python_and_only_in_the_newest_wheel(dist, tmp_path):
    old, new, site = slim(dist, OLD), slim(dist, NEW), tmp_path / "site"
    plan(
        all_variants(tmp_path, "1.0", "py3-none", (old, "cp311"), (old, "cp312")), to=site
    )  # As 0.1.0 made it.
    plan(all_variants(tmp_path, "1.0.post2", "cp311-cp311", (old, "cp311")), to=site)
    plan(all_variants(tmp_path, "1.1", "cp311-cp311", (new, "cp311")), to=site)
    dropping = all_variants(tmp_path, "1.0.post3", "cp312-cp312", (new, "cp312"))
    assert f"it would drop {OLD}" in plan(dropping, to=site, status=1)[1]
    too_low = all_variants(tmp_path, "1.0.post1", "cp311-cp311", (old, "cp311"), (new, "cp311"))
    said = abi_pin("publish", too_low, "--to", site, status=1).stderr
    assert f"nobody would get {NEW}" in said and "--post 3" in said


def test_a_yanked_wheel_is_taken_only_when_pinned_and_a_deleted_one_never(make_venv, tmp_path):
    old, new = plain_wheels(tmp_path, "plain", 2)
    plan(old, new, to=(site := tmp_path / "site"))
    environment = make_venv(pip=True)

    def asked(requirement):
        index = ("--index-url", (site / "simple").as_uri())
        result = environment.pip("install", "--dry-run", *index, requirement, check=False)
        return result.stdout + result.stderr

    abi_pin("yank", new.name, "--from", site, "--reason", "it <crashes>")
    assert "stays so" in abi_pin("publish", old, new, "--to", site).stderr
    assert "Would install plain-1.0" in asked("plain") and "it <crashes>" in asked("plain==1.1")
    assert report("yank", new, "--from", site, "--delete")["files"] == [
        {"file": new.name, "action": "deleted"}
    ]
    assert "No matching distribution" in asked("plain==1.1") and not list(site.rglob("*1.1*"))
    assert json.loads((site / "simple/plain/index.json").read_text())["versions"] == ["1.0"]


def test_a_binary_is_withdrawn_from_every_file_that_holds_it(dist, project, pythons, place, tmp_path):
    first = build(project, tmp_path / "first", pythons[:1])
    second = build(project, tmp_path / "second", pythons, "--post", 1)
    plan(first, to=place)
    plan(second, to=place)

    def offered():
        return {each.filename for each in page(place, "toyext") if not each.is_yanked}

    sdists = {"toyext-1.0.tar.gz", "toyext-1.0.post1.tar.gz"}
    abi_pin("yank", slim(second, NEW), "--from", place)
    assert offered() == {*sdists, *(wheel.name for wheel in first.rglob("*.whl"))}
    again = build(project, tmp_path / "again", pythons, "--post", 2)
    assert f"its {NEW} is the binary that was withdrawn" in plan(again, to=place, status=1)[1]
    assert plan(second, to=place)[0]["toyext-1.0.post1"] == "skip"
    withdrawn = report("yank", slim(second, OLD), "--from", place, "--delete")["files"]
    assert offered() == sdists
    assert {each["file"] for each in withdrawn if each["action"] == "yanked"} == {
        one(folder, "*.whl").name for folder in (first, second)
    }


def test_a_full_wheel_takes_its_slim_ones_with_it_and_leaves_the_release_before(
    dist, project, pythons, tmp_path
):
    plan(dist, to=(site := tmp_path / "site"))
    plan(post := build(project, tmp_path / "post", pythons, "--post", 1), to=site)
    withdrawn = report("yank", one(post, "*.whl"), "--from", site)["files"]
    assert {each["file"] for each in withdrawn} == {wheel.name for wheel in post.rglob("*.whl")}
    options = ("--no-build", "--python", pythons[0], "--index-url", (site / "simple").as_uri())
    assert report("resolve", "toyext", *options)["resolutions"][0]["file"] == slim(dist, OLD).name


def test_a_conda_package_is_withdrawn_and_then_deleted(tmp_path):
    old, new = (conda_package(tmp_path / "packages", "plain", version) for version in ("1", "2"))
    plan(old, new, to=(site := tmp_path / "site"))

    def chosen(root):
        options = ("--override-channels", "-c", site, "--dry-run", "--json", "--root-prefix", tmp_path / root)
        solved = json.loads(run("micromamba", "create", "-n", "trial", "plain", *options).stdout)
        return solved["actions"]["LINK"][0]["version"]

    assert chosen("before") == "2"
    abi_pin("yank", new, "--from", site)
    plan(old, new, to=site)
    assert chosen("after") == "1" and (site / "noarch" / new.name).exists()
    abi_pin("yank", new, "--from", site, "--delete")
    assert not (site / "noarch" / new.name).exists()
    assert new.name not in (site / "noarch/repodata.json").read_text()


def test_a_file_that_was_deleted_by_hand_leaves_the_index(dist, packages, tmp_path):
    plan(dist, packages, to=(site := tmp_path / "site"))
    gone = [one(site, f"simple/*/{slim(dist, OLD).name}"), one(site, "*/*torch0_7*.conda")]
    for path in gone:
        path.unlink()
    plan(one(dist, "toyext-*.whl"), one(packages, "*/*torch0_13*"), to=site)
    indexes = [*site.rglob("*.json"), *site.rglob("*.html")]
    assert not [index for index in indexes for path in gone if path.name in index.read_text()]
    assert slim(dist, NEW).name in {each.filename for each in page(site, "toyext")}


@pytest.mark.parametrize("name", ["plain-9-py3-none-any.whl", "plain-9-0.conda", "index.json", "..", ""])
def test_nothing_is_yanked_if_one_file_is_not_there(tmp_path, name):
    plan(*(wheels := plain_wheels(tmp_path, "plain", 1)), to=(site := tmp_path / "site"))
    before = tree(site)
    assert "has no package file" in refusal("yank", *wheels, name, "--from", site, "--delete")
    assert tree(site) == before


def test_a_server_is_left_to_its_own_tools():
    assert "own tools" in refusal("yank", "a-1-0.conda", "--from", "quetz+http://127.0.0.1/channel")
