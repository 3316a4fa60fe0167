import asyncio
import hashlib
import json
import shutil
import subprocess
import sys
from urllib.request import urlopen

import pytest
import zstandard
from pypi_simple import ProjectPage
from rattler.index import index_fs

from abi_pin.core.processes import silent
from abi_pin.publish.items import collect
from abi_pin.publish.publisher import Publication
from abi_pin.publish.stores import Folder, open_store
from support import services
from support.cli import abi_pin, refusal, report
from support.environments import run
from support.installing import serving, with_dependencies
from support.releases import NEW, OLD, conda_package, edit, labels_in, metadata, one, plain_wheels, slim, tree
from support.wheels import make_wheel

USE = "import toyext.torch as t; print(t.variant, t.apply(20))"


def publish(paths, place):
    Publication(collect(paths, silent), str(place), allow_unproven=False, progress=silent).carry_out()


def listed(place, project):
    """What each form of the index lists. Every file that one lists must be there, whole."""
    store, found = open_store(str(place)), {}
    for form, read in {
        "noarch/repodata.json": lambda data: json.loads(data)["packages.conda"],
        "noarch/repodata.json.zst": lambda data: json.loads(zstandard.decompress(data))["packages.conda"],
        f"simple/{project}/index.json": lambda data: _files(ProjectPage.from_json_data(json.loads(data))),
        f"simple/{project}/index.html": lambda data: _files(ProjectPage.from_html(project, data)),
    }.items():
        files = read(store.content(form))
        assert all(
            store.sha256(f"{form.rpartition('/')[0]}/{n}") == each["sha256"] for n, each in files.items()
        )
        found[form] = len(files)
    return found


def _files(page):
    return {package.filename: package.digests for package in page.packages}


def both_kinds(folder, numbers):
    wheels = plain_wheels(folder, "plain", max(numbers) + 1)
    return [each for n in numbers for each in (wheels[n], conda_package(folder, "plain", f"1.{n}"))]


def test_pip_uv_and_resolve_install_from_a_published_index(dist, make_venv, tmp_path):
    assert report("publish", dist, "--to", tmp_path / "site")["verified"]
    with serving(tmp_path / "site") as (url, asked):
        index = ("--index-url", f"{url}/simple")
        first, second, third = (with_dependencies(make_venv(each)) for each in ("0.7.1", "0.13.0", "0.13.0"))
        first.pip("install", "--no-cache-dir", "toyext[torch]", *index)
        second.uv("install", "--no-cache", "toyext[torch]", *index)
        assert any(request.endswith(".whl.metadata") for request in asked)
        asked.clear()
        found = report(
            "resolve", "toyext[torch]", "--install", "--no-build", "--python", third.python, *index
        )
        assert found["resolutions"][0]["action"] == "pick"
        assert [each for each in asked if each.startswith("GET") and each.endswith(".whl")] == [
            f"GET /simple/toyext/{slim(dist, NEW).name}"
        ]
        assert labels_in(one(dist, "*.whl")) - {OLD} == {
            path.name.partition("-")[2] for path in third.site.glob("toyext.variants/toyext/*-*")
        }
        assert "toyext==1.0\n" in third.pip("freeze").stdout
    for environment, label in ((first, OLD), (second, NEW), (third, NEW)):
        variables = {"ABI_PIN_NO_BUILD": "1", "ABI_PIN_HOME": tmp_path / "empty"}
        assert environment.run(USE, env=variables).stdout.split() == [label, "41"]


def test_both_forms_of_a_page_give_hashes_metadata_and_python(tmp_path):
    wheel = make_wheel(tmp_path, "odd", "1+a", {}, headers=['Requires-Python: >=3,<4"><script>'])
    publish([wheel], tmp_path / "site")
    folder = tmp_path / "site/simple/odd"
    html, data = (folder / "index.html").read_text(), json.loads((folder / "index.json").read_text())
    assert (
        "<script>" not in html
        and data["versions"] == ["1+a"]
        and "dist-info-metadata" not in data["files"][0]
    )
    assert (folder / f"{wheel.name}.metadata").read_text() == metadata(wheel)
    for page in (ProjectPage.from_html("odd", html), ProjectPage.from_json_data(data)):
        (package,) = page.packages
        assert package.requires_python == '>=3,<4"><script>' and "%2Ba" in package.url
        assert package.metadata_digests == {"sha256": hashlib.sha256(metadata(wheel).encode()).hexdigest()}
    assert 'href="odd/"' in (tmp_path / "site/simple/index.html").read_text()


