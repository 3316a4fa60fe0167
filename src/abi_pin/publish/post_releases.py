"""An installer takes only the newest wheel of a release, so that wheel must hold every line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from abi_pin.building.wheels import ANY_PYTHON
from abi_pin.core.problems import Finding, Kind
from abi_pin.core.variants.manifest import Variant
from abi_pin.formats.wheel_tags import fits_architecture
from abi_pin.indexes.listing import IndexFile
from abi_pin.publish.items import Item
from abi_pin.publish.simple_index import StaticIndex

_NO_ABI = "none"


def objections(
    index: StaticIndex, items: Sequence[Item], variants: Mapping[str, Sequence[Variant]]
) -> Iterator[Finding]:
    """Yield a reason against each new file that would take a line from users, or that nobody would get."""
    given = [item for item in items if not item.label]
    for item in given:
        listed = _of_its_release(index, item)
        if item.file_name in (file.filename for file in listed):
            continue
        published = [
            file for file in listed if file.is_wheel and not file.yanked and index.store.has(file.url)
        ]
        new = [other.file for other in given if _are_one_release(other.file, item)]
        if item.kind == "sdist":
            reason = _against_sdist(index, item, published, new)
        else:
            reason = _against_wheel(index, item, variants[item.file_name], published, new)
            reason = _against_withdrawn(index, item, variants[item.file_name]) or reason
        if reason:
            yield reason.about(item.file_name)


def next_build(index: StaticIndex, item: Item) -> str:
    """Return the command that gives this release a higher version than any that is published."""
    highest = max((file.version.post or 0 for file in _of_its_release(index, item)), default=0)
    return f"abi-pin build --matrix --post {highest + 1}"


def _against_withdrawn(index: StaticIndex, item: Item, ours: Sequence[Variant]) -> Finding | None:
    """A build from the same sources gives the same binary again."""
    withdrawn = index.withdrawn_binaries(item.name)
    for variant in (held for held in ours if held.sha256 in withdrawn):
        detail = (
            f"its {variant.label} is the binary that was withdrawn with {withdrawn[variant.sha256]}: "
            "mend the sources, or leave that line out"
        )
        return Finding.error(Kind.EXCLUDED, detail)
    return None


def _against_wheel(
    index: StaticIndex,
    item: Item,
    ours: Sequence[Variant],
    published: Sequence[IndexFile],
    new: Sequence[IndexFile],
) -> Finding | None:
    if not ours:
        return None
    pythons = {tag.abi for file in (*published, *new) for tag in file.tags}
    for python in sorted(pythons):
        rival = _taken(published, python, ours[0].machine)
        if rival is None or _taken(new, python, ours[0].machine) != item.file:
            continue
        theirs = [variant for variant in index.variants_in(rival) if variant.python in (*ANY_PYTHON, python)]
        if rival.version > item.file.version:
            if unseen := _missing(ours, theirs):
                detail = f"nobody would get {unseen}, since installers take {rival.filename}"
                return Finding.error(Kind.EXCLUDED, detail)._replace(fix=next_build(index, item))
        elif dropped := _missing(theirs, ours):
            detail = (
                f"it would drop {dropped}, which users now get from {rival.filename}. "
                "To drop a line on purpose, yank that file first"
            )
            return Finding.error(Kind.EXCLUDED, detail)._replace(fix=next_build(index, item))
    return None


def _against_sdist(
    index: StaticIndex, item: Item, published: Sequence[IndexFile], new: Sequence[IndexFile]
) -> Finding | None:
    """An installer prefers a newer sdist to an older wheel."""
    version = item.file.version
    current = [file for file in (*published, *new) if file.version >= version]
    for older in (file for file in published if file.version < version):
        for variant in index.variants_in(older)[:1]:
            if _taken(current, variant.python or _NO_ABI, variant.machine) is None:
                detail = f"users of {older.filename} would have to compile it: publish their wheel with it"
                return Finding.error(Kind.EXCLUDED, detail)
    return None


def _missing(wanted: Sequence[Variant], present: Sequence[Variant]) -> str:
    """A line that has lost a GPU's code is missing for those who have that GPU."""
    there = {variant.folder_name: set(variant.gpu_architectures) for variant in present}
    found = set()
    for variant in wanted:
        if variant.folder_name not in there:
            found.add(variant.label)
        elif lost := set(variant.gpu_architectures) - there[variant.folder_name]:
            found.add(f"the code for {' and '.join(sorted(lost))} in {variant.label}")
    return ", ".join(sorted(found))


def _taken(files: Sequence[IndexFile], python: str, machine: str) -> IndexFile | None:
    """By an installer on that Python: the newest, and of those the one that is made for it."""
    ranked = [
        ((file.version, tag.abi == python), file)
        for file in files
        for tag in file.tags
        if tag.abi in (_NO_ABI, python) and fits_architecture(tag, machine)
    ]
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _of_its_release(index: StaticIndex, item: Item) -> list[IndexFile]:
    return [file for file in index.files(item.name) if not file.label and _are_one_release(file, item)]


def _are_one_release(file: IndexFile, item: Item) -> bool:
    return file.name == item.name and _release_of(file.version) == _release_of(item.file.version)


def _release_of(version: Version) -> Version:
    return Version(str(version).partition(".post")[0])
