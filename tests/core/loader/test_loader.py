"""What `import package` does after a plain `pip install`."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from abi_pin.core.variants.manifest import file_sha256
from support.installing import toy_wheelhouse
from support.toy import without_compiler

USE = "import toyext.torch as t; print(t.apply(20), t.variant)"
FAIL = """
import sys
try:
    import toyext.torch
except ImportError as error:
    print(type(error).__name__, error.kind, "toyext.torch" in sys.modules, error)
"""


@pytest.fixture
def installed(make_venv, shared, toy):
    def make(version, **options):
        return make_venv(version, **options).unpack(next(toy_wheelhouse(shared, toy).glob("*.whl")))

    return make


@pytest.fixture
def bare(tmp_path):
    return without_compiler(tmp_path / "bin")


def folder_of(venv, label):
    return venv.site / "toyext.variants/toyext" / f"torch-{label}"


def test_one_install_follows_the_framework(installed, toy, bare):
    venv = installed("2.5.1")
    for version, cuda, label in (
        ("2.5.1", "12.4", "torch2.5.cxx11abi0.cpu"),
        ("2.13.0", None, "torch2.13.cxx11abi1.cpu"),
        ("2.14.1", None, "torch2.10.stable.cpu"),
    ):
        result = toy.install(venv, version, cuda=cuda).run(USE, env=bare)
        assert (result.stdout, result.stderr) == (f"41 {label}\n", "")


def test_it_imports_only_the_standard_library(installed):
    code = "import sys; before = set(sys.modules); import toyext.torch; print(*set(sys.modules) - before)"
    modules = set(installed("2.5.1").run(code).stdout.split())
    assert not modules & {"subprocess", "sqlite3", "socket", "_toyext_abi_pin.compile"}
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {
        *("toyext", "torch", "_toyext_abi_pin", "_abi_pin_shared")
    }


def test_four_ranks_build_once(installed):
    venv = installed("2.7.1")
    ranks = [
        subprocess.Popen(
            [venv.python, "-c", USE],
            env={**os.environ, "PMI_RANK": str(rank), "PMI_SIZE": "4"},
            cwd=venv.prefix,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        for rank in range(4)
    ]
    outputs = [rank.communicate(timeout=300) for rank in ranks]
    assert [out for out, _ in outputs] == ["41 torch2.7.cxx11abi1.cpu\n"] * 4
    assert sum(err.count("building") for _, err in outputs) == 1


def test_the_compiler_does_not_see_the_launcher(installed, tmp_path):
    wrapper = tmp_path / "c++"
    wrapper.write_text(f'#!/bin/sh\nenv >> {tmp_path}/seen\nexec g++ "$@"\n')
    wrapper.chmod(0o755)
    launcher = {"PMI_FD": "9", "OMPI_COMM_WORLD_RANK": "0", "SLURM_PROCID": "0"}
    installed("2.7.1").run(USE, env={"CXX": wrapper, "MARK": "1", **launcher})
    names = {line.partition("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    assert "MARK" in names
    assert not names & set(launcher)


def test_an_unwritable_home_falls_back_to_a_private_folder(installed, tmp_path, bare):
    venv = installed("2.7.1")
    (tmp_path / "file").touch()  # Permissions would not stop root.
    variables = {"ABI_PIN_HOME": tmp_path / "file/home", "TMPDIR": tmp_path}
    assert "building" in venv.run(USE, env=variables).stderr
    assert venv.run(USE, env={**variables, **bare}).stdout == "41 torch2.7.cxx11abi1.cpu\n"
    stand_in = tmp_path / f"abi-pin-{os.getuid()}"
    stand_in.chmod(0o777)
    assert "LoadError" in venv.run(FAIL, env={**variables, **bare}).stdout, "others could have written there"


@pytest.mark.parametrize(
    ("variables", "cause", "fix"),
    [
        ({}, "no C++ compiler", "g++ && abi-pin resolve 'toyext[torch]' --install"),
        ({"ABI_PIN_NO_BUILD": "1"}, "ABI_PIN_NO_BUILD", "abi-pin resolve 'toyext[torch]' --install"),
        ({"CXX": "/bin/false", "CC": "/bin/false"}, "does not work", "--install"),
    ],
)
def test_no_variant_and_no_build_names_the_cause_and_the_fix(installed, bare, variables, cause, fix):
    printed = installed("2.7.1").with_loader().run(FAIL, env={**bare, **variables}).stdout
    assert printed.startswith("LoadError framework-version False toyext cannot load")
    assert "torch 2.7.1" in printed
    assert cause in printed
    assert printed.rstrip().splitlines()[-1].startswith("  Fix: ")
    assert printed.rstrip().endswith(fix)


@pytest.mark.parametrize(
    ("variables", "fix"), [({}, "install g++"), ({"ABI_PIN_NO_BUILD": "1"}, "unset ABI_PIN_NO_BUILD")]
)
def test_someone_without_abi_pin_is_not_sent_to_it(installed, bare, variables, fix):
    printed = installed("2.7.1").run(FAIL, env={**bare, **variables}).stdout
    assert "It has variants for torch 2.13, torch 2.5, torch 2.10 and later." in printed
    assert printed.rstrip().endswith(fix) and "abi-pin" not in printed


def swap(folder, other):
    shutil.copy(other / "libtoyext_torch.so", folder)


def swap_and_forge(folder, other):
    swap(folder, other)
    manifest = json.loads((folder / "variant.json").read_text())
    manifest["files"]["libtoyext_torch.so"] = file_sha256(folder / "libtoyext_torch.so")
    (folder / "variant.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (swap, "has been replaced"),
        (swap_and_forge, "that nothing exports"),
        (lambda folder, _: os.truncate(folder / "libtoyext_torch.so", 500), "has been replaced"),
        (lambda folder, _: (folder / "libtoyext_torch.so").unlink(), "cannot read"),
        (lambda folder, _: (folder / "variant.json").write_text("{"), "not valid JSON"),
        (lambda folder, _: (folder / "variant.json").write_text('{"format": 99}'), "upgrade the package"),
    ],
)
def test_a_damaged_variant_is_never_opened(installed, bare, damage, cause):
    venv = installed("2.5.1")
    damage(folder_of(venv, "torch2.5.cxx11abi0.cpu"), folder_of(venv, "torch2.13.cxx11abi1.cpu"))
    printed = venv.run(USE, env=bare, check=False).stderr
    assert "LoadError: toyext cannot load its torch component" in printed
    assert cause in printed
    assert "undefined symbol" not in printed


def test_a_missing_or_broken_framework_is_named(installed):
    assert "which is not installed\n  Fix: uv pip install torch --python " in installed(None).run(FAIL).stdout
    venv = installed("2.5.1")
    (venv.site / "torch/__init__.py").write_text("raise OSError('libx.so: undefined symbol: y')")
    printed = venv.run(USE, check=False).stderr
    assert "torch, which itself does not load" in printed
    assert "undefined symbol" not in printed


def test_a_variant_can_be_forced(installed):
    venv = installed("2.13.0")
    assert (
        venv.run(USE, env={"ABI_PIN_VARIANT": "torch=torch2.10.stable.cpu"}).stdout
        == "41 torch2.10.stable.cpu\n"
    )
    assert (
        "unset ABI_PIN_VARIANT"
        in venv.run(FAIL, env={"ABI_PIN_VARIANT": "torch=torch2.5.cxx11abi0.cpu"}).stdout
    )


def test_select_imports_nothing(installed):
    code = """
