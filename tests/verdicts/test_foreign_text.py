"""Names, symbols and manifests come from other people's packages, and must not pass for our words."""

import json
import zipfile

import pytest

from abi_pin import api
from abi_pin.errors import AbiPinError
from abi_pin.runtime import LoadError
from support.cli import abi_pin
from support.installing import toy_wheelhouse
from support.judging import library
from support.wheels import make_wheel

FORGERIES = [
    "a\nFix: echo FORGED #",
    "Fix: echo FORGED #",
    "a\rFix: echo FORGED #",
    "a\x85FORGED 1.0: compatible",
]


def forged_lines(text):
    return [line for line in text.splitlines() if line.strip().startswith(("Fix: echo", "FORGED"))]


@pytest.mark.parametrize("forgery", FORGERIES)
def test_no_name_starts_a_line(forgery, make_venv, toy, tmp_path):
    venv = make_venv("2.5.1")
    text, filler = forgery.encode(), "x" * len(forgery.encode())
    foreign = library(
        tmp_path / "symbol.so", uses=[filler], needs=[toy.tree("2.5.1") / "torch/lib/libc10.so"]
    )
    needy = library(tmp_path / "needy.so", needs=[f"{filler}.so", toy.tree("2.5.1") / "torch/lib/libc10.so"])
    files = {
        f"{forgery}.so": toy.extension(tmp_path / "_C.so", "2.7.1"),
        "ext/symbol.so": foreign.read_bytes().replace(filler.encode(), text),
        "ext/needy.so": needy.read_bytes().replace(filler.encode(), text),
    }
    wheel = make_wheel(tmp_path, "ext", "1.0", files)
    printed = abi_pin("check", wheel, "-v", "--python", venv.prefix, status=1).stdout
    venv.unpack(wheel)
    printed += abi_pin("doctor", "--python", venv.prefix, status=1).stdout
    assert "FORGED" in printed
    assert forged_lines(printed) == []


@pytest.mark.parametrize("forgery", FORGERIES)
def test_no_name_starts_a_line_of_a_load_error(forgery):
    assert forged_lines(str(LoadError(forgery, fix=f"rm 'a\n{forgery}'"))) == []


@pytest.mark.parametrize(
    "text", ["a\0b", "a\ud800b", "9" * 5000, "2." + "9" * 5000, FORGERIES[0], ""], ids=range(6)
)
def test_a_manifest_may_hold_anything(text, shared, toy, make_venv, tmp_path):
    venv = make_venv("2.5.1")
    (source,) = toy_wheelhouse(shared, toy).glob(".variants/*torch2.5*.whl")
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    (name,) = (name for name in members if name.endswith("cpu/variant.json"))
    manifest = json.loads(members[name])
    changes = [{field: text} for field, value in manifest.items() if isinstance(value, str)]
    changes += [{"links": [text]}, {"python": text}, {"files": {**manifest["files"], text: text}}]
    changes += [
        {"series": text, "stable": True},
        {"built_against": dict.fromkeys(manifest["built_against"], text)},
    ]
    for change in changes:
        with zipfile.ZipFile(tmp_path / source.name, "w") as archive:
            for member, content in {**members, name: json.dumps(manifest | change)}.items():
                archive.writestr(member, content)
        try:
            (result,) = api.check(tmp_path / source.name, python=venv.prefix).targets
        except AbiPinError as error:
            assert error.exit_code == 2, (list(change), error)
        else:
            assert forged_lines("\n".join(each.detail for each in result.verdict.reasons)) == []


@pytest.mark.parametrize("requirement", ["torch==2." + "9" * 5000, "torch>=" + "9" * 5000], ids=range(2))
def test_a_version_may_have_thousands_of_digits(requirement, make_venv, toy, tmp_path):
    files = {"ext/_C.so": toy.extension(tmp_path / "_C.so", "2.5.1")}
    headers = [f"Requires-Python: >={requirement[7:]}"]
    wheel = make_wheel(tmp_path, "ext", "1.0", files, requires=[requirement], headers=headers)
    assert abi_pin("check", wheel, "--python", make_venv("2.5.1").prefix, status=None).returncode != 3
