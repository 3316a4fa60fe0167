"""Keeping the collectives in order under Inductor, torch.compile's default backend.

torch 2.13 and 2.14 file an ordered operator's wait under its buffer's name, and look for it under its
operation's. So they would move collectives to save memory, and differently on each rank.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._higher_order_ops import effects
from torch._inductor import lowering
from torch._inductor.virtualized import V

_operator = torch.ops.distcore_traced.collective.default


def _lower_in_order(*arguments: Any) -> Any:
    graph = V.graph
    previous, before = graph.effectful_ops.get(effects._EffectType.ORDERED), len(graph.operations)
    result = lowering.fallback_handler(_operator)(*arguments)
    if previous is not None:
        for operation in graph.operations[before:]:
            graph.additional_star_deps[operation.get_operation_name()].add(previous.get_name())
    return result


lowering.lowerings[_operator] = _lower_in_order
