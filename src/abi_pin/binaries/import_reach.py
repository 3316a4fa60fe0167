"""What importing a package is sure to import, read from its Python code.

An import is sure when it stands at the top level of a module that is itself sure, or in a `try` there whose
handlers all raise. One in a function, under an `if` or with a fallback is not. The code is cut into
statements by its indentation, since parsing a large package takes most of a second.
"""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

from abi_pin.binaries.package import Binary, Package
from abi_pin.core.environment import Environment
from abi_pin.core.files import read_text

_TEXT_OR_COMMENT = re.compile(r'(?s)""".*?"""|' r"'''.*?'''|#[^\n]*")
_STATEMENT_START = re.compile(r"\n(?=[^\s)\]}])")
_MOST_NESTING = 4


_Walk = tuple[list[str], set[str]]


class ImportReach:
    """Nothing is read until it is asked for."""

    def __init__(self, package: Package, environment: Environment) -> None:
        self._package = package
        self._environment = environment
        self._roots = sorted({environment.site, *environment.path}, key=len, reverse=True)

    @property
    def is_known(self) -> bool:
        """Whether it has a package to import. Of a bare binary, nothing can be said."""
        return bool(self._entries)

    @property
    def modules(self) -> list[str]:
        """The code of those of its own that are sure to run."""
        return self._walk[0]

    @property
    def namesake(self) -> str:
        """The module that is named as the distribution is, which most have."""
        return self._package.name.replace("-", "_")

    def source(self, module: str, *, is_package: bool = False) -> str:
        """The code of one of its modules, sure or not. Empty if there is none."""
        found = (self._read(root, module, is_package) for root in self._roots)
        return next(filter(None, found), "")

    @property
    def imported(self) -> list[str]:
        return sorted(self._walk[1] - {""})

    def module_of(self, binary: Binary) -> str | None:
        """Return the name that would import it. None if it does not lie where Python looks for modules."""
        place = self._place(binary)
        return place[1] if place else None

    def _place(self, binary: Binary) -> tuple[str, str] | None:
        """The folder of the import path that it is in, and the name that would import it."""
        location = binary.location(self._environment)
        for root in self._roots:
            if location.startswith(root + os.sep):
                *folders, name = location[len(root) + 1 :].split(os.sep)
                return root, ".".join((*folders, name.partition(".")[0]))
        return None

    @cached_property
    def _places(self) -> list[tuple[str, str]]:
        if not self._package.binaries:  # Its name is all that tells where its code is.
            return [(root, f"{self.namesake}.__init__") for root in self._roots]
        return [place for place in map(self._place, self._package.binaries) if place]

    @cached_property
    def _entries(self) -> dict[str, str]:
        """Where its import begins, and in which folder of the import path.

        Around each binary, that is the outermost package that is no namespace, which many would share.
        """
        found = {}
        for root, folder in sorted({(root, name.rpartition(".")[0]) for root, name in self._places}):
            if folder:
                for name in _with_parents(folder):
                    if self._read(root, name, True) is not None:
                        found[name] = root
                        break
        return found

    @cached_property
    def _walk(self) -> _Walk:
        root_of = {name.partition(".")[0]: root for name, root in self._entries.items()}
        pending = list(self._entries)
        modules = []
        seen = {""}
        for name in pending:
            if name in seen:
                continue
            seen.add(name)
            if (home := root_of.get(name.partition(".")[0])) is None:
                continue
            for is_package in (True, False):
                if (code := self._read(home, name, is_package)) is not None:
                    package = name if is_package else name.rpartition(".")[0]
                    imported = list(_imported(_TEXT_OR_COMMENT.sub("", code), package))
                    modules.append(code)
                    pending += [parent for name in imported for parent in _with_parents(name)]
                    break
        return modules, seen

    def _read(self, root: str, name: str, is_package: bool) -> str | None:
        if not name.replace(".", "_").isidentifier():
            return None
        path = _path_of(name, is_package)
        if self._package.read_source:
            code = self._package.read_source(path)
            return None if code is None else code.decode(errors="replace")
        path = os.path.join(root, path)
        return read_text(path) if os.path.isfile(path) else None


def _path_of(module: str, is_package: bool) -> str:
    return module.replace(".", "/") + ("/__init__.py" if is_package else ".py")


def _imported(code: str, package: str, depth: int = 0) -> Iterator[str]:
    """The names that it is sure to import. After `from`, some are no modules."""
    statements = _STATEMENT_START.split(code)
    for at, statement in enumerate(statements):
        if statement.startswith("import "):
            yield from _names(statement.removeprefix("import "))
        elif match := re.match(r"(?s)from (\.*)([\w.]*) +import\b(.*)", statement):
            dots, module, names = match.groups()
            start = package.rsplit(".", len(dots) - 1)[0] if dots else ""
            base = ".".join(filter(None, (start, module)))
            yield base
            yield from (f"{base}.{name}" for name in _names(names))
        elif statement.startswith("try:") and depth < _MOST_NESTING:
            following = (statements[later] for later in range(at + 1, len(statements)))
            if all(map(_raises, takewhile(lambda line: line.startswith("except"), following))):
                yield from _imported(_body(statement), package, depth + 1)


def _names(listed: str) -> list[str]:
    return re.findall(r"(?:^|,)[\s(\\]*([\w.]+)", listed.partition(";")[0])


def _raises(handler: str) -> bool:
    return any(re.match(r"raise\b", statement) for statement in _STATEMENT_START.split(_body(handler)))


def _body(statement: str) -> str:
    return textwrap.dedent(statement.partition("\n")[2])


def _with_parents(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for the last."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]