def test_a_bucket_serves_an_index_and_a_channel_as_it_is(dist, packages, upstream, bucket, tmp_path):
    assert report("publish", dist, packages, "--to", bucket[0], "--channel", upstream)["verified"]
    with urlopen(f"{bucket[1]}/simple/toyext/") as page:
        assert page.headers.get_content_type() == "text/html" and b"toyext-1.0.tar.gz" in page.read()
    channels = ("--override-channels", "-c", bucket[1], "-c", upstream)
    for series in ("0.7", "0.13"):
        request = (
            "toyext-torch",
            f"pytorch={series}",
            "--dry-run",
            "--json",
            "--root-prefix",
            tmp_path / "root",
        )
        solved = json.loads(run("micromamba", "create", "-n", "trial", *channels, *request).stdout)
        builds = {each["name"]: each["build"] for each in solved["actions"]["LINK"]}
        assert builds["toyext-torch"] == f"torch{series.replace('.', '_')}_cpu_0"


def test_the_records_lie_beside_the_index(dist, tmp_path, home):
    publish([dist], tmp_path / "site")
    records = tmp_path / "site/abi-records"
    assert json.loads((records / "records.json").read_text())["files"] == sorted(
        p.name for p in records.glob("*.abidb")
    )
    abi_pin("db", "add", *records.glob("*.abidb"), env={"ABI_PIN_HOME": home})
    versions = {each["version"] for each in report("db", "list", env={"ABI_PIN_HOME": home})["builds"]}
    assert {"0.7.1", "0.13.0"} < versions


def test_a_file_that_was_yanked_stays_yanked(tmp_path):
    publish(wheels := plain_wheels(tmp_path, "plain", 1), tmp_path / "simple")
    edit(tmp_path / "simple/plain/index.json", '"filename"', '"yanked": true, "filename"')
    publish(wheels, tmp_path / "simple")
    page = ProjectPage.from_html("plain", (tmp_path / "simple/plain/index.html").read_text())
    assert page.packages[0].is_yanked


def test_a_dry_run_shows_the_plan_and_writes_nothing(tmp_path):
    old, new = plain_wheels(tmp_path, "plain", 2)
    publish([old], tmp_path / "site")
    before = tree(tmp_path / "site")
    rows = abi_pin("publish", old, new, "--to", tmp_path / "site", "--dry-run").stdout.splitlines()
    assert [row.split() for row in rows[1:3]] == [[old.name, "skip"], [new.name, "upload"]]
    assert tree(tmp_path / "site") == before


def test_the_same_file_is_skipped_and_another_of_its_name_refused(place, tmp_path):
    publish(first := both_kinds(tmp_path / "first", [0]), place)
    others = [
        make_wheel(tmp_path, "plain", "1.0", {"plain.py": "pass"}, tag="py3-none-any"),
        conda_package(tmp_path, "plain", "1.0", depends=["python"]),
    ]
    for paths, status, action in ((first, 0, "skip"), (others, 1, "refuse")):
        found = report("publish", *paths, "--to", place, "--no-verify", status=status)
        assert [each["action"] for each in found["artifacts"]] == [action, action]
    assert set(listed(place, "plain").values()) == {1}


def test_an_interruption_at_any_write_leaves_a_valid_index_and_a_rerun_finishes(tmp_path, monkeypatch):
    old, new = both_kinds(tmp_path, [0]), both_kinds(tmp_path, [1, 2])
    for each in (tmp_path / "start", tmp_path / "whole"):
        publish(old, each)
    write, written, limit = Folder.write, [], None

    def interrupted(self, key, *arguments):
        if len(written) == limit:
            raise KeyboardInterrupt
        written.append(key)
        return write(self, key, *arguments)

    monkeypatch.setattr(Folder, "write", interrupted)
    publish(new, tmp_path / "whole")
    is_index = ["repodata" in key or "/index." in key for key in written]
    assert is_index == sorted(is_index) and len(is_index) == 10
    for writes in range(10):
        place, written[:], limit = shutil.copytree(tmp_path / "start", tmp_path / str(writes)), [], writes
        with pytest.raises(KeyboardInterrupt):
            publish(new, place)
        assert set(listed(place, "plain").values()) <= {1, 3}
        limit = None
        publish(new, place)
        assert tree(place) == tree(tmp_path / "whole")


def test_publishers_at_once_lose_no_package(place, tmp_path):
    command = [sys.executable, "-m", "abi_pin", "publish", "--no-verify", "--to", place]
    shares = [both_kinds(tmp_path / str(n), [n, n + 3, 9]) for n in range(3)]
    for share in shares[1:]:
        shutil.copy(shares[0][-2], share[-2])  # The same wheel, which each finds to be new.
    children = [subprocess.Popen([*command, *share], stdout=subprocess.DEVNULL) for share in shares]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert set(listed(place, "plain").values()) == {7}


