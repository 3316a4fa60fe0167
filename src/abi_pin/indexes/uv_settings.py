"""Where uv would look for packages, how it would connect, and what it would take.

https://docs.astral.sh/uv/reference/settings/
https://docs.astral.sh/uv/concepts/indexes/
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.formats.declarations import condition_of
from abi_pin.formats.requirements import applicable
from abi_pin.indexes import uv_files
from abi_pin.indexes.addresses import is_remote, split_login
from abi_pin.indexes.places import default_index, identity
from abi_pin.indexes.settings import (
    ELSEWHERE,
    HASHES,
    NO_DEPENDENCIES,
    OTHER_MACHINE,
    IndexRules,
    Settings,
    Strategy,
    Unsupported,
)
from abi_pin.indexes.uv_files import Layers, Table, choice, is_on, variable_for, words
from abi_pin.indexes.uv_policy import read_policy

_UNSUPPORTED = (
    HASHES,
    Unsupported("target", ELSEWHERE, "install"),
    Unsupported("prefix", ELSEWHERE, "install"),
    Unsupported("python-version", OTHER_MACHINE),
    Unsupported("python-platform", OTHER_MACHINE),
    Unsupported("no-deps", NO_DEPENDENCIES),
    Unsupported("torch-backend", "only uv knows which index that means; give it as --index-url", "indexes"),
)
_OF_PLACEMENT = ("cache-dir", "no-cache", "link-mode", "compile-bytecode", "break-system-packages")


class _Index(NamedTuple):
    url: str
    name: str | None = None
    is_default: bool = False
    is_explicit: bool = False
    table: Table = Table(Path(), {})


def is_configured() -> bool:
    return any(name.startswith("UV_") for name in os.environ) or bool(uv_files.configuration())


def read_uv_settings(
    environment: Environment,
    folders: Sequence[str] = (),
    *,
    inside: str | None = None,
    chosen: Collection[str] | None = None,
    locks: bool = False,
) -> Settings:
    """`folders` are projects to be built. `chosen` has labels such as `extra cpu`, where those are known.

    A uv that `locks` takes constraints and overrides from the workspace's `pyproject.toml` alone. `uv pip`
    takes them from its configuration, where a `uv.toml` silences that file.
    """
    layers = Layers(uv_files.configuration(inside))
    with_lists = uv_files.projects(inside)[-1:] if locks else layers.files
    projects = [table for folder in (*folders, inside) for table in uv_files.projects(folder)]
    leading = list(_named_in("UV_INDEX", layers))
    indexes = _distinct([*leading, *_other_indexes(layers)])
    default = next((index for index in indexes if index.is_default), None)
    ordinary = [index for index in indexes if not index.is_default and not index.is_explicit]
    links = [table.place(link) for table, link in layers.texts("find-links")]
    proxies = _proxies(layers, indexes, default)
    has_sources = not layers.is_on("no-sources")
    return Settings(
        tool="uv",
        index_url=default and ("" if default.is_explicit else default.url),
        leading_index_urls=tuple(index.url for index in ordinary if index in leading),
        extra_index_urls=tuple(index.url for index in ordinary if index not in leading),
        index_rules={_bare(index.url): _rules(index.table) for index in (*indexes, *proxies.values())},
        proxies={upstream: proxy.url for upstream, proxy in proxies.items()},
        sole_indexes=_sole_indexes(indexes, environment, projects, chosen) if has_sources else {},
        strategy=choice(Strategy, "index-strategy", layers.text("index-strategy") or "first-index"),
        find_links=(*words("UV_FIND_LINKS", ","), *links),
        no_index=layers.is_on("no-index"),
        offline=layers.is_on("offline"),
        cert=_existing("SSL_CERT_FILE"),
        client_cert=_existing("SSL_CLIENT_CERT"),
        proxy=layers.text("https-proxy") or layers.text("http-proxy"),
        trusted_hosts=_trusted_hosts(layers),
        timeout=_number("UV_HTTP_TIMEOUT", 30) or 30,
        retries=_number("UV_HTTP_RETRIES", 3),
        keyring=layers.text("keyring-provider") == "subprocess",
        prefix=environment.prefix,
        policy=read_policy(layers, with_lists, _own_cutoffs(indexes, proxies)),
        unsupported=tuple(_unsupported(layers)),
    )


def index_named(url: str, folder: str) -> str | None:
    """What the project in `folder` calls the index at `url`, which has no login."""
    declared = _declared(list(uv_files.projects(folder)))
    return next((index.name for index in declared if _bare(index.url).rstrip("/") == url.rstrip("/")), None)


def placement_variables() -> dict[str, str]:
    """The settings that say how files are put in place, and not which, for a uv that reads no file."""
    layers = Layers(uv_files.configuration())
    stated = {
        variable_for(key): os.environ.get(variable_for(key)) or layers.text(key) for key in _OF_PLACEMENT
    }
    return {
        name: value.lower() if value in ("True", "False") else value
        for name, value in stated.items()
        if value
    }


def _trusted_hosts(layers: Layers) -> tuple[str, ...]:
    stated = [*words("UV_INSECURE_HOST"), *(host for _, host in layers.texts("allow-insecure-host"))]
    return tuple(host.lower().rpartition("://")[2].rstrip("/") for host in stated)


def _other_indexes(layers: Layers) -> Iterator[_Index]:
    """After those of `UV_INDEX`, in the order in which uv asks them."""
    for index in _named_in("UV_DEFAULT_INDEX", layers):
        yield index._replace(is_default=True)
    yield from map(_Index, words("UV_EXTRA_INDEX_URL"))
    for url in words("UV_INDEX_URL"):
        yield _Index(url, is_default=True)
    yield from _declared(layers.tables)
    for table, url in layers.texts("extra-index-url"):
        yield _Index(table.place(url))
    for table in layers.tables:
        if stated := table.get("index-url", str):
            yield _Index(table.place(stated), is_default=True)


def _declared(tables: Sequence[Table], key: str = "index") -> Iterator[_Index]:
    for table in tables:
        for values in table.items(key, dict):
            entry = Table(table.path, values)
            name, url = entry.get("name", str), entry.get("url", str)
            if not url:
                raise table.invalid(key)
            is_default, is_explicit = bool(entry.get("default", bool)), bool(entry.get("explicit", bool))
            yield _Index(_with_login(table.place(url), name), name, is_default, is_explicit, entry)


def _proxies(layers: Layers, indexes: Sequence[_Index], default: _Index | None) -> dict[str, _Index]:
    """Return each proxy by the identity of the index that it stands for. The first for an index counts."""
    stated = [(proxy.table.get("proxy-for", str), proxy) for proxy in _declared(layers.tables, "proxy-index")]
    for proxy in reversed(list(_named_in("UV_PROXY_INDEX", layers))):
        stated.insert(0, (os.environ.get(variable_for(f"proxy-index-{proxy.name}-proxy-for")), proxy))
    if default and is_on("UV_DEFAULT_INDEX_IS_PROXY"):
        stated.insert(0, (default_index(), default))
    by_name = {index.name: index.url for index in indexes if index.name}
    found: dict[str, _Index] = {}
    for upstream, proxy in stated:
        url = by_name.get(upstream or "", upstream or "")
        if not is_remote(url):
            raise InputError(f"uv's proxy index {proxy.name} needs a proxy-for that names an index")
        found.setdefault(identity(url), proxy)
    return found


def _named_in(variable: str, layers: Layers) -> Iterator[_Index]:
    """Each word is a URL, `NAME=URL`, or the name of an index in a file."""
    declared = {index.name: index for index in reversed(list(_declared(layers.tables)))}
    for word in words(variable):
        if named := re.fullmatch(r"([\w.-]+)=(.+)", word):
            yield _Index(_with_login(named[2], named[1]), named[1])
        elif word in declared and not os.path.exists(word):
            yield declared[word]._replace(is_default=False, is_explicit=False)
        else:
            yield _Index(word)


def _distinct(indexes: Sequence[_Index]) -> list[_Index]:
    """Of two with one name, the first counts."""
    found: list[_Index] = []
    for index in indexes:
        if index.name is None or all(index.name != other.name for other in found):
            found.append(index)
    return found


def _with_login(url: str, name: str | None) -> str:
    if name is None or not is_remote(url):
        return url
    login = [os.environ.get(variable_for(f"index-{name}-{part}"), "") for part in ("username", "password")]
    if not any(login):
        return url
    parts = urlsplit(_bare(url))
    return parts._replace(netloc=f"{quote(login[0], '')}:{quote(login[1], '')}@{parts.netloc}").geturl()


def _bare(url: str) -> str:
    return split_login(url)[0] if is_remote(url) else url


def _rules(index: Table) -> IndexRules:
    return IndexRules(
        index.get("format", str) == "flat",
        tuple(index.items("ignore-error-codes", int)) if "ignore-error-codes" in index.values else None,
        index.get("authenticate", str) or "auto",
    )


def _sole_indexes(
    indexes: Sequence[_Index],
    environment: Environment,
    projects: Sequence[Table],
    chosen: Collection[str] | None,
) -> dict[str, str | None]:
    """`[tool.uv.sources]`. No index is asked for a package from git, a path, or an extra's own index."""
    by_name = {
        index.name: index.url
        for index in reversed(
            [*(index for index in indexes if not index.table.values), *_declared(projects), *indexes]
        )
        if index.name
    }
    found: dict[str, str | None] = {}
    for project in reversed(projects):
        sources = project.table("sources")
        for name, stated in sources.values.items():
            for values in [stated] if isinstance(stated, dict) else sources.items(name, dict):
                source = Table(project.path, values)
                marker = source.get("marker", str)
                if marker and not applicable([f"{name}; {marker}"], environment.platform):
                    continue
                condition = condition_of(values)
                if condition and chosen is None:
                    found[normalize(name)] = None
                elif not condition or condition in (chosen or ()):
                    found[normalize(name)] = by_name.get(source.get("index", str) or "")
                    break
    return found


def _own_cutoffs(indexes: Sequence[_Index], proxies: Mapping[str, _Index]) -> dict[str, str]:
    found = {}
    for index in indexes:
        if "exclude-newer" in index.table.values:
            asked = proxies.get(identity(index.url), index)
            found[_bare(asked.url)] = str(index.table.values["exclude-newer"])
    return found


def _unsupported(layers: Layers) -> Iterator[Unsupported]:
    yield from (setting for setting in _UNSUPPORTED if layers.is_set(setting.setting))
    if layers.text("resolution") not in (None, "highest"):
        yield Unsupported("resolution", "abi-pin takes the newest release that fits")


def _existing(variable: str) -> str | None:
    """uv passes over a file that is not there."""
    path = os.environ.get(variable, "")
    return path if os.path.exists(path) else None


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise InputError(f"{variable} must be a whole number, not {text!r}")
    return int(text)
