"""What every kind of lock file comes down to."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.binaries.package import require_short_numbers
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.platform import Platform
from abi_pin.formats import shapes
from abi_pin.formats.requirements import applies, is_source_archive

Document = dict[str, Any]
_ALGORITHMS = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")
_EXTRA = re.compile(r"""\bextra\s*(==|!=)\s*['"]([^'"]*)['"]""")
_MEMBER = re.compile(r"""['"]([^'"]*)['"]\s*(not\s+in|in)\s+(?:extras|dependency_groups)\b""")


class LockedFile(NamedTuple):
    filename: str
    url: str | None = None
    """None where the package's index must be asked for it."""
    hashes: tuple[tuple[str, str], ...] = ()
    """Pairs of an algorithm and a digest, the best first."""


class Locked(NamedTuple):
    name: str
    """Normalised."""
    version: str | None
    files: tuple[LockedFile, ...] | None = None
    """Its wheels and its sdist, for any machine. None where it comes from a folder or a repository."""
    index_url: str | None = None
    """None stands for the ones that the user's installer is set to use."""
    dependencies: tuple[str, ...] | None = None
    """Their names, where the file gives them."""
    options: tuple[str, ...] = ()
    """What tells the tool where in the project to add a requirement of it, such as `--group dev`."""
    index_name: str | None = None
    """What the project calls its index, where the file gives that."""
    requirement: str = "{}"
    """How the project requires it, with `{}` for the name and the versions."""
    is_certain: bool = True
    """False where the file does not say whether it is for this machine."""
    is_direct: bool = True
    """False where the file shows that only other packages require it."""
    extras: frozenset[str] | None = None
    """Those that are asked for, where the file gives them."""
    is_overridden: bool = False
    """Whether the project has an override for it, which no requirement can change."""

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name

    def is_for_another_system(self, platform: Platform) -> bool:
        """Whether it has only wheels, and none for this system and architecture, whatever the Python."""
        files = self.files or ()
        return self.is_certain and bool(files) and not any(suits(file.filename, platform) for file in files)


class Choices(NamedTuple):
    """The lists of a project that may be installed, by labels such as `extra cpu`."""

    default: Sequence[str] = ()
    """Those that are installed unasked."""
    every: Sequence[str] = ()
    conflicts: Sequence[Collection[str]] = ()
    """Of each of these, one at most."""


class Lock:
    """Each kind of file is a subclass."""

    versions: tuple[str, ...] = ("1",)
    """The major versions of the format that are known."""
    requires_python: str | None = None

    def __init__(self, path: str, document: Document, shape: Document, version: object) -> None:
        if str(version).partition(".")[0] not in self.versions:
            raise InputError(f"{path} has version {version}, which this abi-pin cannot read: upgrade abi-pin")
        self.path, self.document = path, document
        self.folder = os.path.dirname(path) or os.curdir
        if flaw := shapes.misfit(document, shape):
            raise self.invalid(f"{flaw.lstrip('.')} is missing or of the wrong type")
        self._markers: dict[str, Requirement] = {}

    def choices(self, platform: Platform) -> Choices:
        raise NotImplementedError

    def select(self, platform: Platform, chosen: Sequence[str]) -> list[Locked] | None:
        """Return what would be installed with these lists. None if they lead to two that conflict."""
        raise NotImplementedError

    def locked(self) -> dict[str, list[str]]:
        """Return each package's versions, for any machine."""
        found: dict[str, list[str]] = {}
        for entry in self.document.get("package", ()):
            found.setdefault(normalize(entry["name"]), []).append(entry.get("version", ""))
        return found

    def exclusive(self, platform: Platform, labels: Sequence[str], markers: Iterable[str]) -> list[list[str]]:
        """Return the conflicts of a file that states none. Its markers exclude one list from another."""
        excluded = set()
        for marker in markers:
            excluded |= {normalize(name) for operator, name in _EXTRA.findall(marker) if operator == "!="}
            excluded |= {normalize(name) for name, operator in _MEMBER.findall(marker) if operator != "in"}
        found = [label for label in labels if label.partition(" ")[2] in excluded]
        if not found and len(labels) > 1 and repeated(self.select(platform, labels) or ()):
            found = list(labels)
        return [found] if found else []

    def invalid(self, cause: str) -> InputError:
        return InputError(f"{self.path} is not a valid lock file: {cause}")

    def require_machine(self, markers: Sequence[str], platform: Platform) -> None:
        if markers and not any(self.holds(marker, platform) for marker in markers):
            machine = f"Python {platform.python} on {platform.tag}"
            raise InputError(
                f"{self.path} is only for {' or '.join(markers)}, and not for {machine}: "
                "describe its machine with --python-version and --platform"
            )

    def holds(self, marker: str | None, platform: Platform, chosen: Collection[str] = ()) -> bool:
        """`chosen` are the extras and groups. Here `extra != 'a'` means that `a` is not among them."""
        if not marker:
            return True

        def constant(name: str, is_wanted: bool) -> str:
            return "os_name != ''" if (normalize(name) in chosen) == is_wanted else "os_name == ''"

        text = _EXTRA.sub(lambda term: constant(term[2], term[1] == "=="), marker)
        text = _MEMBER.sub(lambda term: constant(term[1], term[2] == "in"), text)
        if text not in self._markers:
            require_short_numbers(self.path, text)
            try:
                self._markers[text] = Requirement(f"any; {text}")
            except (InvalidRequirement, RecursionError):
                raise self.invalid(f"{marker[:80]!r} is not a marker") from None
        return applies(self._markers[text], platform)

    def package(self, entry: Document, **fields: Any) -> Locked:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", entry["name"], re.ASCII):
            raise self.invalid(f"{entry['name'][:80]!r} is not the name of a package")
        require_short_numbers(self.path, entry.get("version", ""))
        package = Locked(normalize(entry["name"]), entry.get("version"), **fields)
        names = [file.filename for file in package.files or ()]
        is_archive = len(names) == 1 and not package.index_url and is_source_archive(names[0], package.name)
        return package._replace(files=None) if is_archive else package

    def address(self, place: str, folder: str = "") -> str:
        """The URL of a place. A path starts from `folder`, which starts from the file's own."""
        if "://" in place:
            return place
        return "file://" + quote(os.fsencode(os.path.abspath(os.path.join(self.folder, folder, place))))


def file_at(url: str, hashes: Iterable[str], filename: str | None = None) -> LockedFile:
    return LockedFile(filename or unquote(urlsplit(url).path.rpartition("/")[2]), url, known_hashes(hashes))


def known_hashes(stated: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """From texts such as `sha256:DIGEST`."""
    digests = dict(text.lower().partition(":")[::2] for text in stated)
    return tuple((algorithm, digests[algorithm]) for algorithm in _ALGORITHMS if algorithm in digests)


def suits(filename: str, platform: Platform) -> bool:
    """Whether it is an sdist, or a wheel for this system and architecture."""
    tags = filename.removesuffix(".whl").rpartition("-")[2]
    is_for_system = tags == "any" or (
        platform.architecture in tags and (platform.is_windows or "linux" in tags)
    )
    return is_for_system or not filename.endswith(".whl")


def names_in(labels: Iterable[str]) -> set[str]:
    return {label.partition(" ")[2] for label in labels}


def repeated(packages: Iterable[Locked]) -> str | None:
    """The name of a package that comes twice."""
    seen = set()
    for package in packages:
        if package.name in seen:
            return package.name
        seen.add(package.name)
    return None
