"""Which imports a scope leaves unbound. It remembers: a whole environment asks the same over and over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from ..elf import Import, Tables
from ..elf.hashing import gnu_hash
from .library import Library


class Bindings:
    """Any provider will do, since the question is only whether a file loads."""

    def __init__(self) -> None:
        self._provided: defaultdict[Library, set[Import]] = defaultdict(set)
        self._lacking: defaultdict[Library, set[Import]] = defaultdict(set)
        """Only of the imports that nothing bound."""
        self._providers: dict[Library, set[Library]] = {}

    def are_known_to_hold(self, library: Library, scope: Set[Library]) -> bool:
        """Whether `scope` has all the libraries that have bound every import of `library` before."""
        return library in self._providers and self._providers[library] <= scope

    def unbound(self, library: Library, scope: Sequence[Library]) -> list[Import]:
        """The imports that must bind and do not, in their order. Put the likeliest of `scope` first."""
        rest = {imported for imported in library.imports if not imported.weak}
        providers = set()
        for candidate in scope:
            if not rest:
                break
            if known := rest & self._provided[candidate]:
                rest -= known
                providers.add(candidate)
        hashes = hashed(rest)
        # A file has a hash table. A record unpacks a block of names even to say that it lacks `strlen`.
        for candidate in sorted(scope, key=lambda candidate: not isinstance(candidate, Tables)):
            if not hashes:
                break
            lacking = self._lacking[candidate]
            asked = (
                {imported: hashes[imported] for imported in hashes.keys() - lacking} if lacking else hashes
            )
            if asked:
                for found in provided_by(candidate, asked):
                    del hashes[found]
                    self._provided[candidate].add(found)
                    providers.add(candidate)
        if not hashes:
            self._providers[library] = providers
            return []
        for candidate in scope:
            self._lacking[candidate].update(hashes)
        return [imported for imported in library.imports if imported in hashes]


def hashed(imports: Iterable[Import]) -> dict[Import, int]:
    return {imported: gnu_hash(imported.name) for imported in imports}


def provided_by(library: Library, hashes: Mapping[Import, int]) -> list[Import]:
    """Those of the `hashed` imports that bind in `library`."""
    possible = library.may_provide(hashes) if isinstance(library, Tables) else hashes
    return [imported for imported in possible if library.provides(imported.name, imported.version)]
