"""How little `resolve` downloads, and what it prints."""

import hashlib
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abi_pin.core.problems import Kind
from abi_pin.solve import sampling
from support.cli import abi_pin, refusal, report
from support.server import Server
from support.toy import compile_library
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def venv(make_venv):
    return make_venv("2.7.1")


@pytest.fixture
def resolve(server, venv, links):
    """The arguments for a run on an index that has all that is in `links`."""

    def arguments(*words, form="json"):
        for wheel in sorted(links.iterdir()):
            if f"/files/{wheel.name}" not in server.content:
                server.publish(wheel, form=form)
        return "resolve", *words, "-i", server.index, "--python", venv.python

    return arguments


def large(links, name, size=1 << 20, requires=()):
    files = {f"{name}/ballast": hashlib.shake_128(name.encode()).digest(size)}
    return make_wheel(links, name, "1.0", files, requires=requires)


def test_only_the_chosen_wheels_are_downloaded_and_none_twice(release, pure, resolve, server, home):
    for version in ("1.0", "2.0", "3.0"):
        release("ops", version, "2.7.1", ["torch==2.7.1", f"core=={version}"])
        pure("core", version)
    arguments = resolve("ops", "core<2")
    first = abi_pin(*arguments).stdout
    assert first.startswith("ops 1.0: would install")
    shutil.rmtree(home / "downloads")
    assert abi_pin(*arguments).stdout == first
    assert server.downloaded == ["core-1.0", "ops-1.0"]


def test_the_dependencies_of_a_wheel_that_does_not_fit_are_not_downloaded(release, links, resolve, server):
    release("ops", "1.0", "2.5.1", ["torch", "heavy"]), large(links, "heavy")
    abi_pin(*resolve("ops"), status=1)
    assert server.downloaded == ["ops-1.0"]


def test_a_required_wheel_may_supply_a_library(links, resolve, server, tmp_path):
    library = compile_library(tmp_path / "libsolver.so.1", 'extern "C" int solve() { return 1; }')
    user = compile_library(tmp_path / "_C.so", 'extern "C" int solve(); int f() { return solve(); }', library)
    make_wheel(links, "solver", "1.0", {"solver/libsolver.so.1": library})
    make_wheel(
        links,
        "user",
        "1.0",
        {"user/__init__.py": "from . import _C", "user/_C.so": user},
        requires=["solver"],
    )
    assert report(*resolve("user"))["resolutions"][0]["version"] == "1.0"


def test_nothing_fits_is_said_only_of_releases_that_were_read(release, resolve):
    for minor in range(30):
        wheel = release("ops", f"1.{minor}", "2.5.1", ["torch"])
    limit = str((30 + 12) * wheel.stat().st_size)  # Reading the metadata of so small a wheel takes all of it.
    (ops,) = report(*resolve("ops", "--max-download", limit), status=1)["resolutions"]
    unread = [each["candidate"].split("-")[1] for each in ops["rejected"] if not each["examined"]]
    assert 15 < len(unread) < 23
    assert ops["reason"].startswith("no release that was read fits")
    assert f"the download limit left ops {unread[0]}," in ops["reason"]
    (ops,) = report(*resolve("ops"), status=1)["resolutions"]
    assert sum(each["examined"] for each in ops["rejected"]) == 30
    shown = abi_pin(*resolve("ops"), status=1).stdout
    assert shown.count("\n") < 6 and "  30 for the other C++ ABI, such as ops-1.29" in shown
    assert abi_pin(*resolve("ops", "-v"), status=1).stdout.count("\n  rejected ops-1.") == 30


def test_the_newest_that_fits_is_found_behind_a_streak(release, resolve, server):
    for minor in range(30):
        release("ops", f"1.{minor}", "2.7.1" if minor < 9 else "2.5.1", ["torch"])
    shown = abi_pin(*resolve("ops", "--allow-unproven")).stdout
    assert shown == "ops 1.8: would install torch2.7.cxx11abi1.cpu (passed over 21 for the other C++ ABI)\n"
    assert len(server.downloaded) < 12


@given(st.integers(1, 60), st.integers(0, 60), st.integers(0, 60))
def test_a_walk_finds_the_first_that_fits_between_two_faults(too_new, fitting, too_old):
    new, old = (sampling.Fault(Kind.FRAMEWORK_VERSION, frozenset([name])) for name in ("added", "removed"))
    faults = [new] * too_new + [None] * fitting + [old] * too_old
    examined, passed = set(), set()

    def examine(at):
        examined.add(at)
        return faults[at]

    def walk():
        older = iter(range(1, len(faults)))
        sampling.walk(0, older, examine, lambda at, like: passed.add((at, like)), examined.__contains__)

    walk()
    assert all(faults[at] == faults[like] for at, like in passed)
    settled = too_new + 1 if fitting else len(faults)
    assert examined | {at for at, _ in passed} >= set(range(settled))
    assert len(examined) <= 22
    first = set(examined)
    walk()
    assert examined == first


