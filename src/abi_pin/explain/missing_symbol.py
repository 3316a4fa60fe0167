"""Why a symbol is undefined, as far as a text and the database can tell."""

from __future__ import annotations

import re

from abi_pin.core import frameworks
from abi_pin.core.elf import mangling
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.link.names import RUNTIME_VERSIONS, is_driver
from abi_pin.core.problems import Kind
from abi_pin.database.record import Record
from abi_pin.examine.judge import recorded_builds, symbol_families, symbols
from abi_pin.examine.judge.symbol_families import Family
from abi_pin.explain.clues import Clue

_RECENT_SERIES = 8
_OF_EVERY_PYTHON = (
    r"PyExc_\w+Error|_Py_(None|True|False)Struct|Py(Float|Long|Tuple|List|Dict|Type|BaseObject)_Type"
)


def causes(clue: Clue, facts: dict[str, str]) -> list[str]:
    """The likeliest first. `facts` gains what their words need."""
    _note_string_abi(mangling.string_abi(clue.name), facts)
    framework = frameworks.of_symbol(clue.name)
    if release := mangling.abseil_namespace(clue.name):
        return _of_abseil(clue.name, release, framework, facts)
    if clue.version.startswith("GLIBC_") or clue.copy.startswith(("/usr/lib/", "/System/")):
        return ["old-glibc"]
    if clue.version.startswith(RUNTIME_VERSIONS):
        return ["old-runtime"]
    if framework:
        return _of_framework(clue.name, clue.file, framework, facts)
    if family := symbol_families.of_symbol(clue.name):
        return _of_family(clue, family, facts)
    return _of_unknown_library(clue, facts)


def exporters(framework: Framework, symbol: str) -> str:
    """A sentence that names the recorded builds that export the symbol."""
    if records := recorded_builds.exporting(framework, symbol):
        return f"The symbol is exported by {recorded_builds.span(records)}."
    return "No recorded build exports the symbol."


def _note_string_abi(cxx11_abi: bool | None, facts: dict[str, str]) -> None:
    if cxx11_abi is not None:
        facts["strings"] = "CXX11" if cxx11_abi else "old"
        facts |= {"flag": f"{cxx11_abi:d}", "other_flag": f"{not cxx11_abi:d}"}


def _of_abseil(symbol: str, release: str, framework: Framework | None, facts: dict[str, str]) -> list[str]:
    """Many libraries bring an abseil, so a framework is blamed only if the symbol or the text names it."""
    facts["abseil"] = release
    tensorflow = frameworks.get("tensorflow")
    if framework is None and "tensorflow" in facts:
        framework = tensorflow
    if framework is not tensorflow:
        return ["other-abseil"]
    facts["owner"] = tensorflow.name
    having = [
        record for record in recorded_builds.recorded(tensorflow) if record.extras.get("abseil") == release
    ]
    if having:
        facts["abseil_builds"] = recorded_builds.span(having)
    if recorded_builds.exporting(tensorflow, symbol):
        facts["exporters"] = exporters(tensorflow, symbol)
    if any(record in having for record in _stated_builds(tensorflow, facts)):
        return ["other-framework"]
    return ["other-abseil", "other-framework"]


def _of_framework(symbol: str, file: str, framework: Framework, facts: dict[str, str]) -> list[str]:
    facts |= {"owner": framework.name, "extension": "yes", "exporters": exporters(framework, symbol)}
    if "of_framework" in facts:
        return ["mixed-framework"]
    series = {record.series for record in recorded_builds.exporting(framework, symbol)}
    if len(series) == 1:
        facts["wanted_framework"] = framework.requirement(series.pop())
    cxx11_abi = _string_abi_of(symbol, framework)
    _note_string_abi(cxx11_abi, facts)
    on_cpu = []
    if symbols.is_of_device(symbol) and "cuda" not in facts:
        on_cpu = ["gpu-extension"]
    if stated := _stated_builds(framework, facts):
        found = _on_stated_builds(symbol, cxx11_abi, stated)
    elif cxx11_abi is None:
        found = ["other-framework"]
        if _is_in_every_build(symbol, None, framework):
            found.append("not-linked")
        # A released wheel would have been imported once. A plugin among several is compiled on install.
        is_built_here = "local" in facts or f"/{framework.name}/" in file
        if is_built_here and all(record.exports(symbol) for record in recorded_builds.recorded(framework)):
            found = ["not-linked", "other-framework"]
    elif not recorded_builds.exporting(framework, symbol) or _is_in_every_build(symbol, cxx11_abi, framework):
        # A name that every build of its string ABI exports can be missing only from a build of the other ABI.
        found = ["other-string-abi", "other-framework"]
    else:
        found = ["other-framework", "other-string-abi"]
    if "cpu_framework" in facts and on_cpu:
        return on_cpu
    return ["cache? stale-cache", *found, *on_cpu, "!cache? stale-build"]


