"""Running an import or a user's line, and telling a package's faults from the machine's."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from abi_pin.apply import lazy_names, reporter
from abi_pin.building.smoke import Run, run_snippet
from abi_pin.core import frameworks, inert
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.files import read_text
from abi_pin.core.link.names import accelerator_of, is_driver
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.core.processes import Progress
from abi_pin.examine import tracebacks
from abi_pin.examine.judge import tags
from abi_pin.examine.tracebacks import Frame, Raised
from abi_pin.explain.explanation import explain
from abi_pin.formats.conda_package import installed_files
from abi_pin.formats.requirements import required_name
from abi_pin.formats.wheel import STRAYS
from abi_pin.model.skew import Skew, Statement
from abi_pin.model.world import World

_MOST_MODULES = 3
_MOST_AT_ONCE = 4
_OF_THE_MACHINE = (
    r"(?i)NVIDIA driver|CUDA driver|\bNVML|no (?:CUDA|GPU)\b|CUDA is not available|active drivers"
    r"|(?:GPU|CUDA device)s? (?:is |are |was )?(?:not |un)(?:found|available|detected)"
    r"|(?:open|connect to|no) (?:X )?display|\$DISPLAY|^\w+ library not found"
)
_NO_LIBRARY = r"([\w./+-]+\.so[\w.]*): cannot open shared object file"
_OF_AN_ABI = (
    Kind.CXX11_ABI,
    Kind.FRAMEWORK_VERSION,
    Kind.CUDA_MISMATCH,
    Kind.PYTHON_ABI,
    Kind.RUNTIME_MISMATCH,
    Kind.DEPENDENCY_SKEW,
)


class Outcome(NamedTuple):
    failure: Finding | None
    """A warning if the machine is at fault, and else an error. Its `modules` are the traceback's."""
    mapped: frozenset[str] = frozenset()
    """The libraries that it loaded."""


_OUTCOMES = WeakKeyDictionary[World, dict[Statement, Outcome]]()
"""A world never changes, so nothing is run twice in it."""


def modules_in(environment: Environment, name: str) -> list[str]:
    """conda may know a distribution by another name."""
    if distribution := environment.distributions.get(normalize(name)):
        return modules_of(name, tracebacks.files_of(distribution))
    files = installed_files(environment, name)
    return modules_of(name, (os.path.relpath(path, environment.site) for path in files))


def modules_of(name: str, files: Iterable[str]) -> list[str]:
    """What a user of the distribution `name` imports, given its files from site-packages."""
    found: list[list[str]] = []
    for path in sorted(files, key=lambda dotted: dotted.count("/")):
        *folders, last = path.split("/")
        if last == "__init__.py":
            parts = folders
        elif not folders and (last.endswith((".py", ".pyd")) or tags.module_python(last)):
            parts = [last.partition(".")[0]]
        else:
            continue
        is_inside = any(parts[: len(outer)] == outer for outer in found)
        if parts and not is_inside and all(map(str.isidentifier, parts)):
            found.append(parts)
    public = [".".join(parts) for parts in found if parts[0] not in STRAYS and not parts[0].startswith("_")]
    named = [module for module in public if normalize(module) == normalize(name)]
    # A flavour's name goes on from its module's, and a maintainer's scripts may lie beside that.
    flavoured = [module for module in public if normalize(name).startswith(f"{normalize(module)}-")]
    return named or flavoured or public[:_MOST_MODULES]


