import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from abi_pin.core.errors import ExternalError
from abi_pin.indexes import transport
from abi_pin.indexes.index import Index
from abi_pin.indexes.pip_settings import Settings
from support.server import Server


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(transport, "_FIRST_WAIT_SECONDS", 0.001)


def connect(server, lines=None, timeout=20):
    progress = (lines if lines is not None else []).append
    return Index([server.index], settings=Settings(timeout=timeout, retries=2), progress=progress)


def fetch(server, lines=None, timeout=20):
    (file,) = connect(server).files("demo")
    return Path(connect(server, lines, timeout).download(file))


def cached(home):
    return [
        path for path in home.rglob("*") if path.is_file() and path.parent.name not in ("locks", "pages-v1")
    ]


@pytest.mark.parametrize("fault", [500, 502, 503, 429, "cut", "stall", "hang-up"])
def test_a_passing_fault_is_outlived(server, wheel, fault):
    server.faults[server.publish(wheel)] = [fault]
    lines = []
    path = fetch(server, lines, timeout=1)
    assert (path.name, path.read_bytes()) == (wheel.name, wheel.read_bytes())
    assert any("trying again" in line for line in lines)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (503, "HTTP 503 Service Unavailable"),
        (429, "HTTP 429 Too Many Requests"),
        ("cut", "cut short or garbled"),
        ("stall", "stalled for 0.5 s"),
        ("trickle", "stalled for 0.5 s"),
    ],
)
def test_a_lasting_fault_ends_after_the_retries(server, wheel, home, fault, words):
    path = server.publish(wheel)
    server.faults[path] = [fault] * 50
    with pytest.raises(ExternalError, match=f"{wheel.name}: .*{words}, after 3 attempts"):
        fetch(server, timeout=0.5 if fault in ("stall", "trickle") else 20)
    assert len(server.asked_for(path)) == 3
    assert cached(home) == []


@pytest.mark.parametrize("fault", [500, "cut"])
def test_a_page_is_retried_and_never_taken_in_part(server, wheel, fault):
    server.publish(wheel)
    server.faults["/simple/demo/"] = [fault] * 5
    with pytest.raises(ExternalError, match="after 3 attempts"):
        connect(server).files("demo")
    assert len(connect(server).files("demo")) == 1


def test_a_refusal_is_not_retried(server, wheel):
    path = server.publish(wheel)
    server.faults[path] = [404]
    with pytest.raises(ExternalError, match=r"HTTP 404 Not Found$"):
        fetch(server)
    assert len(server.asked_for(path)) == 1


def test_a_server_that_is_gone(server):
    server.__exit__()
    with pytest.raises(ExternalError, match="Connection refused, after 3 attempts"):
        connect(server).files("demo")


def test_retry_after_is_obeyed_up_to_a_bound(server, wheel, monkeypatch):
    monkeypatch.setattr(transport, "_LONGEST_WAIT_SECONDS", 1.5)
    server.faults[server.publish(wheel)] = [(429, {"Retry-After": 1}), (429, {"Retry-After": 9999})]
    lines = []
    fetch(server, lines)
    assert [line.rpartition("again in ")[2] for line in lines if "again" in line] == ["1 s", "1.5 s"]


def test_a_cut_download_goes_on_from_where_it_was(server, wheel):
    server.faults[server.publish(wheel)] = ["cut", "cut"]
    assert fetch(server).read_bytes() == wheel.read_bytes()
    assert server.sent < wheel.stat().st_size * 1.05


def test_a_cut_download_is_whole_even_if_the_range_is_ignored(wheel):
    with Server(ranges=False) as server:
        server.faults[server.publish(wheel, sha256=None)] = [None, "cut"]
        assert fetch(server).read_bytes() == wheel.read_bytes()


def test_two_versions_of_a_file_are_never_spliced(server, wheel, home):
    path = server.publish(wheel, sha256=None)
    server.faults[path] = [None, "cut"]

    def replace_it(line):
        if "trying again" in line:
            server.content[path] = server.content[path][::-1]

    index = Index([server.index], progress=replace_it)
    with pytest.raises(ExternalError, match="changed on the server"):
        index.download(index.files("demo")[0])
    assert cached(home) == []


def test_ranged_reads_equal_the_file_through_faults(server, wheel):
    server.faults[server.publish(wheel)] = [None, "cut", "whole", 503, "whole", None, "cut"]
    index, content, choose = connect(server), wheel.read_bytes(), random.Random(1)
    with index.open(index.files("demo")[0]) as remote:
        for _ in range(30):
            start, size = choose.randrange(len(content) + 10), choose.choice([1, 100, 300_000])
            remote.seek(start)
            assert remote.read(size) == content[start : start + size]


def test_a_wrong_hash_leaves_nothing(server, wheel, home):
    server.publish(wheel, sha256="0" * 64)
    with pytest.raises(ExternalError, match="has the wrong hash"):
        fetch(server)
    assert cached(home) == []


def test_a_redirect_loop_ends(server, wheel):
    path = server.publish(wheel)
    server.faults[path] = [(302, {"Location": path})] * 50
    with pytest.raises(ExternalError, match="more than 10 redirects"):
        fetch(server)


def test_a_redirect_to_a_local_file_is_refused(server, wheel):
    server.faults[server.publish(wheel)] = [(302, {"Location": wheel.as_uri()})]
    with pytest.raises(ExternalError, match="not secure"):
        fetch(server)


def test_the_cache_is_used_unless_it_was_damaged(server, wheel):
    path = server.publish(wheel)
    assert fetch(server) == fetch(server)
    assert len(server.asked_for(path)) == 1
    fetch(server).write_bytes(b"damaged")
    assert fetch(server).read_bytes() == wheel.read_bytes()


def test_a_file_with_no_hash_is_fetched_again_only_when_it_changes(server, wheel):
    path = server.publish(wheel, sha256=None)
    assert fetch(server) == fetch(server)
    assert server.sent < wheel.stat().st_size * 1.05
    server.content[path] = b"another build"
    assert fetch(server).read_bytes() == b"another build"


def test_a_long_download_shows_progress(server, wheel):
    server.faults[server.publish(wheel)] = ["slow"]
    lines = []
    fetch(server, lines)
    assert lines[0].endswith(" of 1 MB, 0 of 1 files") and 0 < lines[0].fraction < 1


def test_a_killed_download_is_not_taken_for_the_file(server, wheel, home):
    server.faults[server.publish(wheel)] = ["stall"]
    code = "import sys; from abi_pin.indexes.index import Index\n"
    code += "i = Index(sys.argv[1:]); i.download(i.files('demo')[0])"
    with subprocess.Popen([sys.executable, "-c", code, server.index]) as child:
        while child.poll() is None and not any(path.stat().st_size for path in cached(home)):
            time.sleep(0.02)
        os.kill(child.pid, signal.SIGKILL)
    assert fetch(server).read_bytes() == wheel.read_bytes()
    assert [path.name for path in cached(home)] == [wheel.name]
