"""Publishing: the gate, the plan, the files, the records, the index, and last a trial install."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, ExternalError, InputError, require_format
from abi_pin.core.problems import Kind, Reason
from abi_pin.core.processes import Progress
from abi_pin.core.variants.manifest import parse_json
from abi_pin.database import exchange
from abi_pin.database.record import Record
from abi_pin.indexes import extras
from abi_pin.publish import gate, installability, post_releases, rebuilds, serving, trials
from abi_pin.publish.channel import StaticChannel
from abi_pin.publish.items import Item, Role, role_of
from abi_pin.publish.servers import Server, is_server
from abi_pin.publish.simple_index import StaticIndex
from abi_pin.publish.stores import Store, open_store
from abi_pin.release.conda.solving import DEFAULT_CHANNELS

Destination = StaticChannel | StaticIndex | Server
_RECORDS = "abi-records"
_SERVER_SECONDS = 120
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
        conda = [each for each in items if each.kind == "conda"]
        others = [each for each in items if each.kind != "conda"]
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
            self.destinations.append((StaticIndex(self._store, found.variants), others))
        waived = [each for each in found.objections if each.is_doubt and allow_unproven]
        self.objections = [each for each in found.objections if each not in waived]
        self.notes = [*found.notes, *(f"{each.subject} is unproven: {each.detail}" for each in waived)]
        self.steps = [step for destination, own in self.destinations for step in self._plan(destination, own)]

    def carry_out(self, upstream: Sequence[str], *, verify: bool, trial: Environment | None = None) -> None:
        """Whatever stops it, the old index stays valid, and running it again finishes it.

        What was published is installed and imported in a copy of `trial`.
        """
        if trial and not trial.is_conda and all(step.item.kind == "conda" for step in self.steps):
            raise InputError(f"{trial.prefix} is no conda environment, so it cannot try a conda package")
        if self.objections:
            raise AbiPinError(f"{self.objections[0].subject} is refused: {self.objections[0].detail}")
        if verify and any(step.item.kind == "conda" for step in self.steps):
            extras.require("verifying a channel", "conda", "rattler")
        uploads = [step.item for step in self.steps if step.action == "upload"]
        ours = [
            (place, [each for each in own if not self._is_kept(each)]) for place, own in self.destinations
        ]
        for destination, items in ours:
            for item in items:
                self._send(destination, item, item in uploads)
        if self._store and self._inspection.records:
            _publish_records(self._store, self._inspection.records)
        for destination, items in ours:
            if not isinstance(destination, Server):
                self._progress(f"indexing {destination.address}")
                destination.index(items)
        for destination, items in self.destinations if verify else ():
            self._progress(f"verifying {destination.address}")
            try:
                self._verify(destination, items, upstream or DEFAULT_CHANNELS, trial)
            except trials.TrialError as error:
                raise AbiPinError(f"{destination.address} was written, but {error}") from error

    def _plan(self, destination: Destination, items: list[Item]) -> list[Step]:
        variants, listed = self._inspection.variants, destination.listed(items)
        actions, taken = {}, {}
        for item in items:
            if isinstance(destination, Server):
                there = stated = listed.get(item.place)
            else:
                key = destination.key(item)
                there, stated = destination.store.sha256(key), listed.get(key)
                if there and there == stated != item.sha256:
                    taken[key] = item
                if destination.is_yanked(item):
                    self.notes.append(f"{item.file_name} has been yanked, and stays so")
            if {there, stated} - {None, item.sha256}:
                actions[item.file_name] = "refuse"
            else:
                actions[item.file_name] = "skip" if there else "upload"
        differences = rebuilds.differences(self._store, taken, items, variants) if self._store else {}
        for item in (each for each in items if actions[each.file_name] == "refuse"):
            if differences.get(item.file_name, "") is None:
                actions[item.file_name] = "keep"
            else:
                self.objections.append(self._taken(destination, item, differences.get(item.file_name)))
        if "keep" in actions.values():
            self.notes.append("`keep` leaves the published file in place: it is from the same sources")
        if isinstance(destination, StaticIndex):
            self.objections += post_releases.objections(destination, items, variants)
        actions |= {each.subject: "refuse" for each in self.objections}
        return [
            Step(item, [each.label for each in variants.get(item.file_name, ())], actions[item.file_name])
            for item in items
        ]

    def _taken(self, destination: Destination, item: Item, difference: str | None) -> Reason:
        if (
            isinstance(destination, StaticIndex)
            and role_of(item, self._inspection.variants) is Role.ALL_VARIANTS
        ):
            reason = Reason.error(Kind.EXCLUDED, _TAKEN, post_releases.next_build(destination, item))
        else:
            differing = f", and its {difference} differs" if difference else ""
            numbers = "the version, or conda-build-number" if item.kind == "conda" else "the version"
            reason = Reason.error(Kind.EXCLUDED, f"{_TAKEN}{differing}: raise {numbers}")
        return reason.about(item.file_name)

    def _send(self, destination: Destination, item: Item, is_new: bool) -> None:
        if is_new:
            self._progress(f"uploading {item.file_name}")
        if isinstance(destination, Server):
            if is_new:
                destination.upload(item)
            return
        store, key = destination.store, destination.key(item)
        # Another publisher may have come between the plan and now.
        while is_new and not store.write(key, item.content(), None) and store.sha256(key) != item.sha256:
            if store.sha256(key):
                raise AbiPinError(f"{item.file_name} is refused: {_TAKEN}")
        for name, content in destination.companions(item).items():
            store.update(name, lambda _, content=content: content)  # type: ignore[misc]

    def _verify(
        self, destination: Destination, items: list[Item], upstream: Sequence[str], trial: Environment | None
    ) -> None:
        variants, progress = self._inspection.variants, self._progress
        if isinstance(destination, Server):
            _wait_for_index(destination, items)
        else:
            items = [each for each in items if not destination.is_yanked(each)]
        if isinstance(destination, StaticIndex):
            _require_none(installability.wheel_problems(destination, items))
            wheels = trials.WheelTrials(destination, items, variants, progress)
            wheels.dry_run(trial or Environment.current())
            if trial:
                wheels.in_copy_of(trial)
            return
        hashes = destination.listed(items)
        items = [
            each._replace(sha256=hashes.get(each.place) or "") if self._is_kept(each) else each
            for each in items
        ]
        with _readable(destination) as address:
            _require_none(installability.conda_problems(address, upstream, items, variants))
            if trial and trial.is_conda:
                trials.try_channel([address, *upstream], items, variants, trial, progress)

    def _is_kept(self, item: Item) -> bool:
        return any(step.item == item and step.action == "keep" for step in self.steps)


def _require_none(found: Iterable[str]) -> None:
    if problems := list(found):
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise trials.TrialError(f"{problems[0]}{more}")


def _readable(channel: StaticChannel | Server) -> AbstractContextManager[str]:
    return nullcontext(channel.address) if isinstance(channel, Server) else serving.served(channel.store)


def _wait_for_index(server: Server, items: Sequence[Item]) -> None:
    """It indexes when it likes."""
    deadline = time.monotonic() + _SERVER_SECONDS
    while not {item.place for item in items} <= server.listed(items).keys():
        if time.monotonic() > deadline:
            raise ExternalError(f"{server.address} has not indexed the packages in {_SERVER_SECONDS} s")
        time.sleep(1)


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
