"""What the files of `-r` add to a request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress
from abi_pin.formats.requirements import is_source_archive
from abi_pin.formats.requirements_file import Listed, RequirementsFile, split_marker
from abi_pin.indexes.configuration import settings_of
from abi_pin.indexes.constraint_files import read_requirements, with_requirements
from abi_pin.indexes.policy import BuildSettings, config_in
from abi_pin.indexes.settings import Settings


class ListedFiles(NamedTuple):
    found: RequirementsFile

    @property
    def arguments(self) -> list[str]:
        """As they would be given on the command line."""
        for line in self.found.requirements:
            if line.is_editable:
                raise InputError(
                    f"{line.place}: resolve makes no editable install. Leave out -e, or that line"
                )
            if not line.is_address:
                line.requirement()  # Its error names the line.
            elif line.config:
                raise InputError(f"{line.place}: with --config-settings, write it as NAME @ ADDRESS")
        return list(map(_with_hash, self.found.requirements))

    @property
    def places(self) -> list[tuple[str, str]]:
        """The options that name an index or a page, with their values."""
        settings = with_requirements(self.found, Settings())
        places = [("index-url", settings.index_url)] if settings.index_url else []
        places += [("extra-index-url", url) for url in settings.extra_index_urls]
        return [*places, *(("find-links", link) for link in settings.find_links)]

    def applied_to(self, settings: Settings) -> Settings:
        hashes: dict[str, list[tuple[str, str]]] = {}
        for line in (*self.found.requirements, *self.found.constraints):
            if line.hashes and not line.is_address and _with_hash(line) == line.text:
                hashes.setdefault(normalize(line.requirement().name), []).extend(line.hashes)
        settings = with_requirements(self.found, settings)
        builds = dict(settings.policy.builds)
        for line in (line for line in self.found.requirements if line.config):
            name = normalize(line.requirement().name)
            configured = builds.get(name, BuildSettings())
            builds[name] = configured._replace(config={**configured.config, **config_in(line.config)})
        return settings._replace(policy=settings.policy._replace(hashes=hashes, builds=builds))


def read_listed(addresses: Sequence[str], environment: Environment, progress: Progress) -> ListedFiles:
    if not addresses:
        return ListedFiles(RequirementsFile([], [], []))
    found = read_requirements(addresses, settings_of(environment), progress)[0]
    if locks := [option.value for option in found.options if option.name == "pylock"]:
        from abi_pin.commands.wanted import lines_of_lock

        found.requirements.extend(line for path in locks for line in lines_of_lock(path, environment))
    return ListedFiles(found)


def _with_hash(line: Listed) -> str:
    """No index lists an archive of sources, so its address has to say what it must be."""
    place, marker = split_marker(line.text)
    if not line.hashes or not is_source_archive(place.rpartition(" ")[2], line.name):
        return line.text
    joint = "&" if "#" in place else "#"
    return f"{place}{joint}{'='.join(line.hashes[0])}" + (f" ; {marker}" if marker else "")
