"""What an install is about to touch, kept so that it can be put back with no network and no installer.

The journal and a hard link to each old file lie in site-packages, so that restoring is only renaming. It
imports nothing later on: the install may replace abi-pin's own dependencies.
"""

from __future__ import annotations

import filecmp
import fnmatch
import glob
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import PurePath
from typing import Any

from abi_pin.core import home
from abi_pin.core.environment import Distribution, distributions_in
from abi_pin.core.errors import InputError, require_format
from abi_pin.core.files import list_folder, read_bytes
from abi_pin.core.variants.manifest import file_sha256, parse_json
from abi_pin.formats.wheel_writer import record_hash
from abi_pin.transaction.footprint import Content, Footprint, Scheme, owned_by

FORMAT = 1
FOLDER = ".abi-pin-undo"
_FILE = "journal.json"
_LARGEST = 1 << 30
_SCRATCH = ("~", ".tmp")
"""How the names of pip's and uv's temporary files begin."""
_CONDAS_SCRATCH = (".c~", ".conda_trash", ".mamba_trash")
_SCRATCH_COMMAND = ".tmp??????"
"""uv writes a command under such a name first. Others use that folder too, so no wider pattern is safe."""


class Journal:
    """Every path in it starts from site-packages."""

    def __init__(self, scheme: Scheme, enclosing: Journal | None = None) -> None:
        """One that is enclosed lets a part be undone alone. After a kill, the outermost restores it all."""
        self._scheme, self._enclosing = scheme, enclosing
        self.folder: str = os.path.join(enclosing.folder if enclosing else scheme.site, FOLDER)
        self.titles: list[str] = []
        self._names: list[str] = []
        self._roots: set[str] = set()
        """Whatever is in or under one of these, and is not in `_old`, is removed by restoring."""
        self._old: dict[str, list[Any]] = {}
        """`["folder", mode]`, `["link", target]`, or `["file", its name in the journal's folder]`."""
        self._new: dict[str, list[Any]] = {}
        """The size and the CRC of each file that a wheel brings, and that wheel's `.dist-info`."""
        self._generated: set[str] = set()
        self._scratch = self._scratch_now()
        self._edited: dict[str, list[int] | None] = {}
        """The user's files that a step may edit, each with the size and the CRC that the last step left."""

    @classmethod
    def left_in(cls, scheme: Scheme) -> Journal | None:
        """The journal of an install that has not ended."""
        journal = cls(scheme)
        path = os.path.join(journal.folder, _FILE)
        try:
            stored = parse_json(read_bytes(path, _LARGEST), path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not isinstance(stored, dict):
            raise InputError(f"{path} is not the journal of an install")
        require_format(stored.get("format"), FORMAT, path)
        # A journal of 0.2.0's lists a project's files only as generated.
        if isinstance(generated := stored.get("generated"), list):
            own = (name for name in generated if str(name).endswith(("/pyproject.toml", "/uv.lock")))
            stored.setdefault("edited", dict.fromkeys(own))
        for key, empty in cls(scheme)._fields().items():
            if not isinstance(stored.get(key), type(empty)):
                raise InputError(f"{path} is not the journal of an install: it has no valid {key!r}")
        journal.titles, journal._names, journal._scratch = (
            stored["titles"],
            stored["names"],
            stored["scratch"],
        )
        journal._old, journal._new = stored["old"], stored["new"]
        journal._edited = stored["edited"]
        journal._roots, journal._generated = set(stored["roots"]), set(stored["generated"])
        return journal

    @property
    def is_empty(self) -> bool:
        return not self._roots

    def protect(
        self,
        wheels: Sequence[Footprint],
        leaving: Sequence[Distribution],
        paths: Sequence[str] = (),
        unlinked: Sequence[str] = (),
        titles: Sequence[str] = (),
    ) -> None:
        """Keep `paths`, and all that installing `wheels` and removing `leaving` can touch. Do it first.

        The `unlinked` paths are those of conda packages that go, and the `titles` are of those that come.
        """
        if self._enclosing:
            self._enclosing.protect(wheels, leaving, paths, unlinked, titles)
        if self.is_empty:
            self.discard()  # What one left that was killed with nothing to undo.
            os.makedirs(self.folder)
        follow = _Links(self._scheme.site).both
        removed = {real for old in leaving for path in owned_by(old) for real in follow(path)}
        removed.update(unlinked)
        written = {real for wheel in wheels for path in wheel.files for real in follow(path)}
        uv_lock = os.path.join(self._scheme.prefix, ".lock")
        generated = [path for wheel in wheels for path in (wheel.info, *wheel.commands, *wheel.folders)]
        generated += [*paths, *unlinked, uv_lock]
        # What is not uninstalled first may be overwritten in place, and a hard link with it.
        in_place = {*written, *generated} - removed
        for path in in_place:
            self._unshare(path)
        known = set(self._roots)
        for root in sorted(set(self._roots_of({*removed, *written, *generated}))):
            if not _is_under(self._relative(root), self._roots):
                for path in _walk(root):
                    self._keep(path, as_copy=path in in_place)
                self._roots.add(self._relative(root))  # Only now, or restoring would remove the rest.
        self._scratch = list(dict.fromkeys([*self._scratch, *self._stashes(self._roots - known)]))
        for wheel in wheels:
            info = self._relative(wheel.info)
            for path, content in wheel.files.items():
                self._new |= {self._relative(real): [*content, info] for real in follow(path)}
        self._generated.update(map(self._relative, generated))
        self._names += [
            *(footprint.name for footprint in wheels),
            *(distribution.name for distribution in leaving),
        ]
        titles = (
            titles or [wheel.title for wheel in wheels] or [distribution.name for distribution in leaving]
        )
        self.titles = list(dict.fromkeys([*self.titles, *titles])) or list(map(os.path.basename, paths))
        self._write()

    @contextmanager
    def editing(self, files: Sequence[str]) -> Iterator[None]:
        """Around a step that edits these files. Restoring undoes that, but no edit of the user's."""
        with self._enclosing.editing(files) if self._enclosing else nullcontext():
            paths = list(dict.fromkeys(path for file in files for path in (file, os.path.realpath(file))))
            self.protect((), (), paths)
            names = [self._relative(path) for path in paths if not os.path.islink(path)]
            self._edited = dict.fromkeys(names) | self._edited
            self._write()
            theirs = self._edited_since()
            try:
                yield
            finally:
                for name in (name for name in names if name not in theirs):
                    with suppress(OSError):
                        self._edited[name] = list(Content.of(self._absolute(name)))
                with suppress(OSError):  # After a full disk and a kill, the edit passes for the user's.
                    self._write()

    def bring_back(self, paths: Iterable[str]) -> None:
        """Those of these old files that an uninstall has taken."""
        for path in paths:
            kind, kept = self._old.get(self._relative(path), ("", ""))
            if kind == "link" and not os.path.lexists(path):
                self._put_back(path, kind, kept)
            elif kind == "file" and not os.path.lexists(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                shutil.copy2(os.path.join(self.folder, kept), path)

    def changed_since(self) -> list[str]:
        """The paths that restoring would undo, and that are neither old nor the install's doing."""
        commands = self._recorded_commands()
        found = [
            path
            for root in sorted(self._roots)
            for path in map(self._relative, _walk(self._absolute(root)))
            if path not in self._edited and not self._is_accounted_for(path, commands)
        ]
        for distribution in distributions_in(self._scheme.site):
            info = self._relative(distribution.info)
            if distribution.name in self._names and info not in self._roots:
                found.insert(0, info)
        return found

    def restore(self) -> list[str]:
        """Return the files that stay as the user edited them. If it is interrupted, it can run again."""
        theirs = self._edited_since()
        for name in (*self._scratch_now(), *self._stashes(self._roots)):
            if name not in self._scratch:
                remove_path(self._absolute(name))
        # Removing comes first, for a disk that is full.
        for root in self._roots.difference(theirs):
            for path in list(_walk(self._absolute(root))):
                if os.path.lexists(path) and self._old.get(self._relative(path), [None])[0] != _kind(path):
                    remove_path(path)
        for name, (kind, detail) in self._old.items():
            if name not in theirs:
                self._put_back(self._absolute(name), kind, detail)
        self.discard()
        return list(map(self._absolute, theirs))

    def discard(self) -> None:
        """From the moment that the journal is gone, the environment stands as it is."""
        remove_path(os.path.join(self.folder, _FILE))
        shutil.rmtree(self.folder, ignore_errors=True)

    def _fields(self) -> dict[str, Any]:
        return {
            "titles": self.titles,
            "names": self._names,
            "roots": sorted(self._roots),
            "old": self._old,
            "new": self._new,
            "generated": sorted(self._generated),
            "scratch": self._scratch,
            "edited": self._edited,
        }

    def _write(self) -> None:
        stored = {"format": FORMAT, **self._fields()}
        home.write_atomically(os.path.join(self.folder, _FILE), json.dumps(stored).encode())

    def _edited_since(self) -> list[str]:
        """Return those of the user's files that hold neither what they did nor what a step left."""
        found = []
        for name, left in self._edited.items():
            path = self._absolute(name)
            if os.path.isfile(path) and not self._is_old(name) and list(Content.of(path)) != left:
                found.append(name)
        return found

    def _stashes(self, roots: Iterable[str]) -> list[str]:
        """Outside site-packages too, pip sets a folder aside by renaming it: `vision` becomes `~ision`."""
        outside = (PurePath(self._absolute(root)) for root in roots if root.startswith(os.pardir))
        prefix = PurePath(self._scheme.prefix)
        folders = {folder for path in outside for folder in path.parents if prefix in folder.parents}
        patterns = (f"{glob.escape(str(path.parent))}/~?{glob.escape(path.name[2:])}" for path in folders)
        return [self._relative(path) for pattern in patterns for path in glob.glob(pattern)]

    def _recorded_commands(self) -> dict[str, str]:
        """Return the hash of each file outside site-packages, by the RECORD of a wheel that has arrived."""
        arrived = (
            distribution
            for distribution in distributions_in(self._scheme.site)
            if distribution.name in self._names
        )
        rows = (
            row
            for distribution in arrived
            if self._relative(distribution.info) not in self._old
            for row in distribution.record()
        )
        return {row[0]: row[1] for row in rows if row[0].startswith(os.pardir) and row[1:2] and row[1]}

    def _scratch_now(self) -> list[str]:
        commands = os.path.join(self._scheme.prefix, "bin")
        unfinished = fnmatch.filter(list_folder(commands), _SCRATCH_COMMAND)
        return [
            *(name for name in list_folder(self._scheme.site) if name.startswith(_SCRATCH)),
            *(self._relative(os.path.join(commands, name)) for name in unfinished),
        ]

    def _roots_of(self, paths: Iterable[str]) -> Iterator[str]:
        """In site-packages, whole top-level entries. Elsewhere the file, or the first folder made for it."""
        site = self._scheme.site + os.sep
        for path in paths:
            if path.startswith(site):
                root = site + path.removeprefix(site).partition(os.sep)[0]
            else:
                root = path
                while not os.path.lexists(os.path.dirname(root)):
                    root = os.path.dirname(root)
            yield root
            if root.endswith(".py"):
                yield os.path.join(os.path.dirname(root), "__pycache__")

    def _keep(self, path: str, *, as_copy: bool) -> None:
        kind, name = _kind(path), self._relative(path)
        if name in self._old:
            return
        if kind == "folder":
            self._old[name] = [kind, stat.S_IMODE(os.stat(path).st_mode)]
        elif kind == "link":
            self._old[name] = [kind, os.readlink(path)]
        else:
            kept = str(len(self._old))
            if as_copy or not _linked(path, os.path.join(self.folder, kept)):
                _copy(path, os.path.join(self.folder, kept))
            self._old[name] = [kind, kept]

    def _unshare(self, path: str) -> None:
        """An earlier step may have kept by a link what this one overwrites."""
        kind, kept = self._old.get(self._relative(path), ("", ""))
        if kind == "file" and os.path.isfile(path):
            kept = os.path.join(self.folder, kept)
            if os.path.samefile(kept, path):
                _copy(path, f"{kept}.copy")
                os.replace(f"{kept}.copy", kept)

    def _put_back(self, path: str, kind: str, detail: Any) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if kind == "folder":
            if not os.path.isdir(path):
                os.mkdir(path)
                os.chmod(path, detail)
        elif kind == "link":
            remove_path(path)
            os.symlink(detail, path)
        elif os.path.exists(kept := os.path.join(self.folder, detail)):
            shutil.move(kept, path)

    def _is_old(self, name: str) -> bool:
        kind, detail = self._old.get(name, ("", ""))
        if kind != "file":
            return False
        path, kept = self._absolute(name), os.path.join(self.folder, detail)
        return (
            not os.path.exists(kept) or os.path.samefile(kept, path) or filecmp.cmp(kept, path, shallow=False)
        )

    def _is_accounted_for(self, name: str, commands: Mapping[str, str]) -> bool:
        path, parts = self._absolute(name), name.split(os.sep)
        if name in commands and _kind(path) == "file":
            return self._is_old(name) or commands[name] == record_hash(file_sha256(path))
        is_scratch = any(part == "__pycache__" or part.startswith(_SCRATCH) for part in parts)
        if (
            is_scratch
            or name.endswith(_CONDAS_SCRATCH)
            or _kind(path) == "folder"
            or _is_under(name, self._generated)
        ):
            return True
        if _kind(path) == "link":  # uv can install by links into its cache.
            return name in self._new or ["link", os.readlink(path)] == self._old.get(name)
        if self._is_old(name):
            return True
        if name not in self._new:
            return False
        size, crc, info = self._new[name]
        is_finished = os.path.exists(self._absolute(f"{info}/INSTALLER"))
        return (os.path.getsize(path) < size and not is_finished) or Content.of(path) == (size, crc)

    def _relative(self, path: str) -> str:
        site = self._scheme.site + os.sep
        return path.removeprefix(site) if path.startswith(site) else os.path.relpath(path, site)

    def _absolute(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._scheme.site, name))


class _Links:
    """A package's folder may be a link to another disk, and an installer writes through it."""

    def __init__(self, site: str) -> None:
        self._site, self._real_site, self._real = site, os.path.realpath(site), cache(os.path.realpath)

    def both(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if not path.startswith(self._site + os.sep):
            return [path]
        real = self._real(folder)
        return (
            [path]
            if real == self._real_site + folder.removeprefix(self._site)
            else [path, os.path.join(real, name)]
        )


def left_alone(path: str) -> str:
    return f"{path} was not restored, since you may have edited it. It may still hold the install's change"


def _walk(root: str) -> Iterator[str]:
    """`root` if it exists, and all under it, each folder before what it holds. No link is followed."""
    if os.path.lexists(root):
        yield root
        if _kind(root) == "folder":
            for folder, folders, files in os.walk(root):
                yield from (os.path.join(folder, name) for name in (*folders, *files))


def _kind(path: str) -> str:
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return "link"
    return "folder" if stat.S_ISDIR(mode) else "file"


def _is_under(name: str, roots: Set[str]) -> bool:
    while name and name not in roots:
        name = os.path.dirname(name)
    return bool(name)


def _copy(path: str, kept: str) -> None:
    """After a power cut, a copy that had not reached the disk would be restored as an empty file."""
    with open(shutil.copy2(path, kept), "rb") as copy:
        os.fsync(copy.fileno())


def _linked(path: str, link: str) -> bool:
    try:
        os.link(path, link)
    except OSError:  # Another file system, or one that has no hard links.
        return False
    return True


def remove_path(path: str) -> None:
    if not os.path.lexists(path):
        return
    if _kind(path) == "folder":
        shutil.rmtree(path)
    else:
        os.unlink(path)
