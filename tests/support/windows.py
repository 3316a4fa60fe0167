"""Public wheels for Windows, environments made of them, and Wine to run those."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.environments import UV, _cached, run

WINE, MINGW = "/usr/lib/wine/wine64", "x86_64-w64-mingw32-"
_NATIVE = "msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,vcruntime140,vcruntime140_1,vcomp140,concrt140"
_FOR_WINDOWS = ("--python-platform", "windows", "--python-version", "3.11")


def wheel(requirement):
    def make(folder):
        options = (
            "--no-deps",
            "--only-binary",
            ":all:",
            "--platform",
            "win_amd64",
            "--python-version",
            "3.11",
        )
        run(sys.executable, "-m", "pip", "download", "--quiet", *options, "--dest", folder, requirement)

    return next(_cached(f"windows-{requirement}", make).prefix.glob("*.whl"))


def install(site, *arguments):
    """uv does that from Linux, far sooner than any installer under Wine."""
    run(UV, "pip", "install", "--quiet", *_FOR_WINDOWS, "--target", site, *arguments)


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    """A Wine prefix of its own, and conda-forge's Python for Windows."""

    def __init__(self, folder):
        if not (os.path.exists(WINE) and shutil.which(f"{MINGW}gcc")):
            install = ["apt-get", "install", "-qy", "--no-install-recommends", "wine", "wine64"]
            sudo = ["sudo"] if os.geteuid() else []
            run(*sudo, "apt-get", "update", "-qq")
            run(*sudo, *install, "gcc-mingw-w64-x86-64-win32")
        create = ("micromamba", "create", "-qy", "--platform", "win-64", "-c", "conda-forge")
        self.base = _cached("windows-python", lambda to: run(*create, "-p", to, "python=3.11", "pip")).prefix
        self.variables = {
            name: value for name, value in os.environ.items() if name not in ("DISPLAY", "PIP_FIND_LINKS")
        }
        self.variables |= {
            "WINEPREFIX": str(folder / "wine"),
            "WINEDEBUG": "-all",
            # Wine's own C++ runtime is not whole, and its report of the processors makes OpenMP abort.
            "WINEDLLOVERRIDES": f"mscoree,mshtml=;winedbg.exe,winemenubuilder.exe=d;{_NATIVE}=n",
            "KMP_AFFINITY": "disabled",
            "ABI_PIN_HOME": on_drive(folder / "home"),
        }
        self.run("winecfg", "-v", "win10")

    def run(self, *words, status=0, **variables):
        done = subprocess.run(
            [WINE, *map(str, words)],
            env=self.variables | variables,
            input="",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=900,
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def type(self, command, folder):
        """In cmd."""
        (folder / "typed.bat").write_text(f"@{command}\n")
        return self.run("cmd", "/c", on_drive(folder / "typed.bat"))

    def venv(self, prefix):
        self.run(self.base / "python.exe", "-m", "venv", "--without-pip", on_drive(prefix))
        return prefix / "Scripts/python.exe"

    def embedded(self, prefix):
        """As python.org's embeddable package is, once its user has let it see site-packages."""
        prefix.mkdir()
        for path in (
            *self.base.glob("*.dll"),
            *self.base.glob("Library/bin/*.dll"),
            self.base / "python.exe",
        ):
            shutil.copy(path, prefix)
        lines = (on_drive(self.base / "Lib"), on_drive(self.base / "DLLs"), ".", "import site")
        (prefix / "python311._pth").write_text("\n".join(lines))
        return prefix / "python.exe"

    def close(self):
        subprocess.run([Path(WINE).with_name("wineserver64"), "-k"], env=self.variables, check=False)
