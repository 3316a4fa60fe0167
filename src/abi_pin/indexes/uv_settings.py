"""Where uv would look for packages, how it would connect, and what it would take.

https://docs.astral.sh/uv/reference/settings/
https://docs.astral.sh/uv/concepts/indexes/
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.formats.requirements import applicable
from abi_pin.indexes import dates, uv_files
from abi_pin.indexes.addresses import is_remote, split_login
from abi_pin.indexes.places import default_index, identity
from abi_pin.indexes.policy import ALL, Format, Policy, Prereleases, Stated, assign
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
from abi_pin.indexes.uv_files import Table, is_on

_E = TypeVar("_E", bound=Enum)
_UNSUPPORTED = (
    HASHES,
    Unsupported("target", ELSEWHERE, "install"),
    Unsupported("prefix", ELSEWHERE, "install"),
    Unsupported("python-version", OTHER_MACHINE),
    Unsupported("python-platform", OTHER_MACHINE),
    Unsupported("no-deps", NO_DEPENDENCIES),
    Unsupported("dependency-metadata", "a package is judged by its own metadata"),
    Unsupported("torch-backend", "only uv knows which index that means; give it as --index-url", "indexes"),
)
_WITH_VARIABLES = (
    *("exclude-newer", "index-strategy", "keyring-provider", "no-binary", "no-build", "no-sources"),
    *("offline", "prerelease", "require-hashes", "resolution", "torch-backend"),
)
_OF_PLACEMENT = ("cache-dir", "no-cache", "link-mode", "compile-bytecode", "break-system-packages")


class _Index(NamedTuple):
    url: str
    name: str | None = None
    is_default: bool = False
    is_explicit: bool = False
    table: Table = Table(Path(), {})


class _Layers:
    """The variables, then each file's `[pip]` table, then each file's top level. The first wins."""

    def __init__(self, files: Sequence[Table]) -> None:
        self.files = files
        self.tables = [*(each.table("pip") for each in files), *files]

    def text(self, key: str) -> str | None:
        if key in _WITH_VARIABLES and (value := os.environ.get(_variable(key))):
            return value
        for table in self.tables:
            if key in table.values:
                return str(table.values[key])
        return None

    def is_on(self, key: str) -> bool:
        if key in _WITH_VARIABLES and os.environ.get(_variable(key)):
            return is_on(_variable(key))
        return any(table.values[key] is True for table in self._stating(key)[:1])

    def is_set(self, key: str) -> bool:
        return (self.text(key) or "").lower() not in ("", "[]", "false", "0", "no", "off")

    def texts(self, key: str) -> list[tuple[Table, str]]:
        return [(table, each) for table in self.tables for each in table.items(key, str)]

    def _stating(self, key: str) -> list[Table]:
        return [table for table in self.tables if key in table.values]


def is_configured() -> bool:
    return any(name.startswith("UV_") for name in os.environ) or bool(uv_files.configuration())


def read_uv_settings(environment: Environment, folders: Sequence[str] = ()) -> Settings:
    layers = _Layers(uv_files.configuration())
    leading = list(_named_in("UV_INDEX", layers))
    indexes = _distinct([*leading, *_other_indexes(layers)])
    default = next((each for each in indexes if each.is_default), None)
    ordinary = [each for each in indexes if not each.is_default and not each.is_explicit]
    links = [
        *_words("UV_FIND_LINKS", ","),
        *(table.place(each) for table, each in layers.texts("find-links")),
    ]
    insecure = [*_words("UV_INSECURE_HOST"), *(host for _, host in layers.texts("allow-insecure-host"))]
    proxies = _proxies(layers, indexes, default)
    return Settings(
        tool="uv",
        index_url=default and ("" if default.is_explicit else default.url),
        leading_index_urls=tuple(each.url for each in ordinary if each in leading),
        extra_index_urls=tuple(each.url for each in ordinary if each not in leading),
        index_rules={_bare(each.url): _rules(each.table) for each in (*indexes, *proxies.values())},
        proxies={upstream: proxy.url for upstream, proxy in proxies.items()},
        sole_indexes={} if layers.is_on("no-sources") else _sole_indexes(indexes, environment, folders),
        strategy=_choice(Strategy, "index-strategy", layers.text("index-strategy") or "first-index"),
        find_links=tuple(links),
        no_index=layers.is_on("no-index"),
        offline=layers.is_on("offline"),
        cert=_existing("SSL_CERT_FILE"),
        client_cert=_existing("SSL_CLIENT_CERT"),
        proxy=layers.text("https-proxy") or layers.text("http-proxy"),
        trusted_hosts=tuple(host.lower().rpartition("://")[2].rstrip("/") for host in insecure),
        timeout=_number("UV_HTTP_TIMEOUT", 30) or 30,
        retries=_number("UV_HTTP_RETRIES", 3),
        keyring=layers.text("keyring-provider") == "subprocess",
        prefix=environment.prefix,
        policy=_policy(layers, indexes, proxies),
        unsupported=tuple(_unsupported(layers)),
    )


def index_named(url: str, folder: str) -> str | None:
    """What the project in `folder` calls the index at `url`, which has no login."""
    declared = _declared(list(uv_files.projects(folder)))
    return next((each.name for each in declared if _bare(each.url).rstrip("/") == url.rstrip("/")), None)


def placement_variables() -> dict[str, str]:
    """The settings that say how files are put in place, and not which, for a uv that reads no file."""
    layers = _Layers(uv_files.configuration())
    stated = {_variable(key): os.environ.get(_variable(key)) or layers.text(key) for key in _OF_PLACEMENT}
    return {
        name: value.lower() if value in ("True", "False") else value
        for name, value in stated.items()
        if value
    }


def _other_indexes(layers: _Layers) -> Iterator[_Index]:
    """After those of `UV_INDEX`, in the order in which uv asks them."""
    for index in _named_in("UV_DEFAULT_INDEX", layers):
        yield index._replace(is_default=True)
    yield from map(_Index, _words("UV_EXTRA_INDEX_URL"))
    for url in _words("UV_INDEX_URL"):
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


def _proxies(layers: _Layers, indexes: Sequence[_Index], default: _Index | None) -> dict[str, _Index]:
    """Return each proxy by the identity of the index that it stands for. The first for an index counts."""
    stated = [(proxy.table.get("proxy-for", str), proxy) for proxy in _declared(layers.tables, "proxy-index")]
    for proxy in reversed(list(_named_in("UV_PROXY_INDEX", layers))):
        stated.insert(0, (os.environ.get(_variable(f"proxy-index-{proxy.name}-proxy-for")), proxy))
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


def _named_in(variable: str, layers: _Layers) -> Iterator[_Index]:
    """Each word is a URL, `NAME=URL`, or the name of an index in a file."""
    declared = {each.name: each for each in reversed(list(_declared(layers.tables)))}
    for word in _words(variable):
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
        if index.name is None or all(index.name != each.name for each in found):
            found.append(index)
    return found


def _with_login(url: str, name: str | None) -> str:
    if name is None or not is_remote(url):
        return url
    login = [os.environ.get(_variable(f"index-{name}-{part}"), "") for part in ("username", "password")]
    if not any(login):
        return url
    parts = urlsplit(_bare(url))
    return parts._replace(netloc=f"{quote(login[0], '')}:{quote(login[1], '')}@{parts.netloc}").geturl()


def _bare(url: str) -> str:
    return split_login(url)[0] if is_remote(url) else url


def _rules(index: Table) -> IndexRules:
    return IndexRules(
        index.get("format", str) == "flat",
        tuple(index.items("ignore-error-codes", int)),
        index.get("authenticate", str) or "auto",
    )


def _sole_indexes(
    indexes: Sequence[_Index], environment: Environment, folders: Sequence[str]
) -> dict[str, str | None]:
    """`[tool.uv.sources]`. No index is asked for a package from git, a path, or an extra's own index."""
    projects = [table for folder in (*folders, None) for table in uv_files.projects(folder)]
    by_name = {
        each.name: each.url
        for each in reversed(
            [*(each for each in indexes if not each.table.values), *_declared(projects), *indexes]
        )
        if each.name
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
                is_conditional = "extra" in values or "group" in values
                found[normalize(name)] = (
                    None if is_conditional else by_name.get(source.get("index", str) or "")
                )
                if not is_conditional:
                    break
    return found


def _policy(layers: _Layers, indexes: Sequence[_Index], proxies: Mapping[str, _Index]) -> Policy:
    return Policy(
        formats=_formats(layers),
        prereleases=_prereleases(layers),
        cutoffs=_cutoffs(layers, indexes, proxies),
        constraint_files=tuple(_words("UV_CONSTRAINT")),
        override_files=tuple(_words("UV_OVERRIDE")),
        exclude_files=tuple(_words("UV_EXCLUDE")),
        build_constraint_files=tuple(_words("UV_BUILD_CONSTRAINT")),
        build_constraints=_stated(layers, "build-constraint-dependencies"),
        constraints=_stated(layers, "constraint-dependencies"),
        overrides=_stated(layers, "override-dependencies"),
        excludes=_stated(layers, "exclude-dependencies"),
    )


def _stated(layers: _Layers, key: str) -> tuple[Stated, ...]:
    """uv reads these from `pyproject.toml` even beside a `uv.toml`."""
    tables = {table.path: table for table in (*layers.files, *uv_files.projects()[-1:])}
    if is_on("UV_NO_CONFIG") or os.environ.get("UV_CONFIG_FILE"):
        tables = {table.path: table for table in layers.files}
    return tuple(
        Stated(f"{key} in {path}", line) for path, table in tables.items() for line in table.items(key, str)
    )


def _formats(layers: _Layers) -> dict[str, Format]:
    """At the top level `no-binary` is true or false, and under `[pip]` it is a list."""
    rules: list[tuple[str, Format]] = []
    for key, kind in (("no-binary", Format.SDIST), ("no-build", Format.WHEEL)):
        names = [*_words(_variable(f"{key}-package")), *(each for _, each in layers.texts(f"{key}-package"))]
        if layers.is_on(key):
            names.insert(0, ALL)
        for table in layers.tables:
            if not isinstance(table.values.get(kind.value), bool):
                names += table.items(kind.value, str)
        rules += [(name, kind) for name in assign({}, " ".join(sorted(names, key=ALL.__ne__)), kind)]
    return dict(rules)


def _prereleases(layers: _Layers) -> dict[str, Prereleases]:
    stated = {**_by_package(layers, "prerelease-package"), ALL: layers.text("prerelease") or "if-necessary"}
    return {
        name: _choice(Prereleases, "prerelease", mode.removesuffix("-or-explicit"))
        for name, mode in stated.items()
    }


def _cutoffs(
    layers: _Layers, indexes: Sequence[_Index], proxies: Mapping[str, _Index]
) -> dict[str, float | None]:
    stated = _by_package(layers, "exclude-newer-package")
    for index in indexes:
        if "exclude-newer" in index.table.values:
            asked = proxies.get(identity(index.url), index)
            stated[_bare(asked.url)] = str(index.table.values["exclude-newer"])
    stated[ALL] = layers.text("exclude-newer") or "false"
    found: dict[str, float | None] = dict.fromkeys(stated)
    for key, text in stated.items():
        if text.lower() != "false":
            found[key] = dates.cutoff(text, "uv's setting exclude-newer", includes_day=True)
    return found


def _by_package(layers: _Layers, key: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for table in reversed(layers.tables):
        found |= {normalize(name): str(value) for name, value in table.table(key).values.items()}
    return found


def _unsupported(layers: _Layers) -> Iterator[Unsupported]:
    yield from (each for each in _UNSUPPORTED if layers.is_set(each.setting))
    if layers.text("resolution") not in (None, "highest"):
        yield Unsupported("resolution", "abi-pin takes the newest release that fits")


def _choice(kind: type[_E], key: str, text: str) -> _E:
    try:
        return kind(text)
    except ValueError:
        raise InputError(f"uv's setting {key} cannot be {text!r}") from None


def _variable(key: str) -> str:
    return "UV_" + re.sub(r"[^A-Z0-9]", "_", key.upper())


def _words(variable: str, separator: str | None = None) -> list[str]:
    return [word for word in os.environ.get(variable, "").split(separator) if word]


def _existing(variable: str) -> str | None:
    """uv passes over a file that is not there."""
    path = os.environ.get(variable, "")
    return path if os.path.exists(path) else None


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise InputError(f"{variable} must be a whole number, not {text!r}")
    return int(text)
