"""Requirements files as an installer's settings: those of `-r`, and those that its configuration names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress
from abi_pin.formats import requirements_file
from abi_pin.formats.requirements_file import Listed, Option, RequirementsFile, beside
from abi_pin.indexes.addresses import local_path, printable
from abi_pin.indexes.credentials import Credentials
from abi_pin.indexes.pip_settings import with_policy_option
from abi_pin.indexes.policy import Stated
from abi_pin.indexes.settings import HASHES, Settings

_POLICIES = ("only-binary", "no-binary", "prefer-binary", "pre", "all-releases", "only-final")


def read_requirements(
    addresses: Sequence[str], settings: Settings, progress: Progress
) -> tuple[RequirementsFile, Settings]:
    """The files of `-r`, by path or URL, and `settings` with their options and their constraints.

    Following the hashes is left to the caller.
    """
    found = _read(addresses, "the requirements file", settings, progress)
    return found, with_requirements(found, settings)


def with_requirements(found: RequirementsFile, settings: Settings) -> Settings:
    """`settings` with the options and the constraints of the files of `-r`."""
    for option in found.options:
        settings = _with_option(settings, option, f"the requirements file {printable(option.file)}")
    constraints = _stated(found.constraints, "the constraint file")
    policy = settings.policy._replace(constraints=(*settings.policy.constraints, *constraints))
    return settings._replace(policy=policy)


def with_files_read(settings: Settings, progress: Progress) -> Settings:
    """`settings` with the lines of its constraint, override and exclude files, and with their options."""
    policy = settings.policy
    constraints, settings = _configured(policy.constraint_files, "constraint", settings, progress)
    overrides, settings = _configured(policy.override_files, "override", settings, progress)
    excludes, settings = _configured(policy.exclude_files, "exclude", settings, progress)
    policy = settings.policy._replace(
        constraints=(*policy.constraints, *constraints),
        overrides=(*policy.overrides, *overrides),
        excludes=(*policy.excludes, *excludes),
    )
    return settings._replace(policy=policy)


def _configured(
    addresses: Sequence[str], kind: str, settings: Settings, progress: Progress
) -> tuple[list[Stated], Settings]:
    what = f"{settings.tool}'s {kind} file"
    found = _read([local_path(address) or address for address in addresses], what, settings, progress)
    lines = [*found.requirements, *found.constraints]
    for option in found.options:
        settings = _with_option(settings, option, f"{what} {printable(option.file)}")
    for option in found.options:
        if option.name == "pylock":
            raise InputError(f"{what} {printable(option.file)} is a lock, which abi-pin cannot read as one")
    for line in lines:
        if line.is_editable:
            raise _cannot_honour(f"{what} {printable(line.file)}", "editable")
    demanding = [line.file for line in lines if line.hashes]
    demanding += [option.file for option in found.options if option.name == "require-hashes"]
    if demanding:
        hashes = HASHES._replace(setting=f"require-hashes, which {what} {printable(demanding[0])} implies")
        settings = settings._replace(unsupported=(*settings.unsupported, hashes))
    return _stated(lines, what), settings


def _stated(lines: Iterable[Listed], what: str) -> list[Stated]:
    return [Stated(f"{what} {printable(line.file)}", line.text) for line in lines]


def _read(addresses: Sequence[str], what: str, settings: Settings, progress: Progress) -> RequirementsFile:
    credentials = Credentials()

    def fetch(address: str) -> bytes:
        if path := local_path(address):
            return requirements_file.read_local(path)
        from abi_pin.indexes.transport import Transport

        url = credentials.take(address)
        return Transport(settings, credentials, progress).page(url, requirements_file.LARGEST).content

    return requirements_file.read(addresses, fetch, what)


def _with_option(settings: Settings, option: Option, origin: str) -> Settings:
    name, value = option.name, option.value
    if name == "index-url":
        if settings.tool == "pip":
            return settings._replace(index_url=value, extra_index_urls=())
        if settings.index_url is None:  # To uv, a configured default index comes first.
            return settings._replace(index_url=value)
        return settings
    if name == "extra-index-url":
        return settings._replace(extra_index_urls=(*settings.extra_index_urls, value))
    if name == "find-links":
        nearby = beside(option.file, value)
        link = nearby if os.path.exists(nearby) else value
        return settings._replace(find_links=(*settings.find_links, link))
    if name == "no-index":
        return settings._replace(no_index=True)
    if name == "trusted-host":
        return settings._replace(trusted_hosts=(*settings.trusted_hosts, value.lower()))
    if name in _POLICIES:
        return settings._replace(policy=with_policy_option(settings.policy, name, value or "true"))
    if name in ("require-hashes", "no-require-hashes", "use-feature", "pylock"):
        return settings
    raise _cannot_honour(origin, name)


def _cannot_honour(origin: str, name: str) -> InputError:
    return InputError(f"{origin} has the option {name}, which abi-pin cannot honour")
