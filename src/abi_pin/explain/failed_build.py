"""What `explain` makes of a build that abi-pin ran itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from abi_pin.building.build_log import BuildError
from abi_pin.core.errors import ExternalError
from abi_pin.core.target import Target


@contextmanager
def explaining(target: Target) -> Iterator[None]:
    """Only the error that stopped the build is read: the rest of its log has harmless ones."""
    try:
        yield
    except BuildError as error:
        from abi_pin.explain.explanation import likeliest_cause

        cause = likeliest_cause(error.excerpt, target)
        if cause is None:
            raise
        _quoted_error, *sentences = cause.detail.split("\n")
        reading = " ".join(sentence.strip() for sentence in sentences).rstrip(".")
        raise ExternalError(f"{error}. {reading}" if reading else str(error), cause.fix) from error
