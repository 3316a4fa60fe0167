"""`cache size` and `cache prune`."""

import pytest

from support.cli import abi_pin, report
from support.server import Server
from support.wheels import make_pure_sdist

pytestmark = pytest.mark.usefixtures("own_settings")


def test_pruning_keeps_records_and_what_a_pin_file_names(make_venv, release, links, toy, tmp_path, home):
    venv, pins = make_venv("2.5.1", pip=True), tmp_path / "pins.txt"
    abi_pin("db", "add", venv.prefix)
    with Server() as server:
        server.publish(release("vision", "1.0", "2.5.1", ["torch==2.5.1"]))
        server.publish(make_pure_sdist(links, "built", "1.0"))
        server.publish(toy.wheel(links, "2.5.1"))
        places = ("--python", venv.prefix, "--index-url", server.index)
        abi_pin("resolve", "vision", "built", "--install", "--pin", pins, *places)
        assert str(home) in pins.read_text()
        before = report("cache", "size")
        assert before["bytes"] == sum(path.stat().st_size for path in home.rglob("*") if path.is_file())
        assert min(before["parts"][part] for part in ("downloads", "wheels", "records")) > 0

        freed = report("cache", "prune", "--builds")["freed_bytes"]
        assert freed == before["parts"]["downloads"] + before["parts"]["builds"]
        assert report("cache", "size")["parts"] == {**before["parts"], "downloads": 0, "builds": 0}
        assert len(report("db", "list", "--local")["builds"]) == 1
        fresh = make_venv(pip=True)
        fresh.pip("install", "-r", pins)
        fresh.run("import built, vision")


def test_builds_go_only_when_asked_and_nothing_of_anyone_elses_does(home, tmp_path):
    (tmp_path / "precious").mkdir()
    kept = [home / "notes/mine.txt", tmp_path / "precious/file"]
    for path in (*kept, home / "environments-v1/abc/bin/tool"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("12345")
    (home / "environments-v1/link").symlink_to(tmp_path / "precious")
    assert report("cache", "prune")["freed_bytes"] == 0
    assert "Deleted" in abi_pin("cache", "prune", "--builds").stdout
    assert list((home / "environments-v1").iterdir()) == []
    assert all(path.exists() for path in kept)


def test_an_absent_cache_is_empty_and_is_not_made(tmp_path):
    own = {"ABI_PIN_HOME": tmp_path / "absent"}
    assert abi_pin("cache", "size", env=own).stdout.startswith("0.0 MB in ")
    assert report("cache", "prune", env=own)["freed_bytes"] == 0
    assert not (tmp_path / "absent").exists()
