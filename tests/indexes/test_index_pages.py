import hashlib
import io
import json
import shutil
import sys
import tarfile
import time
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abi_pin.core.errors import ExternalError, InputError
from abi_pin.formats.wheel_tags import admits_python
from abi_pin.indexes import listing
from abi_pin.indexes.index import Index
from abi_pin.indexes.places import Places
from support.environments import run
from support.server import JSON_TYPE, Server
from support.wheels import make_wheel


def make_sdist(folder, name, version):
    path = folder / f"{name}-{version}.tar.gz"
    content = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode()
    with tarfile.open(path, "w:gz") as archive:
        member = tarfile.TarInfo(f"{name}-{version}/PKG-INFO")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("form", ["html", "json"])
def test_a_page_gives_each_file_newest_first(server, tmp_path, form):
    server.publish(make_wheel(tmp_path, "my-pkg", "1.9", {}), form=form, yanked="broken")
    server.publish(make_wheel(tmp_path, "my-pkg", "1.10+pt25cu124", {}), form=form, requires_python=">=3.12")
    server.publish(make_sdist(tmp_path, "my-pkg", "1.2"), form=form, yanked=True)
    new, broken, source = Index([server.index]).files("My.Pkg")
    assert [str(file.version) for file in (new, broken, source)] == ["1.10+pt25cu124", "1.9", "1.2"]
    assert [file.is_wheel for file in (new, broken, source)] == [True, True, False]
    assert [(f.yanked, f.yanked_reason) for f in (new, broken, source)] == [
        (False, None),
        (True, "broken"),
        (True, None),
    ]
    assert [admits_python(new.requires_python, each) for each in ("3.11.7", "3.12.0")] == [False, True]
    assert len(new.sha256) == 64


def test_an_unknown_project_has_no_files(server):
    assert Index([server.index]).files("absent") == []


def test_a_forbidden_page_matters_only_when_no_other_place_has_the_project(server, wheel):
    server.faults["/simple/demo/"] = [403, 403]
    assert Index([server.index], [str(wheel.parent)]).files("demo")
    with pytest.raises(ExternalError, match="HTTP 403"):
        Index([server.index]).files("demo")


def test_a_find_links_page_may_put_any_text_on_its_links(server, wheel):
    path = server.publish(wheel)
    server.content["/links.html"] = f'<a href="{path}">download</a> <a href="other-1.0.tar.gz">x</a>'.encode()
    (file,) = Index(find_links=[f"{server.url}/links.html"]).files("demo")
    assert file.filename == wheel.name


def test_a_server_cannot_name_local_files_or_paths(server, wheel):
    files = [
        {"filename": wheel.name, "url": wheel.as_uri(), "hashes": {}},
        {"filename": f"demo-1.0-py3-none-any/../../{wheel.name}", "url": "/x", "hashes": {}},
    ]
    server.content["/simple/demo/"] = json.dumps(
        {"meta": {"api-version": "1.0"}, "name": "demo", "files": files}
    ).encode()
    server.types["/simple/demo/"] = JSON_TYPE
    assert Index([server.index]).files("demo") == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"{", "not a valid index page"),
        (b"[]", "not a valid index page"),
        (b"[" * 100_000, "not a valid index page"),
        (b'{"meta": {"api-version": "1.0"}, "files": [{"filename": 1}]}', "not a valid index page"),
        (b'{"meta": {"api-version": "2.0"}, "name": "demo", "files": []}', "too new"),
    ],
    ids=["cut", "list", "deep", "wrong type", "too new"],
)
def test_a_bad_page_is_a_clear_error(server, content, words):
    server.content["/simple/demo/"], server.types["/simple/demo/"] = content, JSON_TYPE
    with pytest.raises(ExternalError, match=words):
        Index([server.index]).files("demo")


def _files_of(*page):
    releases = (parts for project in listing.from_page(*page).values() for parts in project.values())
    return [file for parts in releases for part in parts for file in part()]


_TEXT = st.text('{}[]",:\\ fé', max_size=8) | st.just('"filename": "demo-9.0.tar.gz"')


