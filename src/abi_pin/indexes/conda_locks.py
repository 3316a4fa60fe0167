"""Reading `pixi.lock`, `conda-lock.yml`, an explicit list and `environment.yml`."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from abi_pin.binaries.package import require_short_numbers
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_bytes
from abi_pin.core.log import without_credentials
from abi_pin.core.platform import Platform
from abi_pin.formats import shapes
from abi_pin.formats.locks.locked import Locked, file_at
from abi_pin.formats.pixi_project import DEFAULT, PixiProject
from abi_pin.formats.text import decode
from abi_pin.indexes import extras, listing
from abi_pin.indexes.addresses import file_url, is_remote
from abi_pin.indexes.conda_files import CondaFile, CondaSet

Node = Any
"""Of YAML's syntax tree, which knows its line."""

_LOCKED = {"name": str, "version": str, "manager": str, "platform": str, "url": str}
_CONDA_LOCK = {
    "metadata": {"channels?": [{"url": str}], "sources?": [str]},
    "package": [{**_LOCKED, "hash?": dict, "dependencies?": dict}],
}


class Line(NamedTuple):
    text: str
    number: int
    """0 in a list that is written in brackets, where it has no line of its own."""


class EnvironmentFile(NamedTuple):
    path: str
    channels: Sequence[str]
    specs: Sequence[Line]
    pip: Sequence[Line]
    pip_heading: int
    """The number of the line `- pip:`."""


