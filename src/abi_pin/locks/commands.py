"""The command that adds constraints to a project, in the words of the tool that wrote its file."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, name_in, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.fixes import command_line, with_places
from abi_pin.formats import requirements_file
from abi_pin.formats.locks import read_lock
from abi_pin.formats.locks.locked import Lock, Locked
from abi_pin.formats.locks.poetry import PoetryLock
from abi_pin.formats.locks.pylock import PyLock
from abi_pin.formats.requirements import applicable, applies
from abi_pin.formats.requirements_file import Listed, RequirementsFile
from abi_pin.formats.text import decode
from abi_pin.indexes.addresses import printable
from abi_pin.locks.contents import Contents
from abi_pin.locks.mending import Constraint

_MAKER = re.compile(r"(?m)^#\s+((?:uv export|uv pip compile|pip-compile)\b.*?)\s*$")
_OUTPUT = ("-o", "--output-file")
_OF_OTHER_FILES = ("-c", "--constraint", "--constraints", "--override", "--overrides", "-b", *_OUTPUT)


def maker_of(path: str) -> list[str] | None:
    """The command that wrote the file, where its first lines give that."""
    try:
        with open(path, "rb") as file:
            found = _MAKER.search(decode(file.read(4096), errors="replace"))
        return shlex.split(found[1]) if found and found[1].isprintable() else None
    except (OSError, ValueError):
        return None


def for_lock(
    lock: Lock, constraints: Sequence[Constraint], contents: Contents, environment: Environment
) -> str:
    packages = {name: entry.locked for name, entry in contents.entries.items()}
    if isinstance(lock, PoetryLock):
        place = ["--directory", lock.folder] if not _is_here(lock.folder) else []
        lists = _by_list(constraints, packages, _poetry_source)
        return _in_turn(
            *(["poetry", "add", *lists[options], *options, "--lock", *place] for options in lists)
        )
    if not isinstance(lock, PyLock):
        return _against_override(constraints, packages) or _uv_add(
            constraints, packages, lock.folder, environment
        )
    if maker := maker_of(lock.path):
        return _made_again(maker, lock.path, constraints, environment)
    if lock.creator == "pip" and all(each.version and each.files for each in packages.values()):
        return _in_turn(
            with_places(
                ["pip", "lock", *_outermost(contents, constraints, environment), "-o", lock.path], environment
            )
        )
    return _in_words(constraints, f"what {lock.path} is made from, and lock again")


def for_requirements(
    paths: Sequence[str], found: RequirementsFile, constraints: Sequence[Constraint], environment: Environment
) -> str:
    if len(paths) == 1 and (maker := maker_of(paths[0])):
        return _made_again(maker, paths[0], constraints, environment)
    if any(frameworks.never_installed(each.name) for each in constraints) and _pins_parts(found):
        return _in_words(constraints, f"{paths[-1]}, and pin the rest again")
    return _edits(paths[-1], found, constraints, environment) or _in_words(constraints, paths[-1])


def _pins_parts(found: RequirementsFile) -> bool:
    """Another release of a framework needs other releases of NVIDIA's wheels."""
    from abi_pin.database.fetching import is_runtime_wheel

    return any(is_runtime_wheel(normalize(name_in(line.text))) for line in found.requirements)


def _uv_add(
    constraints: Sequence[Constraint], packages: Mapping[str, Locked], folder: str, environment: Environment
) -> str:
    """One at a time, uv might find no solution until it has the last."""
    place = ["--project", folder] if not _is_here(folder) else []
    lists = _by_list(constraints, packages, partial(_uv_source, folder))
    *earlier, last = (["uv", "add", *texts, *options] for options, texts in lists.items())
    return _in_turn(
        *([*each, "--frozen", *place] for each in earlier),
        with_places([*last, "--no-sync", *place], environment),
    )


def _against_override(constraints: Sequence[Constraint], packages: Mapping[str, Locked]) -> str | None:
    """`uv add` would succeed, and change nothing."""
    if any(each.name in packages and packages[each.name].is_overridden for each in constraints):
        return _in_words(constraints, "the project's override-dependencies, and lock again")
    return None


def _poetry_source(constraint: Constraint, package: Locked) -> tuple[str, ...]:
    name = (constraint.beside or package).index_name
    return ("--source", name) if name else ()


def _uv_source(folder: str, constraint: Constraint, _: Locked) -> tuple[str, ...]:
    """uv ties a package to an index only by a name. One that has none serves every package already."""
    if constraint.beside is None or constraint.beside.index_url is None:
        return ()
    from abi_pin.indexes.uv_settings import index_named

    url = printable(constraint.beside.index_url)
    name = index_named(url, folder)
    return ("--index", f"{name}={url}") if name else ()


def _by_list(
    constraints: Sequence[Constraint],
    packages: Mapping[str, Locked],
    source: Callable[[Constraint, Locked], tuple[str, ...]],
) -> dict[tuple[str, ...], list[str]]:
    found: dict[tuple[str, ...], list[str]] = {}
    for constraint in constraints:
        package = packages.get(constraint.name, Locked(constraint.name, None))
        options = (*package.options, *source(constraint, package))
        found.setdefault(options, []).append(package.requirement.replace("{}", constraint.text, 1))
    return found


