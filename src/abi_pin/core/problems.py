"""What is wrong, or right, as data. Every command reports `Finding`s, and none decides by their words."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, Flag, auto
from typing import Any, NamedTuple

from .inert import inert


class Word(str, Enum):
    """A closed set whose members compare, print and go into JSON as their values."""

    def __str__(self) -> str:
        return str(self.value)


class Kind(Word):
    CXX11_ABI = "cxx11-abi"
    FRAMEWORK_VERSION = "framework-version"
    CUDA_MISMATCH = "cuda-mismatch"
    SYSTEM_RUNTIME = "system-runtime"
    DEPENDENCY_SKEW = "dependency-skew"
    MPI_ABI = "mpi-abi"
    NOT_BUILT = "not-built"
    SHADOWED = "shadowed"
    PYTHON_ABI = "python-abi"
    STALE_BUILD = "stale-build"
    RUNTIME_MISMATCH = "runtime-mismatch"
    BUILD_FAILURE = "build-failure"
    GPU_ARCH = "gpu-arch"
    DRIVER = "driver"

    EVIDENCE = "evidence"
    NO_EVIDENCE = "no-evidence"
    ASSUMPTION = "assumption"
    EXCLUDED = "excluded"
    """A requirement, an option or a better candidate rules it out. Nothing need be wrong with it."""
    MISLABELLED = "mislabelled"
    """Its labels contradict each other, or its binaries."""


class Severity(Word):
    """The gravest first. An error makes a package incompatible, and a doubt keeps it unproven."""

    ERROR = "error"
    DOUBT = "doubt"
    EVIDENCE = "evidence"
    WARNING = "warning"
    NOTE = "note"


class Fact(Flag):
    """What later steps must know of a reason, beyond its kind."""

    NONE = 0
    NO_DRIVER = auto()
    """The package is sound, and this machine lacks NVIDIA's driver."""
    NO_SUPPLIER = auto()
    """Nothing is known to supply what is missing, so there is no fix."""
    OPTIONAL = auto()
    """Only a part that may never be opened lacks something."""
    UNEXAMINED = auto()
    """A name or metadata was enough to decide. No binary was read."""
    UNREAD = auto()
    """It might fit, and the download limit kept it from being read."""
    UNBUILT = auto()
    """A build might do, and building was forbidden."""
    OTHER_BUILD = auto()
    """Its requirements or its label name another build of the framework."""
    UNUSABLE = auto()
    """No installer would take the file here: it is yanked, forbidden, or for another Python or platform."""
    UNRECORDED = auto()
    """It is a build of a framework, and has no record."""
    UNWANTED = auto()
    """It is a build of a framework that the packages which are chosen with it do not fit."""
    SMOKE_TEST = auto()
    """It is the outcome of running the package."""
    IMPORT_TEST = auto()
    """It is the outcome of importing the package."""
    OF_FRAMEWORK = auto()
    """The framework does not fit the GPU or the driver, whichever package is used with it."""
    UNDECLARED = auto()
    """Its import needs a whole package that it does not require."""
    IMPLIED = auto()
    """An installed package violates one of `Verdict.implied`. With another release of that, it is gone."""


class Verb(Word):
    """What a step of a remedy, or a change in a plan, does."""

    KEEP = "keep"
    RESTORE = "restore"
    """Undo an install that was cut off."""
    DELETE = "delete"
    REMOVE = "remove"
    REINSTALL = "reinstall"
    """The very build that is there."""
    INSTALL = "install"
    UPDATE = "update"
    REPLACE = "replace"
    """With a release that the solver finds to fit."""
    BUILD = "build"

    # Only the user can do the rest.
    SET = "set"
    """A variable. With no value, it is unset."""
    MOVE = "move"
    SYSTEM = "system"
    """Install a package of the system's, by its names in Debian and in Fedora."""
    REBUILD = "rebuild"
    """An editable install."""
    PROBE = "probe"
    SMOKE = "smoke"
    RECORD = "record"


class Step(NamedTuple):
    verb: Verb
    package: str
    wanted: str = ""
    """A requirement, conda's spec, a path or a value. For REPLACE, any argument of `resolve`."""
    by_conda: bool = False
    is_foreign: bool = False
    """The package did not come from an index, where its name may be another project's."""

    @property
    def is_manual(self) -> bool:
        verbs = list(Verb)
        return verbs.index(self.verb) >= verbs.index(Verb.SET)


Remedy = tuple[Step, ...]
"""The steps that would cure a finding, in order. `abi_pin.spell` turns them into a command."""


class Finding(NamedTuple):
    severity: Severity
    kind: Kind
    detail: str
    """One sentence. Lines that follow it give examples: join them with `inert.lines`."""
    remedy: Remedy = ()
    subject: str = ""
    """The package, candidate or file that it is about, where one report covers several."""
    facts: Fact = Fact.NONE
    lacking: frozenset[str] = frozenset()
    """The symbols, libraries and versions that are missing."""
    modules: frozenset[str] = frozenset()
    """The names under which the subject is imported. By these two, a pasted error is matched to it."""
    supplier: str = ""
    """The installed package in whose library the missing symbols are expected."""
    fix: str | None = None
    """The remedy as one command to type. It is filled in only as a result leaves for the user."""
    skew: Any = None
    """For code that was run and failed, its `model.skew.Skew`."""

    @classmethod
    def error(cls, kind: Kind, detail: str, remedy: Remedy = (), facts: Fact = Fact.NONE) -> Finding:
        return cls(Severity.ERROR, kind, inert(detail), remedy, facts=facts)

    @classmethod
    def doubt(cls, kind: Kind, detail: str, remedy: Remedy = (), facts: Fact = Fact.NONE) -> Finding:
        return cls(Severity.DOUBT, kind, inert(detail), remedy, facts=facts)

    @classmethod
    def warning(cls, kind: Kind, detail: str, remedy: Remedy = (), facts: Fact = Fact.NONE) -> Finding:
        return cls(Severity.WARNING, kind, inert(detail), remedy, facts=facts)

    @classmethod
    def note(cls, kind: Kind, detail: str) -> Finding:
        return cls(Severity.NOTE, kind, inert(detail))

    @classmethod
    def evidence(cls, detail: str) -> Finding:
        return cls(Severity.EVIDENCE, Kind.EVIDENCE, inert(detail))

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    @property
    def is_doubt(self) -> bool:
        return self.severity is Severity.DOUBT

    @property
    def is_curable(self) -> bool:
        """Whether it has a remedy that abi-pin itself can carry out."""
        return bool(self.remedy) and not any(step.is_manual for step in self.remedy)

    @property
    def remedy_packages(self) -> set[str]:
        return {step.package for step in self.remedy}

    @property
    def headline(self) -> str:
        """The detail as one line, with its first example."""
        first, *examples = self.detail.split("\n")
        if examples and first.endswith("such as"):
            return f"{first} {examples[0].strip()}"
        return first.rstrip(":")

    def about(self, subject: str, modules: Iterable[str] = ()) -> Finding:
        return self._replace(subject=subject, modules=frozenset(modules))

    def weighing(self, severity: Severity) -> Finding:
        return self._replace(severity=severity)

    def to_json(self) -> dict[str, Any]:
        return {
            "severity": self.severity.value,
            "kind": self.kind.value,
            "detail": self.detail,
            "fix": self.fix,
        }
