"""What the user's installer is configured to do, in the same terms whether it is pip or uv."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Literal, NamedTuple

from abi_pin.indexes.policy import Policy


class Strategy(Enum):
    """How several indexes are searched. The values are uv's, and pip's way is the last."""

    FIRST_INDEX = "first-index"
    FIRST_MATCH = "unsafe-first-match"
    BEST_MATCH = "unsafe-best-match"


class IndexRules(NamedTuple):
    """What uv lets one index have of its own."""

    is_flat: bool = False
    ignored_statuses: tuple[int, ...] | None = None
    """Those that mean that it lacks a project, where the user has stated them."""
    authenticate: str = "auto"
    """With `always` no request goes without a password, and with `never` none has a login."""


class Unsupported(NamedTuple):
    """A setting that abi-pin cannot honour."""

    setting: str
    why: str
    stops: Literal["resolve", "install", "unpinned", "indexes"] = "resolve"
    """Every run; one that installs; one that does more than write a pin file; one that names no index."""


class Settings(NamedTuple):
    """The defaults are pip's. URLs may hold credentials, so this is never printed."""

    index_url: str | None = None
    """None stands for PyPI, and an empty text for no index."""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    timeout: float = 15
    retries: int = 5
    tool: Literal["pip", "uv"] = "pip"
    strategy: Strategy = Strategy.BEST_MATCH
    leading_index_urls: tuple[str, ...] = ()
    """uv asks these even before the extra indexes of the command line."""
    index_rules: Mapping[str, IndexRules] = {}
    sole_indexes: Mapping[str, str | None] = {}
    """By package, the only index that may be asked for it. None: no index may be."""
    proxies: Mapping[str, str] = {}
    """By the identity of an index, the one that is asked in its place."""
    offline: bool = False
    keyring: bool = True
    prefix: str | None = None
    """The environment, which may have a `keyring` command of its own."""
    policy: Policy = Policy()
    unsupported: tuple[Unsupported, ...] = ()

    def __repr__(self) -> str:
        return "Settings(...)"


HASHES = Unsupported(
    "require-hashes",
    "a request names no hashes. Write them with --pin FILE, and install that file",
    "unpinned",
)
ELSEWHERE = "it installs outside the environment that is checked"
OTHER_MACHINE = "it chooses files for another Python or machine"
NO_DEPENDENCIES = "a package is judged together with what it requires"
