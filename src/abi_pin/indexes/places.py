"""The places that one run names, and the indexes that they make together with the user's settings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from abi_pin.core.errors import ExternalError
from abi_pin.indexes.addresses import local_path, printable
from abi_pin.indexes.settings import Settings

PYPI = ""
"""Stands for the default index until it is asked, since finding its address takes an import."""


class Places(NamedTuple):
    """Where to look, beyond what the installer's own configuration says."""

    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    find_links: Sequence[str] = ()
    no_index: bool = False
    skipped: Sequence[str] = ()
    """The indexes and find-links places to leave out."""

    def options(self) -> Iterator[tuple[str, ...]]:
        """Yield each as it is written on a command line."""
        if self.index_url:
            yield "--index-url", self.index_url
        yield from (("--extra-index-url", url) for url in self.extra_index_urls)
        yield from (("--find-links", link) for link in self.find_links)
        if self.no_index:
            yield ("--no-index",)
        yield from (("--skip-index", url) for url in self.skipped)

    def indexes(self, settings: Settings) -> list[str]:
        """Return the indexes in the order in which the installer asks them."""
        if self.no_index or settings.no_index:
            return []
        main = self.index_url or settings.index_url
        default = [PYPI] if main is None else [main] if main else []
        if settings.tool == "uv":
            urls = [
                *settings.leading_index_urls,
                *self.extra_index_urls,
                *settings.extra_index_urls,
                *default,
            ]
        else:
            urls = [*default, *settings.extra_index_urls, *self.extra_index_urls]
        return self.unskipped(routed(url, settings) for url in urls)

    def links(self, settings: Settings) -> list[str]:
        return self.unskipped((*self.find_links, *settings.find_links))

    def sole_indexes(self, settings: Settings) -> dict[str, str | None]:
        """Return those of the settings as they are asked. No other index takes the place of a skipped one."""
        found: dict[str, str | None] = {}
        if self.no_index or settings.no_index:
            return found
        for name, url in settings.sole_indexes.items():
            found[name] = next(iter(self.unskipped([routed(url, settings)])), None) if url else None
        return found

    def unskipped(self, places: Iterable[str]) -> list[str]:
        skipped = set(map(identity, self.skipped))
        return [place for place in places if not skipped or identity(place) not in skipped]


class UnreadablePlace(ExternalError):
    """One of several places cannot be read. It may hold the name, so no other may supply that."""

    def __init__(self, place: str, name: str, cause: ExternalError) -> None:
        self.option = ("--skip-index", identity(place))
        self.cause = cause
        problem = f"{cause}. That place may hold {name}, so {name} is not taken from another"
        super().__init__(problem, fix=f"add --skip-index {identity(place)}")


def identity(place: str) -> str:
    """Return what is the same however a place is written. It holds no secret."""
    return local_path(place or default_index()) or printable(place or default_index()).rstrip("/")


def routed(index_url: str, settings: Settings) -> str:
    """Return the proxy that uv asks in place of this index, or else the index."""
    return settings.proxies.get(identity(index_url), index_url) if settings.proxies else index_url


def default_index() -> str:
    """PyPI, as the PyPA's own library states it: an environment need not have a pip to ask."""
    from urllib.parse import urljoin

    from distlib.index import DEFAULT_INDEX

    return urljoin(DEFAULT_INDEX, "/simple/")
