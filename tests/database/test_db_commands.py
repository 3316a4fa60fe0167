import json
import sqlite3
import zipfile
from contextlib import closing
from html.parser import HTMLParser

import pytest

from abi_pin.commands.symbol_search import exporters
from abi_pin.core.errors import InputError
from abi_pin.database import catalog, exchange, local, symbols
from abi_pin.database.snapshot import identifier
from support.cli import abi_pin, refusal, report
from support.server import Server
from support.wheels import make_wheel

OLD_GREET = "_ZN3c105greetERKSs"
NEW_GREET = "_ZN3c105greetERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


@pytest.fixture
def builds(record_of):
    return [record_of("2.5.1"), record_of("2.7.1"), record_of("2.13.0")]


def only(builds):
    return [word for record in builds for word in ("--against", record.id)]


def test_list(builds):
    listed = report("db", "list", "--local")["builds"]
    assert [(b["name"], b["version"], b["cxx11_abi"]) for b in listed] == [
        ("torch", "2.5.1", False),
        ("torch", "2.7.1", True),
        ("torch", "2.13.0", True),
    ]
    assert {build["name"] for build in report("db", "list")["builds"]} == {"torch", "tensorflow", "mxnet"}
    assert "1.9.1" in abi_pin("db", "list", "mxnet").stdout
    assert report("db", "list", "torch==0.1", status=1)["builds"] == []


@pytest.mark.parametrize(
    ("query", "found"),
    [
        (OLD_GREET, {OLD_GREET: ["2.5.1"]}),
        ("aoti_torch_scale@@V1", {"aoti_torch_scale": ["2.13.0"]}),
        ("c10::greet", {OLD_GREET: ["2.5.1"], NEW_GREET: ["2.7.1", "2.13.0"]}),
        ("c10::greet(std::string const&)", {OLD_GREET: ["2.5.1"]}),
        (
            "c10::greet(std::__cxx11::basic_string<char, std::char_traits<char>, "
            "std::allocator<char> > const&)",
            {NEW_GREET: ["2.7.1", "2.13.0"]},
        ),
        ("at::scale(long,bool)", {"_ZN2at5scaleElb": ["2.7.1", "2.13.0"]}),
        ("novelty", {"_ZN2at7noveltyEv": ["2.13.0"]}),
        ("at::scale(int)", {}),
        ("c10::scale", {}),
        ("_Znothing", {}),
        ("(<[€", {}),
    ],
)
def test_a_symbol_is_found_however_it_is_spelt(builds, query, found):
    assert {each.symbol: [b.version for b in each.builds] for each in exporters(query, builds)} == found


def test_which(builds):
    assert [build["id"] for build in report("db", "which", OLD_GREET)["builds"]] == [builds[0].id]
    assert "torch (pip): 2.7.1, 2.13.0" in abi_pin("db", "which", "at::scale", *only(builds)).stdout
    assert report("db", "which", "_Znothing", status=1)["builds"] == []
    refusal("db", "which", " ")


def test_diff(builds):
    difference = report("db", "diff", builds[0].id, builds[1].id)
    assert difference["fields"]["cxx11_abi"] == [False, True]
    assert {OLD_GREET, "_ZN2at5scaleEl"} <= set(difference["removed_symbols"])
    assert "_ZN3c1013minor_versionEv" not in difference["removed_symbols"] + difference["added_symbols"]
    assert "  at::novelty()\n" in abi_pin("db", "diff", builds[1].id, builds[2].id).stdout
    assert "abi-pin db add torch==0.1" in refusal("db", "diff", "torch==0.1", "torch")


def test_matrix_agrees_with_check_in_each_environment(builds, toy, make_venv, tmp_path):
    binary = toy.extension(tmp_path / "ext.so", "2.7.1")
    wheel = make_wheel(tmp_path, "ext", "1.0", {"ext/ext.so": binary}, requires=["torch==2.7.*"])
    (target,) = report("db", "matrix", wheel, *only(builds), "--python", make_venv().prefix)["targets"]
    assert [build["verdict"] for build in target["builds"]] == ["compatible", "unproven", "incompatible"]
    for build in target["builds"]:
        installed = report("check", wheel, "--python", make_venv(build["version"]).prefix, status=None)
        assert installed["targets"][0]["verdict"] == build["verdict"]
    table = abi_pin("db", "matrix", wheel, *only(builds[:1]), status=1).stdout
    assert "incompatible (cxx11-abi" in table
    assert "Assumed: " in table
    everything = report("db", "matrix", wheel)["targets"][0]["builds"]
    assert {build["name"] for build in everything} == {"torch"}


