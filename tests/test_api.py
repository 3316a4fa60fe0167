"""`abi_pin.api` answers as the command line does."""

import logging
import pickle

import pytest

from abi_pin import AbiPinError, ExternalError, InputError, api
from support.cli import abi_pin, report
from support.installing import toy_wheelhouse
from support.releases import one

ERROR = "ImportError: vision/_C.so: undefined symbol: _ZN2at5scaleEl"


@pytest.fixture
def house(shared, toy):
    return toy_wheelhouse(shared, toy)


@pytest.mark.parametrize("release", ["2.5.1", "2.7.1"])
def test_each_result_is_the_commands_json_and_exit_code(house, make_venv, release):
    environment = make_venv(release).unpack(one(house, "toyext-1*.whl"))
    python, wheel = environment.prefix, one(house, ".variants/*torch2.5*.whl")
    asked = [
        (api.probe(python=python), ["probe"], api.ProbeResult),
        (api.check(wheel, "toyext", python=python), ["check", wheel, "toyext"], api.CheckResult),
        (
            api.check(wheel, against="torch==2.7.1", strict=True, python=python),
            ["check", wheel, "--against=torch==2.7.1", "--strict"],
            api.CheckResult,
        ),
        (api.doctor(python=python), ["doctor"], api.DoctorResult),
        (
            api.doctor(python=python, with_="torch==2.5.1"),
            ["doctor", "--with=torch==2.5.1"],
            api.DoctorResult,
        ),
        (api.explain(ERROR, python=python), ["explain"], api.ExplainResult),
        (api.explain("hello", no_env=True), None, api.ExplainResult),
        (
            api.resolve("toyext", find_links=house, no_index=True, no_build=True, python=python),
            ["resolve", "toyext", "-f", house, "--no-index", "--no-build"],
            api.ResolveResult,
        ),
    ]
    for result, arguments, kind in asked:
        words, text = (
            ([*arguments, "--python", python], ERROR) if arguments else (["explain", "--no-env"], "hello")
        )
        assert result.to_json() == report(*words, input=text, status=int(not result.ok))
        assert isinstance(result, kind) and hash(result) == hash(pickle.loads(pickle.dumps(result)))


def test_it_installs_and_prints_nothing(house, make_venv, capfd):
    environment, lines = make_venv("2.5.1"), []
    options = {
        "find_links": [house],
        "no_index": True,
        "python": environment.python,
        "progress": lines.append,
    }
    assert api.resolve("toyext[torch]", install=True, **options).installed
    assert environment.run("import toyext.torch as t; print(t.apply(20))").stdout == "41\n"
    assert lines and capfd.readouterr() == ("", "")


def test_it_raises_only_its_own_errors(make_venv, tmp_path):
    python = make_venv("2.5.1").prefix
    for call, kind in (
        (lambda: api.probe(python=tmp_path), InputError),
        (lambda: api.check(tmp_path / "pyproject.toml", python=python), InputError),
        (lambda: api.check("absent", python=python), InputError),
        (lambda: api.check("torch", against="torch==2.7.1", smoke="f()", python=python), InputError),
        (lambda: api.explain(" ", no_env=True), InputError),
        (lambda: api.doctor(python=python, pin=tmp_path / "absent"), InputError),
        (lambda: api.resolve("torch", python=python, no_index=True, pin="/proc/pins"), ExternalError),
        (lambda: api.check("a\0b.whl", python=python), AbiPinError),
    ):
        with pytest.raises(kind):
            call()


def test_decisions_and_commands_are_logged(house, make_venv, caplog):
    python = make_venv("2.5.1").prefix
    arguments = ("resolve", "toyext", "-f", house, "--no-index", "--python", python)
    assert "debug:" not in abi_pin(*arguments).stderr
    said = abi_pin(*arguments, "--install", "--debug").stderr
    for part in (
        "rejected the variant torch2.13",
        "chose the torch variant",
        "decided on toyext",
        "running /",
    ):
        assert f"debug: {part}" in said
    with caplog.at_level(logging.DEBUG, "abi_pin"), pytest.raises(AbiPinError):
        api.resolve("git+http://user:secret@127.0.0.1:1/x.git?token=secret", python=python)
    assert "running git clone" in caplog.text and "secret" not in caplog.text
