"""PyTorch on Windows."""

from __future__ import annotations

import os
from collections.abc import Sequence

from abi_pin.core.files import list_folder
from abi_pin.core.frameworks import ABI
from abi_pin.windows.loader import WindowsProcess


def libraries(on_linux: Sequence[str], package: str) -> tuple[tuple[str, ...], str]:
    """Return their names, and their folder. conda-forge keeps them in the prefix."""
    names = tuple(f"{name.removeprefix('lib').removesuffix('.so')}.dll" for name in on_linux)
    own, shared = (
        os.path.join(package, "lib"),
        os.path.normpath(os.path.join(package, "../../../Library/bin")),
    )
    is_shared = not os.path.exists(os.path.join(own, names[0])) and os.path.exists(
        os.path.join(shared, names[0])
    )
    return names, shared if is_shared else own


def load(abi: ABI, process: WindowsProcess) -> None:
    """Follow `torch/__init__.py`: every DLL in its folder `lib`, and then `torch._C`."""
    own = os.path.join(abi.location, "lib")
    for folder in dict.fromkeys((os.path.dirname(abi.libraries[0]), own)):
        process.add_folder(folder, "torch")
    for path in abi.libraries:
        process.load(path)
    paths = [os.path.join(own, name) for name in list_folder(own) if name.endswith(".dll")]
    paths += [os.path.join(abi.location, name) for name in list_folder(abi.location) if name.endswith(".pyd")]
    for path in (path for path in paths if path not in abi.libraries):
        process.load(path)
