import json
import shutil

import pytest

from abi_pin.core.environment import Environment
from abi_pin.core.link_policy import Tolerance, faults
from abi_pin.core.variants import stamp
from abi_pin.examine import worlds
from support.cli import abi_pin, refusal, report
from support.releases import (
    NEW,
    OLD,
    adapter,
    conda_package,
    slim,
    swapped,
    variant_files,
    with_library,
)
from support.toy import compile_library
from support.wheels import PLATFORM, make_wheel

OLD_NAME = "toyext-torch0-7-cxx11abi1-cpu"


def reasons(path, *options, status=1):
    """Why `path` is refused. Nothing may have been written."""
    place = path.parent / "place"
    (artifact,) = report("publish", path, "--to", place, *options, status=status)["artifacts"]
    assert artifact["action"] == ("refuse" if status else "upload") and not place.exists()
    return " ".join(artifact["reasons"])


def relabelled(files):
    """Every word of the manifest, and the folder's name, as if it were built for the older line."""
    changed = {}
    for name, data in files.items():
        text = data.replace(b"0.13.0", b"0.7.1").replace(b"0.13", b"0.7") if name.endswith(".json") else data
        changed[name.replace("0.13", "0.7").replace("0-13", "0-7")] = text
    return changed


FORGERIES = {
    "swapped file": (lambda old, new: swapped(old, new, rehash=False), "has been replaced"),
    "swapped file and hash": (swapped, f"was built for {NEW}"),
    "rewritten manifest": (lambda old, new: relabelled(variant_files(new, "torch")), f"was built for {NEW}"),
    "only the outside": (lambda old, new: variant_files(new, "torch"), "package"),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_newer_binary_under_an_older_label_is_refused_though_it_links(dist, tmp_path, forgery):
    forge, complaint = FORGERIES[forgery]
    files = forge(slim(dist, OLD), slim(dist, NEW))
    assert complaint in reasons(make_wheel(tmp_path, OLD_NAME, "1.0", files), "--allow-unproven")
    package = conda_package(tmp_path, "toyext-torch", "1.0", "torch0_7_cpu_0", files, (), ["pytorch 0.7.*"])
    assert complaint in reasons(package, "--allow-unproven")


def test_that_binary_does_link_on_the_older_line(dist, pythons, make_venv):
    environment = make_venv("0.7.1").unpack(slim(dist, NEW))
    libraries = sorted(
        map(str, environment.site.glob("toyext.variants/*/*/*.so")), key=lambda p: "core" not in p
    )
    code = f"import torch, ctypes; print([ctypes.CDLL(p) for p in {libraries}][-1].toyext_apply(20))"
    assert environment.run(code).stdout == "41\n"


@pytest.mark.parametrize(
    ("constrains", "complaint"),
    [
        (["pytorch 0.7.*"], "requires pytorch 0.7.*"),
        (["pytorch >=0.7"], "does not constrain pytorch to 0.13"),
        ([], "does not constrain pytorch to 0.13"),
    ],
)
def test_run_constraints_must_name_the_line(dist, tmp_path, constrains, complaint):
    files = adapter(dist, NEW)
    assert complaint in reasons(conda_package(tmp_path, "toyext-torch", "1.0", "0", files, (), constrains))


def test_a_variant_whose_labels_all_agree_must_still_link(dist, toy, tmp_path):
    source = '#include <c10/toy.h>\nextern "C" int apply() { return at::novelty(); }'
    library = toy.extension(tmp_path / "libtoyext_torch.so", "0.13.0", source=source)
    stamp.write(library, OLD)
    files = adapter(dist, OLD)
    files = with_library(files, next(name for name in files if name.endswith(".so")), library.read_bytes())
    found = reasons(make_wheel(tmp_path, OLD_NAME, "1.0", files))
    assert "does not link against torch 0.7.1, which lacks _ZN2at7noveltyEv" in found


def test_not_linking_against_another_origins_build_proves_nothing(dist, toy, tmp_path):
    source = '#include <c10/toy.h>\nextern "C" int apply() { return at::novelty(); }'
    library = toy.extension(tmp_path / "libtoyext_torch.so", "0.13.0", source=source)
    stamp.write(library, OLD)
    files = {name: data.replace(b'"pip"', b'"conda"') for name, data in adapter(dist, OLD).items()}
    files = with_library(files, next(name for name in files if name.endswith(".so")), library.read_bytes())
    wheel = make_wheel(tmp_path, OLD_NAME, "1.0", files)
    said = abi_pin("publish", wheel, "--to", tmp_path / "place", status=1).stderr
    assert "Fix: abi-pin db add torch==0.7.1 --channel conda-forge" in said
    assert not reasons(wheel, "--allow-unproven", "--dry-run", status=0)


def test_a_symbol_may_come_from_a_library_that_no_record_holds(dist, toy, tmp_path):
    other = compile_library(tmp_path / "libother.so", 'extern "C" int other() { return 0; }')
    source = 'extern "C" int other();\nextern "C" int apply() { return other(); }'
    for arguments, is_refused in (([other], False), ([], True)):
        library = toy.extension(tmp_path / "libtoyext_torch.so", "0.7.1", source=source, arguments=arguments)
        stamp.write(library, OLD)
        files = adapter(dist, OLD)
        files = with_library(files, next(n for n in files if n.endswith(".so")), library.read_bytes())
        wheel = make_wheel(tmp_path, OLD_NAME, "1.0", files)
        assert ("lacks other" in reasons(wheel, "--dry-run", status=int(is_refused))) == is_refused


def test_a_symbol_may_come_from_a_package_that_the_recorded_framework_needs(tmp_path):
    stub = compile_library(tmp_path / "stub/libtensorflow_framework.so.2", "")
    source = """namespace absl { int shared(); } namespace tensorflow { int gone(); }
    int apply() { return absl::shared() + tensorflow::gone(); }"""
    library = compile_library(tmp_path / "op.so", source, "-Wl,--no-as-needed", stub)
    host = worlds.installed(Environment.current(), "tensorflow==2.19.1@conda").target
    link = host.process().check(str(library))
    assert len(link.missing_symbols) == 2
    assert faults(link, Tolerance.MACHINE, host).lacking == ["_ZN10tensorflow4goneEv"]


def test_a_wheel_must_be_for_its_binaries_machine(dist, tmp_path):
    wheel = make_wheel(tmp_path, OLD_NAME, "1.0", adapter(dist, OLD), tag="py3-none-any")
    assert "the package is for py3-none-any" in reasons(wheel)


def test_a_line_that_the_database_lacks_is_unproven(dist, tmp_path, home, monkeypatch):
    monkeypatch.setenv("ABI_PIN_HOME", str(home))
    wheel = tmp_path / slim(dist, OLD).name
    shutil.copy(slim(dist, OLD), wheel)
    said = abi_pin("publish", wheel, "--to", tmp_path / "place", status=1).stderr
    assert "no build of that line" in said and "Fix: abi-pin db add torch==0.7.1" in said
    assert not reasons(wheel, "--allow-unproven", "--dry-run", status=0)


def test_a_binary_with_no_manifest_is_unproven_and_still_held_to_its_pin(dist, toy, tmp_path):
    files = {"other/_C.so": toy.extension(tmp_path / "_C.so", "0.13.0")}
    assert "no manifest shows" in reasons(
        make_wheel(tmp_path, "other", "1", files, requires=["torch==0.7.*"])
    )
    files = {"other/_C.so": toy.extension(tmp_path / "_C.so", "0.5.1")}
    wheel = make_wheel(tmp_path, "other", "1", files, requires=["torch==0.7.*"])
    assert "does not link against torch 0.7.1" in reasons(wheel, "--allow-unproven")


def test_one_refusal_stops_the_whole_release(dist, tmp_path):
    forged = make_wheel(tmp_path, "toyext-torch0-5-cxx11abi0-cpu", "1.0", adapter(dist, NEW))
    result = abi_pin("publish", dist, forged, "--to", tmp_path / "place", "--json", status=1)
    assert [each["action"] for each in json.loads(result.stdout)["artifacts"]].count("refuse") == 1
    assert not (tmp_path / "place").exists()


def test_renamed_and_damaged_files_are_bad_input(dist, packages, tmp_path):
    renamed = shutil.copy(slim(dist, NEW), tmp_path / slim(dist, OLD).name)
    assert f"its name says {OLD}, which it lacks" in reasons(renamed)
    renamed = shutil.copy(slim(dist, NEW), tmp_path / slim(dist, NEW).name.replace("1.0", "1.1"))
    assert "has been renamed" in refusal("publish", renamed, "--to", tmp_path / "place")
    package = next(packages.rglob("*torch0_13*"))
    renamed = package.rename(str(package).replace("torch0_13", "torch0_5"))
    assert "has been renamed" in refusal("publish", renamed, "--to", tmp_path / "place")
    (cut := tmp_path / f"cut-1.0-{PLATFORM}.whl").write_bytes(slim(dist, NEW).read_bytes()[:900])
    assert "damaged archive" in refusal("publish", cut, "--to", tmp_path / "place")
