"""The ELF reader against pyelftools, which reads the same files through their section headers."""

import random
import struct
import sys
import zipfile
from contextlib import suppress

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import GNUHashTable
from elftools.elf.relocation import RelocationSection

from abi_pin.binaries.constants import Constants
from abi_pin.core.elf import ElfError, ElfFile, ForeignElfError, mangling
from abi_pin.core.elf.hashing import gnu_hash
from abi_pin.core.frameworks.details import compiler
from support.environments import real, run
from support.toy import compile_library

SOURCE = """#include <string>
#include <cmath>
extern "C" void maybe() __attribute__((weak));
thread_local int counter;
std::string shout(const std::string& text) { if (maybe) maybe(); return text + "!"; }
extern "C" double old_root(double x) { return std::exp(x); }
extern "C" double new_root(double x) { return x + counter; }
__attribute__((visibility("hidden"))) int concealed() { return 1; }
__asm__(".symver old_root,root@ONE\\n.symver new_root,root@@TWO");
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elf")
    (folder / "versions.map").write_text("ONE { counter; }; TWO { } ONE;")
    common = [f"-Wl,--version-script,{folder}/versions.map", "-Wl,-rpath,$ORIGIN/x:/y"]
    return {
        style: compile_library(folder / f"lib{style}.so", SOURCE, f"-Wl,--hash-style={style}", tags, *common)
        for style, tags in (("gnu", "-Wl,--enable-new-dtags"), ("sysv", "-Wl,--disable-new-dtags"))
    }


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    target = ["--platform", "manylinux2014_aarch64", "--python-version", "3.11", "--only-binary", ":all:"]
    real("torch-2.13.0").pip("download", "--no-deps", *target, "--dest", folder, "kiwisolver==1.4.7")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return wheel.extract(next(name for name in wheel.namelist() if name.endswith(".so")), folder)


def constants(library):
    return Constants(library, library.data, library.section(".rodata")).to_json()


def assert_same_as_pyelftools(path):
    ours = ElfFile.open(path)
    with open(path, "rb") as file:
        theirs = ELFFile(file)
        tags = list(theirs.get_section_by_name(".dynamic").iter_tags())
        for field in ("soname", "rpath", "runpath"):
            assert getattr(ours, field) == next((getattr(t, field) for t in tags if hasattr(t, field)), None)
        assert list(ours.needed) == [tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"]
        names, needs = {}, []
        for need, versions in (
            section.iter_versions() if (section := theirs.get_section_by_name(".gnu.version_r")) else ()
        ):
            for version in versions:
                names[version["vna_other"]] = version.name
                needs.append((need.name, version.name))
        for definition, labels in (
            section.iter_versions() if (section := theirs.get_section_by_name(".gnu.version_d")) else ()
        ):
            if definition["vd_ndx"] > 1:
                names[definition["vd_ndx"]] = next(labels).name
        numbers = theirs.get_section_by_name(".gnu.version").data()
        symbols = list(theirs.get_section_by_name(".dynsym").iter_symbols())
        versions = [names.get(number & 0x7FFF) for (number,) in struct.iter_unpack("<H", numbers)]
        tables = (each for each in theirs.iter_sections() if isinstance(each, RelocationSection))
        relocated = {entry["r_info_sym"] for table in tables for entry in table.iter_relocations()}
        notes = theirs.get_section_by_name(".note.gnu.build-id")
        assert ours.build_id == (next(notes.iter_notes())["n_desc"] if notes else None)
    exports, imports = [], set()
    for at, (symbol, version) in enumerate(zip(symbols, versions, strict=True)):
        if symbol["st_info"]["bind"] == "STB_LOCAL":
            continue
        if symbol["st_shndx"] != "SHN_UNDEF":
            exports.append((symbol.name, version))
        elif at in relocated:
            imports.add((symbol.name, version, symbol["st_info"]["bind"] == "STB_WEAK"))
    assert exports and imports
    assert [(name, version) for name, version, _ in ours.versioned_exports()] == exports
    assert ours.export_count == len(exports)
    assert set(ours.imports) == imports
    assert list(ours.needed_versions) == needs
    assert all(ours.provides(name, version) for name, version in exports)
    assert not any(ours.provides(name) for name, _, _ in imports)
    return ours


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_either_hash_table(compiled, style):
    library = assert_same_as_pyelftools(compiled[style])
    assert library.defined_versions == {"ONE", "TWO"}
    assert [library.provides("root", each) for each in (None, "ONE", "TWO", "THREE")] == [
        True,
        True,
        True,
        False,
    ]
    assert library.provides("counter") and not library.provides("_Z9concealedv")
    assert [name[:8] for name in library.exports_with_prefix("_Z5sho")] == ["_Z5shout"]
    assert compiler(library).startswith("gcc ")


def test_aarch64(aarch64):
    assert assert_same_as_pyelftools(aarch64).machine == "aarch64"


def test_real_libraries():
    folder = real("torch-2.13.0").site / "torch/lib"
    assert assert_same_as_pyelftools(folder / "libc10.so").export_count > 500
    assert_same_as_pyelftools(run("g++", "-print-file-name=libstdc++.so.6").stdout.strip())
    assert constants(ElfFile.open(folder / "libtorch_python.so"))["pybind11"].startswith("v11_")


def test_section_headers_are_not_needed(compiled):
    data = bytearray(compiled["gnu"].read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    whole, packed = ElfFile.open(compiled["gnu"]), ElfFile(bytes(data), "packed")
    assert (packed.exports(), packed.imports, packed.build_id) == (
        whole.exports(),
        whole.imports,
        whole.build_id,
    )


def test_what_is_no_shared_object(compiled, tmp_path):
    assert not ElfFile.open(sys.executable).is_shared_object
    with pytest.raises(ElfError, match="not an ELF file"):
        ElfFile(b"INPUT(libmpi.so.12)", "script")
    with pytest.raises(ForeignElfError):
        ElfFile(b"\x7fELF\x01\x01" + bytes(100), "narrow")
    with pytest.raises(ElfError, match="truncated"):
        ElfFile(compiled["gnu"].read_bytes()[:3000], "cut")


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_mutated_file_gets_an_answer_or_a_refusal(compiled, style):
    original, chance, refused = compiled[style].read_bytes(), random.Random(style), 0
    with open(compiled[style], "rb") as file:
        spans = [
            (each["sh_offset"], each["sh_size"])
            for each in ELFFile(file).iter_sections()
            if each["sh_type"] != "SHT_PROGBITS"
        ]
    spans = [(0, 700), (len(original) - 2000, 2000), *(span for span in spans if span[1] > 8)]
    questions = (
        *(ElfFile.exports, ElfFile.require_whole, compiler, constants),
        lambda library: (
            library.provides("root", "ONE"),
            library.provides("counter"),
            library.provides("absent"),
        ),
        lambda library: list(library.versioned_exports()),
        lambda library: library.imports,
        lambda library: (library.build_id, library.needed_versions, library.defined_versions),
        lambda library: library.exports_with_prefix("_Z"),
    )
    for _ in range(4000):
        data = bytearray(original)
        for _ in range(chance.randint(1, 4)):
            start, size = chance.choice(spans)
            width = chance.choice([1, 2, 4, 8])
            at = (start + chance.randrange(size)) // width * width
            value = chance.choice(
                [0, 1, -1, chance.getrandbits(12), chance.getrandbits(64), 1 << width * 8 - 1]
            )
            data[at : at + width] = (value % (1 << width * 8)).to_bytes(width, "little")
        try:
            library = ElfFile(
                bytes(data[: chance.randrange(len(data))] if chance.random() < 0.03 else data), "mutant"
            )
        except ElfError as error:
            assert str(error).startswith("mutant is ")
            refused += 1
            continue
        for question in questions:
            with suppress(ElfError):
                question(library)
    assert 100 < refused < 2000


@pytest.mark.parametrize(
    ("symbol", "namespace", "flag"),
    [
        ("_ZN3c105ErrorC2ENS_14SourceLocationESs", "c10", False),
        ("_ZNK2at10TensorBase4nameB5cxx11Ev", "at", True),
        ("_ZTIN10tensorflow8OpKernelE", "tensorflow", None),
        ("_ZN5torch8SsdModelEv", "torch", None),
        ("aoti_torch_empty", None, None),
    ],
)
def test_mangled_names(symbol, namespace, flag):
    assert (mangling.namespace(symbol), mangling.string_abi(symbol)) == (namespace, flag)


@pytest.mark.parametrize("length", [0, 1, 639, 640, 641, 5000])
def test_the_gnu_hash_of_any_bytes(length):
    name = random.Random(length).randbytes(length)
    assert gnu_hash(name.decode("latin-1")) == GNUHashTable.gnu_hash(name)
