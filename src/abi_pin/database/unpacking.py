"""A temporary prefix with just enough of a framework's artifacts in it to be probed."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import sys
from typing import IO, Any

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.platform import Platform
from abi_pin.database.capture import capture, is_linkable_name, recordable
from abi_pin.database.snapshot import Artifact, Snapshot
from abi_pin.formats import archives, conda_package
from abi_pin.formats.wheel import WheelArchive

# What a probe reads besides libraries: a package's top level, and files that state how it was built.
_DESCRIPTIVE = (
    r"[^/]+/([^/]+\.(py|so|pyd)|METADATA)|.*/(\w*(info|version|flags)\.py|\w+Config\.cmake|cuda_config\.h)"
)


class Prefix:
    """Add the framework's own artifact first."""

    def __init__(self, folder: str, platform: Platform) -> None:
        self.folder, self._platform = os.path.realpath(folder), platform
        self._site = (
            "Lib/site-packages" if platform.is_windows else f"lib/python{platform.python}/site-packages"
        )
        self._artifacts: list[Artifact] = []
        self._links: dict[str, str] = {}

    def add_wheel(self, stream: IO[bytes], artifact: Artifact) -> str:
        """Returns its METADATA."""
        with WheelArchive(artifact.filename, stream) as wheel:
            metadata = wheel.metadata()
            wanted = {path: member for path, member in wheel.site_members().items() if _is_needed(path)}
            wheel.unpack(os.path.join(self.folder, self._site), wanted)
        self._artifacts.append(artifact)
        return metadata.decode(errors="replace")

    def add_conda_package(self, path: str) -> dict[str, Any]:
        """Returns its index.json."""
        archive = conda_package.CondaArchive(path)
        with archives.reading(path):
            for name, _, content in archive.files():
                if _is_needed_from_conda(name):
                    # The name has passed the census, and no symbolic link is made here, so it stays inside.
                    archives.write_file(self._place(name), archives.chunks(content))
        for name, target in archive.links.items():
            if _is_needed_from_conda(name):
                self._links[self._place(name)] = self._place(target)
        index = archive.index()
        stem = re.sub(r"[^\w.+!-]", "_", f"{index['name']}-{index['version']}-{index.get('build', 0)}")
        os.makedirs(os.path.join(self.folder, "conda-meta"), exist_ok=True)
        open(os.path.join(self.folder, "conda-meta", f"{stem[:200]}.json"), "w").close()
        self._artifacts.append(artifact_at(path))
        return index

    def capture(self) -> Snapshot:
        self._make_links()
        site = os.path.normpath(os.path.join(self.folder, self._site))
        filename = self._artifacts[0].filename
        environment = Environment(self.folder, sys.executable, f"{self._platform.python}.0", site, [site])
        environment.platform = self._platform
        try:
            found = recordable(environment)
            if not found:
                known = ", ".join(
                    framework.name for framework in frameworks.every() if framework.is_recordable
                )
                raise InputError(f"it holds no framework (known: {known})")
            return capture(found[0], self._artifacts)
        except InputError as error:
            cause = str(error).replace(site + os.sep, "").replace(self.folder + os.sep, "")
            raise InputError(f"cannot record {filename}: {cause}") from error

    def _place(self, conda_name: str) -> str:
        root, path = conda_package.destination(conda_name)
        if root == "site":
            path = f"{self._site}/{path}"
        return os.path.normpath(f"{self.folder}/{path}")

    def _make_links(self) -> None:
        for path in self._links:
            source = conda_package.follow(self._links, path)
            is_inside = source.startswith(self.folder + os.sep)
            if is_inside and os.path.isfile(source) and not os.path.exists(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.link(source, path)


def artifact_at(path: str) -> Artifact:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return Artifact(os.path.basename(path), digest.hexdigest())


def _is_needed(name: str) -> bool:
    """`name` starts from site-packages."""
    last = posixpath.basename(name)
    return (
        is_linkable_name(last)
        or re.fullmatch(_DESCRIPTIVE, name) is not None
        or (".so" in last and any(framework.owns_library(last) for framework in frameworks.every()))
    )


def _is_needed_from_conda(name: str) -> bool:
    root, path = conda_package.destination(name)
    if root == "site":
        return _is_needed(path)
    folder, last = posixpath.split(path)
    return folder == "lib" and is_linkable_name(last)
