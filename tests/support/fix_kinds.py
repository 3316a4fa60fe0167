"""The kinds of Fix. Commands are of one kind if they differ only in names, versions and paths."""

import ast
import re
import shlex
from pathlib import Path

import abi_pin
from abi_pin.explain.templates import data

_WRITERS = {"pip": "pip", "conda": "conda", "abi_pin": "abi-pin", "_in_project": "uv"}
_WRITERS["again"] = "abi-pin resolve"
_WORDS = r"(un)?install|update|resolve|doctor|pip|apt-get|dnf|reboot|build_ext|clean|&&|\.|-(?!y$)[\w-]+"


def kind_of(command):
    """Of a command that is printed, or of its template in `causes.toml`."""
    command = re.sub(r"^micromamba (\w+)( -p \S+)? -c \S+", r"conda-\1", command)
    command = re.sub(r" (FRAMEWORK|\$\(.*\))$", "", command)
    words = shlex.split(re.sub(r"^install ", "pip install ", command).removeprefix("sudo "))
    kept = []
    for before, word in zip(["&&", *words], words, strict=False):
        if re.match(r"[A-Z_]+(=|$)", word):
            kept.append(word.partition("=")[0])
        elif before == "&&" or re.fullmatch(_WORDS, word):
            kept.append(word)
    return " ".join(kept)


def kinds_of_explain():
    shared = data("causes")["fixes"]

    def commands(templates):
        for body in (template.rpartition("? ")[2] for template in templates):
            yield from commands(shared[body]) if body in shared else [body]

    causes = data("causes")["cause"].values()
    return {kind_of(command) for cause in causes for command in commands(cause.get("fix", ()))}


def kinds_in_the_code():
    """What `Speller` is asked to write in so many words, and each command that is spelled out as a Fix."""
    kinds = set()
    for path in Path(abi_pin.__file__).parent.rglob("*.py"):
        module = ast.parse(path.read_text())
        constants = {}
        for each in (each for each in module.body if isinstance(each, ast.Assign)):
            names, values = (getattr(side, "elts", [side]) for side in (each.targets[0], each.value))
            constants |= {
                ast.unparse(name): _text(value, {}) for name, value in zip(names, values, strict=False)
            }
        kinds.update(_kinds_in(module, constants))
    return kinds - {"pip", "conda", "abi-pin", "abi-pin resolve", "export"}  # These only pass a command on.


def _kinds_in(node, constants, is_fix=False):
    if isinstance(node, ast.Constant | ast.JoinedStr):
        text = _text(node, constants)
        if setting := re.match(r"((?:export|unset) [A-Z_]*)(=|$)", text):
            yield setting[1].strip()
        elif is_fix and text:
            yield text.strip()
        return
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    if called == "remedies.setting":
        yield from (
            f"{verb} {name}" for name in [_text(node.args[0], constants)] for verb in _verbs(node.args[1])
        )
    if (writer := called.rpartition(".")[2]) in _WRITERS and called != "conda":
        words = [each.value for each in node.args if isinstance(each, ast.Constant)]
        yield " ".join([_WRITERS[writer], *words])
    for child in ast.iter_child_nodes(node):
        yield from _kinds_in(child, constants, isinstance(node, ast.keyword) and node.arg == "fix")


def _verbs(value):
    """A variable that is given the rest of its folders is unset if there are none."""
    return ["export", *["unset"] * ("rest" in ast.unparse(value))]


def _text(node, constants):
    """A string, without the parts that are known only when it runs."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(each, constants) for each in node.values)
    if isinstance(node, ast.FormattedValue):
        return constants.get(ast.unparse(node.value), "")
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