def test_releases_for_the_same_other_cuda_are_passed_over(links, make_venv, toy, server, tmp_path):
    venv = make_venv("2.7.1", cuda="12.6")
    runtime = compile_library(tmp_path / "libcudart.so.19", 'extern "C" int launch() { return 0; }')
    source = 'extern "C" int launch(); int f() { return launch(); }'
    binaries = {
        19: compile_library(tmp_path / "19/_C.so", source, runtime),
        12: compile_library(tmp_path / "_C.so", ""),
    }
    for minor in range(6):
        cuda, name = (19, "nvidia-cuda-runtime~=19.0") if minor else (12, "nvidia-cuda-runtime-cu12")
        files = {"runner/__init__.py": "from . import _C", "runner/_C.so": binaries[cuda]}
        server.publish(
            make_wheel(links, "runner", f"1.{minor}", files, requires=[f"{name}; extra == 'cuda'"])
        )
    assert (
        "runner 1.0: would"
        in abi_pin("resolve", "runner", "-i", server.index, "--python", venv.python).stdout
    )
    assert server.downloaded == ["runner-1.0", "runner-1.5"]


def test_the_limit_is_a_refusal_that_leaves_the_environment(links, resolve, venv, home):
    large(links, "heavy", requires=["heavier"]), large(links, "heavier")
    before = venv.snapshot("")
    said = refusal(*resolve("heavy", "--max-download", "1.5MB", "--install"), status=1)
    assert re.search(
        r"heavier-1.0\S+ \(1 MB\), after .* the limit of 1.5 MB. Raise it with --max-download", said
    )
    assert venv.snapshot("") == before
    assert "limit of 500 kB" in refusal(*resolve("heavy"), env={"ABI_PIN_MAX_DOWNLOAD": "500k"}, status=1)
    abi_pin(*resolve("heavy", "--max-download", "1.5MB"))  # What was downloaded is kept.


def test_sizes_on_the_page_refuse_a_file_before_it_is_asked_for(links, resolve, server):
    size = large(links, "heavy").stat().st_size
    arguments = resolve("heavy", "--max-download", "1MB")
    page = server.content["/simple/heavy/"]
    server.content["/simple/heavy/"] = page.replace(b'"yanked"', f'"size": {size}, "yanked"'.encode())
    refusal(*arguments, status=1)
    assert not server.downloaded


@pytest.mark.parametrize("size", ["", "lots", "-1MB", "1.5.2GB", "9" * 400])
def test_a_bad_size_is_refused(size, venv):
    assert "--max-download takes a size" in refusal(
        "resolve", "x", f"--max-download={size}", "--python", venv.python
    )


def test_one_bar_shows_all_the_files_and_is_erased(links, resolve, server):
    wheels = [large(links, name) for name in ("first", "second")]
    arguments = resolve("first", "second")
    for wheel in wheels:
        metadata = f"Metadata-Version: 2.1\nName: {wheel.name.partition('-')[0]}\nVersion: 1.0\n"
        server.content[f"/files/{wheel.name}.metadata"] = metadata.encode()
        server.faults[f"/files/{wheel.name}"] = ["slow"]
    reading, writing = pty.openpty()
    command = [sys.executable, "-m", "abi_pin", *map(str, arguments)]
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=writing, check=True, env={**os.environ, "TERM": "xterm"}
    )
    drawn = os.read(reading, 1 << 16).decode()
    os.close(reading), os.close(writing)
    assert re.match(r"\[[# ]{20}\] Downloading: \d of 2 MB, 0 of 2 files\r +\r", drawn)
    assert drawn.count("\n") == 1 and " \rNothing was changed" in drawn


def test_it_says_for_whom_numpy_changes(pure, resolve, venv):
    venv.unpack(pure("numpy", "2.4"))
    pure("numpy", "2.2"), pure("jit", "1.0", ["numpy<2.3"])
    assert abi_pin(*resolve("jit")).stdout.splitlines() == [
        "jit 1.0: would install",
        "numpy 2.2: would install in place of 2.4, since jit 1.0 requires numpy<2.3",
    ]
