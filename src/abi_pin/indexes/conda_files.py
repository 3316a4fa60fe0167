"""A package in a conda channel, and a set of them that some file describes."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from abi_pin.core.environment import name_in, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.platform import Platform
from abi_pin.formats.matchspec import Present
from abi_pin.indexes import downloads, extras
from abi_pin.indexes.addresses import is_remote, printable, split_login

if TYPE_CHECKING:
    from rattler import RepoDataRecord

    from abi_pin.formats.locks.locked import Locked

_ADDRESS = r"(.+)/[\w-]+/((\w[\w.-]*)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2))"


class CondaFile(NamedTuple):
    filename: str
    name: str
    version: str
    build: str
    url: str
    """For fetching only. Show `address`."""
    sha256: str | None = None
    depends: tuple[str, ...] = ()
    constrains: tuple[str, ...] = ()
    build_number: int = 0
    size: int | None = None
    distributions: tuple[str, ...] = ()
    """Its names on PyPI, where a lock gives those."""

    @classmethod
    def at(cls, address: str) -> CondaFile:
        """Return what its address tells. A hash may follow that, as in an explicit list."""
        url, _, digest = address.partition("#")
        if not (match := re.fullmatch(_ADDRESS, unquote(url), re.ASCII)):
            raise InputError(f"{printable(url)[:200]!r} is not the address of a conda package")
        sha256 = re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", digest)
        return cls(match[2], match[3], match[4], match[5], url, sha256[1] if sha256 else None)

    @classmethod
    def of(cls, record: RepoDataRecord, *, is_locked: bool = False) -> CondaFile:
        stated: dict[str, Any] = json.loads(record.to_json()) if is_locked else {}
        on_pypi = (re.match(r"pkg:pypi/([\w.-]+)", purl) for purl in stated.get("purls") or ())
        return cls(
            filename=record.file_name,
            name=record.name.normalized,
            version=str(record.version),
            build=str(record.build),
            url=split_login(record.url)[0] if is_remote(record.url) else record.url,
            sha256=record.sha256.hex() if record.sha256 else None,
            depends=tuple(map(str, record.depends)),
            constrains=tuple(map(str, record.constrains)),
            build_number=record.build_number,
            size=record.size,
            distributions=tuple(normalize(match[1]) for match in on_pypi if match),
        )

    def to_record(self) -> RepoDataRecord:
        from rattler import BuildString, PackageRecord, RepoDataRecord

        record = PackageRecord(
            self.name, self.version, BuildString(self.build), self.build_number, self.subdir
        )
        record.depends, record.constrains = list(self.depends), list(self.constrains)
        return RepoDataRecord(record, self.filename, self.url, f"{self.channel}/")

    @property
    def address(self) -> str:
        return printable(self.url)

    @property
    def channel(self) -> str:
        return self.url.rsplit("/", 2)[0]

    @property
    def subdir(self) -> str:
        return self.url.rsplit("/", 2)[1]

    @property
    def spec(self) -> str:
        """What asks for this very build."""
        return f"{self.name}=={self.version}={self.build}"

    @property
    def needs(self) -> set[str]:
        return set(map(name_in, self.depends))

    @property
    def hashes(self) -> downloads.Hashes:
        return [("sha256", self.sha256)] if self.sha256 else []

    def __repr__(self) -> str:
        return f"CondaFile({self.address})"


class CondaSet(NamedTuple):
    """One environment of a conda or pixi file, for one platform."""

    files: Sequence[CondaFile]
    channels: Sequence[str]
    wheels: Sequence[Locked] = ()
    """Its packages from PyPI."""
    specs: Sequence[str] = ()
    """What its author asked of conda, as far as that is known."""
    label: str = ""

    @property
    def present(self) -> dict[str, tuple[str, str]]:
        return {file.name: (file.version, file.build) for file in self.files}

    def virtual_packages(self, platform: Platform) -> Present:
        """It was solved for a machine with a GPU if any of its packages asks for one."""
        found = dict(virtual_packages(platform))
        found.pop("__cuda", None)
        if any("__cuda" in file.needs for file in self.files):
            found["__cuda"] = self.present.get("cuda-version", ("99", ""))[0], "0"
        return found


@cache
def virtual_packages(platform: Platform) -> Mapping[str, tuple[str, str]]:
    """Return the version and build of `__cuda`, `__glibc` and the like. `CONDA_OVERRIDE_*` has its say."""
    extras.require("reading conda channels", "conda", "rattler")
    from rattler import VirtualPackage, VirtualPackageOverrides

    try:
        detected = [
            package.into_generic() for package in VirtualPackage.detect(VirtualPackageOverrides.from_env())
        ]
    except Exception as error:
        raise InputError(f"cannot tell conda's virtual packages; see CONDA_OVERRIDE_*: {error}") from None
    found = {
        package.name.normalized: (str(package.version), str(package.build_string)) for package in detected
    }
    if not platform.has_this_system:
        found |= {"__glibc": (platform.glibc or "0", "0"), "__archspec": ("1", platform.architecture)}
    return found
