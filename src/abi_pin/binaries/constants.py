"""What a binary's read-only data show. Only those are searched: most of a large extension is GPU code."""

from __future__ import annotations

import re
from functools import cached_property
from mmap import mmap

from abi_pin.binaries.assert_strings import asserts_in
from abi_pin.binaries.facts import Facts
from abi_pin.core import frameworks
from abi_pin.core.elf import Tables
from abi_pin.core.frameworks.details import pybind11_tag

SHAPE = {
    "asserts": [(str, int, str)],
    "numpy": list | None,
    "pybind11": str | None,
    "bound_types": [str],
    "names_rtld_global": bool,
    "opened_libraries": [str],
}
NUMPY_SHAPE = (bool, bool, str | None)
_OLDEST_NUMPY = re.compile(rb"C-API version 0x%x \(NumPy (\d\.\d{1,3})?")
_END_OF_LIBRARY = re.compile(rb"\.so(\.\d[\w.]{0,40})?\0")


class Constants(Facts):
    def __init__(self, tables: Tables, data: bytes | mmap = b"", span: tuple[int, int] | None = None) -> None:
        """`span` is where in `data` they lie. None if the file has no section headers to say so."""
        self._tables, self._data, self._section = tables, data, span
        self._span = span or (0, len(data))

    @cached_property
    def asserts(self) -> list[tuple[str, int, str]]:
        return list(dict.fromkeys(asserts_in(self._data, *self._section))) if self._section else []

    @cached_property
    def numpy(self) -> tuple[bool, bool, str | None] | None:
        """Whether it is for NumPy 1, whether its import checks that, and the oldest NumPy that it names."""
        imports = {imported.name for imported in self._tables.imports if not imported.weak}
        if "PyCapsule_GetPointer" not in imports or not self._has(b"_ARRAY_API\0"):
            is_module = "PyImport_AddModule" in imports
            return (True, True, None) if is_module and self._has_cythons_numpy_1() else None
        if self._has(b"module compiled against ABI version"):
            if stated := _OLDEST_NUMPY.search(self._data, *self._span):
                return False, True, stated[1].decode() if stated[1] else None
            return not self._has(b"numpy._core._multiarray_umath"), True, None
        if self._has(b"pybind11 numpy support requires"):
            return not self._has(b"numpy._core"), False, None
        return None

    @cached_property
    def pybind11(self) -> str | None:
        return pybind11_tag(self._data, *self._span)

    @cached_property
    def bound_types(self) -> list[str]:
        """The frameworks' classes whose `typeid` it takes, as pybind11 does of each argument."""
        found, imported = [], {symbol.name for symbol in self._tables.imports}
        for name in (name for framework in frameworks.every() for name in framework.bound_types):
            mangled = "N" + "".join(f"{len(part)}{part}" for part in name.split("::")) + "E"
            if f"_ZTI{mangled}" in imported or self._has(f"\0{mangled}\0".encode()):
                found.append(name)
        return found

    @cached_property
    def names_rtld_global(self) -> bool:
        return self._has(b"RTLD_GLOBAL")

    @cached_property
    def opened_libraries(self) -> list[str]:
        """The file names of libraries that it holds, if it calls `dlopen`."""
        if "dlopen" not in self._tables.names_containing("dlopen"):
            return []
        names = set()
        for ending in _END_OF_LIBRARY.finditer(self._data, *self._span):
            before = self._data[max(self._span[0], ending.start() - 200) : ending.end() - 1]
            names.add(re.split(rb"[^\w.+-]", before)[-1].decode())
        return sorted(names)

    def opens(self, name: str) -> bool:
        """Nothing marks where a string begins: a linker stores one as the end of another."""
        return any(held.endswith(name) for held in self.opened_libraries)

    def _has_cythons_numpy_1(self) -> bool:
        """Cython checks the sizes of NumPy's types, even if it calls nothing. `dtype` shrank in 2."""
        marks = (b"flatiter\0", b"size changed, may indicate", b"numpy.core.multiarray failed to import")
        return all(map(self._has, marks)) and not self._has(b"numpy._core")

    def _has(self, text: bytes) -> bool:
        return self._data.find(text, *self._span) >= 0