def _made_again(
    maker: list[str], path: str, constraints: Sequence[Constraint], environment: Environment
) -> str:
    """The constraints go into what the file was made from, and the command that made it is run again."""
    words, output = _without_output(maker)
    folder = _folder_of_command(path, output)
    words += ["-o", os.path.relpath(path, folder)]
    inputs = [os.path.normpath(os.path.join(folder, each)) for each in _inputs(words)]
    words = list(with_places(words, environment))
    if words[:2] == ["uv", "export"]:
        packages = _locked_in(folder, environment)
        command = f"{_uv_add(constraints, packages, folder, environment)} && {_inside(folder, words)}"
        return _against_override(constraints, packages) or command
    if not inputs and "-" not in words:  # It was made from a project's own metadata.
        upgrades = (word for each in constraints for word in ("--upgrade-package", each.text))
        return _inside(folder, [*words, *upgrades])
    if inputs and all(map(os.path.isfile, inputs)):
        edits = _edits(inputs[-1], requirements_file.read(inputs), constraints, environment)
        if edits:
            return f"{edits} && {_inside(folder, words)}"
    return _in_words(constraints, f"what {path} is made from, and make it again")


def _without_output(maker: list[str]) -> tuple[list[str], str | None]:
    words = [
        part
        for word in maker
        for part in (word.split("=", 1) if word.startswith("--output-file=") else [word])
    ]
    for at, word in enumerate(words[:-1]):
        if word in _OUTPUT:
            return [*words[:at], *words[at + 2 :]], words[at + 1]
    return words, None


def _inputs(words: list[str]) -> list[str]:
    """The requirements files that a command compiles."""
    named = [
        word for before, word in pairwise(words) if before not in _OF_OTHER_FILES and not word.startswith("-")
    ]
    if words[0] == "pip-compile" and not any(
        word.endswith((".in", ".txt", ".toml", ".py", ".cfg")) for word in named
    ):
        return ["requirements.in"]
    return [word for word in named if word.endswith((".in", ".txt"))]


def _inside(folder: str, words: Sequence[str]) -> str:
    return _in_turn(words) if _is_here(folder) else f"({_in_turn(['cd', folder], words)})"


def _folder_of_command(path: str, output: str | None) -> str:
    """Where a command that named its output so must have run."""
    whole, ending = os.path.abspath(path), os.sep + os.path.normpath(output or os.path.basename(path))
    return os.path.relpath(
        whole.removesuffix(ending) or os.sep if whole.endswith(ending) else os.path.dirname(whole)
    )


def _locked_in(folder: str, environment: Environment) -> dict[str, Locked]:
    try:
        selections = read_lock(os.path.join(folder, "uv.lock")).selections(environment)
    except InputError:
        return {}
    return {each.name: each for each in selections[0].packages}


def _edits(
    last_file: str, found: RequirementsFile, constraints: Sequence[Constraint], environment: Environment
) -> str | None:
    """`sed`, to put each constraint in place of the lines of its package. None where that cannot be done."""
    scripts: dict[str, list[str]] = {}
    for constraint in constraints:
        if found.requires_hashes and not constraint.hashes:
            return None
        hashes = "".join(f" --hash=sha256:{each}" for each in constraint.hashes if found.requires_hashes)
        lines = [
            line
            for line in (*found.requirements, *found.constraints)
            if _is_on(line, constraint.name, environment)
        ]
        for line in lines:
            text = constraint.in_place_of(line.requirement()) + hashes
            span = f"{line.number},{line.last_number}" if line.last_number > line.number else line.number
            scripts.setdefault(line.file, []).insert(0, f"{span}c {text}")
        if not lines:
            scripts.setdefault(last_file, []).insert(0, f"$a {constraint.text}{hashes}")
    if not all(map(_is_plain_text, scripts)) or any(
        "\\" in each for texts in scripts.values() for each in texts
    ):
        return None
    commands = []
    for file, texts in scripts.items():
        # `c` ends a line's cycle, so what is appended to the last line must come first.
        texts.sort(key=lambda text: not text.startswith("$"))
        words = [word for text in texts for word in ("-e", text)] if len(texts) > 1 else texts
        commands.append(["sed", "-i", *words, file])
    return _in_turn(*commands)


def _is_on(line: Listed, name: str, environment: Environment) -> bool:
    if line.is_address or line.is_editable or normalize(name_in(line.text)) != name:
        return False
    return applies(line.requirement(), environment)


def _is_plain_text(path: str) -> bool:
    """sed takes neither UTF-16 nor the line ends of old Macs."""
    if not os.path.isfile(path):
        return False
    content = requirements_file.read_local(path)
    return b"\0" not in content and not re.search(rb"\r(?!\n)|[\v\f]", content)


def _outermost(contents: Contents, constraints: Sequence[Constraint], environment: Environment) -> list[str]:
    """The requirements that bring in all the rest, at their versions."""
    required = {
        normalize(each.name)
        for entry in contents.entries.values()
        for each in applicable(entry.requires, environment)
    }
    required |= {name for names in contents.parts.values() for name in names}
    required -= {build.name for build in contents.builds.values()}
    pins = {
        name: f"{name}=={entry.locked.version}"
        for name, entry in contents.entries.items()
        if name not in required
    }
    return list({**pins, **{each.name: each.text for each in constraints}}.values())


def _in_words(constraints: Sequence[Constraint], where: str) -> str:
    return f"require {' and '.join(each.text for each in constraints)} in {where}"


def _in_turn(*commands: Sequence[str]) -> str:
    return " && ".join(map(command_line, commands))


def _is_here(folder: str) -> bool:
    return os.path.realpath(folder) == os.path.realpath(os.curdir)