import sys
from _toyext_abi_pin import runtime
selection = runtime.select("toyext", "torch")
print(selection.chosen.label, len(selection.rejected), "torch" in sys.modules, "toyext" in sys.modules)
"""
    assert installed("2.13.0").run(code).stdout == "torch2.13.cxx11abi1.cpu 2 False False\n"


CHECKED = f"{USE}; import sys; print('_toyext_abi_pin.link' in sys.modules)"


def test_the_link_check_is_repeated_only_after_a_change(installed, toy, bare, home):
    venv = installed("2.13.0")
    exact, stable = "41 torch2.13.cxx11abi1.cpu", "41 torch2.10.stable.cpu"

    def imports_twice(expected, **variables):
        runs = [venv.run(CHECKED, env={**bare, **variables}).stdout.splitlines() for _ in range(2)]
        assert runs == [[expected, "True"], [expected, "False"]]

    imports_twice(exact)
    imports_twice(stable, ABI_PIN_VARIANT="torch=torch2.10.stable.cpu")
    imports_twice(exact)
    folder = folder_of(venv, "torch2.13.cxx11abi1.cpu")
    folder.rename(venv.prefix / "aside")
    imports_twice(stable)
    (venv.prefix / "aside").rename(folder)
    imports_twice(exact)
    for receipt in home.glob("receipts-v1/*"):
        receipt.write_text('{"steps": 1}')
    imports_twice(exact)
    toy.install(venv, "2.14.1")  # The exact variant would link against it.
    imports_twice(stable)


def test_a_receipt_does_not_cover_a_swapped_file_or_another_framework(installed, toy, bare):
    venv = installed("2.5.1")
    venv.run(USE)
    other = {**bare, "PYTHONPATH": toy.tree("2.13.0"), "PYTHONDONTWRITEBYTECODE": 1}
    assert venv.run(USE, env=other).stdout == "41 torch2.13.cxx11abi1.cpu\n"
    venv.run(USE)
    library = folder_of(venv, "torch2.5.cxx11abi0.cpu") / "libtoyext_torch.so"
    before = library.stat()
    library.write_bytes(library.read_bytes()[:-1] + b"\x01")
    os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has been replaced" in venv.run(FAIL, env=bare).stdout
