"""The variants that one wheel of an abi-pin package, or its installed copy, has on offer."""

from __future__ import annotations

import os

from abi_pin.core.environment import normalize
from abi_pin.core.problems import Finding
from abi_pin.core.variants import store
from abi_pin.core.variants.chooser import read_folders
from abi_pin.core.variants.project import Component
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.model.variants import Base, Offer
from abi_pin.solve.base_packages import is_release, unpack, unpack_rest
from abi_pin.solve.search import Search


class Offers:
    def __init__(self, base: Base, search: Search) -> None:
        self._base, self._project, self._search = base, base.project, search
        self.unreadable: list[Finding] = []

    def of(self, component: Component) -> list[Offer]:
        base, name = self._base, normalize(self._project.name)
        if base.is_source:
            return []
        sites = self._search.world.environment.path if base.installed else [base.site]
        offers = [offer for site in sites for offer in self._in(site, component)]
        omitted = store.omitted(self._project.package, name, base.site)
        offers += [Offer(variant, name) for variant in omitted if variant.component == component.name]
        if base.file and (carrier := base.carriers.get(component.extra or "")):
            for file in self._beside(base.file, carrier)[:1]:
                offers += self._in(unpack(base.places, file, self._search.sources), component, file)
        return offers

    def fetch(self, offer: Offer) -> None:
        if file := offer.file or self._base.slim or self._base.file:
            folder = offer.variant.folder
            unpack_rest(self._base.places, file, folder.rsplit("/", 3)[0], folder)

    def _in(self, site: str, component: Component, file: IndexFile | None = None) -> list[Offer]:
        folders = store.installed(self._project.package, component.name, [site])
        variants, unreadable = read_folders(folders, component.name)
        self.unreadable += unreadable
        return [
            Offer(variant, normalize(os.path.basename(os.path.dirname(variant.folder))), file)
            for variant in variants
        ]

    def _beside(self, wheel: IndexFile, name: str) -> list[IndexFile]:
        """Return the wheels of `name` for this release. Another index's would be a stranger's."""
        places = self._base.places
        place = (
            places.at(find_links=[wheel.page]) if wheel.index_url is None else places.at([wheel.index_url])
        )
        files = usable_files(place.offered(name), self._search.world.platform).wheels
        return [file for file in files if is_release(file, self._project)]
