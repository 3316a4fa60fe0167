"""Requirements files, with the files that they include.

`indexes/constraint_files.py` reads those on servers, and turns the options into an installer's settings.

https://pip.pypa.io/en/stable/reference/requirements-file-format/
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.binaries.package import require_short_numbers
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_bytes
from abi_pin.core.log import without_credentials
from abi_pin.formats.requirements import required_name
from abi_pin.formats.text import decode, split_url

_SHORT = {"c": "constraint", "r": "requirement", "e": "editable", "i": "index-url", "f": "find-links"}
_FLAGS = ("no-index", "pre", "prefer-binary", "require-hashes", "no-require-hashes")
"""The options that take no value."""
_OPTIONS = (
    *_FLAGS,
    *_SHORT.values(),
    *("extra-index-url", "pypi-url", "trusted-host", "use-feature", "hash", "config-settings"),
    *("no-binary", "only-binary", "all-releases", "only-final"),
)
_ALIASES = {"pypi-url": "index-url", "C": "config-settings"}
_DEEPEST = 50
LARGEST = 16 << 20
_LONGEST_LINE = 256 << 10
"""With its hashes. Those of a release with 500 wheels take 45 KiB."""
_ARCHIVES = (".whl", ".tar.gz", ".zip")


class Listed(NamedTuple):
    """A line that names a package."""

    text: str
    """A requirement, a path or a URL, with its marker and without its options."""
    file: str
    number: int
    hashes: tuple[tuple[str, str], ...] = ()
    """Pairs of an algorithm and a digest. An installer takes only a file that has one of them."""
    is_editable: bool = False
    last_number: int = 0
    """That of the line on which it ends."""
    config: tuple[str, ...] = ()
    """Its `--config-settings`, each as `KEY=VALUE`."""

    @property
    def place(self) -> str:
        return _place(self.file, self.number)

    @property
    def is_address(self) -> bool:
        """Whether it is a bare path or URL, which names no package."""
        first = re.split(r"[\s;@\[]", self.text)[0]
        return "/" in first or first.startswith((".", "file:")) or first.endswith(_ARCHIVES)

    @property
    def name(self) -> str | None:
        return None if self.is_address else required_name(self.text)

    def requirement(self) -> Requirement:
        require_short_numbers(self.place, self.text)
        try:
            return Requirement(self.text)
        except InvalidRequirement as error:
            shown, cause = without_credentials(self.text)[:80], str(error).partition("\n")[0]
            raise InputError(f"{self.place}: {shown!r} is not a requirement: {cause}") from None


class Option(NamedTuple):
    name: str
    """The long one, without its dashes."""
    value: str
    file: str
    number: int


class RequirementsFile(NamedTuple):
    """Each list is in the order in which an installer reads it."""

    requirements: list[Listed]
    constraints: list[Listed]
    """The lines of the files that `-c` names."""
    options: list[Option]

    @property
    def requires_hashes(self) -> bool:
        """One hash makes an installer demand them of every package."""
        has_hash = any(line.hashes for line in (*self.requirements, *self.constraints))
        names = {option.name for option in self.options}
        return "require-hashes" in names or (has_hash and "no-require-hashes" not in names)


def read_local(address: str) -> bytes:
    if address.lower().startswith("file:"):
        address = unquote(split_url(address).path, errors="surrogateescape")
    return read_bytes(address, LARGEST)


def read(
    addresses: Iterable[str], fetch: Callable[[str], bytes] = read_local, what: str = "the requirements file"
) -> RequirementsFile:
    """All these files as one. `fetch` gives the content at a path or a URL; `what` is for messages."""
    reader = _Reader(fetch, what)
    for address in addresses:
        reader.include(address, reader.found.requirements, depth=0)
    return reader.found


def logical_lines(text: str) -> Iterator[tuple[int, int, str]]:
    """Each line after its first and last number, with variables filled in, and no comments."""
    pending: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = re.split(r"(?:^|\s)#", line)[0].rstrip()
        pending.append(line.removesuffix("\\"))
        if line.endswith("\\"):
            continue
        if whole := "".join(pending).strip():
            start = number + 1 - len(pending)
            yield start, number if line else number - 1, re.sub(r"\$\{([A-Z0-9_]+)\}", _variable, whole)
        pending = []


def split_marker(text: str) -> tuple[str, str]:
    """Return an address and its marker. An address may hold a ";" too, so the marker's needs a space."""
    found = re.search(r"\s;|;\s", text)
    return (text[: found.start()].rstrip(), text[found.end() :].strip()) if found else (text, "")


def split_options(line: str) -> tuple[str, str]:
    """What a line names, and the options after it. Either may be empty."""
    first = re.search(r"(?:^|\s)-", line)
    if first is None:
        return line, ""
    return line[: first.start()].strip(), line[first.start() :]


