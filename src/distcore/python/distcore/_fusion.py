"""Which small tensors share one allreduce, since each call costs a round trip whatever its size."""

from __future__ import annotations

import os
import zlib
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from distcore._core import DistcoreError

_DEFAULT_THRESHOLD = 4 << 20


class Member(NamedTuple):
    # Tensors are fused only with those of an equal kind: dtype and device.
    kind: Hashable
    shape: tuple[int | None, ...]
    # None where it is not known yet; such a tensor goes alone.
    nbytes: int | None


def _threshold() -> int:
    text = os.environ.get("DISTCORE_FUSION_THRESHOLD") or str(_DEFAULT_THRESHOLD)
    if not text.isdecimal():
        raise DistcoreError(f"DISTCORE_FUSION_THRESHOLD={text!r} is not a number of bytes")
    return int(text)


def plan(members: Sequence[Member], name: str | None) -> list[tuple[str, list[int]]]:
    """Cut ``members`` into buckets: for each, the name of its collective and its members' indices.

    Fusing hides the shapes from the core's check that the ranks agree, so the names carry a digest.
    """
    threshold = _threshold()
    buckets: list[list[int]] = []
    filling: dict[Hashable, tuple[list[int], int]] = {}
    for index, (kind, _, nbytes) in enumerate(members):
        if nbytes is None or nbytes >= threshold:
            buckets.append([index])
            continue
        bucket, used = filling.get(kind, ([], 0))
        if not bucket or used + nbytes > threshold:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(index)
        filling[kind] = bucket, used + nbytes
    digest = zlib.crc32(repr(([member.shape for member in members], buckets)).encode())
    label = f"{name or 'group'} ({len(members)} tensors, shapes {digest:08x})"
    return [(label, bucket) for bucket in buckets]
