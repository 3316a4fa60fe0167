"""Windows' wheels, locks and environments, judged with no Windows."""

import random
import re
import zipfile

import pytest

from abi_pin.core.elf import ElfError
from abi_pin.windows.pe import PeFile
from abi_pin.windows.quoting import command_line
from support import windows
from support.cli import abi_pin, refusal, report
from support.environments import UV, run
from support.server import Server
from support.wheels import make_pure_sdist, make_wheel

VISION = "torchvision==0.21.0"
ON_WINDOWS = ("--platform", "win_amd64")


def binaries(requirement):
    with zipfile.ZipFile(windows.wheel(requirement)) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist() if name.endswith((".pyd", ".dll"))}


@pytest.mark.parametrize("requirement", [VISION, "markupsafe==3.0.2"])
def test_the_reader_agrees_with_objdump(requirement, tmp_path):
    for name, content in binaries(requirement).items():
        (tmp_path / "file").write_bytes(content)
        printed, file = run("objdump", "-p", tmp_path / "file").stdout, PeFile(content, name)
        imports = set()
        for library, rows in re.findall(r"DLL Name: (\S+)\n.*\n((?:\t.+\n)*)", printed):
            for address, *_, symbol in map(str.split, rows.splitlines()):
                imports.add(
                    (f"#{int(address, 16) & 0xFFFF}" if symbol == "<none>" else symbol, library.lower())
                )
        exports = re.findall(r"(?m)^\t\[ *\d+\] (?:\+base\[ *\d+\] +[\da-f]{4} )?([^+\s]\S*)$", printed)
        assert imports and {each[:2] for each in file.imports} == imports
        assert sorted(file.exports()) == sorted(exports) and all(map(file.provides, exports))


def test_a_damaged_file_is_refused_or_read():
    (whole,) = binaries("markupsafe==3.0.2").values()
    chance, refused = random.Random(0), 0
    for _ in range(3000):
        data = bytearray(whole[: chance.choice([len(whole), chance.randrange(len(whole))])] or b"M")
        for _ in range(chance.randint(1, 30)):
            data[chance.randrange(min(chance.choice([700, len(data)]), len(data)))] = chance.choice(
                [0, 255, chance.randrange(256)]
            )
        try:
            file = PeFile(bytes(data), "a.pyd")
            _ = file.imports, [file.forwarded(name) for name in file.exports()]
        except ElfError as error:
            refused += 1
            assert str(error).startswith("a.pyd is ")
    assert 500 < refused < 3000


def test_a_wheel_that_is_cut_short(tmp_path):
    (whole,) = binaries("markupsafe==3.0.2").values()
    (tmp_path / "a.pyd").write_bytes(whole[:2000])
    assert "a.pyd is truncated" in refusal("check", tmp_path / "a.pyd", *ON_WINDOWS)


@pytest.mark.parametrize(("torch", "status"), [("2.5.1", 1), ("2.6.0", 0), ("2.7.1", 1)])
def test_a_wheel_against_the_records(torch, status):
    found = report("check", windows.wheel(VISION), "--against", f"torch=={torch}", *ON_WINDOWS, status=status)
    (target,) = found["targets"]
    loads = {each["path"]: each["loads"] for each in target["binaries"]}
    assert loads["torchvision/_C.pyd"] == (not status)
    assert status == 0 or "::" in target["reasons"][0]["detail"]
    assert (
        "built for win_amd64"
        in abi_pin("check", windows.wheel(VISION), "--against", "torch==2.6", status=1).stdout
    )


def test_the_table():
    row = re.search(r"torch 2\.7\.1 +(\S+)\n", abi_pin("db", "table", "torchvision", *ON_WINDOWS).stdout)
    assert row[1] == "0.22.1"


def test_a_universal_lock_that_fits_linux_and_not_windows(tmp_path, own_settings):
    """The wheel for Windows holds a module that was built for another torch."""
    module = binaries(VISION)["torchvision/_C.pyd"]
    with Server() as server:
        for tag in ("manylinux_2_28_x86_64", "win_amd64"):
            files = {"ops/__init__.py": "", **({"ops/_C.pyd": module} if tag == "win_amd64" else {})}
            server.publish(
                make_wheel(tmp_path, "ops", "1.0", files, requires=["torch"], tag=f"py3-none-{tag}")
            )
            server.publish(
                make_wheel(tmp_path, "torch", "2.7.1", {"torch/__init__.py": ""}, tag=f"py3-none-{tag}")
            )
        table = "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.10'\ndependencies = ['ops']\n"
        (tmp_path / "pyproject.toml").write_text(table)
        variables = {"UV_DEFAULT_INDEX": server.index}
        run(UV, "lock", env=variables, cwd=tmp_path)
        abi_pin("check", "--platform", "manylinux_2_28_x86_64", env=variables, cwd=tmp_path)
        shown = abi_pin("check", *ON_WINDOWS, env=variables, cwd=tmp_path, status=1).stdout
    assert "ops 1.0: incompatible with torch 2.7.1" in shown and "ops/_C.pyd needs" in shown


