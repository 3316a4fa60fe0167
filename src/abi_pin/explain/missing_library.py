"""Why a library is not found, as far as a text and the database can tell."""

from __future__ import annotations

import re

from abi_pin.core import frameworks
from abi_pin.core.frameworks import Framework
from abi_pin.core.link.names import accelerator_of, is_driver, is_system_library
from abi_pin.examine.judge import recorded_builds
from abi_pin.explain.clues import Clue


def causes(clue: Clue, facts: dict[str, str]) -> list[str]:
    name = clue.soname
    framework = frameworks.of_library(name)
    if framework and framework.is_imported:
        return _of_framework(name, framework, facts)
    if re.match(r"lib((ms)?mpi|open-pal|open-rte|pmi)", name):
        return ["absent-mpi"]
    if is_driver(name) or name == "libnvcuda.so":
        return ["no-driver"]
    if framework or accelerator_of(name) or "wheel" in facts or re.match(r"libnv(infer|caffe|onnx)", name):
        return _of_toolkit(facts)
    if name.startswith("libpython"):
        return ["absent-libpython"]
    if re.search(r"-[\da-f]{8}\.so", name):  # auditwheel's name for a copy inside a wheel
        return ["absent-bundled-library"]
    if is_system_library(name) or facts.keys() & {"apt", "brew", "redistributable"}:
        return ["absent-system-library"]
    is_own_file = clue.folder and not clue.name.endswith(".dylib")
    if is_own_file or not name.startswith("lib"):
        return ["absent-file"]
    if "linux" in facts and not facts.keys() & {"conda", "of_framework"}:
        facts |= _debian_package(name)
    return ["absent-dependency", "absent-system-library"]


def _debian_package(soname: str) -> dict[str, str]:
    """https://www.debian.org/doc/debian-policy/ch-sharedlibs.html#run-time-shared-libraries"""
    match = re.fullmatch(r"(lib[\w.+-]+)\.so\.(\d[\d.]*)", soname)
    if not match:
        return {}
    stem, version = match.groups()
    separator = "-" if stem[-1].isdigit() else ""
    return {"apt": f"{stem}{separator}{version}".lower().replace("_", "-"), "apt_by_rule": "yes"}


def _of_framework(name: str, framework: Framework, facts: dict[str, str]) -> list[str]:
    facts["owner"] = framework.name
    if "of_framework" in facts:
        return ["damaged-framework"]
    if device := re.search(r"_(cuda|hip|xpu)(?P<part>_\w+)?\.so", name):
        facts["device"] = device[1].upper()
        # Every release has a device's main library. Its parts, such as `_cuda_cu`, come and go.
        if device["part"]:
            return ["cpu_framework? gpu-extension", "other-framework", "!cuda? gpu-extension"]
        if device[1] == "cuda" and "cuda" in facts:
            return ["!imported? not-imported-first", "imported? damaged-framework"]
        return ["gpu-extension", "!version? !imported? not-imported-first"]
    if facts.get("imported") == framework.module:
        return ["other-framework"]
    newest = recorded_builds.recorded(framework)[-1:]
    if any(path.endswith(f"/{name}") for record in newest for path in record.files):
        return ["not-imported-first", "!version? other-framework"]
    return ["other-framework"]


def _of_toolkit(facts: dict[str, str]) -> list[str]:
    wanted, installed = facts.get("library_cuda"), facts.get("cuda_major")
    if "cpu_framework" in facts or (wanted and installed and wanted != installed):
        return ["other-cuda"]
    if wanted and wanted == installed:
        return ["absent-nvidia-library"]
    if "apart" in facts or ("of_framework" in facts and "wheel" in facts):
        return ["absent-nvidia-library", "other-cuda"]
    return ["other-cuda", "absent-nvidia-library"]
