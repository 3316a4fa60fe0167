"""The libraries that a link check can see: those on disk, and others laid over them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Set

from ..elf import Tables, reader_of
from .bindings import Bindings
from .library import Library


class Mapped:
    """A library as one process found it."""

    __slots__ = ("library", "overlaid", "path", "requester", "rule")

    def __init__(
        self, library: Library, path: str, requester: Mapped | None, rule: str, overlaid: bool
    ) -> None:
        self.library = library
        self.path = path
        self.requester = requester
        self.rule = rule  # Why this copy won, such as "LD_LIBRARY_PATH".
        self.overlaid = overlaid

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def lineage(self) -> Iterator[Mapped]:
        """This library, the one that asked for it, and so on up to the one that was opened."""
        mapped: Mapped | None = self
        while mapped:
            yield mapped
            mapped = mapped.requester


class Files:
    """Opens each library once.

    `overlay` maps absolute, normalised paths to libraries that are not there, such as the members of
    a wheel where they would be installed. `hidden` tells which files on disk to treat as absent.
    """

    def __init__(
        self,
        overlay: Mapping[str, Callable[[], Library]] | None = None,
        hidden: Callable[[str], bool] | None = None,
    ) -> None:
        self._overlay = dict(overlay or {})
        self._hidden = hidden
        self._laid: dict[Callable[[], Library], Library] = {}
        self._on_disk: dict[tuple[int, int], Tables] = {}
        self.bindings = Bindings()
        self.consulted: set[str] = set()
        """Each path that was looked for on the disk, whether or not it is there."""

    def with_overlay(
        self, overlay: Mapping[str, Callable[[], Library]], removed: Set[str] = frozenset()
    ) -> Files:
        """These files and more, less those `removed` from the disk. What either has opened is shared."""
        before = self._hidden
        hidden = (lambda path: path in removed or bool(before and before(path))) if removed else before
        files = Files({**self._overlay, **overlay}, hidden)
        files._laid, files._on_disk, files.bindings = self._laid, self._on_disk, self.bindings
        files.consulted = self.consulted
        return files

    def adopt(self, library: Tables) -> None:
        """Take a file that the caller has opened, so that its tables are read once."""
        if library.identity:
            self._on_disk.setdefault(library.identity, library)

    @property
    def overlaid(self) -> Iterator[str]:
        return iter(self._overlay)

    def is_overlaid(self, path: str) -> bool:
        return bool(self._overlay) and os.path.normpath(path) in self._overlay

    def open(self, path: str) -> Library | None:
        """The library at `path`, or None. Raises `ElfError` for a file that is something else."""
        if self._overlay and (opener := self._overlay.get(os.path.normpath(path))):
            if opener not in self._laid:
                self._laid[opener] = opener()
            return self._laid[opener]
        if self._hidden and self._hidden(os.path.normpath(path)):
            return None
        self.consulted.add(path)
        try:
            status = os.stat(path)
            identity = status.st_dev, status.st_ino
            if identity not in self._on_disk:
                self._on_disk[identity] = reader_of(path).open(path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        except OSError as error:
            import errno

            if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
                return None
            raise
        return self._on_disk[identity]
