"""All the downloads of one run: how much they may add up to, and the one bar that shows them."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.processes import Bar, Progress

MAX_DOWNLOAD = "10GB"
"""torch alone takes 3 GB with NVIDIA's libraries."""
MAX_DOWNLOAD_TO_PLAN = "2GB"
_REPORT_SECONDS = 1
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


class DownloadLimitError(AbiPinError):
    """The next file would take the run past its limit."""


def read_size(text: str, source: str) -> int:
    """Bytes, from `500MB`, `1.5G` or `2GiB`. `source` is the option, for the message."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if match is None:
        raise InputError(f"{source} takes a size such as 500MB or 4GB, not {text!r}")
    unit: int = (1024 if match[3] else 1000) ** _POWERS[match[2] or ""]
    return round(float(match[1]) * unit)


def size_in_words(size: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} bytes"


class Allowance:
    """The bytes of wheels and sdists that may still be fetched. A transfer is counted as it starts."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        self.spent = 0
        self._lock = threading.RLock()

    @classmethod
    def of(cls, max_download: str | int | None, default: str = MAX_DOWNLOAD) -> Allowance:
        """Return the one that the option gives, or else the variable."""
        if max_download is not None:
            return cls(read_size(str(max_download), "--max-download"))
        return cls(read_size(os.environ.get("ABI_PIN_MAX_DOWNLOAD") or default, "ABI_PIN_MAX_DOWNLOAD"))

    def require(self, size: int, what: str) -> None:
        if self.limit is None or self.spent + size <= self.limit:
            return
        earlier = f", after {size_in_words(self.spent)} of other files," if self.spent else ""
        raise DownloadLimitError(
            f"downloading {what} ({size_in_words(size)}){earlier} would pass the limit of "
            f"{size_in_words(self.limit)}. Raise it with --max-download SIZE or ABI_PIN_MAX_DOWNLOAD, "
            "or ask for exact versions. What was read so far is remembered"
        )

    def spend(self, size: int, what: str) -> None:
        with self._lock:
            self.require(size, what)
            self.spent += size


class Tally:
    """Counts the files and bytes of every transfer of a run, so that one bar goes on from where it was."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._lock = threading.RLock()
        self._shares: dict[str, Share] = {}
        self._reported = time.monotonic()
        self._is_shown = False

    def share(self, name: str, part: int | None = None) -> Share:
        """Return the file's, as a transfer of all of it begins, or of a `part` of so many bytes."""
        with self._lock:
            share = self._shares.setdefault(name, Share(self, None))
            if part is None:
                share.done = 0
            else:
                share.total = share.done + part
            return share

    @contextmanager
    def batch(self, sizes: Mapping[str, int | None]) -> Iterator[None]:
        """These files count towards the total from now on. On an error, their transfers end too."""
        shares = {name: Share(self, size) for name, size in sizes.items()}
        with self._lock:
            self._shares.update(shares)
            self._reported, self._is_shown = time.monotonic(), False
        try:
            yield
        except BaseException:
            for share in shares.values():
                share.is_abandoned = True
            raise
        finally:
            with self._lock:
                for name, share in shares.items():
                    if share.is_abandoned or not share.done:  # It may have proved to be in the cache.
                        del self._shares[name]
                if self._is_shown:
                    self._report(is_last=True)

    def tick(self) -> None:
        with self._lock:
            if time.monotonic() - self._reported >= _REPORT_SECONDS:
                self._reported, self._is_shown = time.monotonic(), True
                self._report(is_last=False)

    def _report(self, *, is_last: bool) -> None:
        shares = self._shares.values()
        done = sum(share.done for share in shares)
        total = sum(max(share.total or 0, share.done) for share in shares)
        finished = sum(share.done == share.total for share in shares)
        bar = Bar(
            f"Downloading: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB, {finished} of {len(shares)} files"
        )
        bar.fraction, bar.is_last = done / max(total, 1), is_last
        self._progress(bar)


class Share:
    """One file's part in the bar."""

    def __init__(self, tally: Tally, total: int | None) -> None:
        self._tally = tally
        self.total = total
        self.done = 0
        self.is_abandoned = False

    def add(self, count: int) -> None:
        if self.is_abandoned:
            raise AbiPinError("the download was stopped, since another one failed")
        self.done += count
        self._tally.tick()
