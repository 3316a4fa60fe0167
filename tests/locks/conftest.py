"""An index on loopback, and projects that the real uv, pip and Poetry lock from it."""

import json
import os
import sys
from pathlib import Path

import pytest

from support.cli import report
from support.environments import UV, real, run
from support.programs import program
from support.server import Server
from support.worlds import follow

DRY_RUNS = {
    "uv.lock": "uv sync --locked --dry-run --project {folder}",
    "poetry.lock": "poetry install --dry-run --directory {folder}",
    "pyproject.toml": "uv pip install --dry-run --target nowhere -r {0} --all-extras",
    "pylock.toml": "uv pip install --dry-run --target nowhere -r {0}",
    "": "uv pip install --dry-run --target nowhere -r {0} && pip install --dry-run --ignore-installed -r {0}",
}


@pytest.fixture
def server(monkeypatch, tmp_path, request):
    programs = [program("poetry", "poetry"), real("current-pip").prefix / "bin/pip", Path(UV)]
    programs.append(Path(sys.executable).with_name("abi-pin"))
    request.getfixturevalue("own_settings")  # Only now: installing those programs takes the machine's.
    (tmp_path / "bin").mkdir()
    for each in programs:
        (tmp_path / "bin" / each.name).symlink_to(each)
    with Server() as running:
        variables = {
            "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PIP_INDEX_URL": running.index,
            "PIP_RETRIES": "0",
            "UV_DEFAULT_INDEX": running.index,
            "UV_HTTP_RETRIES": "0",
            "UV_PYTHON": sys.executable,
            "POETRY_CACHE_DIR": tmp_path / "poetry-cache",
            "POETRY_VIRTUALENVS_CREATE": "false",
            "POETRY_KEYRING_ENABLED": "false",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        yield running


@pytest.fixture
def index(server, toy, links, release):
    """The newest `audio` needs torch 2.13, and does not say so."""
    for version in ("2.5.1", "2.13.0"):
        server.publish(toy.wheel(links, version))
    server.publish(release("audio", "1.0", "2.5.1", ["torch==2.5.1"]))
    server.publish(release("audio", "1.5", "2.13.0", ["torch==2.13.0"]))
    server.publish(release("audio", "2.0", "2.13.0"))
    return server


class Project:
    def __init__(self, folder, server):
        self.folder, self._server = folder, server
        folder.mkdir()

    def requires(self, *requirements, more=""):
        python = ">={}.{}".format(*sys.version_info)
        self.write(
            "pyproject.toml",
            f'[project]\nname = "app"\nversion = "1"\nrequires-python = "{python}"\n'
            f"dependencies = {json.dumps(requirements)}\n{more}\n"
            "[tool.poetry]\npackage-mode = false\n"
            f'[[tool.poetry.source]]\nname = "own"\nurl = "{self._server.index}"\n',
        )
        return self.write("requirements.in", "\n".join(requirements))

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self

    def read(self, name):
        return (self.folder / name).read_text()

    def run(self, command):
        run("sh", "-ec", command, cwd=self.folder)
        return self

    def check(self, *arguments, status):
        return report("check", *arguments, status=status, cwd=self.folder)

    def verdicts(self, *arguments, status):
        rows = self.check(*arguments, status=status)["targets"]
        return {f"{row['name']} {row['version']}": row["verdict"] for row in rows}

    def mended(self, *arguments, by="fix", strict=True):
        """It fails, its Fix or its choice is followed, it passes, and its installer agrees. Returns that."""
        fixes = [each[by] for each in self.check(*arguments, status=1)["wholes"] if each[by]]
        for fix in fixes:
            follow(fix, self.folder)
        self.check(*arguments, *["--strict"] * strict, status=0)
        names = (str(argument).removeprefix("-r") for argument in arguments)
        (name,) = (name for name in names if (self.folder / name).is_file())
        places = arguments[arguments.index("--no-index") :] if "--no-index" in arguments else ()
        dry_run = DRY_RUNS.get(Path(name).name, DRY_RUNS[""]).format(name, folder=Path(name).parent)
        self.run(" ".join([dry_run, *map(str, places)]))
        return " && ".join(fixes)


@pytest.fixture
def app(tmp_path, server):
    return Project(tmp_path / "app", server)
