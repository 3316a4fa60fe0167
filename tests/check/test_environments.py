"""Which environment a command takes, where none is named."""

import json
import os
import sys
from pathlib import Path

import pytest

from support.environments import Venv, run

COMMAND = Path(sys.executable).with_name("abi-pin")


@pytest.fixture
def ask(tmp_path, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "UV_PROJECT_ENVIRONMENT"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "app/src").mkdir(parents=True)
    (tmp_path / "app/pyproject.toml").touch()
    monkeypatch.setenv("PATH", f"{Venv.create(tmp_path / 'on-path').prefix}/bin{os.pathsep}{os.defpath}")
    return lambda *words, **variables: run(*words, cwd=tmp_path / "app/src", env=variables, check=False)


def test_the_order(ask, tmp_path):
    def taken(*command, **variables):
        done = ask(*command or [COMMAND], "probe", "--json", **variables)
        return Path(json.loads(done.stdout)["environment"]["prefix"]).name, done.stderr.partition(",")[0]

    assert taken() == ("on-path", "Using the Python on PATH")
    (tmp_path / "python3").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / "python3").chmod(0o755)
    assert taken(PATH=tmp_path)[1] == "Using abi-pin's own environment"
    base = {"CONDA_PREFIX": Venv.create(tmp_path / "base").prefix, "CONDA_DEFAULT_ENV": "base"}
    assert taken(**base) == ("base", "Using conda's base environment")

    own = Venv.create(tmp_path / "own")
    (own.site / "tool.pth").write_text("\n".join(path for path in sys.path if path))
    script = (own.python, "-c", "from abi_pin.cli import main; main()")
    assert taken(*script, **base)[0] == "base"
    (own.site / "jax-1.0.dist-info").mkdir()
    (own.site / "jaxlib-1.0.dist-info").mkdir()
    assert taken(*script, **base) == ("own", "Using abi-pin's own environment")

    Venv.create(tmp_path / "app/.venv")
    assert taken(*script, **base) == (".venv", "Using the project's environment")
    assert taken(own.python, "-m", "abi_pin", **base)[0] == "own"
    assert taken(CONDA_PREFIX=base["CONDA_PREFIX"], CONDA_DEFAULT_ENV="work")[0] == "base"
    assert taken(own.python, "-m", "abi_pin", VIRTUAL_ENV=tmp_path / "on-path")[0] == "on-path"


@pytest.mark.parametrize("words", [["resolve", "x", "--install"], ["doctor", "--fix", "--yes"], ["restore"]])
def test_a_python_that_is_only_on_the_path_is_not_changed(ask, words):
    done = ask(COMMAND, *words, PIP_NO_INDEX="1")
    assert done.returncode == 2 and "on-path is only the Python on PATH" in done.stderr
    named = done.stderr.partition("Fix: add ")[2].split()
    assert ask(COMMAND, *words, *named, PIP_NO_INDEX="1").returncode in (0, 1)


def test_a_script_in_a_projects_environment_is_not_run(ask, tmp_path):
    python = Venv.create(tmp_path / "app/.venv").python
    python.unlink()
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    python.chmod(0o755)
    assert ask(COMMAND, "doctor").returncode == 2
    assert not (tmp_path / "ran").exists()


def test_each_command_has_a_whole_summary_and_an_example_that_it_takes(ask):
    from abi_pin import cli

    overview = ask(COMMAND).stderr
    assert overview.count("Usage:") == 1 and "...\n" not in overview.partition("Commands:")[2]
    for name, example in cli._EXAMPLES.items():
        command = cli._abi_pin
        for word in name.split():
            command = command.get_command(None, word)
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in example.split() if word.startswith("-")} <= options, name
        assert f"abi-pin {name} {example}" in command.epilog
    assert "complete" in ask(COMMAND, _ABI_PIN_COMPLETE="bash_source").stdout
