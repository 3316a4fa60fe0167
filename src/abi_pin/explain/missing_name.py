"""A Python name that a release lacks: who asked whom for it, from a traceback."""

from __future__ import annotations

import builtins
import os
import re
import sys
from collections.abc import Iterator

from abi_pin.core.environment import normalize
from abi_pin.core.files import read_text
from abi_pin.core.problems import Kind
from abi_pin.examine import tracebacks
from abi_pin.examine.tracebacks import LACKS, Raised
from abi_pin.explain import facts as reading
from abi_pin.explain.cause import Facts, Rank, Sign
from abi_pin.explain.paste import Paste
from abi_pin.explain.templates import with_known
from abi_pin.model.skew import Party, Skew, Statement
from abi_pin.model.world import World

_BY_A_HOOK = r"AttributeError: '(?P<module>[a-z]\w*\.[\w.]*?)\.(?P<name>\w+)' (?:was|is|has been) "
_COMPILED = r"_C\w*|\w*_(?:cuda|ext|C)"
_OF_KIND = {Kind.FRAMEWORK_VERSION: "other-api", Kind.PYTHON_ABI: "numpy-api"}


def signs(paste: Paste, facts: Facts, world: World | None) -> Iterator[Sign]:
    for pattern in (*LACKS, _BY_A_HOOK):
        if match := paste.first(pattern):
            named = {name: paste.group(match, name) for name, value in match.groupdict().items() if value}
            stated = re.match(r"from (\w[\w.]*) import ", paste.line_before(match.start()))
            module = named.get("module") or named.get("type", "").rpartition(".")[0]
            if stated and not module and match[0].startswith("cannot"):
                module = stated[1]
            raised = Raised(reading.frames(paste, match.start()), module, named.get("name", ""))
            if _may_be_of_a_release(raised, named.get("type", ""), paste.line_at(match.end() - 1)):
                yield _sign(raised, paste, match, facts, world)


def _may_be_of_a_release(raised: Raised, type_name: str, line: str) -> bool:
    """What a script of the user's asks for by itself may as well be a slip of the pen."""
    top = raised.module.partition(".")[0]
    if top in sys.stdlib_module_names or type_name == "NoneType" or hasattr(builtins, type_name):
        return False
    if re.search("is not a package|unknown location", line):  # Something else hides the package.
        return False
    if not raised.name:
        is_installed = raised.callers and "installed" in reading.of_path(raised.callers[-1].file)
        return top != raised.module or bool(is_installed and tracebacks.project_of(top) != normalize(top))
    if "-packages" in line or "of_framework" in reading.of_module(top):
        return True
    if raised.callers:
        return len(raised.frames) > 1 or "installed" in reading.of_path(raised.callers[-1].file)
    return "cannot import" not in line or " from " in line


def _sign(raised: Raised, paste: Paste, match: re.Match[str], facts: Facts, world: World | None) -> Sign:
    top, word = raised.module.partition(".")[0], raised.name or raised.module.rpartition(".")[2]
    asker = reading.of_path(raised.callers[-1].file) if raised.callers else {}
    known = {**facts, **reading.of_module(top), "lacking": f"{raised.module}.{raised.name}".strip(".")}
    known |= {} if raised.name or top != raised.module else {"needed": top}
    known = with_known(known | reading.of_caller(raised.callers))
    is_own = bool(top) and asker.get("module") == top
    if is_own or ("installed" not in asker and "local" in reading.place_of(top, paste)):
        causes = ["local? shadowed", "mixed-files" if raised.name else "absent-submodule"]
        known = with_known({**known, **reading.place_of(top, paste)})
        if is_own and "of_framework" in known and "caller" in known:
            causes = ["other-api"]
    elif top == "jaxlib" and asker.get("module", "jax") == "jax":
        causes = ["other-jaxlib"]
    else:
        causes = [_OF_KIND.get(tracebacks.kind_of(tracebacks.project_of(top)), "other-package-api")]
    if statement := _repeating(raised):
        known["statement"] = statement
    if world:
        known |= _in_the_files(tracebacks.skew_of(raised, Statement(statement, ""), world), world)
    is_between_two = "installed" in asker and top and not is_own and not re.fullmatch(_COMPILED, word)
    rank = (
        Rank.SYMPTOM
        if is_between_two or ("of_framework" in known and not is_own and word != "_C")
        else Rank.HINT
    )
    return Sign(rank, paste.quote(match), causes, known, at=match.start())


def _repeating(raised: Raised) -> str:
    """Return a line that fails alike: the imports that were under way, or else one of the name itself."""
    if statement := reading.imports_under_way(raised.callers):
        return statement
    if raised.module:
        return f"from {raised.module} import {raised.name}" if raised.name else f"import {raised.module}"
    return ""


def _in_the_files(skew: Skew, world: World) -> dict[str, str]:
    """The traceback is of this environment if the importer says the name here, and the provider does not."""

    def has(party: Party, name: str) -> bool:
        installed = world.environment.distributions[party.name]
        files = set(tracebacks.files_of(installed))
        return tracebacks.has(
            files, lambda path: read_text(os.path.join(installed.site, path)).encode(), party.module, name
        )

    importer, provider = skew.importer, skew.provider
    found = {
        "caller": str(importer),
        "later_release": f"{importer.name}>{importer.version.partition('+')[0]}",
    }
    found = found if importer.name else {}
    if provider.version and not has(provider, skew.name) and (not importer.name or has(importer, skew.word)):
        found |= {"confirmed": "yes", "provider": str(provider)}
    elif importer.name and not provider.version and has(importer, skew.word):
        found["confirmed"] = "yes"
    return found