def _stated_builds(framework: Framework, facts: dict[str, str]) -> list[Record]:
    """The recorded builds that the text's framework can be."""
    if facts.get("framework") != framework.name:
        return []
    series = minor_series(facts["version"])
    records = [record for record in recorded_builds.recorded(framework) if record.series == series]
    if "conda" in facts and "label" not in facts:
        return records
    return [record for record in records if record.origin == "pip"]


def _on_stated_builds(symbol: str, cxx11_abi: bool | None, stated: list[Record]) -> list[str]:
    is_exported = any(record.exports(symbol) for record in stated)
    if cxx11_abi is not None and any(record.cxx11_abi != cxx11_abi for record in stated):
        if not is_exported and any(record.cxx11_abi == cxx11_abi for record in stated):
            return ["other-framework", "other-string-abi"]
        return ["other-string-abi"]
    if not is_exported:
        return ["other-framework"]
    # A release may have builds of both string ABIs, of which only one is recorded.
    return ["strings? other-string-abi", "not-linked"]


def _string_abi_of(symbol: str, framework: Framework) -> bool | None:
    """As `mangling.string_abi`. That a function returns a string shows only in its CXX11 twin's name."""
    cxx11_abi = mangling.string_abi(symbol)
    outer = mangling.namespace(symbol)
    if cxx11_abi is not None or not outer:
        return cxx11_abi
    for namespace in framework.namespaces:  # Code moves between them.
        moved = symbol.replace(f"{len(outer)}{outer}", f"{len(namespace)}{namespace}", 1)
        if any(recorded_builds.exporting(framework, twin) for twin in symbols.tagged_twins(moved)):
            return False
    return None


def _is_in_every_build(symbol: str, cxx11_abi: bool | None, framework: Framework) -> bool:
    """Among the recent ones that could have it."""
    exporting = recorded_builds.exporting(framework, symbol)
    if not exporting:
        return False
    peers = [
        record for record in recorded_builds.recorded(framework) if cxx11_abi in (None, record.cxx11_abi)
    ]
    if all(record.accelerator != "cpu" for record in exporting):
        peers = [record for record in peers if record.accelerator != "cpu"]
    recent = list(dict.fromkeys(record.series for record in peers))[-_RECENT_SERIES:]
    return all(record in exporting for record in peers if record.series in recent)


def _of_family(clue: Clue, family: Family, facts: dict[str, str]) -> list[str]:
    facts["family"] = family.title
    if is_driver(family.library):
        return ["old-driver"]
    if family.kind is Kind.PYTHON_ABI:
        return ["embedded-python" if re.fullmatch(_OF_EVERY_PYTHON, clue.name) else "other-python"]
    if family.kind is Kind.MPI_ABI:
        if clue.file_name.startswith("mca_"):
            return ["unshared-mpi"]
        return ["mixed-mpi" if re.match(r"lib(mpi|open-|pmi)", clue.file_name) else "other-mpi"]
    if family.kind is Kind.SYSTEM_RUNTIME:
        if family.library == "libc.so":
            return ["old-glibc"]
        if "linux" in facts and mangling.namespace(clue.name.replace("St3__1", "3__1")) == "__1":
            return ["other-cxx-library"]
        return ["old-runtime"]
    if family.kind is Kind.CUDA_MISMATCH and "of_framework" not in facts:
        return ["other-cuda"]
    if family.is_nvidias:  # A framework brings its own, so another copy came first.
        return ["other-nvidia-copy", "mixed-cuda"]
    return ["other-copy", "strings? split-string-abi"]


def _of_unknown_library(clue: Clue, facts: dict[str, str]) -> list[str]:
    if re.search(r"[_-]cpu\.so", clue.file_name) and "of_framework" not in facts and clue.name[:2] != "_Z":
        return ["cpu-library-chosen", "other-copy"]
    if "system_folder" in facts or (clue.version and not facts.keys() & {"installed", "local", "cache"}):
        return ["hidden-system-copy"]
    if not _seems_the_packages_own(clue):
        if _takes_a_frameworks_type(clue.name):
            return ["other-framework", "other-copy"]
        return ["strings? split-string-abi", "other-copy", "local? mixed-builds"]
    if re.search(r"(?i)cuda|gpu|kernel|launch", clue.name):
        return ["strings? split-string-abi", "partly-built", "mixed-builds"]
    return ["strings? split-string-abi", "mixed-builds", "partly-built"]


def _takes_a_frameworks_type(symbol: str) -> bool:
    """Then it is likely to be the framework's, in a namespace that is not known to be."""
    imported = [framework for framework in frameworks.every() if framework.is_imported]
    return any(f"N{len(name)}{name}" in symbol for framework in imported for name in framework.namespaces)


def _seems_the_packages_own(clue: Clue) -> bool:
    """A C++ name outside any namespace, or in one that the file's path names."""
    outer = mangling.namespace(clue.name)
    if outer is None:
        return clue.name.startswith("_Z")
    folders = clue.file.lower().rpartition("-packages/")[2].split("/")
    is_named_in_part = any(len(part) > 4 and part in folders[-4:] for part in outer.lower().split("_"))
    return is_named_in_part or (len(outer) > 2 and outer.lower() in clue.file.lower())
