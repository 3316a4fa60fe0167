"""Which paths an installer writes for a wheel, and which it removes with a distribution."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Collection
from typing import IO, NamedTuple

from abi_pin.binaries.package import header
from abi_pin.core.environment import Distribution, Environment, distributions_in, normalize
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.site_layout import user_base
from abi_pin.formats.opening import unlisted_files
from abi_pin.formats.wheel import WheelArchive, destination, scripts_in


class Content(NamedTuple):
    size: int
    crc: int

    @classmethod
    def of(cls, path: str) -> Content:
        size = crc = 0
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                size, crc = size + len(chunk), zlib.crc32(chunk, crc)
        return cls(size, crc)


class Scheme(NamedTuple):
    """Where an installer puts packages, and everything else."""

    site: str
    prefix: str

    @classmethod
    def of(cls, environment: Environment) -> Scheme:
        """pip turns to the user's own folders where a system's cannot be written."""
        is_system = not os.path.exists(os.path.join(environment.prefix, "pyvenv.cfg"))
        if is_system and not os.access(environment.site, os.W_OK):
            base, series = user_base(), minor_series(environment.platform.python)
            return cls(os.path.join(base, "lib", f"python{series}", "site-packages"), base)
        # Debian's own Python installs under /usr/local.
        local = os.path.join(environment.prefix, "local")
        return cls(
            environment.site, local if environment.site.startswith(local + os.sep) else environment.prefix
        )

    def header_folders(self, name: str) -> list[str]:
        """pip and uv differ in how they spell the name, and a virtual environment adds `site`."""
        python = os.path.basename(os.path.dirname(self.site))
        spellings = {name, normalize(name), normalize(name).replace("-", "_")}
        return [
            os.path.join(self.prefix, include, python, spelling)
            for include in ("include", "include/site")
            for spelling in sorted(spellings)
        ]


class Footprint(NamedTuple):
    wheel: str
    name: str
    version: str
    """As its metadata has it. The file's name may add a label."""
    info: str
    """The path of its `.dist-info`."""
    files: dict[str, Content]
    commands: list[str]
    """Its scripts. What they hold is the installer's to decide."""
    folders: list[str]
    """Where its C headers may go, and where uv unpacks its `.data` before it moves the files on."""

    @classmethod
    def of(cls, wheel: str, scheme: Scheme, stream: IO[bytes] | None = None) -> Footprint:
        """With a `stream`, `wheel` is only its name."""
        files, commands, has_headers = {}, [], False
        with WheelArchive(wheel, stream) as archive:
            info = archive.info_folder()
            metadata = archive.metadata().decode(errors="replace")
            if (entry_points := f"{info}/entry_points.txt") in archive.members:
                scripts = scripts_in(archive.read_small(entry_points), wheel)
                commands += [os.path.normpath(os.path.join(scheme.prefix, "bin", name)) for name in scripts]
            for name, member in archive.members.items():
                if name.startswith(f"{info}/"):
                    continue
                if ".data/headers/" in name:
                    has_headers = True
                    continue
                root, path = destination(name)
                place = os.path.join(scheme.site if root == "site" else scheme.prefix, path)
                files[place] = Content(member.file_size, member.CRC)
                if ".data/scripts/" in name:  # Its first line is rewritten.
                    commands.append(place)
        name, version = header(metadata, "Name") or "", header(metadata, "Version") or ""
        info = os.path.join(scheme.site, info)
        folders = [
            f"{info.removesuffix('.dist-info')}.data",
            *(scheme.header_folders(name) if has_headers else ()),
        ]
        return cls(wheel, normalize(name), version, info, files, list(dict.fromkeys(commands)), folders)

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def size(self) -> int:
        return sum(content.size for content in self.files.values())


def removable(names: Collection[str], environment: Environment) -> list[Distribution]:
    """The copies that an installer may uninstall."""
    sites = (
        folder
        for folder in environment.path
        if folder.endswith(("-packages", ".egg")) and environment.may_change(folder)
    )
    return [
        distribution
        for site in sites
        if os.access(site, os.W_OK)
        for distribution in distributions_in(site)
        if distribution.name in names
    ]


def of_setuptools(names: Collection[str], environment: Environment, scheme: Scheme) -> list[str]:
    """Return what removing an egg or a `setup.py develop` among these changes, though no list has it."""
    installed = (environment.distributions[name] for name in names if name in environment.distributions)
    if all(distribution.info.endswith(".dist-info") for distribution in installed):
        return []
    entries = (name for name in list_folder(scheme.site) if name.endswith((".egg-link", "easy-install.pth")))
    return [os.path.join(scheme.site, name) for name in entries]


def owned_by(distribution: Distribution) -> list[str]:
    """The paths that go when it is uninstalled."""
    listed = distribution.files
    if distribution.site.endswith(".egg"):
        return [distribution.site]
    if not listed:  # setuptools installed it.
        inside = distribution.read("installed-files.txt").splitlines()
        listed = [os.path.join(distribution.info, path) for path in inside]
        listed = listed or unlisted_files(distribution, distribution.site)
    return [distribution.info, *(os.path.normpath(os.path.join(distribution.site, path)) for path in listed)]


def as_installed(distribution: Distribution, paths: Collection[str]) -> set[str]:
    """Those of `paths` that it owns and that still hold what it put there, as far as its RECORD tells."""
    from abi_pin.core.variants.manifest import file_sha256
    from abi_pin.formats.wheel_writer import record_hash

    found = set()
    for name, stated, *_ in ([*row, ""] for row in distribution.record()):
        path = os.path.normpath(os.path.join(distribution.site, name))
        if path in paths and (not stated.startswith("sha256=") or stated == record_hash(file_sha256(path))):
            found.add(path)
    return found


def is_from(wheel: str, distribution: Distribution) -> bool:
    """Whether the two lists of files give the same hashes for all the code that was installed."""
    with WheelArchive(wheel) as archive:
        listed = archive.read_small(f"{archive.info_folder()}/RECORD").decode(errors="replace")
    hashes = set(re.findall(r"sha256=[\w-]+", listed))
    code = (
        row
        for row in distribution.record()
        if row[0].endswith((".py", ".so")) and not row[0].startswith("..")
    )
    return all(row[1] in hashes for row in code if len(row) > 1 and row[1].startswith("sha256="))
