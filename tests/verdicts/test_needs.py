"""A wheel is read once, and its record answers from then on. `verdict_of` holds every record to its wheel."""

import gzip
import json
import os
import zipfile

import pytest

from abi_pin.commands.package_check import with_fixes
from abi_pin.core.environment import Environment
from abi_pin.core.errors import ExternalError
from abi_pin.database import needs_store
from abi_pin.examine import wheel_records as needs
from abi_pin.examine.judge import judge
from abi_pin.indexes.index import Index
from support.cli import abi_pin, refusal, report
from support.judging import verdict_of, world_of
from support.server import Server
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture
def server():
    with Server() as running:
        yield running


def opened(server, name, opener=needs.open_wheel, **options):
    index = Index([server.index])
    return opener(index.files(name)[0], index, Environment.current(), **options)


def downloads_of(server, path):
    return [each for each in server.asked_for(path) if "Range" not in each.headers]


@pytest.mark.parametrize("has_hash", [True, False])
def test_a_wheel_is_fetched_once_and_then_deleted(server, release, make_venv, home, has_hash):
    wheel, venv = release("vision", "1.0", "2.5.1"), make_venv("2.13.0")
    path = server.publish(wheel, sha256=has_hash)
    verdicts = [judge(opened(server, "vision", keep=False), world_of(venv)) for _ in range(2)]
    assert len(downloads_of(server, path)) == 1
    assert not list(home.rglob("*.whl"))
    assert [with_fixes(each, world_of(venv)) for each in verdicts] == [verdict_of(wheel, venv)] * 2
    assert verdicts[0].verdict == "incompatible"


def test_a_wheel_with_the_wrong_hash_leaves_no_record(server, release):
    server.publish(release("vision", "1.0", "2.5.1"), sha256="0" * 64)
    with pytest.raises(ExternalError, match="wrong hash"):
        opened(server, "vision", keep=False)
    assert list(needs_store.every()) == []


def test_the_same_bytes_are_judged_by_the_name_that_they_have(server, release, make_venv):
    wheel, target = release("vision", "1.0", "2.5.1"), world_of(make_venv("2.5.1"))
    server.publish(wheel)
    assert judge(opened(server, "vision"), target).verdict == "unproven"
    path = server.publish(wheel.rename(wheel.with_name(wheel.name.replace("-1.0-", "-1.0+torch2.5-"))))
    assert judge(opened(server, "vision"), target).verdict == "compatible"
    assert not server.asked_for(path)


def test_an_outline_takes_a_few_ranges_until_a_binary_is_opened(server, tmp_path, toy):
    files = {"big/data": os.urandom(3 << 20), "big/_C.so": toy.extension(tmp_path / "_C.so", "2.5.1")}
    path = server.publish(make_wheel(tmp_path, "big", "1", files, requires=["six"], tag="py3-none-any"))
    outline = opened(server, "big", needs.open_outline)
    assert (outline.requires, [each.path for each in outline.binaries]) == (("six",), ["big/_C.so"])
    assert server.sent < 300_000
    assert needs.recorded(outline.sha256, outline.source) is None
    assert "libc10.so" in outline.binaries[0].open().needed
    assert len(downloads_of(server, path)) == 1


def test_a_record_that_is_damaged_is_made_again(server, release, home):
    path = server.publish(release("vision", "1.0", "2.5.1"))
    opened(server, "vision", keep=False)
    (record,) = home.glob("needs-v1/*.json.gz")
    record.write_bytes(record.read_bytes()[:-9])
    assert "libc10.so" in opened(server, "vision", keep=False).binaries[0].open().needed
    assert len(downloads_of(server, path)) == 2


def test_an_export_spares_the_next_machine_the_download(server, release, tmp_path, monkeypatch):
    path = server.publish(release("vision", "1.0", "2.5.1"))
    opened(server, "vision")
    assert report("db", "export", tmp_path / "team.abidb")["wheels"] == 1
    monkeypatch.setenv("ABI_PIN_HOME", str(tmp_path / "other"))
    assert [report("db", "merge", tmp_path / "team.abidb")["wheels_added"] for _ in range(2)] == [1, 0]
    assert "libc10.so" in opened(server, "vision").binaries[0].open().needed
    assert len(server.asked_for(path)) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda stored: stored.update(format=3), "has format 3"),
        (lambda stored: stored.update(sha256="../../x"), "sha256 is invalid"),
        (lambda stored: stored.update(requires="torch"), "requires is invalid"),
        (lambda stored: stored["binaries"][0]["elf"].pop("imports"), "binaries[0] is invalid"),
        (lambda stored: stored["binaries"][0].update(gpu_code={"sm": 1}), "binaries[0] is invalid"),
    ],
)
def test_a_flawed_export_is_not_taken_in(server, release, tmp_path, monkeypatch, change, cause):
    for name in ("vision", "audio"):
        server.publish(release(name, "1.0", "2.5.1"))
        opened(server, name)
    abi_pin("db", "export", tmp_path / "good.abidb")
    with (
        zipfile.ZipFile(tmp_path / "good.abidb") as good,
        zipfile.ZipFile(tmp_path / "bad.abidb", "w") as bad,
    ):
        *sound, last = good.namelist()
        for name in sound:
            bad.writestr(name, good.read(name))
        stored = json.loads(gzip.decompress(good.read(last)))
        change(stored)
        bad.writestr(last, gzip.compress(json.dumps(stored).encode()))
    monkeypatch.setenv("ABI_PIN_HOME", str(tmp_path / "other"))
    assert cause in refusal("db", "merge", tmp_path / "bad.abidb")
    assert list(needs_store.every()) == []
