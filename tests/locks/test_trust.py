"""What `check` remembers is only what it could check, or it says so."""

import hashlib
import os
import random
import time
import zipfile

import pytest

from support.cli import abi_pin
from support.wheels import make_wheel


def age(folder):
    for path in folder.iterdir():
        os.utime(path, (0, time.time() - 90 * 24 * 3600))


def pylock(app, server, *wheels):
    text = 'lock-version = "1.0"\ncreated-by = "hand"\n'
    for wheel in wheels:
        name, version = wheel.name.split("-")[:2]
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        text += f'[[packages]]\nname = "{name}"\nversion = "{version}"\n'
        url = server.url + server.publish(wheel)
        text += f'wheels = [{{ url = "{url}", hashes = {{ sha256 = "{digest}" }} }}]\n'
    app.write("pylock.toml", text)


def test_other_bytes_are_refused_and_spoil_no_later_check(app, server, toy, links, release, tmp_path):
    locked = release("fused", "1.0", "2.13.0", ["torch"], tag="py3-none-any")
    other = make_wheel(tmp_path, "fused", "1.0", {"fused.py": ""}, tag="py3-none-any")
    pylock(app, server, toy.wheel(links, "2.5.1"), locked)
    server.content[f"/files/{locked.name}"] = other.read_bytes()
    assert "wrong hash" in app.check("pylock.toml", status=3)["error"]["message"]
    server.content[f"/files/{locked.name}"] = locked.read_bytes()
    assert app.verdicts("pylock.toml", status=1)["fused 1.0"] == "incompatible"


def test_what_is_read_by_range_is_kept_for_a_day_and_not_under_the_hash(
    app, server, links, pure, tmp_path, home
):
    files = {"big/data": random.Random(0).randbytes(3 << 20)}
    big, small = make_wheel(links, "big", "1.0", files, tag="py3-none-any"), pure("small", "1.0")
    pylock(app, server, big, small)
    app.check("pylock.toml", status=0)
    assert server.downloaded == ["small-1.0"]
    abi_pin("db", "export", tmp_path / "team.abidb")
    names = " ".join(zipfile.ZipFile(tmp_path / "team.abidb").namelist())
    assert [hashlib.sha256(each.read_bytes()).hexdigest() in names for each in (big, small)] == [False, True]
    server.requests.clear()
    app.check("pylock.toml", status=0)
    assert not server.requests
    age(home / "needs-v1")
    server.faults[f"/files/{big.name}"] = [401]
    app.check("pylock.toml", status=3)


def test_a_framework_is_recorded_only_from_the_bytes_that_its_hash_names(server, toy, links):
    server.publish(toy.wheel(links, "2.5.1"), sha256="0" * 64)
    assert "wrong hash" in abi_pin("db", "add", "torch==2.5.1", status=3).stderr


def test_unchecked_metadata_is_not_kept(make_venv, server, pure):
    path = server.publish(pure("app", "1.0", ["absent"]))
    server.content[f"{path}.metadata"] = b"Metadata-Version: 2.1\nName: app\nVersion: 1.0\n"
    words = ("resolve", "app", "--python", make_venv().python)
    abi_pin(*words, status=None)
    del server.content[f"{path}.metadata"]
    assert "absent" in abi_pin(*words, status=1).stdout


@pytest.mark.parametrize("line", ["app==1.0", "app"])
@pytest.mark.parametrize(("fault", "status"), [(401, 3), (503, 0), ("hang-up", 0)])
def test_an_old_answer_serves_only_in_an_outage_and_says_so(app, server, pure, home, line, fault, status):
    server.publish(pure("app", "1.0"))
    assert not app.write("r.txt", line).check("-r", "r.txt", status=0)["assumptions"]
    age(home / "choices-v1")
    server.faults["/simple/app/"] = [fault] * 9
    found = app.check("-r", "r.txt", status=status)
    assert status or "cannot be reached" in found["assumptions"][0]


def test_a_password_in_a_header_is_not_printed(app, index):
    url = index.index.replace("://", "://me:s3cret@")
    app.requires("torch==2.5.1", "audio")
    app.write("r.txt", f"#    uv pip compile requirements.in --index-url {url}\ntorch==2.5.1\naudio==2.0\n")
    (whole,) = app.check("-r", "r.txt", status=1)["wholes"]
    assert index.host in whole["fix"] and "s3cret" not in str(whole)


def test_an_install_command_keeps_the_places(app, index, links):
    (whole,) = app.check("torch==2.5.1", "audio", "--no-index", "-f", links, status=1)["wholes"]
    assert f"--find-links {links} --no-index" in whole["fix"]


def test_a_locks_fix_keeps_the_places(app, index, links):
    app.requires("torch==2.5.1", "audio").run("uv lock")
    assert f"--find-links {links} --no-index" in app.mended("uv.lock", "--no-index", "-f", links)
