"""A copy of an environment to install into, made without copying a file or risking the original's.

While the installer runs, each of the original's packages is only a name and a version. Its files are
linked in afterwards, so no uninstall and no overwrite can reach them.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from abi_pin.core.environment import Environment
from abi_pin.core.files import list_folder
from abi_pin.formats.wheel_writer import unpack


@contextmanager
def as_if_installed(environment: Environment, versions: Mapping[str, str]) -> Iterator[None]:
    folders = {name: f"{name.replace('-', '_')}-{version}.dist-info" for name, version in versions.items()}
    for name, folder in folders.items():
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {versions[name]}\n"
        record = f"{folder}/METADATA,,\n{folder}/RECORD,,\n"
        unpack({"METADATA": metadata.encode(), "RECORD": record.encode()}, Path(environment.site, folder))
    try:
        yield
    finally:
        for folder in folders.values():
            if list_folder(path := os.path.join(environment.site, folder)) == ["METADATA", "RECORD"]:
                shutil.rmtree(path)


def link_the_rest(original: Environment, copy: Environment, without: Collection[str]) -> None:
    """Give `copy` all that `original` has, but for the distributions `without` and those that it has."""
    left_out = set()
    for name in {*without, *copy.reread().distributions}:
        if distribution := original.distributions.get(name):
            left_out.add(distribution.info)
            left_out.update(os.path.normpath(os.path.join(distribution.site, f)) for f in distribution.files)
    holders = {str(folder) for path in left_out for folder in Path(path).parents}

    def link(source: str, target: str) -> None:
        for name in list_folder(source):
            theirs, ours = os.path.join(source, name), os.path.join(target, name)
            if theirs in left_out or name in ("__pycache__", "pyvenv.cfg") or os.path.islink(ours):
                continue
            if theirs in holders or os.path.isdir(ours):
                link(theirs, ours)
            elif not os.path.exists(ours):
                os.makedirs(target, exist_ok=True)
                os.symlink(theirs, ours)

    # Wheels such as MPI's keep libraries beside site-packages. Other folders may come from `.pth` files.
    link(original.site, copy.site)
    for folder in original.path:
        if folder != original.site and folder.endswith(("site-packages", "dist-packages")):
            link(folder, copy.site)
    for folder in ("bin", "lib", "etc", "share"):
        link(os.path.join(original.prefix, folder), os.path.join(copy.prefix, folder))
