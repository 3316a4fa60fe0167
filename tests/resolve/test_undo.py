"""Whatever happens to an install, the environment ends as the whole old one or the whole new one."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from abi_pin import api
from abi_pin.core.environment import Environment
from abi_pin.transaction.recovery import restore
from support import toy
from support.cli import abi_pin, report
from support.environments import Venv, in_own_mounts, real, run
from support.installing import once
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")

FAULTS = ("fail", "interrupt", "terminate", "kill", "orphan")
BALLAST = 1 << 20
DATA = {"app-1.0.data/data/share/app/a": "", "app-1.0.data/data/share/app/b": ""}


class Upgrade:
    """Replaces `app` and its script, adds `extra`, and overwrites a stray file of `other`."""

    def __init__(self, folder, tool, shim):
        self.folder, self.shim, self.links = folder, shim, folder / "links"
        self.venv = Venv.create(folder / "env", pip=tool == "pip")
        old = [
            self._app("1.0", {"app/gone/old.py": "", "tests/shared.py": "1", **DATA}, folder),
            self._other(),
        ]
        if tool == "pip":
            self.venv.pip("install", "--no-compile", *old)
        else:
            self.venv.uv("install", "--link-mode=copy", *old)
        ballast = random.Random(0).randbytes(BALLAST)
        self._app("2.0", {"app/new.bin": ballast, "tests/__init__.py": "# app's"}, self.links, ["extra"])
        extra = {"extra.py": "", "extra-1.0.data/data/share/extra/x": "", "extra-1.0.data/headers/x.h": ""}
        make_wheel(self.links, "extra", "1.0", extra, tag="py3-none-any")
        self.command = [sys.executable, "-m", "abi_pin", "resolve", "app>=2", "--install", "--no-index"]
        self.command += ["-f", str(self.links), "--python", str(self.venv.python)]
        run("cp", "-a", self.venv.prefix, folder / "old")
        self.old = self.venv.contents()

    def _app(self, version, files, folder, requires=()):
        files["app/__init__.py"] = f"def main(): print({version!r})\n"
        files[f"app-{version}.dist-info/entry_points.txt"] = "[console_scripts]\napp = app:main\n"
        return make_wheel(folder, "app", version, files, requires=requires, tag="py3-none-any")

    def _other(self):
        files = {"other.py": "", "tests/__init__.py": "# other's", "tests/shared.py": "1"}
        return make_wheel(self.folder, "other", "1.0", files, tag="py3-none-any")

    def attempt(self, fault="none", step=0):
        """The finished process, and how many steps it took."""
        counter = self.folder / "counter"
        counter.write_text("")
        variables = {"LD_PRELOAD": self.shim, "FAULT_ROOT": f"{self.venv.prefix}/", "FAULT_COUNTER": counter}
        variables["TMPDIR"] = self.folder  # A killed process leaves its temporary files.
        done = run(
            *("sh", "-c", 'FAULT_LEADER=$$ exec "$@"', "sh", *self.command),
            env={**variables, "FAULT": fault, "FAULT_STEP": step},
            check=False,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert "Traceback" not in done.stderr, (fault, step, done.stderr)
        assert "a bug in abi-pin" not in done.stderr, (fault, step, done.stderr)
        return done, counter.stat().st_size

    def kill_late(self):
        """When the installer has done its work."""
        _, steps = self.attempt()
        for step in range(steps, 0, -3):
            self.reset()
            self.attempt("kill", step)
            if (self.venv.site / ".abi-pin-undo/journal.json").exists():
                return

    def reset(self):
        shutil.rmtree(self.venv.prefix)
        run("cp", "-a", self.folder / "old", self.venv.prefix)


def settled(contents):
    """Without what differs between two complete installs: bytecode, and an installer's notes of times."""
    varying = ("__pycache__", "uv_cache.json", "RECORD")
    return {path: any(each in path for each in varying) or state for path, state in contents.items()}


