"""Hooks into torch's backward pass: around each parameter's gradient, and at the end of the pass."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

_Owner = TypeVar("_Owner")
_queued_in = -1


def hook(parameter: Tensor, owner: _Owner, method: Callable[[_Owner, Tensor], None], *, after: bool) -> None:
    """For as long as ``owner`` lives, call its ``method`` before or after ``parameter.grad`` is added to."""
    living = weakref.ref(owner)

    def call(_: Tensor) -> None:
        if (alive := living()) is not None:
            method(alive, parameter)

    # A lazy module's parameter refuses every method until it has a shape.
    with torch._C.DisableTorchFunctionSubclass():
        if not parameter.is_leaf or parameter.is_inference():
            return
        if not (parameter.is_floating_point() or parameter.is_complex()):
            return
        # A frozen parameter may be thawed later, but takes a hook only while it is not frozen.
        trainable, parameter.requires_grad = parameter.requires_grad, True
        register = parameter.register_post_accumulate_grad_hook if after else parameter.register_hook
        weakref.finalize(owner, register(torch._disable_dynamo(call)).remove)
        parameter.requires_grad = trainable


def call_at_end(function: Callable[[], None]) -> None:
    """From a hook, have ``function`` run before ``backward()`` returns. It may run more than once.

    torch runs it on the streams of ``backward()``'s caller, after they have waited for every gradient.
    """
    global _queued_in
    task = torch._C._current_graph_task_id()
    if task != _queued_in:
        _queued_in = task
        torch.autograd.Variable._execution_engine.queue_callback(lambda: _call_if_outermost(function))


def _call_if_outermost(function: Callable[[], None]) -> None:
    enclosing = torch._C._current_autograd_node()
    if enclosing is None:
        function()
        return

    # A reentrant checkpoint runs a pass of its own inside one node. The outer pass may reach no
    # parameter after it, so the nodes that come next carry the request there.
    def carry_on(_: object) -> None:
        for handle in handles:
            handle.remove()
        call_at_end(function)

    handles = [node.register_prehook(carry_on) for node, _ in enclosing.next_functions if node is not None]
