"""What every package and variant is judged against: an environment's packages, on a machine."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import frameworks
from .environment import Environment
from .frameworks import ABI
from .link import Process

if TYPE_CHECKING:
    from .fixes import Fixes


class Target:
    """It keeps what it has read, so judge many packages against one, and make another after an install."""

    recorded_title: str | None = None
    """The build that stands in for an installed framework, if one does."""
    assumptions: tuple[str, ...] = ()
    knows_system = True
    """False for a lock, which does not say which system libraries or which MPI its machine has."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.machine = environment.machine
        self._abis: dict[str, list[ABI]] = {}
        self._processes: dict[frozenset[str], Process] = {}
        self._build_ids: dict[ABI, dict[str, str | None]] = {}
        self._extras: dict[ABI, dict[str, str | None]] = {}
        self.gpu_code: dict[ABI, Any] = {}  # What `gpu_fit` has read.

    def abis(self, framework: str) -> list[ABI]:
        if framework not in self._abis:
            self._abis[framework] = frameworks.get(framework).probe(self.environment)
        return self._abis[framework]

    def abi(self, framework: str) -> ABI | None:
        return next(iter(self.abis(framework)), None)

    def forget(self, framework: str) -> None:
        """Go on as if it were not installed, once it has proved to be damaged."""
        self._abis[framework] = []

    @property
    def every_abi(self) -> list[ABI]:
        return [abi for name in frameworks.NAMES for abi in self.abis(name)]

    @property
    def importable(self) -> list[str]:
        """The frameworks here that are Python packages."""
        return [each.name for each in frameworks.every() if each.is_imported and self.abis(each.name)]

    @property
    def imported_abis(self) -> list[ABI]:
        return [self.abis(name)[0] for name in self.importable]

    def process(self, imported: Iterable[str] = ()) -> Process:
        """The model of the interpreter after it has imported these frameworks. Copy it to change it."""
        names = frozenset(name for name in imported if self.abis(name) and not self.is_recorded(name))
        if names not in self._processes:
            process = self.process().copy() if names else frameworks.process_with(self.environment, [])
            for name in sorted(names, key=frameworks.NAMES.index):
                frameworks.get(name).load(self.abis(name)[0], process)
            self._processes[names] = process
        return self._processes[names]

    def process_using(self, abi: ABI | None) -> Process:
        """A new model of an interpreter that has this one of the builds loaded."""
        if abi is None or abi == self.abi(abi.name):
            return self.process([abi.name] if abi else []).copy()
        process = self.process().copy()
        frameworks.get(abi.name).load(abi, process)
        return process

    def is_recorded(self, framework: str) -> bool:
        return False

    def record_of(self, framework: str) -> Any:
        """The `database.Record` that stands in for it, or None."""
        return None

    def build_ids(self, abi: ABI) -> dict[str, str | None]:
        from .frameworks.details import build_ids

        if abi not in self._build_ids:
            self._build_ids[abi] = build_ids(abi)
        return self._build_ids[abi]

    def extras(self, abi: ABI) -> dict[str, str | None]:
        if abi not in self._extras:
            self._extras[abi] = frameworks.get(abi.name).extras(abi)
        return self._extras[abi]

    @cached_property
    def fixes(self) -> Fixes:
        from .fixes import Fixes

        return Fixes(self.environment, self.abi)