def test_a_torch_whose_import_needs_a_dll_that_nothing_has(tmp_path, own_settings, make_venv):
    """The shipped records answer for these. PyPI's 2.4.0 lacks a DLL of Visual Studio's."""
    with Server() as server:
        for version in ("2.4.0", "2.4.1"):
            files = {"torch/__init__.py": ""}
            server.publish(make_wheel(tmp_path, "torch", version, files, tag="py3-none-win_amd64"))
        server.publish(make_pure_sdist(tmp_path, "source", "1.0"))
        here = make_venv().prefix
        asked = (*ON_WINDOWS, "--python-version", "3.12", "--index-url", server.index, "--python", here)
        found = report("check", "torch==2.4.0", *asked, status=1)
        assert "needs libomp140.x86_64.dll" in found["targets"][0]["reasons"][0]["detail"]
        choice = found["wholes"][0]["choice"]
        assert "torch==2.4.1" in choice and str(here) not in choice  # It is for that machine.
        assert "python311.dll" not in abi_pin("check", "torch==2.4.1", *asked).stdout
        assert "libomp140" in abi_pin("resolve", "torch==2.4.0", *asked, status=1).stdout
        shown = abi_pin("resolve", "torch", "source", *asked, status=1).stdout
    assert "builds only on Linux" in shown and "Fix:" not in shown


@pytest.fixture
def environment(tmp_path):
    """Only the files of a venv."""
    (tmp_path / "env/Scripts").mkdir(parents=True)
    (tmp_path / "env/Scripts/python.exe").touch()
    (tmp_path / "env/pyvenv.cfg").write_text("home = C:\\Python311\nversion = 3.11.9\n")
    return tmp_path / "env"


def test_an_environment_is_only_planned_for(environment, own_settings):
    links = ("--no-index", "--find-links", windows.wheel("markupsafe==3.0.2").parent, "--python", environment)
    command = report("resolve", "markupsafe", *links)["command"]
    assert "install --no-deps markupsafe==3.0.2" in command and "python.exe" in command
    line = refusal("resolve", "markupsafe", "--install", *links)
    assert "only on Linux" in line and line.endswith(command) and not (environment / "Lib").exists()


def test_a_record_with_backslashes(environment):
    windows.install(environment / "Lib/site-packages", windows.wheel("markupsafe==3.0.2"))
    (record,) = environment.glob("Lib/site-packages/*/RECORD")
    record.write_text(record.read_text() + record.read_text().replace("/", "\\"))
    found = report("doctor", "--python", environment)
    assert not found["warnings"] and [each["name"] for each in found["examined"]] == ["markupsafe"]


def test_a_lock_with_a_wheel_of_nvidias_that_is_only_for_linux(tmp_path, own_settings):
    make_wheel(tmp_path / "w", "nvidia-part", "1.0", {"part.py": ""}, tag="py3-none-manylinux_2_28_x86_64")
    table = (
        "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.10'\ndependencies = ['nvidia-part']\n"
    )
    (tmp_path / "pyproject.toml").write_text(table + "[tool.uv]\nno-index = true\nfind-links = ['w']\n")
    run(UV, "lock", cwd=tmp_path)
    assert run(
        UV, "sync", "--frozen", "--dry-run", "--python-platform", "windows", cwd=tmp_path, check=False
    ).returncode
    shown = abi_pin("check", *ON_WINDOWS, cwd=tmp_path, status=1).stdout
    assert "no wheel for" in shown and "a marker" in shown and "--skip" not in shown


def test_a_command_for_both_shells():
    words = ["C:\\Program Files\\Py\\python.exe", "-m", "pip", "a==1+cpu", "b<2,>1", "C:\\my wheels\\"]
    assert command_line(words[1:]) == '-m pip a==1+cpu "b<2,>1" "C:\\my wheels\\\\"'
    assert command_line(words[:5]) == f'cmd /c call "{words[0]}" -m pip a==1+cpu "b <2,>1"'