class Importer(NamedTuple):
    world: World
    timeout: float
    progress: Progress
    may_compile: bool = False
    """Whether Python may keep its bytecode, which no undo would remove."""

    def of_package(self, name: str, linked: Sequence[str] = ()) -> Finding | None:
        return self.failure(self.importing(name, linked))

    def importing(self, name: str, linked: Sequence[str] = ()) -> Statement:
        """Return what imports it, after those of the frameworks that it links which are installed."""
        present = map(frameworks.get, filter(self.world.target.abi, linked))
        first = [framework.module for framework in present if framework.module]
        modules = modules_in(self.world.environment, name)
        return importing(modules, first, lazy_names.code(modules) if self._uses_framework(name) else "")

    def failure(self, statement: Statement) -> Finding | None:
        if statement.code:
            self.progress(f"running {statement.title}")
        return self._outcome(statement).failure

    def outcomes(self, statements: Sequence[Statement]) -> Iterator[Outcome]:
        """Each has a process of its own, so that none hides another's fault."""
        threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE))
        try:
            outcomes = threads.map(self._outcome, statements)
            for count, statement in enumerate(statements, 1):
                self.progress(f"running {statement.title} ({count} of {len(statements)})")
                yield next(outcomes)
        finally:
            threads.shutdown(cancel_futures=True)

    def _outcome(self, statement: Statement) -> Outcome:
        known = _OUTCOMES.setdefault(self.world, {})
        if statement not in known:
            known[statement] = self._run(statement) if statement.code else Outcome(None)
        return known[statement]

    def _run(self, statement: Statement) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as empty:
            report = os.path.join(empty, "raised.json")
            run = run_snippet(
                f"{reporter.CODE}\nexec(compile({statement.code!r}, '<string>', 'exec'))",
                self.world.environment,
                statement.folder,
                target=report,
                cwd=statement.folder or empty,
                timeout=self.timeout,
                progress=self.progress,
                may_compile=self.may_compile,
                title=statement.title,
            )
            chain = json.loads(read_text(report) or "[]")
        return Outcome(self._weigh(statement, run, chain) if run.failure else None, run.mapped)

    def _weigh(self, statement: Statement, run: Run, chain: Sequence[dict[str, Any]]) -> Finding:
        raised, site = _root_of(chain), os.path.join(self.world.environment.site, "")
        paths = (path.removeprefix(site) for error in chain for path, _ in error["frames"] if site in path)
        inside = {re.split(r"\W", path)[0] for path in paths}
        detail = f"{statement.title} failed: {run.failure}"
        has_timed_out = not run.crashed and run.exception is None
        messages = (raised.message, *(outermost["message"] for outermost in chain[:1]))
        if has_timed_out or any(map(_blames_the_machine, messages)):
            if hidden := tracebacks.hidden_skew(raised, statement, self.world):
                detail = f"{statement.title} would fail on any machine: {hidden.sentence}"
                error = Finding.error(
                    tracebacks.kind_of(hidden.provider.name), detail, facts=Fact.IMPORT_TEST
                )
                return error._replace(skew=hidden).about("", inside)
            warning = Finding.warning(Kind.RUNTIME_MISMATCH, detail)
            return warning._replace(skew=Skew(statement)).about("", inside)
        skew = tracebacks.skew_of(raised, statement, self.world)
        causes = explain(run.output).causes if run.output.strip() else ()
        kind = next((cause.kind for cause in causes if cause.kind in _OF_AN_ABI), Kind.RUNTIME_MISMATCH)
        if skew.provider.name and (skew.word or not causes):
            kind = tracebacks.kind_of(skew.provider.name)
        lacks_package = not raised.name and raised.module.isidentifier() and raised.module[0] != "_"
        facts = Fact.UNDECLARED if lacks_package and raised.module not in inside else Fact.NONE
        error = Finding.error(kind, inert.lines(*filter(None, (detail, skew.sentence))))
        return error._replace(facts=facts | Fact.IMPORT_TEST, skew=skew).about("", inside)

    def _uses_framework(self, name: str) -> bool:
        """Under any extra."""
        member = self.world.members.get(normalize(name))
        return (
            any(frameworks.never_installed(required_name(line)) for line in member.requires)
            if member
            else False
        )


def importing(modules: Sequence[str], first: Sequence[str] = (), then: str = "") -> Statement:
    lines = [f"__import__({module!r})" for module in (*first, *modules)]
    return Statement("\n".join([*lines, then]) if modules else "", f"import {', '.join(modules)}")


def _root_of(chain: Sequence[dict[str, Any]]) -> Raised:
    """Return the cause of them all, or if that lacks no name, the one that was being handled and does."""
    found, frames = [], list[Frame]()
    for facts in chain:
        matches = filter(None, (re.search(pattern, facts["message"]) for pattern in tracebacks.LACKS))
        stated = facts if "module" in facts else next((match.groupdict("") for match in matches), {})
        frames = [*frames, *map(Frame._make, facts["frames"])]
        if not facts["is_cause"]:
            lacking = stated.get("module", ""), stated.get("name", "")
            found.append(Raised(frames, *lacking, facts["used"], facts["error"], facts["message"]))
    return next((raised for raised in found if raised.module or raised.name), found[0] if found else Raised())


def _blames_the_machine(message: str) -> bool:
    """Whether it lacks a driver, a GPU, a display, or a library of the system's."""
    if libraries := re.findall(_NO_LIBRARY, message):
        return all(map(_is_the_systems, libraries))
    return bool(re.search(_OF_THE_MACHINE, message)) and "cannot import name" not in message


def _is_the_systems(library: str) -> bool:
    """One that is opened by its path is a package's own."""
    return is_driver(library) or not (
        "/" in library or accelerator_of(library) or frameworks.of_libraries([library])
    )
