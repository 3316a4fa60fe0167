"""Publishing: the gate, the plan and a trial install; then the files, the records, and last the index."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, InputError, require_format
from abi_pin.core.problems import Finding, Kind
from abi_pin.core.processes import Progress, silent
from abi_pin.core.variants.manifest import parse_json
from abi_pin.database import exchange
from abi_pin.database.record import Record
from abi_pin.indexes import extras
from abi_pin.publish import gate, post_releases, rebuilds, staging, trials
from abi_pin.publish.channel import StaticChannel
from abi_pin.publish.items import Item
from abi_pin.publish.servers import Server, is_server
from abi_pin.publish.simple_index import StaticIndex
from abi_pin.publish.stores import Store, open_store
from abi_pin.release.conda.solving import DEFAULT_CHANNELS

Destination = StaticChannel | StaticIndex | Server
_RECORDS = "abi-records"
_TAKEN = "another file with this name is published"


class Step(NamedTuple):
    item: Item
    labels: list[str]
    action: str
    """`upload`, `skip` (an identical file is there), `keep` (an equivalent one is), or `refuse`."""


class Publication:
    """Made, it has changed nothing, and knows what it would do."""

    def __init__(
        self, items: Sequence[Item], place: str, *, allow_unproven: bool, progress: Progress
    ) -> None:
        self._progress = progress
        self._store = None if is_server(place) else open_store(place)
        conda = [item for item in items if item.kind == "conda"]
        others = [item for item in items if item.kind != "conda"]
        self.destinations: list[tuple[Destination, list[Item]]] = []
        if self._store is None:
            if others:
                raise InputError(
                    f"{others[0].path} is no conda package, and a conda server takes no other kind"
                )
            self.destinations.append((Server(place), conda))
        self._inspection = found = gate.inspect(items)
        if self._store and conda:
            self.destinations.append((StaticChannel(self._store), conda))
        if self._store and others:
            self.destinations.append((StaticIndex(self._store), others))
        waived = [objection for objection in found.objections if objection.is_doubt and allow_unproven]
        self.objections = [objection for objection in found.objections if objection not in waived]
        self.notes = [
            *found.notes,
            *(f"{finding.subject} is unproven: {finding.detail}" for finding in waived),
        ]
        self.steps = [step for destination, own in self.destinations for step in self._plan(destination, own)]

    def try_out(
        self, upstream: Sequence[str], trial: Environment | None = None, skipped: Sequence[str] = ()
    ) -> None:
        """Raise unless users could install it. The trial is on a stage, so the place does not change.

        With `trial` it is really installed, and imported, in a copy of that environment.
        """
        if trial and not trial.is_conda and all(step.item.kind == "conda" for step in self.steps):
            raise InputError(f"{trial.prefix} is no conda environment, so it cannot try a conda package")
        if any(step.item.kind == "conda" for step in self.steps):
            extras.require("verifying a channel", "conda", "rattler")
        variants, progress = self._inspection.variants, self._progress
        with staging.staged(self._store) as (stage, address):
            for destination, items in self.destinations:
                progress(f"trying what {destination.address} would offer")
                copy = StaticIndex(stage) if isinstance(destination, StaticIndex) else StaticChannel(stage)
                self._upload(copy, items, silent)
                copy.index(self._changed(items))
                offered = [item for item in items if not copy.is_yanked(item)]
                if isinstance(copy, StaticIndex):
                    wheels = trials.WheelTrials(copy, address, offered, variants, progress, skipped)
                    wheels.dry_run(trial or Environment.current())
                    if trial:
                        wheels.in_copy_of(trial)
                    continue
                # A server cannot be staged, so what it has already is another channel behind the stage.
                published = [destination.address] if _has_index(destination) else []
                channels = [address, *published, *(upstream or DEFAULT_CHANNELS)]
                trials.solve_channel(channels, offered, variants)
                if trial and trial.is_conda:
                    trials.try_channel(channels, offered, variants, trial, progress)

    def carry_out(self) -> None:
        """Whatever stops it, the old index stays valid, and running it again finishes it."""
        if self.objections:
            raise AbiPinError(f"{self.objections[0].subject} is refused: {self.objections[0].detail}")
        for destination, items in self.destinations:
            self._upload(destination, items, self._progress)
        if self._store and self._inspection.records:
            _publish_records(self._store, self._inspection.records)
        for destination, items in self.destinations:
            self._progress(f"indexing {destination.address}")
            destination.index(self._changed(items))

    def _plan(self, destination: Destination, items: list[Item]) -> list[Step]:
        variants, listed = self._inspection.variants, destination.listed(items)
        actions, taken = {}, {}
        for item in items:
            if isinstance(destination, Server):
                there = stated = listed.get(item.place)
            else:
                key = destination.key(item)
                there, stated = destination.store.sha256(key), listed.get(key)
                if item.kind == "conda" and there and there == stated != item.sha256:
                    taken[key] = item
                if destination.is_yanked(item):
                    self.notes.append(f"{item.file_name} has been yanked, and stays so")
            if {there, stated} - {None, item.sha256}:
                actions[item.file_name] = "refuse"
            else:
                actions[item.file_name] = "skip" if there else "upload"
        differences = rebuilds.differences(self._store, taken) if self._store else {}
        for item in (item for item in items if actions[item.file_name] == "refuse"):
            if differences.get(item.file_name, "") is None:
                actions[item.file_name] = "keep"
            else:
                self.objections.append(self._taken(destination, item, differences.get(item.file_name)))
        if "keep" in actions.values():
            self.notes.append("`keep` leaves the published file in place: it is from the same sources")
        if isinstance(destination, StaticIndex):
            self.objections += post_releases.objections(destination, items, variants)
        actions |= {objection.subject: "refuse" for objection in self.objections}
        return [
            Step(
                item, [variant.label for variant in variants.get(item.file_name, ())], actions[item.file_name]
            )
            for item in items
        ]

    def _taken(self, destination: Destination, item: Item, difference: str | None) -> Finding:
        if isinstance(destination, StaticIndex) and self._inspection.variants.get(item.file_name):
            detail = f"{_TAKEN}: raise the version, or to add a line make a post release"
            reason = Finding.error(Kind.EXCLUDED, detail)._replace(
                fix=post_releases.next_build(destination, item)
            )
        else:
            differing = f", and its {difference} differs" if difference else ""
            numbers = "the version, or conda-build-number" if item.kind == "conda" else "the version"
            reason = Finding.error(Kind.EXCLUDED, f"{_TAKEN}{differing}: raise {numbers}")
        return reason.about(item.file_name)

    def _upload(self, destination: Destination, items: Sequence[Item], progress: Progress) -> None:
        uploads = [step.item for step in self.steps if step.action == "upload"]
        for item in self._changed(items):
            if item in uploads:
                progress(f"uploading {item.file_name}")
            if not isinstance(destination, Server):
                _store(destination, item)
            elif item in uploads:
                destination.upload(item)

    def _changed(self, items: Sequence[Item]) -> list[Item]:
        """Return the items without those for which an equivalent file stays."""
        kept = [step.item for step in self.steps if step.action == "keep"]
        return [item for item in items if item not in kept]


def _store(destination: StaticChannel | StaticIndex, item: Item) -> None:
    store, key = destination.store, destination.key(item)
    # Another publisher may have come between the plan and now.
    while (there := store.sha256(key)) != item.sha256:
        if there:
            raise AbiPinError(f"{item.file_name} is refused: {_TAKEN}")
        store.write(key, item.content(), None)
    for name, content in destination.companions(item).items():
        store.update(name, lambda _, content=content: content)  # type: ignore[misc]


def _has_index(destination: Destination) -> bool:
    return isinstance(destination, Server) and destination.has_index


def _publish_records(store: Store, records: Sequence[Record]) -> None:
    """So that whoever uses the channel can check against the very builds that the gate did."""
    names = {record.id + exchange.SUFFIX: record for record in records}
    absent = [record for name, record in names.items() if not store.sha256(f"{_RECORDS}/{name}")]
    for name, content in exchange.export_each(absent).items():
        store.write(f"{_RECORDS}/{name}", content, None)

    def merged(old: bytes | None) -> bytes:
        where = f"{store.address}/{_RECORDS}/records.json"
        stored = parse_json(old, where) if old else {"format": 1, "files": []}
        if not isinstance(stored, dict) or not isinstance(stored.get("files"), list):
            raise InputError(f"{where} is not a list of records")
        require_format(stored.get("format"), 1, where)
        return json.dumps(
            {"format": 1, "files": sorted({*map(str, stored["files"]), *names})}, indent=1
        ).encode()

    store.update(f"{_RECORDS}/records.json", merged)
