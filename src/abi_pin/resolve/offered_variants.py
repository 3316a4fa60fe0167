"""The variants that an abi-pin package has on offer: installed, in its base wheel, or in other wheels."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from abi_pin.core.environment import normalize
from abi_pin.core.files import list_folder
from abi_pin.core.problems import Kind, Reason
from abi_pin.core.variants import release_list, store
from abi_pin.core.variants.chooser import read_folders
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.naming import all_variants_name
from abi_pin.core.variants.project import Component
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.resolve.base_packages import Base, unpack
from abi_pin.resolve.context import Context


class Offer(NamedTuple):
    variant: Variant
    """Its folder is empty while it is only listed."""
    distribution: str
    installed: bool = False
    file: IndexFile | None = None
    """The wheel to install for it, other than the base wheel."""


class Offers:
    def __init__(self, base: Base, context: Context) -> None:
        self._base, self._project, self._context = base, base.project, context
        self._unpacked: dict[IndexFile, str] = {}
        self.unreadable: list[Reason] = []
        self.can_be_built = base.project.can_be_built

    def of(self, component: Component) -> list[Offer]:
        """The nearest first, since the first of two equal variants is chosen."""
        offers = [*self._installed(component)]
        if self._base.file:
            offers += self._in(os.path.dirname(self._project.package_dir), component)
        offers += [offer for offer in self._listed if offer.variant.component == component.name]
        for file in self._unlisted:
            offers += self._in(self._unpack(file), component, file)
        if component.extra and not self._listed:
            for file in self._wheels(all_variants_name(self._project, component.extra))[:1]:
                offers += self._in(self._unpack(file), component, file)
        return offers

    def fetch(self, offer: Offer) -> Offer | Reason:
        """The offer with its files at hand."""
        if offer.variant.folder:
            return offer
        if not (files := self._wheels(offer.distribution)):
            return Reason.error(
                Kind.NOT_BUILT, f"it is listed, but no wheel of {offer.distribution} fits this machine"
            )
        component = self._project.component(offer.variant.component)
        for each in self._in(self._unpack(files[0]), component, files[0]):
            if each.variant._replace(folder="") == offer.variant:
                return each
        return Reason.error(
            Kind.STALE_BUILD, f"{files[0].filename} does not hold the variant that is listed for it"
        )

    def _installed(self, component: Component) -> Iterator[Offer]:
        environment = self._context.environment
        for site in environment.path:
            for offer in self._in(site, component):
                # Installing another release of the base replaces these.
                if self._base.installed or offer.distribution not in replaced_with(self._base, self._context):
                    yield offer._replace(installed=True)

    def _in(self, site: str, component: Component, file: IndexFile | None = None) -> list[Offer]:
        variants, unreadable = read_folders(
            store.installed(self._project.package, component.name, [site]), component.name
        )
        self.unreadable += unreadable
        return [
            Offer(each, normalize(os.path.basename(os.path.dirname(each.folder))), file=file)
            for each in variants
        ]

    @cached_property
    def _listed(self) -> list[Offer]:
        name = release_list.file_name(self._project.name, self._project.version)
        copies = self._base.places.side_file(self._project.name, name)
        entries = (entry for content in copies for entry in release_list.parse(content, name))
        return [Offer(entry.variant, normalize(entry.distribution)) for entry in entries]

    @cached_property
    def _unlisted(self) -> list[IndexFile]:
        """Slim wheels that were copied into a folder without their list."""
        own = normalize(self._project.name)
        known = {offer.distribution for offer in self._listed}
        known |= {all_variants_name(self._project, extra) for extra in self._project.extras}
        names = (
            normalize(entry.partition("-")[0])
            for folder in self._context.places.find_links
            for entry in list_folder(folder)
            if entry.endswith(".whl")
        )
        wanted = dict.fromkeys(name for name in names if name.startswith(f"{own}-") and name not in known)
        return [file for name in wanted for file in self._wheels(name)[:1]]

    def _wheels(self, distribution: str) -> list[IndexFile]:
        files = usable_files(self._base.places.offered(distribution), self._context.environment).wheels
        return [file for file in files if is_of_release(str(file.version), self._project.version)]

    def _unpack(self, file: IndexFile) -> str:
        if file not in self._unpacked:
            self._unpacked[file] = unpack(self._base.places, file, self._context)
        return self._unpacked[file]


def is_of_release(version: str, release: str) -> bool:
    return version == release or version.startswith(f"{release}.post")


def replaced_with(base: Base, context: Context) -> list[str]:
    """What goes when this base is installed: its old self, then the wheels of other releases' variants."""
    environment, project = context.environment, base.project
    carriers = map(normalize, store.carriers(project.package, environment.site))
    stale = [
        name
        for name in carriers
        if name in environment.distributions
        and not is_of_release(environment.distributions[name].version, project.version)
    ]
    return list(dict.fromkeys([normalize(project.name), *stale]))
