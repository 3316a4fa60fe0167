"""Marking the files that the user's rules on binaries and on dates do not allow."""

from __future__ import annotations

from collections.abc import Sequence

from abi_pin.core.errors import InputError
from abi_pin.indexes.addresses import is_remote, printable
from abi_pin.indexes.listing import IndexFile
from abi_pin.indexes.policy import Format
from abi_pin.indexes.settings import Settings


def with_refusals(files: list[IndexFile], settings: Settings) -> list[IndexFile]:
    if settings.policy.hashes:
        files = [_by_hash(file, settings.policy.hashes.get(file.name, ())) for file in files]
    if not settings.policy.formats and not settings.policy.cutoffs:
        return files
    return [
        file._replace(forbidden=file.forbidden or _by_format(file, settings) or _by_date(file, settings))
        for file in files
    ]


def _by_hash(file: IndexFile, allowed: Sequence[tuple[str, str]]) -> IndexFile:
    """A file of which the page states no such hash is checked when it is read."""
    if not allowed:
        return file
    algorithms = {algorithm for algorithm, _ in allowed}
    comparable = [pair for pair in file.hashes if pair[0] in algorithms]
    if comparable and not set(comparable) & set(allowed):
        return file._replace(forbidden="its hash is not among those in the requirements file")
    return file._replace(hashes=tuple(comparable)) if comparable else file


def _by_format(file: IndexFile, settings: Settings) -> str | None:
    only = settings.policy.format_of(file.name)
    if only is Format.WHEEL and not file.is_wheel:
        setting = "pip's setting only-binary" if settings.tool == "pip" else "uv's no-build or only-binary"
        return f"it must be built, and {setting} forbids that"
    if only is Format.SDIST and file.is_wheel:
        return f"it is a wheel, and {settings.tool}'s setting no-binary forbids those"
    return None


def _by_date(file: IndexFile, settings: Settings) -> str | None:
    cutoff = settings.policy.cutoff_of(file.name, file.index_url or "")
    # pip exempts the files on this machine, and uv those of find-links places.
    is_exempt = not is_remote(file.url) if settings.tool == "pip" else file.index_url is None
    if cutoff is None or is_exempt:
        return None
    from abi_pin.indexes.dates import upload_time

    setting = "pip's setting uploaded-prior-to" if settings.tool == "pip" else "uv's setting exclude-newer"
    uploaded = upload_time(file.uploaded)
    if uploaded is None and settings.tool == "pip":
        raise InputError(f"cannot honour {setting}: {printable(file.page)} states no upload times")
    if uploaded is None:
        return f"its index states no upload time, which {setting} needs"
    return f"it was uploaded at {file.uploaded}, too late for {setting}" if uploaded >= cutoff else None
