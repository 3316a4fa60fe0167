"""Where pip would look for packages, how it would connect, and what it would take.

https://pip.pypa.io/en/stable/topics/configuration/
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from abi_pin.core.errors import InputError
from abi_pin.core.files import LARGEST_SETTINGS, read_text
from abi_pin.formats import guard_file, guard_marks
from abi_pin.indexes.policy import ALL, BuildSettings, Format, Policy, Prereleases, assign, config_in
from abi_pin.indexes.settings import ELSEWHERE, HASHES, NO_DEPENDENCIES, OTHER_MACHINE, Settings, Unsupported

__all__ = ["Settings", "read_settings", "with_policy_option"]

_FALSE = ("n", "no", "f", "false", "off", "0")
_TRUE = ("y", "yes", "t", "true", "on", "1")
_UNSUPPORTED = (
    HASHES,
    *(Unsupported(key, ELSEWHERE, "install") for key in ("target", "prefix", "root", "user", "python")),
    *(Unsupported(key, OTHER_MACHINE) for key in ("platform", "python-version", "implementation", "abi")),
    *(
        Unsupported(key, "it installs packages that were not checked", "install")
        for key in ("requirement", "editable", "group", "requirements-from-script")
    ),
    Unsupported("dry-run", "pip would install nothing", "install"),
    Unsupported("no-deps", NO_DEPENDENCIES),
    Unsupported("only-deps", NO_DEPENDENCIES),
)


def read_settings(prefix: str | None = None) -> Settings:
    """What `pip install` would use in the environment at `prefix`, but for its guard."""
    layers = _layers(prefix, _unguarding(prefix))
    values = {key: value for layer in layers for key, value in layer.items()}
    config = config_in(values.get("config-settings", "").splitlines())
    policy = Policy(
        constraint_files=guard_file.others(values.get("constraint", "").split()),
        build_constraint_files=tuple(values.get("build-constraint", "").split()),
        builds={ALL: BuildSettings(config)} if config else {},
    )
    for layer in layers:  # Unlike any other list, those of `only-binary` and its like add up.
        for key, value in layer.items():
            policy = with_policy_option(policy, key, value)
    cert, client_cert = (
        os.path.expanduser(values[key]) if key in values else None for key in ("cert", "client-cert")
    )
    return Settings(
        index_url=values.get("index-url"),
        extra_index_urls=tuple(values.get("extra-index-url", "").split()),
        find_links=tuple(values.get("find-links", "").split()),
        no_index=_truth(values, "no-index"),
        cert=cert,
        client_cert=client_cert,
        proxy=values.get("proxy"),
        trusted_hosts=tuple(values.get("trusted-host", "").lower().split()),
        timeout=_number(values, "timeout", Settings().timeout, least=0.001),
        retries=int(_number(values, "retries", Settings().retries, least=0)),
        keyring=_uses_keyring(values),
        prefix=prefix,
        policy=policy,
        unsupported=tuple(
            setting for setting in _UNSUPPORTED if values.get(setting.setting, "no").lower() not in _FALSE
        ),
    )


def heeded_constraints(prefix: str) -> list[str]:
    """Return the constraint files that pip would really read."""
    return _constraints(_layers(prefix, str))


def configured_constraints(prefix: str) -> list[str]:
    """Return those that its files name, and that a guard's setting takes the place of."""
    return _constraints(_layers(prefix, _unguarding(prefix))[:-1])


def _unguarding(prefix: str | None) -> Callable[[str], str]:
    with suppress(InputError):  # `guard` and `doctor` report that.
        if prefix and (guard := guard_file.GuardFile.read(guard_file.path_in(prefix))):
            return partial(guard_marks.without_pips, inherited=guard.inherited)
    return guard_marks.without_pips


def _constraints(layers: list[dict[str, str]]) -> list[str]:
    return next((layer["constraint"].split() for layer in reversed(layers) if "constraint" in layer), [])


