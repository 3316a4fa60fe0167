"""A package as the link check sees it, whatever it came in."""

from __future__ import annotations

import mmap
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from abi_pin.binaries.constants import Constants
from abi_pin.core.elf import ElfError, File, Tables, reader_of
from abi_pin.core.environment import Environment, header_values, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import Framework
from abi_pin.core.gpu_code import GpuCode
from abi_pin.core.inert import quoted
from abi_pin.core.link.names import is_vendored

MANIFEST = "variant.json"
CONDA_SUFFIXES = (".conda", ".tar.bz2")
_IN_MEMORY = 32 << 20
_PIECE = 1 << 20
_PRIVATE: dict[str, Any] = {"flags": mmap.MAP_PRIVATE | mmap.MAP_POPULATE} if sys.platform == "linux" else {}


def is_manifest_name(path: str) -> bool:
    return path.endswith(f"/{MANIFEST}") and ".variants/" in path


def header(metadata: str, field: str) -> str:
    """The value of a field of core metadata that comes once. Empty if it is absent."""
    return next(iter(header_values(metadata, field)), "")


def require_short_numbers(source: str, *texts: str) -> None:
    """`packaging` takes a version of thousands of digits, and raises later, when it is compared."""
    if any(re.search(r"(?<!\d)\d{1000}", text) for text in texts):
        raise InputError(f"{source} names a version with over a thousand digits")


def place(root: str, path: str, environment: Environment) -> str:
    """Where a file lies once installed. `root` is `site`, `prefix`, or a folder."""
    folder = {"site": environment.site, "prefix": environment.prefix}.get(root, root)
    return os.path.normpath(os.path.join(folder, path))


class Binary:
    """A file that is named like a shared object. `path` is its name inside the package."""

    def __init__(
        self,
        path: str,
        root: str,
        installed_path: str,
        content: Callable[[], bytes | mmap.mmap] | None = None,
    ) -> None:
        self.path = path
        self._root = root
        self._installed_path = installed_path
        self._content = content
        self._imports: dict[str, list[str]] = {}

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def stem(self) -> str:
        """What code that opens it would name: `foo` for `libfoo.so.1`."""
        return self.name.removeprefix("lib").partition(".")[0]

    @property
    def unnumbered_stem(self) -> str:
        """What it shares with its builds for other releases: `libfoo` for `libfoo_2.5.so`."""
        return re.split(r"\d", self.name)[0].rstrip("._")

    @property
    def on_disk(self) -> bool:
        return self._content is None

    @property
    def vendored(self) -> bool:
        return is_vendored(self.path)

    def location(self, environment: Environment) -> str:
        return place(self._root, self._installed_path, environment)

    def open(self) -> Tables:
        """Raises `ElfError` for a file that is damaged, or is something else. So does all that follows."""
        return self.file()

    def file(self) -> File:
        """Return its bytes too, which a record does not have."""
        if isinstance(self._opened, ElfError):
            raise self._opened
        return self._opened

    @cached_property
    def constants(self) -> Constants:
        file = self.file()
        return Constants(file, file.data, file.section(".rodata"))

    def imports_from(self, framework: Framework) -> list[str]:
        if framework.name not in self._imports:
            self._imports[framework.name] = framework.own_imports(self.open())
        return self._imports[framework.name]

    @cached_property
    def gpu_code(self) -> GpuCode:
        return GpuCode.read(self.file())

    @cached_property
    def sha256(self) -> str:
        import hashlib

        data, digest = self.file().data, hashlib.sha256()
        for start in range(0, len(data), _PIECE):
            digest.update(data[start : start + _PIECE])
            if (
                sys.platform == "linux" and isinstance(data, mmap.mmap) and len(data) > _IN_MEMORY
            ):  # Only a file's mapping is that large.
                data.madvise(mmap.MADV_DONTNEED, start, _PIECE)
        return digest.hexdigest()

    def release(self) -> None:
        """Let go of its bytes. They are read again if they are asked for."""
        for name in ("_opened", "constants"):
            vars(self).pop(name, None)

    @cached_property
    def _opened(self) -> File | ElfError:
        try:
            if self._content:
                return reader_of(self.path)(self._content(), self.path)
            return reader_of(self.path).open(os.path.join(self._root, self._installed_path), self.path)
        except ElfError as error:
            return error
        except (FileNotFoundError, PermissionError) as error:
            return ElfError(f"{quoted(self.path)} cannot be read: {error.strerror}")


class Package:
    """`kind` is `wheel`, `conda`, `installed`, `file` or `folder`. `source` is where it was read."""

    def __init__(self, kind: str, source: str, name: str, version: str | None = None) -> None:
        self.kind = kind
        self.source = source
        self.name = name if version is None else normalize(name)
        self.version = version
        self.labelled_version = version or ""
        """The version in its file's name, where flash-attn keeps the label that its metadata leaves out."""
        self.built: str | None = None
        """For a wheel, the day of its newest file, such as `2025-07-23`. A reproducible build's is false."""
        self.editable_in: str | None = None
        self.lists_its_files = True
        """False where its binaries are only those that lie in its folders, which others may share."""
        self.requires: tuple[str, ...] = ()
        """`Requires-Dist` lines, or with `conda_style` the package's `depends` and `constrains`."""
        self.conda_style = kind == "conda"
        self.requires_python: str | None = None
        self.tags: tuple[str, ...] = ()
        """Wheel tags such as `cp311-cp311-manylinux_2_28_x86_64`; for a conda package, its subdir."""
        self.binaries: list[Binary] = []
        self.neighbours: list[Binary] = []
        """Libraries that are installed with it, but were not asked about."""
        self.links: list[tuple[str, str, Binary]] = []
        """The root and path of each symbolic link to one of its binaries."""
        self.manifests: dict[str, bytes] = {}
        """The content of each `variant.json`, by its path inside the package."""
        self.python_sources: Callable[[], Iterable[bytes]] = tuple
        self.read_source: Callable[[str], bytes | None] | None = None
        """For an archive that has an index: one Python file, by its path from site-packages."""
        self.companions: Callable[[], Sequence[Package]] = tuple
        """For conda's package that is not installed, those that would come with it."""
        self.code: Any = None
        """Its `PythonCode`, once that has been asked for."""
        self.recorded_code: Mapping[str, Any] = {}
        self._resources = ExitStack()
        self._in_memory = weakref.WeakSet[mmap.mmap]()

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name

    def add_requirements(self, metadata: str) -> None:
        self.requires = tuple(header_values(metadata, "Requires-Dist"))
        self.requires_python = header(metadata, "Requires-Python") or None
        require_short_numbers(self.source, self.version or "", self.requires_python or "", *self.requires)

    def keep(self, chunks: Iterable[bytes], size: int) -> bytes | mmap.mmap:
        """The content of a member: in memory while there is room, and then in a nameless file."""
        if 0 < size <= _IN_MEMORY - sum(map(len, self._in_memory)):
            content = mmap.mmap(-1, size, **_PRIVATE)
            self._in_memory.add(content)
            for chunk in chunks:
                content.write(chunk)
            return content
        import tempfile

        with tempfile.TemporaryFile() as file:
            file.writelines(chunks)
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""

    def on_close(self, release: Callable[[], None]) -> None:
        self._resources.callback(release)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Package:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
