"""abi-pin on Windows itself, and its model of the loader beside Wine's."""

import json
import random
import re
from pathlib import Path

import pytest

from abi_pin.windows.loader import WindowsProcess
from support import windows
from support.cli import report
from support.environments import UV, run
from support.windows import MINGW, Wine, on_drive

pytestmark = pytest.mark.slow
NMS = "import torch, torchvision; torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)"
NUMPY = "numpy<2"
"""Later ones call a function that Wine 8 lacks."""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    wine = Wine(tmp_path_factory.mktemp("wine"))
    yield wine
    wine.close()


@pytest.fixture(scope="module")
def abi_pin(wine, tmp_path_factory):
    """Installed from its wheel, by pip for Windows."""
    folder = tmp_path_factory.mktemp("tool")
    run(UV, "build", "--quiet", "--wheel", "--out-dir", folder, Path(__file__).parents[2])
    python = wine.venv(folder / "venv")
    windows.install(folder / "venv/Lib/site-packages", "pip")
    wine.run(python, "-m", "pip", "install", "--no-compile", on_drive(next(folder.glob("*.whl"))))

    def command(*words, status=0):
        return json.loads(wine.run(python.with_name("abi-pin.exe"), *words, "--json", status=status).stdout)

    return command


@pytest.mark.parametrize("kind", ["venv", "embedded"])
def test_a_broken_environment_is_repaired_and_guarded(wine, abi_pin, tmp_path, kind):
    python = getattr(wine, kind)(tmp_path / "my env")
    site, here = tmp_path / "my env/Lib/site-packages", ("--python", on_drive(python))
    windows.install(site, "torch==2.7.1", NUMPY, "pillow", "pip")
    windows.install(site, "--no-deps", "torchvision==0.21.0")
    error = wine.run(python, "-c", NMS, status=1).stderr
    (problem,) = abi_pin("doctor", *here, status=1)["problems"]
    assert problem["package"] == "torchvision" and problem["fix"].endswith("torchvision==0.22.1")
    (tmp_path / "error.txt").write_text(error)
    cause = abi_pin("explain", on_drive(tmp_path / "error.txt"), *here)["causes"][0]
    assert cause["confirmed"] and cause["fix"] == problem["fix"]
    assert abi_pin("doctor", "--fix", "--yes", *here, status=2)["error"]["fix"] == problem["fix"]

    wine.type(problem["fix"], tmp_path)
    abi_pin("doctor", "--run", NMS, *here)
    abi_pin("guard", *here)
    wine.run(python, "-m", "pip", "install", "--no-compile", "torchaudio")
    assert (site / "torchaudio-2.7.1.dist-info").exists() and (site / "torch-2.7.1.dist-info").exists()
    assert "torch==2.8.0" in abi_pin("upgrade", "torch<2.9", *here, status=1)["command"]
    abi_pin("guard", "--remove", *here)
    assert not (tmp_path / "my env/pip.ini").exists()


def test_clashing_runtimes_are_warnings(wine, tmp_path):
    python = wine.venv(tmp_path / "env")
    windows.install(
        tmp_path / "env/Lib/site-packages", "torch==2.14.1", "PyQt5==5.15.11", "ctranslate2", NUMPY
    )
    found = report("doctor", "--python", python)
    details = " ".join(each["detail"] for each in found["warnings"])
    assert "msvcp140.dll is of Visual C++ 14.26" in details and "second OpenMP" in details


def make_graph(seed, folder):
    """Return the first DLL. Each imports from later ones, beside it, in an added folder or astray."""
    chance = random.Random(seed)
    names = [f"g{seed}x{at}" for at in range(chance.randint(2, 4))]
    for place in ("own", "added", "astray"):
        (folder / place).mkdir(parents=True)
    for at, name in reversed(list(enumerate(names))):
        later = [each for each in names[at + 1 :] if chance.random() < 0.8]
        exports = [
            f"{name}_{letter} @{number}" for number, letter in enumerate("ab", 1) if chance.random() < 0.9
        ]
        exports += [f"{name}_c = {chance.choice(later)}.{later[0]}_a @9"] if later else [f"{name}_c @9"]
        calls, libraries = [], []
        for other in later:
            number, letter = chance.choice([(1, "a"), (2, "b"), (9, "c")])
            how = f"@{number} NONAME" if chance.random() < 0.3 else ""
            spelt = other.upper() if chance.random() < 0.3 else other
            (folder / "i.def").write_text(f"LIBRARY {spelt}.dll\nEXPORTS\n{other}_{letter} {how}\n")
            run(f"{MINGW}dlltool", "-d", "i.def", "-l", f"{name}{other}.a", cwd=folder)
            calls.append(f"{other}_{letter}")
            libraries.append(f"{name}{other}.a")
        source = "".join(f"void {each}(void);" for each in calls) + "int start(void) { return 1; }"
        source += "".join(
            f"void {name}_{each}(void) {{ {''.join(f'{call}();' for call in calls)} }}" for each in "abc"
        )
        (folder / "a.c").write_text(source)
        (folder / "e.def").write_text("EXPORTS\n" + "\n".join(exports) + "\n")
        place = chance.choices(["own", "added", "astray"], [5, 4, 1])[0] if at else "own"
        path = folder / place / f"{name.capitalize() if chance.random() < 0.3 else name}.dll"
        run(
            f"{MINGW}gcc",
            "-shared",
            "-nostdlib",
            "-Wl,-e,start",
            "-o",
            path,
            "a.c",
            "e.def",
            *libraries,
            cwd=folder,
        )
    return path


def test_random_graphs_agree_with_wines_log(wine, tmp_path):
    """Wine loads a DLL that lacks a symbol, so only its log tells."""
    roots = {seed: make_graph(seed, tmp_path / str(seed)) for seed in range(80)}
    code = "import ctypes, os, sys\nfor path in sys.argv[1:]:\n"
    code += "    with os.add_dll_directory(os.path.dirname(os.path.dirname(path)) + '/added'):\n"
    code += "        try: ctypes.CDLL(path)\n        except OSError: pass\n"
    paths = map(on_drive, roots.values())
    log = wine.run(
        wine.base / "python.exe", "-c", code, *paths, WINEDEBUG="-all,warn+module,err+module"
    ).stderr
    failed = re.findall(r"(?i)(?:No implementation for|Library) g(\d+)x\d", log)
    predicted = set()
    for seed, path in roots.items():
        process = WindowsProcess(None, "win_amd64", "")
        process.add_folder(str(tmp_path / str(seed) / "added"), "the test")
        if not process.check(str(path)).loads:
            predicted.add(seed)
    assert predicted == set(map(int, failed)) and 15 < len(predicted) < 65
