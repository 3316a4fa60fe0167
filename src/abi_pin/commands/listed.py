"""What the files of `-r` add to a request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress
from abi_pin.formats.requirements_file import RequirementsFile
from abi_pin.indexes.configuration import settings_of
from abi_pin.indexes.constraint_files import read_requirements, with_requirements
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
        return [line.text for line in self.found.requirements]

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
            if line.hashes and not line.is_address:
                hashes.setdefault(normalize(line.requirement().name), []).extend(line.hashes)
        settings = with_requirements(self.found, settings)
        return settings._replace(policy=settings.policy._replace(hashes=hashes))


def read_listed(addresses: Sequence[str], environment: Environment, progress: Progress) -> ListedFiles:
    if not addresses:
        return ListedFiles(RequirementsFile([], [], []))
    return ListedFiles(read_requirements(addresses, settings_of(environment), progress)[0])
