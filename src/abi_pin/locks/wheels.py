"""Getting at the file that an installer would take for a locked package: by its record where there is one."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from abi_pin.core.environment import Environment
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.processes import Progress
from abi_pin.database import needs_store
from abi_pin.formats.locks.locked import Locked
from abi_pin.formats.needs_record import RecordedPackage
from abi_pin.formats.package import Package
from abi_pin.indexes import listing
from abi_pin.indexes.addresses import local_path, printable
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.places import Places, identity, routed
from abi_pin.indexes.settings import Settings
from abi_pin.indexes.transfers import Allowance
from abi_pin.indexes.usable import usable_files
from abi_pin.locks import choices
from abi_pin.verdicts import needs

if TYPE_CHECKING:
    from abi_pin.resolve.context import Context

_STALE = "The indexes cannot be reached, and would give what they gave when they were last asked."


class Wheels:
    """A file that its lock gives no address has an empty `url`, until `located` finds it."""

    def __init__(
        self,
        settings: Settings,
        places: Places,
        allowance: Allowance,
        environment: Environment,
        cleanup: ExitStack,
        progress: Progress,
    ) -> None:
        self.settings, self.environment = settings, environment
        self.index = Index.from_settings(places, environment, progress, settings, allowance)
        self._places, self._cleanup = places, cleanup
        self._opened: dict[tuple[IndexFile, bool], Package] = {}
        self.assumptions: tuple[str, ...] = ()

    def remembered(self, question: object, ask: Callable[[], Any], shape: Any, seconds: float) -> Any:
        return choices.remembered(question, ask, shape, seconds, self._on_stale)

    def _on_stale(self) -> None:
        self.assumptions = (_STALE,)

    def chosen(self, package: Locked) -> IndexFile | None:
        """The best wheel for the machine, else the sdist."""
        files = []
        is_proxied = package.index_url and routed(package.index_url, self.settings) != package.index_url
        for each in package.files or ():
            if file := listing.from_name(each.filename, "" if is_proxied else each.url or ""):
                files.append(file._replace(hashes=each.hashes))
        wheels, sdists, _ = usable_files(files, self.environment)
        return next(iter(wheels or sdists), None)

    def index_for(self, package: Locked, *files: IndexFile) -> Index:
        """The places of this package, and these files too."""
        self.index.places_for(package.name)  # That gives the connection the logins of the configured places.
        links = [
            file.url + "".join(f"#{name}={digest}" for name, digest in file.hashes[:1]) for file in files
        ]
        if links or (package.index_url and _is_flat(package.index_url, package.name)):
            return self.index.at(find_links=links or [package.index_url or ""])
        return self.index.at([package.index_url]) if package.index_url else self.index

    def settings_for(self, package: Locked) -> Settings:
        """Those under which its other releases are looked for: on the index that it is locked from."""
        settings, index = self.settings, package.index_url
        if index is None or printable(index).rstrip("/") in (
            each.rstrip("/") for each in self.index.places_for(package.name)
        ):
            return settings
        if _is_flat(index, package.name):
            return settings._replace(find_links=(index,), sole_indexes={package.name: None})
        return settings._replace(sole_indexes={package.name: index})

    def context(self, environment: Environment, settings: Settings, cleanup: ExitStack) -> Context:
        """For the resolver, which takes longer to import than a whole check from records."""
        from abi_pin.resolve.context import Context, Options

        options = Options(places=self._places, allowance=self.index.allowance)
        return Context(environment, options, cleanup, self.index.progress, settings)

    def located(self, package: Locked, file: IndexFile) -> IndexFile:
        index = self.index_for(package)
        if file.url:
            return file
        for listed in index.files(package.name):
            if listed.filename != file.filename:
                continue
            if file.sha256 and listed.sha256 not in (None, file.sha256):
                raise InputError(
                    f"the lock has another sha256 for {file.filename} than {printable(listed.page)} has"
                )
            return listed._replace(hashes=file.hashes or listed.hashes)
        places = ", ".join(index.places_for(package.name)) or "any place, since none is given"
        raise ExternalError(f"{file.filename} is not in {places}")

    def whole(self, package: Locked, file: IndexFile) -> Package:
        if (file, True) not in self._opened:
            found: Package | None = None if file.url else needs.recorded(file.sha256, file.filename)
            if found is None:
                found = needs.open_wheel(
                    self.located(package, file), self.index, self.environment, keep=False
                )
            self._opened[file, True] = self._cleanup.enter_context(found)
        return self._opened[file, True]

    def outline(self, package: Locked, file: IndexFile) -> Package:
        """Its metadata and the names of its binaries."""
        if (file, False) not in self._opened:
            whole = cache(partial(self.whole, package, file))
            found: Package | None = needs.recorded_outline(file.sha256, file.filename, whole)
            if found is None and file.sha256 and not (file.url and file.path):
                stored = self._unchecked(needs.read_outline, package, file)
                found = RecordedPackage(stored, file.filename, whole)
            elif found is None:
                found = needs.open_outline(self.located(package, file), self.index, self.environment)
            self._opened[file, False] = self._cleanup.enter_context(found)
        return self._opened[file, False]

    def requirements(self, package: Locked, file: IndexFile) -> tuple[str, ...]:
        """By its metadata alone, which is all that is fetched of a framework or of an sdist."""
        if (known := needs.recorded_requirements(file.sha256)) is not None:
            return known
        return tuple(self._unchecked(needs.read_requirements, package, file)["requires"])

    def _unchecked(
        self, read: Callable[[IndexFile, Index, str], dict[str, Any]], package: Locked, file: IndexFile
    ) -> Any:
        """What is read of part of a file serves for a day, and only for the place that it came from."""
        if file.sha256 is None:
            return read(self.located(package, file), self.index, "")
        place = (
            identity(package.index_url or file.url) if package.index_url or file.url else self.index.places
        )
        alias = needs_store.alias(read.__name__, place, file.sha256)
        old = needs_store.find(alias)
        if old and 0 <= needs_store.age(alias) < choices.DAY:
            return old
        return choices.renewed(
            old, lambda: read(self.located(package, file), self.index, alias), self._on_stale
        )


def _is_flat(index: str, name: str) -> bool:
    """uv writes a folder of wheels as it does an index."""
    path = local_path(index)
    return path is not None and not os.path.isdir(os.path.join(path, name))