@given(st.lists(st.tuples(_TEXT, st.permutations(range(5))), max_size=5), st.data())
def test_an_entry_is_found_in_any_json_as_the_json_library_reads_it(entries, data):
    files = []
    for number, (text, order) in enumerate(entries):
        fields = [
            ("filename", f"demo-1.{number}+cpu-py3-none-any.whl"),
            ("url", f"/{number}"),
            ("hashes", {"sha256": str(number)}),
            ("yanked", text),
            ("other", {text: [{"deeper": text}], "padding": " " * data.draw(st.sampled_from([0, 70_000]))}),
        ]
        files.append(dict(fields[at] for at in order))
    page = {"meta": {"api-version": "1.1"}, "files": files}
    style = data.draw(st.sampled_from([{}, {"indent": 1, "sort_keys": True}, {"ensure_ascii": False}]))
    content = json.dumps(page, **style).replace("+", data.draw(st.sampled_from(["+", "\\u002B"])))
    found = _files_of("http://127.0.0.1/simple/demo/", JSON_TYPE, content.encode())
    assert [(file.filename, file.sha256, file.yanked_reason) for file in found] == [
        (file["filename"], file["hashes"]["sha256"], file["yanked"] or None) for file in files
    ]


@pytest.mark.parametrize("form", ["html", "json"])
def test_a_page_is_sent_again_only_when_it_changes(server, wheel, home, form):
    server.publish(wheel, form=form)
    first, sent = Index([server.index]).files("demo"), server.sent
    assert Index([server.index]).files("demo") == first
    assert (server.sent, len(server.requests)) == (sent, 2)

    (kept,) = (home / "pages-v1").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    assert Index([server.index]).files("demo") == first
    server.publish(shutil.copy(wheel, wheel.with_name(wheel.name.replace("1.0", "2.0"))), form=form)
    assert len(Index([server.index]).files("demo")) == 2


def test_a_page_that_took_a_login_is_not_kept(server, wheel, home):
    server.login = "me:secret"
    server.publish(wheel)
    assert Index([server.index.replace("://", "://me:secret@")]).files("demo")
    assert not list(home.glob("pages-v1/*"))


def test_a_page_may_state_its_base_and_its_encoding():
    page = '<base href="/files/"><A HREF="demo-1.0.tar.gz#SHA256=AB" data-yanked="d\xe9j\xe0 &lt;vu&gt;">'
    (file,) = _files_of("http://127.0.0.1/a/", 'text/html; charset="latin-1"', page.encode("latin-1"))
    assert (file.url, file.sha256) == ("http://127.0.0.1/files/demo-1.0.tar.gz", "ab")
    assert file.yanked_reason == "d\xe9j\xe0 <vu>"


@pytest.mark.parametrize("piece", ["<br>", "<div>", "<a ", "<!--", "</"])
def test_unclosed_elements_do_not_slow_a_page(piece):
    page = '<a href="demo-1.0.tar.gz">' + piece * 100_000
    start = time.process_time()
    assert len(_files_of("http://127.0.0.1/", "text/html", page.encode())) == 1
    assert time.process_time() - start < 5


_FRAGMENTS = [
    "<a href=",
    '"',
    ">",
    "demo-1.0.tar.gz",
    "#",
    "=",
    "//[",
    "http://",
    "<base href=",
    "%ff",
    "\0",
    " ",
]
_FRAGMENTS += ['<meta name="pypi:repository-version" content=', "data-yanked", "<![", "&#x110000;"]


@given(st.lists(st.sampled_from(_FRAGMENTS), max_size=14))
def test_any_page_gives_files_or_a_refusal(fragments):
    try:
        files = _files_of("http://127.0.0.1/simple/demo/", "text/html", "".join(fragments).encode())
    except ExternalError:
        return
    assert all("/" not in file.filename and file.address.startswith("http://") for file in files)


def test_a_local_index_and_a_local_page(tmp_path, wheel):
    page = tmp_path / "simple/demo/index.html"
    page.parent.mkdir(parents=True)
    page.write_text(f'<a href="../../made/{wheel.name}#sha256={"0" * 64}">{wheel.name}</a>')
    for index in (Index([(tmp_path / "simple").as_uri()]), Index(find_links=[str(page)])):
        (file,) = index.files("demo")
        assert file.path == str(wheel)
        with pytest.raises(ExternalError, match="wrong hash"):
            index.download(file)


