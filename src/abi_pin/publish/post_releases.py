"""An installer takes only the newest all-variants wheel of a release, so that must hold every line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from abi_pin.building.wheels import ANY_PYTHON
from abi_pin.core.problems import Kind, Reason
from abi_pin.core.variants.manifest import Variant
from abi_pin.formats.opening import open_package
from abi_pin.formats.wheel_tags import fits_architecture
from abi_pin.indexes.listing import IndexFile
from abi_pin.publish.items import Item, Role, role_of
from abi_pin.publish.simple_index import StaticIndex
from abi_pin.verdicts.shipped_variants import variants_of

_NO_ABI = "none"


def objections(
    index: StaticIndex, items: Sequence[Item], variants: Mapping[str, Sequence[Variant]]
) -> Iterator[Reason]:
    given = [each for each in items if role_of(each, variants) is Role.ALL_VARIANTS]
    for item in given:
        listed = _of_its_release(index, item)
        if item.file_name in (file.filename for file in listed):
            continue
        published = [file for file in listed if not file.yanked and index.store.has(file.url)]
        new = [each.file for each in given if each.name == item.name and _are_one_release(each.file, item)]
        held = variants[item.file_name]
        for python in sorted({tag.abi for file in (*published, *new) for tag in file.tags}):
            rival = _taken(published, python, held[0].machine)
            if rival is None or _taken(new, python, held[0].machine) != item.file:
                continue
            with index.store.fetched(rival.url) as path, open_package(path) as package:
                theirs = [each for each in variants_of(package) if each.python in (*ANY_PYTHON, python)]
                if list(package.requires) != item.header("Requires-Dist"):
                    continue  # The project's own version is a post release, and each goes with its own base.
            if reason := _compared(index, item, held, rival, theirs):
                yield reason.about(item.file_name)
                break


def next_build(index: StaticIndex, item: Item) -> str:
    """The command that gives this all-variants wheel a higher version than any that is published."""
    highest = max((file.version.post or 0 for file in _of_its_release(index, item)), default=0)
    return f"abi-pin build --matrix --post {highest + 1}"


def _compared(
    index: StaticIndex, item: Item, ours: Sequence[Variant], rival: IndexFile, theirs: Sequence[Variant]
) -> Reason | None:
    if rival.version > item.file.version:
        if unseen := _missing(ours, theirs):
            detail = f"nobody would get {unseen}, since installers take {rival.filename}"
            return Reason.error(Kind.EXCLUDED, detail, next_build(index, item))
        return None
    sources = {each.component: each.sources_sha256 for each in theirs}
    if any(sources.get(each.component, each.sources_sha256) != each.sources_sha256 for each in ours):
        detail = f"it would replace {rival.filename}, which is from other sources: raise the version"
        return Reason.error(Kind.EXCLUDED, detail)
    if dropped := _missing(theirs, ours):
        detail = (
            f"it would drop {dropped}, which users now get from {rival.filename}. "
            "To drop a line on purpose, yank that file first"
        )
        return Reason.error(Kind.EXCLUDED, detail, next_build(index, item))
    return None


def _missing(wanted: Sequence[Variant], present: Sequence[Variant]) -> str:
    """A line that has lost a GPU's code is missing for those who have that GPU."""
    there = {each.folder_name: set(each.gpu_architectures) for each in present}
    found = set()
    for each in wanted:
        if each.folder_name not in there:
            found.add(each.label)
        elif lost := set(each.gpu_architectures) - there[each.folder_name]:
            found.add(f"the code for {' and '.join(sorted(lost))} in {each.label}")
    return ", ".join(sorted(found))


def _taken(files: Sequence[IndexFile], python: str, machine: str) -> IndexFile | None:
    """By an installer on that Python: the newest, and of those the one that is made for it."""
    ranked = [
        ((file.version, tag.abi == python), file)
        for file in files
        for tag in file.tags
        if tag.abi in (_NO_ABI, python) and fits_architecture(tag, machine)
    ]
    return max(ranked, key=lambda each: each[0])[1] if ranked else None


def _of_its_release(index: StaticIndex, item: Item) -> list[IndexFile]:
    return [file for file in index.files(item.name) if file.is_wheel and _are_one_release(file, item)]


def _are_one_release(file: IndexFile, item: Item) -> bool:
    return _release_of(file.version) == _release_of(item.file.version)


def _release_of(version: Version) -> Version:
    return Version(str(version).partition(".post")[0])
