"""An install that was killed before it could either finish or restore the environment."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from abi_pin.core.commands import Commands
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.problems import Finding, Kind, Step, Verb
from abi_pin.core.processes import Progress
from abi_pin.transaction.footprint import Scheme
from abi_pin.transaction.journal import Journal, left_alone
from abi_pin.transaction.lock import exclusively, is_busy


class Restored(NamedTuple):
    titles: list[str]
    """What it was installing."""
    kept: list[str]
    """The user's files that they have edited since, and that stay so."""


def unfinished(environment: Environment) -> Finding | None:
    """Not one that is still under way."""
    journal = Journal.left_in(Scheme.of(environment))
    if journal is None or is_busy(environment):
        return None
    detail = f"An install of {_titles(journal)} was cut off, and may have left packages half-installed"
    return Finding.error(Kind.NOT_BUILT, detail, (Step(Verb.RESTORE, "abi-pin"),)).about("abi-pin")


def restore(environment: Environment, progress: Progress, *, keep: bool = False) -> Restored:
    """Undo it, or with `keep` only forget it."""
    with exclusively(environment, progress):
        journal = None
        with suppress(*([InputError] if keep else [])):  # One that is damaged can still be forgotten.
            journal = Journal.left_in(Scheme.of(environment))
        if journal is None:
            Journal(Scheme.of(environment)).discard()
            return Restored([], [])
        kept = []
        if keep:
            journal.discard()
        elif changed := journal.changed_since():
            more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            raise AbiPinError(
                f"restoring would undo changes that were made after the install of {_titles(journal)}: "
                f"{changed[0]!r}{more}. Undo those first, or keep the environment as it is",
                Commands(environment).abi_pin("restore", "--keep"),
            )
        else:
            kept = journal.restore()
        for path in kept:
            progress(left_alone(path))
        return Restored(journal.titles, kept)


def _titles(journal: Journal) -> str:
    more = f" and {len(journal.titles) - 3} more" if len(journal.titles) > 3 else ""
    return ", ".join(journal.titles[:3]) + more