def test_a_name_stays_text_in_each_format(builds, toy, tmp_path):
    name = "<img src=x onerror=alert(1)>|[a](b)\x1b[31m.so"
    binary = toy.extension(tmp_path / "plain.so", "2.7.1").rename(tmp_path / name)
    assert "\x1b" not in abi_pin("db", "matrix", binary, *only(builds)).stdout
    header = abi_pin("db", "matrix", binary, *only(builds), "--format", "markdown").stdout.splitlines()[0]
    assert header.endswith(r"| \<img src=x onerror=alert(1)\>\|\[a\](b)\\x1b\[31m.so |")
    abi_pin("db", "matrix", binary, *only(builds), "--out", tmp_path / "page.html")
    tags, parser, page = [], HTMLParser(), (tmp_path / "page.html").read_text()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert "&lt;img" in page
    assert [found["class"] for tag, found in tags if "verdict" in found.get("class", "")] == [
        "verdict unproven",
        "verdict unproven",
        "verdict incompatible",
    ]
    assert not [
        tag for tag, found in tags if tag in ("img", "script", "link") or {"src", "href"} & set(found)
    ]
    refusal("db", "matrix", binary, "--out", tmp_path / "absent/page.html")


def test_a_team_exports_and_merges(builds, tmp_path, monkeypatch, offline):
    file = tmp_path / "team.abidb"
    abi_pin("db", "export", file)
    monkeypatch.setenv("ABI_PIN_HOME", str(tmp_path / "colleague"))
    abi_pin("db", "export", tmp_path / "nothing.abidb", status=1)
    with Server(login="me:pw") as server:
        server.content["/team.abidb"] = file.read_bytes()
        merged = report("db", "merge", f"http://me:pw@{server.host}/team.abidb")["builds"]
    assert [(build["id"], build["added"]) for build in merged] == [(record.id, True) for record in builds]
    assert [build["added"] for build in report("db", "merge", file)["builds"]] == [False] * 3
    assert exchange.export(catalog.added()) == file.read_bytes()


def test_records_can_be_published_one_to_a_file(builds, tmp_path):
    for name, content in exchange.export_each(builds).items():
        (tmp_path / name).write_bytes(content)
    assert {each.build["id"] for each in exchange.read(str(tmp_path))} == {record.id for record in builds}


@pytest.mark.parametrize(
    ("member", "change", "words"),
    [
        ("index.json", lambda index: index.update(format=99), "upgrade abi-pin"),
        ("index.json", lambda index: index["builds"][2].update(id="../x"), "not a list of builds"),
        ("index.json", lambda index: index["builds"][2].update(version="2.99"), "its id was made from"),
        ("builds/", lambda contents: contents.pop("opened"), "not laid out as a record"),
        ("builds/", lambda contents: contents["files"][0].update(needed=7), "not laid out as a record"),
        ("builds/", lambda contents: contents["libraries"].append("x.so"), "does not hold"),
        ("builds/", lambda contents: contents["files"][0]["exports"].clear(), "not as many"),
    ],
)
def test_a_flawed_file_is_refused(builds, tmp_path, member, change, words):
    (tmp_path / "good").write_bytes(exchange.export(builds))
    with zipfile.ZipFile(tmp_path / "good") as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        for name in good.namelist():
            content = good.read(name)
            if name.startswith(member):
                change(document := json.loads(content))
                content = json.dumps(document)
            bad.writestr(name, content)
    with pytest.raises(InputError, match=words):
        exchange.read(str(tmp_path / "bad"))


def test_a_merge_takes_all_or_nothing(builds, tmp_path, monkeypatch):
    (tmp_path / "good").write_bytes(exchange.export(builds))
    (tmp_path / "cut").write_bytes(exchange.export(builds)[:-30])
    monkeypatch.setenv("ABI_PIN_HOME", str(tmp_path / "colleague"))
    assert "is not a file that" in refusal("db", "merge", tmp_path / "good", tmp_path / "cut")
    assert catalog.added() == []


@pytest.mark.slow
def test_verify_finds_damage_and_a_record_that_misdescribes_its_build(
    snapshot_of, make_venv, record_of, home
):
    lying = snapshot_of("2.13.0")
    lying.exports[0][-1] += "_renamed"
    lying.build["id"] = identifier(lying)
    catalog.add([lying])
    damaged = record_of("2.5.1")
    with closing(sqlite3.connect(home / local.FILE)) as connection, connection:
        table = symbols.pack({damaged.id: [["x"]]})
        connection.execute("UPDATE records SET symbols = ? WHERE id = ?", (table, damaged.id))
    found = report("db", "verify", "--python", make_venv("2.13.0").prefix, status=1)
    assert found["installed"] == [{"name": "torch", "version": "2.13.0", "record": lying.build["id"]}]
    misdescribed, broken = found["problems"]  # And so none in the shipped records.
    assert misdescribed.endswith("libc10.so is not as it is recorded")
    assert damaged.id in broken