def without_bytecode(contents):
    return {path: state for path, state in settled(contents).items() if "__pycache__" not in path}


@pytest.fixture
def upgrade(request, tmp_path, shared):
    source = Path(toy.__file__).with_name("faults.cc")
    shim = once(shared / "faults", lambda folder: toy.compile_library(folder / "faults.so", source, "-ldl"))
    return Upgrade(tmp_path, getattr(request, "param", "uv"), shim / "faults.so")


@pytest.mark.parametrize("upgrade", [pytest.param("pip", marks=pytest.mark.slow), "uv"], indirect=True)
@pytest.mark.parametrize("is_thorough", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_fault_at_any_step(upgrade, is_thorough):
    done, steps = upgrade.attempt()
    assert done.returncode == 0, done.stderr
    assert run(upgrade.venv.prefix / "bin/app").stdout == "2.0\n"
    assert (upgrade.venv.site / "tests/shared.py").exists()  # The uninstall of `app` took it from `other`.
    new = without_bytecode(upgrade.venv.contents())
    upgrade.reset()
    cases = [(step, fault) for step in range(1, steps + 1) for fault in FAULTS]
    if not is_thorough:
        chance = random.Random(steps)
        cases = [(step, fault) for fault in FAULTS for step in chance.sample(range(1, steps + 1), 3)]
    outcomes = Counter()
    for step, fault in cases:
        done, _ = upgrade.attempt(fault, step)
        is_killed = done.returncode == -signal.SIGKILL
        if is_killed or (fault == "fail" and (upgrade.venv.site / ".abi-pin-undo").exists()):
            restore(Environment.locate(upgrade.venv.python), print)
        contents = upgrade.venv.contents()
        if contents == upgrade.old:
            assert done.returncode != 0, (fault, step)
            outcomes[fault, "old"] += 1
            continue
        assert without_bytecode(contents) == new, (fault, step, done.stderr)
        outcomes[fault, "new"] += 1
        upgrade.reset()
    print(steps, "steps", dict(outcomes))
    assert all(outcomes[fault, "old"] for fault in FAULTS)


@pytest.mark.parametrize("upgrade", ["pip", "uv"], indirect=True)
def test_a_full_disk(upgrade, tmp_path):
    script = """
        prefix=$1 old=$2 free=$3; shift 3
        mount -t tmpfs -o size=64m none "$prefix"
        cp -a "$old/." "$prefix"
        mount -o remount,size=$(($(df -B1 --output=used "$prefix" | tail -1) + free)) "$prefix"
        "$@" >&2 || { echo "failed $?"; diff -r --no-dereference "$old" "$prefix"; exit; }
        "$prefix/bin/app"
    """
    endings = [
        in_own_mounts(script, upgrade.venv.prefix, tmp_path / "old", free, *upgrade.command).stdout
        for free in (0, 4096, 12288, BALLAST // 2, BALLAST + 16384, BALLAST * 2)
    ]
    assert endings == [*["failed 3\n"] * 5, "2.0\n"]


def test_restoring_removes_a_command_that_uv_had_not_finished(upgrade):
    earlier, unfinished, users = (
        upgrade.venv.prefix / "bin" / name for name in (".tmpAAAAAA", ".tmp12nzV7", "~a")
    )
    (upgrade.folder / "old/bin" / earlier.name).touch()
    upgrade.kill_late()
    unfinished.touch(), users.touch()
    assert report("restore", "--python", upgrade.venv.python)["restored"]
    assert [each.exists() for each in (earlier, unfinished, users)] == [True, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("upgrade", ["pip"], indirect=True)
def test_restoring_removes_a_data_folder_that_pip_had_set_aside(upgrade):
    """This installer is killed at the moment that it has renamed that folder."""
    (upgrade.venv.site / "killer.pth").write_text(
        "import os, sys; sys.addaudithook(lambda *_: os.path.exists(sys.prefix + '/share/~pp/a') "
        "and 'pip' in sys.modules and os.kill(os.getpid(), 9))\n"
    )
    (upgrade.venv.prefix / "share/~mine").mkdir()
    before = upgrade.venv.contents()
    assert "restored" in run(*upgrade.command, check=False).stderr
    assert upgrade.venv.contents() == before


def test_after_kill_9_each_command_offers_to_restore(upgrade):
    upgrade.kill_late()
    python = ("--python", upgrade.venv.python)
    (problem,) = report("doctor", *python, status=1)["problems"]
    assert "app 2.0" in problem["detail"]
    assert problem["fix"].startswith("abi-pin restore")
    again = run(*upgrade.command, check=False)
    assert again.returncode == 1
    assert problem["fix"] in again.stderr
    assert problem["fix"] in run(*(each for each in upgrade.command if each != "--install")).stderr
    shutil.rmtree(upgrade.links)
    assert report("restore", *python, env={"PATH": ""})["restored"]
    assert upgrade.venv.contents() == upgrade.old
    assert not report("restore", *python)["restored"]


@pytest.mark.parametrize("change", ["edit", "command", "install"])
def test_later_changes_are_not_restored_over(upgrade, tmp_path, change):
    upgrade.kill_late()
    if change == "edit":
        (upgrade.venv.site / "app/mine.py").write_text("work of my own")
    elif change == "command":
        (upgrade.venv.prefix / "bin/app").write_text("work of my own")
    else:
        upgrade.venv.uv("install", make_wheel(tmp_path, "extra", "3.0", {"extra.py": "3"}))
    before = upgrade.venv.contents()
    refused = abi_pin("restore", "--python", upgrade.venv.python, status=1).stderr
    assert {"edit": "app/mine.py", "command": "bin/app", "install": "extra-3.0"}[change] in refused
    assert upgrade.venv.contents() == before
    abi_pin("restore", "--keep", "--python", upgrade.venv.python)
    assert upgrade.venv.contents() == {path: each for path, each in before.items() if "-undo" not in path}


@pytest.mark.parametrize("text", ["{", "[]", '{"format": 2}', '{"format": 1, "titles": 3}'])
def test_a_damaged_journal_is_named(make_venv, text):
    venv = make_venv()
    (venv.site / ".abi-pin-undo").mkdir()
    (venv.site / ".abi-pin-undo/journal.json").write_text(text)
    assert "journal.json" in abi_pin("restore", "--python", venv.python, status=2).stderr
    abi_pin("restore", "--keep", "--python", venv.python)
    assert not list(venv.site.iterdir())


def test_a_second_install_waits_and_sigterm_ends_the_first_with_its_children(
    make_venv, links, pure, tmp_path
):
    os.mkfifo(started := tmp_path / "started")
    code = (
        f"import os, time\nwith open({str(started)!r}, 'w') as f: f.write(str(os.getpid()))\ntime.sleep(300)"
    )
    make_wheel(links, "slow", "1.0", {"slow.py": code})
    pure("quick", "1.0")
    venv = make_venv()

    def start(name):
        words = ["resolve", name, "--install", "--json", "--no-index", "-f", links, "--python", venv.python]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-m", "abi_pin", *words], **pipes)

    with start("slow") as first:
        importer = int(started.read_text())
        assert api.doctor(python=venv.python).problems == ()
        assert "is using the cache" in abi_pin("cache", "prune", status=3).stderr
        with start("quick") as second:
            assert "waiting for another install" in second.stderr.readline()
            first.terminate()
            assert "restored" in first.communicate()[1]
            assert json.loads(second.communicate()[0])["installed"]
    abi_pin("cache", "prune")
    assert first.returncode == 128 + signal.SIGTERM
    assert not os.path.exists(f"/proc/{importer}")
    assert venv.uv("freeze").stdout == "quick==1.0\n"


def lay_out(layout, venv, elsewhere):
    """`app` 1.0, in one of the ways that no plain RECORD describes."""
    root = {"develop": elsewhere, "egg": venv.site / "app-1.0-py3.11.egg"}.get(layout, venv.site)
    if layout == "linked folder":
        venv.unpack(
            make_wheel(elsewhere, "app", "1.0", {"app/__init__.py": "", "app/old.py": "", "more.py": ""})
        )
        (venv.site / "app").symlink_to((venv.site / "app").rename(elsewhere / "app"))
        return
    info = root / {"develop": "app.egg-info", "egg": "EGG-INFO"}.get(layout, "app-1.0-py3.11.egg-info")
    info.mkdir(parents=True), (root / "app").mkdir()
    (info / "PKG-INFO").write_text("Metadata-Version: 1.1\nName: app\nVersion: 1.0\n")
    (info / "top_level.txt").write_text("app\nmore\n")
    (root / "app/__init__.py").touch(), (root / "app/old.py").touch(), (root / "more.py").touch()
    if root != venv.site:
        (venv.site / "easy-install.pth").write_text(f"{root}\n")
    if layout == "develop":
        (venv.site / "app.egg-link").write_text(f"{root}\n.")


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("layout", ["linked folder", "egg-info", "develop", "egg"])
def test_other_kinds_of_install_are_restored_too(make_venv, links, tmp_path, tool, layout):
    venv, elsewhere = make_venv(pip=tool == "pip"), Venv(tmp_path / "elsewhere")
    lay_out(layout, venv, elsewhere.prefix)
    make_wheel(links, "app", "2.0", {"app/__init__.py": "from os import gone", "app/new.py": ""})
    before = venv.contents(), elsewhere.contents()
    words = ("resolve", "app>=2", "--install", "--no-index", "-f", links, "--python", venv.python)
    assert "restored" in abi_pin(*words, status=None, env={"PYTHONDONTWRITEBYTECODE": 1}).stderr
    assert (venv.contents(), elsewhere.contents()) == before


@pytest.mark.slow
def test_a_release_in_the_user_site_is_restored(links, tmp_path):
    prefix = tmp_path / "python"
    run("cp", "-al", real("python-3.10").prefix, prefix)
    python, user = Venv(prefix), {"PYTHONUSERBASE": tmp_path / "user"}
    python.pip("install", "--user", make_wheel(tmp_path, "app", "1.0", {"app.py": ""}), env=user)
    make_wheel(links, "app", "2.0", {"app.py": "from os import gone"})
    abi_pin(
        "resolve", "app>=2", "--install", "--no-index", "-f", links, "--python", prefix, env=user, status=1
    )
    assert python.run("import app; print(app.__file__)", env=user).stdout.startswith(str(tmp_path / "user"))


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_file_may_move_to_another_package(make_venv, links, tmp_path, tool):
    venv = make_venv(pip=tool == "pip")
    venv.unpack(make_wheel(tmp_path, "app", "1.0", {"app/__init__.py": "", "app/plug.py": "1"}))
    make_wheel(links, "app", "2.0", {"app/__init__.py": ""}, requires=["a-plug", "z-plug"])
    make_wheel(links, "a-plug", "1.0", {"app/plug.py": "2"}), make_wheel(links, "z-plug", "1.0", {})
    abi_pin("resolve", "app>=2", "--install", "--no-index", "-f", links, "--python", venv.python)
    assert (venv.site / "app/plug.py").read_text() == "2"


def test_a_shared_link_outlives_an_upgrade(make_venv, links, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    venv = make_venv()
    venv.uv("install", *(make_wheel(tmp_path, name, "1.0", {"both.py": ""}) for name in "ab"))
    make_wheel(links, "a", "2.0", {"a.py": ""})
    abi_pin("resolve", "a>=2", "--install", "--no-index", "-f", links, "--python", venv.python)
    venv.run("import both")