def is_pylock(address: str) -> bool:
    return re.fullmatch(r"pylock(\.[^.]+)?\.toml", os.path.basename(address)) is not None


def beside(address: str, named: str) -> str:
    """What a name in the file at `address` stands for."""
    if "://" in named:
        return named
    if "://" in address:
        return urljoin(address, split_url(named).geturl())
    return os.path.join(os.path.dirname(address), named)


class _Reader:
    def __init__(self, fetch: Callable[[str], bytes], what: str) -> None:
        self.found = RequirementsFile([], [], [])
        self._fetch, self._what = fetch, what
        self._seen: set[tuple[str, bool]] = set()

    def include(self, address: str, lines: list[Listed], depth: int) -> None:
        key = (address if "://" in address else os.path.realpath(address), lines is self.found.constraints)
        if key in self._seen:
            return
        self._seen.add(key)
        if depth > _DEEPEST:
            raise InputError(f"{self._title(address)} is included through over {_DEEPEST} other files")
        if os.path.basename(address) == "pyproject.toml":  # uv takes it for what the project requires.
            lines.append(Listed(os.path.join(os.curdir, os.path.dirname(address)), address, 0))
            return
        if is_pylock(address):
            self.found.options.append(Option("pylock", address, address, 0))
            return
        for number, last, line in logical_lines(self._text(address)):
            # A comment may be in any code page.
            if "\0" in line or "\ufffd" in line:
                raise InputError(f"{self._title(address)} is not text in UTF-8 or UTF-16: see line {number}")
            if len(line) > _LONGEST_LINE:
                raise InputError(f"{_place(address, number)} is longer than {_LONGEST_LINE >> 10} KiB")
            is_editable = (editable := re.fullmatch(r"(?:-e\s*|--ed[a-z]*[\s=]+)(.+)", line)) is not None
            named, rest = split_options(editable[1] if editable else line)
            place = _place(address, number)
            options = list(_options(rest, place))
            if named:
                config = tuple(value for name, value in options if name == "config-settings")
                text = named.strip("\"'") if is_editable else named
                lines.append(
                    Listed(text, address, number, _hashes(options, place), is_editable, last, config)
                )
            else:
                for name, value in options:
                    self._follow(Option(name, value, address, number), lines, depth)

    def _follow(self, option: Option, lines: list[Listed], depth: int) -> None:
        if option.name == "requirement":
            self.include(beside(option.file, option.value), lines, depth + 1)
        elif option.name == "constraint":
            self.include(beside(option.file, option.value), self.found.constraints, depth + 1)
        else:
            self.found.options.append(option)

    def _text(self, address: str) -> str:
        try:
            return decode(self._fetch(address), errors="replace")
        except OSError as error:
            raise InputError(f"cannot read {self._title(address)}: {error.strerror}") from error

    def _title(self, address: str) -> str:
        return f"{self._what} {without_credentials(address)}"


def _options(text: str, place: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(text) if re.search(r"""['"\\]""", text) else text.split()  # shlex is slow.
    except ValueError as error:
        raise InputError(f"{place}: {str(error).lower()}") from None
    while words:
        option = re.fullmatch(r"(?s)--([\w-]+)(?:=(.*))?|-(\w)=?(.*)", words.pop(0))
        if option is None:
            raise InputError(f"{place}: an option must begin with a dash, and takes one value at most")
        name = _in_full(option[1]) if option[1] else _SHORT.get(option[3], option[3])
        name, value = _ALIASES.get(name, name), option[2] or option[4] or ""
        if not value and name not in _FLAGS and words and not words[0].startswith("-"):
            value = words.pop(0)
        if not value and name in (*_SHORT.values(), "extra-index-url", "hash"):
            raise InputError(f"{place}: the option {name} needs a value")
        yield name, value


def _in_full(name: str) -> str:
    """pip takes any beginning of an option that no other has."""
    fitting = [option for option in _OPTIONS if option.startswith(name)]
    return fitting[0] if len(fitting) == 1 else name


def _hashes(options: Iterable[tuple[str, str]], place: str) -> tuple[tuple[str, str], ...]:
    found = []
    for name, value in options:
        if name != "hash":
            continue
        stated = re.fullmatch(r"(sha256|sha384|sha512):([0-9a-f]+)", value.lower())
        if stated is None:
            raise InputError(f"{place}: {value[:80]!r} is not a hash, such as sha256:DIGEST")
        found.append((stated[1], stated[2]))
    return tuple(found)


def _variable(match: re.Match[str]) -> str:
    return os.environ.get(match[1]) or match[0]


def _place(file: str, number: int) -> str:
    return f"{without_credentials(file)}, line {number}" if number else file
