"""Writing a Fix: in the environment's words, or else in those of the tool that the text shows."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

from abi_pin.core import frameworks
from abi_pin.core.environment import name_in
from abi_pin.core.system_packages import from_the_system
from abi_pin.core.target import Target
from abi_pin.explain.cause import Facts
from abi_pin.explain.paste import is_shortened
from abi_pin.explain.templates import applicable, data
from abi_pin.formats.requirements import required_name
from abi_pin.spell.speller import Speller, in_turn

_FRAMEWORK = "FRAMEWORK"
"""A last word that holds the framework at its version. Where the text does not say which, the shell asks."""
_FRAMEWORK_LINE = "^(torch|tensorflow|mxnet|jax)(-[cg]pu)?=="


def first(templates: Iterable[str], facts: Facts, target: Target | None) -> str | None:
    """The first of them that applies. `causes.toml` says how they are written."""
    shared = data("causes")["fixes"]
    facts = {name: value for name, value in facts.items() if _can_be_typed(value)}
    for template in applicable(templates, facts):
        if template not in shared:
            parts = map(shlex.split, template.split(" && "))
            commands = [_command([word.format_map(facts) for word in part], facts, target) for part in parts]
            return commands[0] if len(commands) == 1 else in_turn(*commands)
        if fix := first(shared[template], facts, target):
            return fix
    return None


def _can_be_typed(value: str) -> bool:
    """A pasted name must not pass for an option, hold what a terminal would act on, or have a gap."""
    return value.isprintable() and not value.startswith("-") and not is_shortened(value)


def _command(words: list[str], facts: Facts, target: Target | None) -> str:
    program, *rest = words
    if words[-1] == _FRAMEWORK:
        if "held" in facts or "windows" in facts:
            return _command([*words[:-1], *facts.get("held", "").split()], facts, target)
        listing = _command(["pip", "list", "--format=freeze"], facts, target)
        return f"{_command(words[:-1], facts, target)} $({listing} | grep -E '{_FRAMEWORK_LINE}')"
    if "=" in program:
        name, _, value = program.partition("=")
        return f"{name}={shlex.quote(value)} {_command(rest, facts, target)}"
    if program == "install":
        if "by_conda" in facts:
            return _command(["conda-install", *rest], facts, target)
        return _command(["pip", *words], facts, target)
    if target and (command := _for_environment(program, rest, target)):
        return command
    if program.startswith("conda-"):
        words = [facts.get("mamba", "conda"), program.removeprefix("conda-"), "-c", "conda-forge", *rest]
    elif program == "pip" and "uv" in facts:
        words = ["uv", *(word for word in words if word != "-y")]
    return " ".join(map(_quoted, words))


def _for_environment(program: str, words: list[str], target: Target) -> str | None:
    fixes = Speller(target)
    has_options = any(word.startswith("-") for word in words)
    if program == "pip" and words[0] == "install" and words[2:3] in ([], ["--index-url"]):
        framework = frameworks.never_installed(required_name(words[1]))
        abi = framework and target.abi(framework.name)
        version = words[1].removeprefix(name_in(words[1]))
        if abi and abi.origin == "pip" and version not in ("", f"=={abi.version}"):
            return fixes.switch(abi, version, *words[2:])
    if program == "pip":
        return fixes.pin(*words[1:]) if words[0] == "install" and not has_options else fixes.pip(*words)
    if program == "abi-pin":
        is_plain = words[0] == "resolve" and words[2:] == ["--install"]
        return fixes.resolve(words[1]) if is_plain else fixes.abi_pin(*words)
    if program == "python":
        return fixes.python(*words)
    if program == "sudo" and words[1:2] == ["install"]:  # `rpm` has chosen the names for this system.
        return from_the_system(words[2:], words[2:])
    if program == "conda-install":
        return fixes.install(*words, by_conda=True)
    return fixes.conda("update", *words) if program == "conda-update" else None


def _quoted(word: str) -> str:
    """Windows' shell knows only double quotation marks. They serve a requirement in any shell."""
    if word.endswith(":$PATH"):
        return f'{shlex.quote(word.removesuffix("$PATH"))}"$PATH"'
    if re.fullmatch(r"[\w .,+=<>*\[\]:/\\-]+", word) and re.search(r"[ <>*\[\\]", word) and word[-1] != "\\":
        return f'"{word}"'
    return shlex.quote(word)
