"""conda's and mamba's configuration, as far as it says where packages come from.

https://docs.conda.io/projects/conda/en/latest/user-guide/configuration/use-condarc.html
https://mamba.readthedocs.io/en/latest/user_guide/configuration.html
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from abi_pin.core import log
from abi_pin.core.errors import InputError
from abi_pin.core.files import LARGEST_SETTINGS, list_folder, read_text
from abi_pin.core.problems import Word
from abi_pin.indexes import extras

DEFAULTS = "defaults"
_LISTS = ("channels", "default_channels", "allowlist_channels", "denylist_channels")
_GROUPS = ("custom_multichannels", "mirrored_channels")
_OTHER_NAMES = {"channel": "channels", "whitelist_channels": "allowlist_channels"}


class Priority(Word):
    STRICT = "strict"
    FLEXIBLE = "flexible"
    DISABLED = "disabled"


class CondaSettings(NamedTuple):
    channels: Sequence[str] = ()
    channel_alias: str | None = None
    channel_priority: Priority = Priority.FLEXIBLE
    default_channels: Sequence[str] = ()
    custom_channels: Mapping[str, str] = {}
    custom_multichannels: Mapping[str, Sequence[str]] = {}
    mirrored_channels: Mapping[str, Sequence[str]] = {}
    allowlist_channels: Sequence[str] = ()
    denylist_channels: Sequence[str] = ()

    def places(self, channel: str) -> list[str]:
        """What a channel's name stands for. There is nothing for `defaults`, unless it is configured."""
        if channel in self.custom_multichannels:
            return list(map(self._place, self.custom_multichannels[channel]))
        if channel == DEFAULTS:
            return list(map(self._place, self.default_channels))
        return [self._place(channel)]

    def _place(self, channel: str) -> str:
        """A name stays a name where no setting moves it, and rattler knows where that is."""
        if "://" in channel or channel.startswith(("/", ".", "~")):
            return channel
        if mirrors := self.mirrored_channels.get(channel):
            return mirrors[0]
        # One for `team` also serves `team/label/dev`, unless that has its own.
        for name in sorted(self.custom_channels, key=len, reverse=True):
            if f"{channel}/".startswith(f"{name}/"):
                return f"{self.custom_channels[name].rstrip('/')}/{channel}"
        if self.channel_alias:
            return f"{self.channel_alias.rstrip('/')}/{channel}"
        return channel


def read_condarc(prefix: str | None = None, program: str | None = None) -> CondaSettings:
    """What `program` would go by in the environment at `prefix`. With none, what mamba would."""
    merged: dict[str, Any] = {}
    for path in _files(prefix or os.environ.get("CONDA_PREFIX"), program):
        _merge(merged, _read(path), path, program)
    _merge(merged, _variables(program), "the CONDA_* or MAMBA_* variables", program)
    channels = merged.get("channels", [])
    if "nodefaults" in channels:
        merged["channels"] = [channel for channel in channels if channel not in ("nodefaults", DEFAULTS)]
    return CondaSettings(**merged)


def variables_for_mamba() -> dict[str, str]:
    """mamba reads these under its own names only. It must look where `read_condarc` says to."""
    found = {}
    for key in ("CHANNEL_ALIAS", "CHANNEL_PRIORITY", "DEFAULT_CHANNELS"):
        if value := os.environ.get(f"MAMBA_{key}") or os.environ.get(f"CONDA_{key}"):
            found[f"MAMBA_{key}"] = value
    return found


def _is_conda(program: str | None) -> bool:
    return os.path.basename(program or "") == "conda"


def _files(prefix: str | None, program: str | None) -> list[str]:
    """The weakest first."""
    found = []
    for path in _search_path(prefix, program):
        if os.path.isdir(path):
            found += [
                os.path.join(path, name) for name in list_folder(path) if name.endswith((".yml", ".yaml"))
            ]
        elif os.path.isfile(path):
            found.append(path)
    return found


