"""Windows' loader, as Python uses it: each import names its DLL, and `PATH` is not searched.

https://learn.microsoft.com/en-us/windows/win32/dlls/dynamic-link-library-search-order
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from weakref import WeakKeyDictionary

from abi_pin.core.elf import ElfError, Import
from abi_pin.core.environment import Environment
from abi_pin.core.files import list_folder, read_text
from abi_pin.core.link import Files, Library, Mapped, Missing, Process
from abi_pin.core.link.library import Assumed
from abi_pin.core.link.names import MICROSOFTS
from abi_pin.core.platform import WINDOWS, Platform
from abi_pin.windows import layout
from abi_pin.windows.pe import PeFile

_MOST_FORWARDS = 8
_OVERLAID = WeakKeyDictionary[Files, dict[str, str]]()
_LISTED = WeakKeyDictionary[object, dict[str, dict[str, str]]]()
"""Each folder, for as long as the files that were opened in it are kept."""


class WindowsProcess(Process):
    platform = Platform(WINDOWS, None)
    folders: tuple[tuple[str, str], ...] = ()
    """Those that are searched after the binary's own, each with the reason."""

    @classmethod
    def of(cls, environment: Environment, files: Files | None = None) -> WindowsProcess:
        process = cls(files, WINDOWS, "")
        process.platform, process.folders = environment.platform, tuple(layout.dll_folders(environment))
        return process

    def copy(self, files: Files | None = None) -> Process:
        twin = super().copy(files)
        vars(twin).update(platform=self.platform, folders=self.folders)
        return twin

    def add_folder(self, folder: str, by: str) -> None:
        self.folders = ((folder, f"{by}'s os.add_dll_directory"), *self.folders)

    def offer(self, paths_by_name: Mapping[str, str]) -> None:
        super().offer({name.lower(): path for name, path in paths_by_name.items()})

    def _find(self, name: str, requester: Mapped, missing: list[Missing]) -> Mapped | None:
        if name not in self._names and is_assumed(name, self.platform):
            # A package's own copy of the C++ runtime is read, since it may be too old.
            own = re.fullmatch(MICROSOFTS, name) and super()._find(name, requester, [])
            return own or self._admit(
                _assumed(name), os.path.join(os.sep, "Windows", name), requester, "the system"
            )
        return super()._find(name, requester, missing)

    def _places(self, name: str, requester: Mapped) -> Iterator[tuple[str, str]]:
        *_, opened = requester.lineage()
        for folder, rule in ((os.path.dirname(opened.path), f"the folder of {opened.name}"), *self.folders):
            if path := self._as_spelt(folder, name) if name else folder:
                yield path, rule
        if name in self._offered:
            yield self._offered[name], "being preloaded from Python"

    def _as_spelt(self, folder: str, name: str) -> str | None:
        """Case does not matter to Windows, and it does to an overlay and to Linux's disk."""
        if self.files not in _OVERLAID:
            _OVERLAID[self.files] = {path.lower(): path for path in self.files.overlaid}
        listings = _LISTED.setdefault(self.files.bindings, {})
        if folder not in listings:
            listings[folder] = {name.lower(): os.path.join(folder, name) for name in list_folder(folder)}
        laid = _OVERLAID[self.files].get(os.path.normpath(os.path.join(folder, name)).lower())
        return laid or listings[folder].get(name)

    def _unbound(self, examined: list[Mapped], closure: list[Mapped]) -> Iterator[Missing]:
        for mapped in examined:
            for wanted in mapped.library.imports:
                provider = self._names.get(wanted.version or "")
                if provider and not wanted.weak and not self._binds(wanted, provider):
                    yield Missing(wanted.name, mapped, wanted.version)

    def _binds(self, wanted: Import, provider: Mapped) -> bool:
        """A record holds neither ordinals nor where an export leads, so there those are taken to bind."""
        for _ in range(_MOST_FORWARDS):
            library: Library = provider.library
            if not isinstance(library, PeFile):
                return wanted.name.startswith("#") or library.provides(wanted.name)
            if (further := library.forwarded(wanted.name)) is None:
                return library.provides(wanted.name)
            if (found := self._find(further.version or "", provider, [])) is None:
                return False
            wanted, provider = further, found
        raise ElfError(f"{provider.name} passes {wanted.name} on in a circle")


def is_assumed(name: str, platform: Platform) -> bool:
    """Whether it is Windows' own or Python's. Another machine is taken to have the C++ runtime too."""
    pythons = ("python3.dll", "python3t.dll", f"python{platform.python_abi[2:].removesuffix('m')}.dll")
    if name.startswith(("api-ms-win-", "ext-ms-win-")) or name in pythons or name in _of_the_system():
        return True
    return not platform.has_this_system and bool(re.fullmatch(MICROSOFTS, name))


@cache
def _assumed(name: str) -> Assumed:
    return Assumed(name, WINDOWS, lambda *_: True)


@cache
def _of_the_system() -> frozenset[str]:
    text = re.sub(r"#.*", "", read_text(os.path.join(os.path.dirname(__file__), "system_dlls.txt")))
    return frozenset(name if "." in name else f"{name}.dll" for name in text.split())