def text_of(path: str) -> str:
    try:
        text = decode(read_bytes(path), errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if "\n<<<<<<< " in text:
        raise InputError(f"{path} has the marks of an unfinished merge")
    return re.sub(r"\r\n?", "\n", text)


def of_pixi(path: str, platform: Platform) -> list[CondaSet]:
    """Return each environment that is locked for `platform`, the default one first."""
    extras.require(f"reading {path}", "conda", "rattler")
    from rattler import LockFile

    folder, subdir, found = os.path.dirname(os.path.abspath(path)), platform.conda_subdir, []
    project = PixiProject.at(os.path.dirname(path))
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        (clean := Path(scratch, "pixi.lock")).write_text(text_of(path), encoding="utf-8")
        try:
            environments = LockFile.from_path(clean).environments()
        except Exception as error:  # rattler's exceptions share no base class.
            raise InputError(f"{path} is not a valid pixi lock: {without_credentials(str(error))}") from None
    for name, environment in sorted(environments, key=lambda pair: (pair[0] != DEFAULT, pair[0])):
        for locked in (candidate for candidate in environment.platforms() if str(candidate.subdir) == subdir):
            records = environment.conda_repodata_records_for_platform(locked) or ()
            files = [CondaFile.of(record, is_locked=True) for record in records]
            wheels = []
            for wheel in environment.pypi_packages_for_platform(locked) or ():
                digest = getattr(wheel.hashes, "sha256", None)  # A folder has no hashes.
                place = wheel.location.removeprefix("direct+")
                url = place if "://" in place else file_url(os.path.join(folder, place))
                if url.rstrip("/.") != file_url(folder):  # The project itself.
                    wheels.append(
                        _wheel(path, wheel.name, wheel.version, url, digest.hex() if digest else "")
                    )
            stated = project._replace(environment=name).statements(subdir) if project else []
            specs = [statement.spec for statement in stated if statement.is_condas]
            found.append(CondaSet(files, list(map(str, environment.channels())), wheels, specs, name))
    return found


def of_project(project: PixiProject, platform: Platform) -> CondaSet:
    lock = project.files[1]
    if os.path.isfile(lock):
        for found in of_pixi(lock, platform):
            if found.label == project.environment:
                return found
    raise InputError(
        f"{lock} has no environment {project.environment} for {platform.conda_subdir}", fix="pixi install"
    )


def of_conda_lock(path: str, platform: Platform) -> tuple[CondaSet, list[str]]:
    """Return it with the files that it was made from. rattler refuses what conda-lock writes today."""
    document = _yaml(path, "load")
    if not isinstance(document, dict) or document.get("version") != "1":
        raise InputError(f"{path} is not of conda-lock's version 1, which is all that this abi-pin reads")
    if flaw := shapes.misfit(document, _CONDA_LOCK):
        raise InputError(
            f"{path} is not a valid conda lock: {flaw.lstrip('.')} is missing or of the wrong type"
        )
    files, wheels = {}, {}  # A package comes once for each of its categories.
    for entry in (package for package in document["package"] if package["platform"] == platform.conda_subdir):
        name, digest = entry["name"], str(entry.get("hash", {}).get("sha256", ""))
        if entry["manager"] == "conda":
            depends = tuple(
                f"{other} {spec}".strip() for other, spec in entry.get("dependencies", {}).items()
            )
            files[name] = CondaFile.at(f"{_located(entry['url'], path)}#{digest}")._replace(depends=depends)
        else:
            wheels[name] = _wheel(path, name, entry["version"], os.path.expandvars(entry["url"]), digest)
    metadata = document["metadata"]
    channels = [os.path.expandvars(channel["url"]) for channel in metadata.get("channels", ())]
    sources = [
        os.path.normpath(os.path.join(os.path.dirname(path), source))
        for source in metadata.get("sources", ())
    ]
    return CondaSet(list(files.values()), channels, list(wheels.values())), sources


def of_explicit(path: str, platform: Platform) -> CondaSet:
    """It does not say what its packages depend on. conda-lock writes PyPI's as comments."""
    files, wheels = [], []
    for line in map(str.strip, text_of(path).split("\n")):
        if wheel := re.fullmatch(r"# pip (\S+) @ ([^\s#]+)(?:#sha256=(\w+))?", line):
            named = listing.from_url(wheel[2])
            wheels.append(_wheel(path, wheel[1], str(named.version) if named else "", wheel[2], wheel[3]))
        elif line and not line.startswith(("#", "@")):
            files.append(CondaFile.at(_located(line, path)))
    if any(file.subdir not in (platform.conda_subdir, "noarch") for file in files):
        return CondaSet([], [])
    return CondaSet(files, list(dict.fromkeys(file.channel for file in files)), wheels)


def read_environment(path: str) -> EnvironmentFile:
    """https://conda.org/learn/ceps/cep-0024"""
    tables = dict(_pairs(_yaml(path, "compose")))
    if "dependencies" not in tables:
        raise InputError(f"{path} is not a conda environment file: it has no dependencies")
    lines = text_of(path).split("\n")

    def items(node: Node | None) -> Iterator[Node]:
        if node is not None and node.id != "sequence" and node.value not in ("", "null", "~"):
            raise InputError(f"{path}, line {node.start_mark.line + 1}: conda expects a list here")
        if node is None or node.id != "sequence":
            return
        for item in node.value:
            # mamba and conda-lock read such a comment as the platforms that a line is for.
            selector = re.search(r"#\s*\[([\w ]+)\]\s*$", lines[item.start_mark.line])
            if item.id != "scalar" or not selector or _selects(selector[1]):
                yield item

    def text(node: Node) -> Line:
        if node.id != "scalar":
            raise InputError(f"{path}, line {node.start_mark.line + 1}: conda expects one package here")
        at = node.start_mark
        return Line(node.value.strip(), at.line + 1 if lines[at.line][: at.column].strip() == "-" else 0)

    specs, pip, heading = list[Line](), list[Line](), 0
    for item in items(tables["dependencies"]):
        for key, value in _pairs(item) or [("", item)]:
            if key == "pip":
                pip += map(text, items(value))
                heading = item.start_mark.line + 1
            elif not key.startswith("sel(") or _selects(key[4:-1]):
                specs.append(text(value if key.startswith("sel(") else item))
    channels = [os.path.expandvars(text(item).text) for item in items(tables.get("channels"))]
    return EnvironmentFile(path, channels, [line for line in specs if line.text], pip, heading)


def _selects(selector: str) -> bool:
    """Whether Linux is meant. A word that names no system may be anything, and excludes nothing."""
    words = selector.split()
    if not any(word.startswith(("linux", "unix", "osx", "win")) for word in words):
        return True
    return any(word.startswith(("linux", "unix")) for word in words) != (words[0] == "not")


def _pairs(node: Node | None) -> list[tuple[str, Node]]:
    is_table = node is not None and node.id == "mapping"
    return [(str(key.value), value) for key, value in node.value] if node and is_table else []


def _yaml(path: str, how: str) -> Any:
    """Every value is text, so that `3.10` stays that."""
    extras.require(f"reading {path}", "conda", "yaml")
    import yaml

    read: Callable[..., Any] = getattr(yaml, how)
    try:
        return read(text_of(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(
            error, "problem_mark", None
        )  # Its own message quotes the line, which may hold a token.
        raise InputError(
            f"{path} is not valid YAML" + (f", at line {mark.line + 1}" if mark else "")
        ) from None


def _located(address: str, path: str) -> str:
    place, mark, digest = os.path.expandvars(address).partition("#")
    if not (is_remote(place) or place.startswith("file:")):
        place = file_url(os.path.abspath(os.path.join(os.path.dirname(path), os.path.expanduser(place))))
    return place + mark + digest


def _wheel(path: str, name: str, version: str | None, url: str, sha256: str | None) -> Locked:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        raise InputError(f"{path} is not a valid lock file: {name[:80]!r} is not the name of a package")
    require_short_numbers(path, version or "")
    is_file = listing.from_url(url) is not None and not url.startswith("git+")
    files = (file_at(url, [f"sha256:{sha256}"] if sha256 else []),) if is_file else None
    return Locked(normalize(name), version or None, files)