def _search_path(prefix: str | None, program: str | None) -> Iterator[str]:
    is_conda = _is_conda(program)
    variables = ["CONDARC"] if is_conda else ["CONDARC", "MAMBARC"]
    named = [os.path.expanduser(os.environ[name]) for name in variables if os.environ.get(name)]
    if named and not is_conda:  # conda reads these as well as the usual files, and mamba in their place.
        yield from named
        return
    user = os.path.expanduser("~")
    config = os.environ.get("XDG_CONFIG_HOME") or f"{user}/.config"

    def inside(folder: str | None, *, mambas: bool = True) -> Iterator[str]:
        if folder:
            yield from (f"{folder}/.condarc", f"{folder}/condarc", f"{folder}/condarc.d")
            if mambas and not is_conda:
                yield f"{folder}/.mambarc"

    for folder in ("/etc/conda", "/var/lib/conda", _root(program)):
        yield from inside(folder)
    for folder in (f"{config}/conda", f"{user}/.config/conda" if is_conda else None, f"{user}/.conda"):
        yield from inside(folder, mambas=False)
    yield f"{user}/.condarc"
    if not is_conda:
        for folder in (f"{config}/mamba", f"{user}/.mamba"):
            yield from (f"{folder}/.mambarc", f"{folder}/mambarc", f"{folder}/mambarc.d")
        yield f"{user}/.mambarc"
    yield from inside(prefix)
    yield from named


def _root(program: str | None) -> str | None:
    """The tool's base environment. conda and mamba lie in it, and micromamba lies anywhere."""
    name = os.path.basename(program or "")
    if name != "conda" and (root := os.environ.get("MAMBA_ROOT_PREFIX")):
        return root
    if program and name in ("conda", "mamba"):
        return os.path.dirname(os.path.dirname(os.path.realpath(program)))
    return os.environ.get("CONDA_ROOT")


def _read(path: str) -> Mapping[str, Any]:
    extras.require(f"reading {path}", "conda", "yaml")
    import yaml

    log.debug("reading %s", path)
    try:
        document = yaml.safe_load(read_text(path, LARGEST_SETTINGS)) or {}
    except (yaml.YAMLError, ValueError, RecursionError):
        # The parser's own message quotes the line, which may hold a token.
        raise InputError(f"{path} is not valid YAML") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a table of conda's settings")
    return {_OTHER_NAMES.get(str(key), str(key)): value for key, value in document.items()}


def _variables(program: str | None) -> Mapping[str, Any]:
    mambas = {} if _is_conda(program) else variables_for_mamba()
    found: dict[str, Any] = {}
    for key in (*_LISTS, "channel_alias", "channel_priority"):
        if value := mambas.get(f"MAMBA_{key.upper()}") or os.environ.get(f"CONDA_{key.upper()}"):
            found[key] = value.split(",") if key in _LISTS else value
    return found


def _merge(merged: dict[str, Any], stronger: Mapping[str, Any], where: str, program: str | None) -> None:
    """Lists are joined with the stronger first. conda joins tables too, where mamba takes the stronger."""
    for key in CondaSettings._fields:
        value = stronger.get(key)
        if value is None:
            continue
        earlier = merged.get(key, {}) if _is_conda(program) else {}
        try:
            if key in _LISTS:
                merged[key] = list(dict.fromkeys([*_texts(value), *merged.get(key, ())]))
            elif key in _GROUPS:
                merged[key] = earlier | {_text(name): _texts(value[name]) for name in value}
            elif key == "custom_channels":
                merged[key] = earlier | {_text(name): _text(value[name]) for name in value}
            elif key == "channel_priority":
                word = str(value).lower()
                merged[key] = Priority({"true": "flexible", "false": "disabled"}.get(word, word))
            else:
                merged[key] = _text(value)
        except (TypeError, ValueError):
            raise InputError(f"{key} in {where} has a value that conda does not take") from None


def _texts(value: object) -> list[str]:
    if not isinstance(value, list):
        raise TypeError
    return list(filter(None, map(_text, value)))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return os.path.expandvars(value.strip())