@pytest.mark.parametrize("contested", ["repodata.json", "repodata.json.zst", "index.json", "index.html"])
def test_a_publisher_that_comes_between_a_read_and_a_write_is_not_undone(
    place, tmp_path, monkeypatch, contested
):
    kind = type(open_store(place))
    write, rivals = kind.write, [both_kinds(tmp_path / "rival", [1])]

    def overtaken(self, key, *arguments):
        if key.endswith(contested) and rivals:
            publish(rivals.pop(), place)
        return write(self, key, *arguments)

    monkeypatch.setattr(kind, "write", overtaken)
    publish(both_kinds(tmp_path, [0]), place)
    assert not rivals and set(listed(place, "plain").values()) == {2}


def test_a_conda_package_is_tried_with_what_the_channel_has(packages, upstream, tmp_path):
    variant = next(packages.rglob("*torch0_7*"))
    result = abi_pin("publish", variant, "--to", tmp_path / "site", "-c", upstream, status=1)
    assert f"{variant.name} cannot be installed" in result.stderr and not (tmp_path / "site").exists()
    abi_pin("publish", one(packages, "*/*base*"), "--to", tmp_path / "site", "-c", upstream)
    abi_pin("publish", variant, "--to", tmp_path / "site", "-c", upstream)


def test_a_channel_of_another_tool_keeps_its_packages_and_no_stale_copy(tmp_path):
    conda_package(tmp_path / "place", "theirs", "1")
    asyncio.run(index_fs(tmp_path / "place", write_shards=True))
    assert (shards := tmp_path / "place/noarch/repodata_shards.msgpack.zst").exists()
    publish(both_kinds(tmp_path, [0]), tmp_path / "place")
    assert list(listed(tmp_path / "place", "plain").values()) == [2, 2, 1, 1] and not shards.exists()


@pytest.mark.parametrize(
    ("path", "content", "complaint"),
    [
        ("simple/plain/index.html", "<a href='old.whl'>", "written by another tool"),
        ("simple/plain/index.json", '{"meta": {"api-version": "2.0"}, "files": []}', "upgrade abi-pin"),
        ("noarch/repodata.json", '{"packages": {', "not valid JSON"),
    ],
)
def test_an_index_that_cannot_be_read_is_left_alone(tmp_path, path, content, complaint):
    (tmp_path / "place" / path).parent.mkdir(parents=True)
    (tmp_path / "place" / path).write_text(content)
    assert complaint in refusal("publish", *both_kinds(tmp_path, [0]), "--to", tmp_path / "place")
    assert list(tree(tmp_path / "place")) == [path]


def test_places_that_cannot_be_used_get_one_line(bucket, tmp_path):
    wheel, package = both_kinds(tmp_path, [0])
    assert "name a folder" in refusal("publish", wheel, "--to", "http://127.0.0.1/simple")
    assert "twine upload" in refusal("publish", wheel, "--to", "pypi", cwd=tmp_path)
    assert "takes no other kind" in refusal("publish", wheel, "--to", "quetz+http://127.0.0.1/channel")
    assert "secret" not in refusal("publish", package, "--to", "quetz+http://me:secret@127.0.0.1/channel")
    assert "NoSuchBucket" in refusal("publish", wheel, "--to", "s3://absent/path", status=3)


@pytest.mark.parametrize("channel", ["channel", "team/channel"])
def test_a_prefix_channel_may_lie_in_a_namespace(tmp_path, channel):
    """The server takes no upload, but sees where rattler-build sends it."""
    package = conda_package(tmp_path, "plain", "1")
    with serving(tmp_path) as (url, asked):
        place = f"prefix+{url}/{channel}"
        abi_pin("publish", package, "--to", place, "--no-verify", env={"PREFIX_API_KEY": "made-up"}, status=3)
    assert f"POST /api/v1/upload/{channel}" in asked
    assert any(f" /{channel}/noarch/" in request for request in asked)


@pytest.mark.slow
def test_a_quetz_server(packages, upstream, tmp_path):
    with services.quetz(tmp_path) as (url, key):
        arguments = ("publish", packages, "--to", f"quetz+{url}/channel0", "--channel", upstream)
        assert (
            "failed" in abi_pin(*arguments, env={"QUETZ_API_KEY": "wrong"}, status=3).stderr.splitlines()[-1]
        )
        for action in ("upload", "skip"):
            found = report(*arguments, env={"QUETZ_API_KEY": key})
            assert found["verified"] and {each["action"] for each in found["artifacts"]} == {action}
        conda_package(packages, "toyext", "1.0", "base_0", {"toyext.py": b""})
        assert "another file with this name" in abi_pin(*arguments, status=1).stderr