def test_a_local_copy_is_preferred(server, wheel):
    server.publish(wheel)
    (file,) = Index([server.index], [str(wheel.parent)]).files("demo")
    assert file.path == str(wheel)


def test_a_folder_needs_no_network_library(wheel):
    code = f"""
import sys
from abi_pin.indexes.index import Index
from abi_pin.indexes.places import Places
index = Index.from_settings(Places(find_links=[{str(wheel.parent)!r}])).explicit_only()
(file,) = index.files("demo")
assert "torch==2.5" in index.metadata(file) and index.download(file)
print(sorted({{"requests", "urllib3"}} & set(sys.modules)))
"""
    assert run(sys.executable, "-c", code).stdout == "[]\n"


def test_explicit_places_leave_out_the_configured_indexes(server, wheel, monkeypatch):
    server.publish(wheel)
    monkeypatch.setenv("PIP_INDEX_URL", server.index)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", server.index)
    assert Index.from_settings().explicit_only().files("demo") == []
    assert not server.requests
    assert Index.from_settings(Places(index_url=server.index)).explicit_only().files("demo")
    assert Index.from_settings(Places(index_url=server.index, no_index=True)).files("demo") == []


def test_a_mistyped_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        Index.from_settings(Places(find_links=[str(tmp_path / "typo")]))


@pytest.mark.parametrize(("has_hash", "requests"), [(True, 1), (False, 2)])
def test_metadata_comes_from_a_side_file_and_is_kept_if_a_hash_vouches_for_it(
    has_hash, requests, server, wheel
):
    path = server.publish(wheel)
    with zipfile.ZipFile(wheel) as archive:
        server.content[f"{path}.metadata"] = archive.read("demo-1.0.dist-info/METADATA")
    if has_hash:
        digest = hashlib.sha256(server.content[f"{path}.metadata"]).hexdigest()
        stated = f'" data-core-metadata="sha256={digest}">'
        server.content["/simple/demo/"] = server.content["/simple/demo/"].replace(b'">', stated.encode())
    for _ in range(2):
        index = Index([server.index])
        assert "Requires-Dist: torch==2.5.*" in index.metadata(index.files("demo")[0])
    assert (len(server.asked_for(f"{path}.metadata")), server.asked_for(path)) == (requests, [])


def test_metadata_comes_by_range_when_the_side_file_is_something_else(server, wheel):
    server.content[f"{server.publish(wheel)}.metadata"] = b"<html>Welcome</html>"
    index = Index([server.index])
    assert "Requires-Dist: torch==2.5.*" in index.metadata(index.files("demo")[0])
    assert server.sent < wheel.stat().st_size / 10


def test_metadata_comes_by_download_when_ranges_are_ignored(wheel, tmp_path):
    with Server(ranges=False) as server:
        server.publish(wheel)
        server.publish(make_sdist(tmp_path, "demo", "0.9"))
        index = Index([server.index])
        built, source = map(index.metadata, index.files("demo"))
    assert "Version: 1.0" in built
    assert "Version: 0.9" in source


def test_metadata_by_range_is_within_the_limits(server, tmp_path):
    server.publish(make_wheel(tmp_path, "demo", "1.0", {"../outside.py": ""}))
    index = Index([server.index])
    with pytest.raises(InputError, match="would escape"):
        index.metadata(index.files("demo")[0])


def test_a_side_file_with_the_wrong_hash_is_refused(server, wheel):
    path = server.publish(wheel)
    page = server.content["/simple/demo/"].replace(
        b'">', f'" data-core-metadata="sha256={"0" * 64}">'.encode()
    )
    server.content.update({"/simple/demo/": page, f"{path}.metadata": b"Name: demo\n"})
    index = Index([server.index])
    with pytest.raises(ExternalError, match="wrong hash"):
        index.metadata(index.files("demo")[0])


@pytest.mark.parametrize("name", ["demo-1.0-py3-none-any.whl", "demo-1.0.tar.gz"])
def test_a_damaged_file_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"not an archive")
    index = Index(find_links=[str(tmp_path)])
    with pytest.raises(InputError, match="damaged"):
        index.metadata(index.files("demo")[0])