def with_policy_option(policy: Policy, key: str, value: str) -> Policy:
    """`policy` after one of pip's options. Most have no bearing on it."""
    if key in ("only-binary", "no-binary"):
        return policy._replace(formats=assign(policy.formats, value, Format(key)))
    if key == "prefer-binary":
        return policy._replace(prefer_binary=_truth({key: value}, key))
    if key == "pre":
        mode = Prereleases.ALLOW if _truth({key: value}, key) else Prereleases.STANDARD
        return policy._replace(prereleases={**policy.prereleases, ALL: mode})
    if key in ("all-releases", "only-final"):
        mode = Prereleases.ALLOW if key == "all-releases" else Prereleases.DISALLOW
        return policy._replace(prereleases=assign(policy.prereleases, value, mode))
    if key == "uploaded-prior-to":
        from abi_pin.indexes.dates import cutoff

        return policy._replace(cutoffs={ALL: cutoff(value, f"pip's setting {key}", includes_day=False)})
    return policy


def _uses_keyring(values: dict[str, str]) -> bool:
    provider = values.get("keyring-provider", "auto")
    return not _truth(values, "no-input") if provider == "auto" else provider != "disabled"


def _layers(prefix: str | None, edit: Callable[[str], str]) -> list[dict[str, str]]:
    """`[install]` overrides `[global]` whichever files they are in, and variables override both."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in filter(os.path.isfile, _files(prefix)):
        for name, options in _read(path, edit).items():
            sections.get(name, {}).update(options)
    variables = {_key(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    layers = (*sections.values(), variables)
    return [{key: value.strip() for key, value in layer.items() if value.strip()} for layer in layers]


def _files(prefix: str | None) -> list[str]:
    """Lowest priority first."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    own = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    user = [os.path.expanduser("~/.pip/pip.conf"), os.path.join(own, "pip", "pip.conf")]
    system = [*(os.path.join(folder, "pip", "pip.conf") for folder in shared), "/etc/pip.conf"]
    if os.name == "nt":
        folders = ("%PROGRAMDATA%", "%USERPROFILE%", "%APPDATA%")
        everyones, *user = (os.path.expandvars(f"{folder}/pip/pip.ini") for folder in folders)
        system = [everyones]
    own_file = [os.path.join(prefix, file_in(prefix))] if prefix else []
    return [*system, *([] if os.path.exists(named) else user), *own_file, named]


def file_in(prefix: str) -> str:
    """Return the name of an environment's own file."""
    is_windows = any(
        os.path.isfile(os.path.join(prefix, python)) for python in ("Scripts/python.exe", "python.exe")
    )
    return "pip.ini" if is_windows else "pip.conf"


def _read(path: str, edit: Callable[[str], str]) -> dict[str, dict[str, str]]:
    import configparser

    parser = configparser.RawConfigParser()
    try:
        parser.read_string(edit(read_text(path, LARGEST_SETTINGS)).removeprefix("\ufeff"))
    except configparser.Error as error:
        # The parser's message quotes the line, which may hold a password.
        raise InputError(f"pip's configuration file {path} is invalid ({type(error).__name__})") from None
    return {name: {_key(key): value for key, value in parser.items(name)} for name in parser.sections()}


def _key(name: str) -> str:
    key = name.lower().replace("_", "-").removeprefix("--")
    return {"default-timeout": "timeout", "pypi-url": "index-url", "no-dependencies": "no-deps"}.get(key, key)


def _truth(values: dict[str, str], key: str) -> bool:
    value = values.get(key, "no").lower()
    if value not in (*_TRUE, *_FALSE):
        raise InputError(f"pip's setting {key} must be true or false, not {value!r}")
    return value in _TRUE


def _number(values: dict[str, str], key: str, default: float, least: float) -> float:
    try:
        number = float(values.get(key, default))
    except ValueError:
        number = -1
    if not least <= number <= 1e6:
        raise InputError(f"pip's setting {key} must be a number of at least {least}, not {values[key]!r}")
    return number
