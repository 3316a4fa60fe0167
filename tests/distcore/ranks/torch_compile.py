"""Collectives under torch.compile(fullgraph=True) must do what they do eagerly: torch_compile.py BACKEND."""

import copy
import os
import sys

import torch
from harness import collectives, raises, run_checks
from torch.testing import assert_close

import distcore.torch as dc

dc.init()
RANK, SIZE = dc.rank(), dc.size()
LAST = dc.add_process_set([SIZE - 1])
torch.manual_seed(RANK)


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend=sys.argv[1], **options)


def same_as_eager(function, *shapes, **options):
    traced = compiled(function, **options)
    for shape in shapes:
        x = torch.randn(shape, requires_grad=True)
        outcomes = []
        for form in (function, traced):
            results = form(x)
            loss = sum((result**2).sum() * (RANK + 1) for result in results)
            outcomes.append((results, torch.autograd.grad(loss, x)))
        assert_close(*outcomes)


def check_reductions_and_broadcast():
    def everything(x):
        results = [dc.allreduce(x.T, op=op) for op in (dc.Sum, dc.Average, dc.Max, dc.Product)]
        results += dc.grouped_allreduce([x, x[0] * 2], name="group", prescale_factor=0.5)
        results.append(
            dc.allreduce(x, compression=dc.Compression.none, average=False) / dc.size() + dc.rank()
        )
        results += [dc.broadcast(x, 1), dc.reducescatter(x), *dc.grouped_reducescatter([x], op=dc.Min)]
        results.append(dc.synchronize(dc.allreduce_async(x, name="async")))
        if LAST.included():
            results.append(dc.allreduce(x, process_set=LAST))
        return [*results, dc.allreduce_(x * 2), dc.broadcast_(x + 1, 0)]

    same_as_eager(everything, (2 * SIZE + 1, 3))


def check_results_whose_length_depends_on_other_ranks():
    def everything(x):
        splits = [x.shape[0] - SIZE + 1] + [1] * (SIZE - 1)
        return (
            dc.allgather(x).sin() @ torch.ones(3, 2),
            *dc.grouped_allgather([x[0, 0], x]),
            dc.alltoall(x[:SIZE]),
            dc.alltoall(x, splits)[0],
            dc.alltoall(x, torch.tensor(splits))[0],
        )

    same_as_eager(everything, (SIZE + RANK, 3))


def check_dynamic_shapes():
    def some(x):
        return dc.allreduce(x), dc.allgather(x), dc.reducescatter(x), *dc.grouped_allreduce([x, x])

    same_as_eager(some, (2 * SIZE, 3), (2 * SIZE + 1, 3), dynamic=True)


def check_inputs_change_in_place():
    def change(first, second):
        dc.allreduce_(first, op=dc.Sum)
        dc.grouped_allreduce_([first, second], op=dc.Sum)

    first, second = torch.ones(2), torch.ones(3)
    compiled(change)(first, second)
    assert (first.tolist(), second.tolist()) == ([SIZE**2] * 2, [SIZE] * 3)


def check_no_collective_is_dropped_merged_or_moved():
    """Rank 0 runs eagerly. The others use only some results, and those in another order."""

    def several(x):
        first, _, _, last = (dc.allreduce(x, name=name) for name in ("a", "b", "b", "c"))
        dc.barrier()
        return last * 2 + first

    with collectives(5):
        assert (compiled(several) if RANK else several)(torch.ones(1)).item() == 3


def check_sync_batch_norm():
    eager = dc.SyncBatchNorm(3)
    traced, x = copy.deepcopy(eager), torch.randn(4 + RANK, 3, requires_grad=True)
    outputs = eager(x), compiled(traced)(x)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(output[0].sum(), x) for output in outputs))
    assert_close(traced.state_dict(), eager.state_dict())


def check_a_disagreement_is_the_same_error():
    with raises("the ranks disagree"):
        compiled(lambda x: dc.allreduce(x))(torch.ones(RANK + 2))


def check_clipping_after_compiled_autograd_needs_synchronize():
    weight = torch.nn.Parameter(torch.zeros(1))
    optimizer = dc.DistributedOptimizer(torch.optim.SGD([weight], lr=1))
    with torch._dynamo.config.patch(compiled_autograd=True):
        backward = torch.compile(lambda: (weight * RANK).sum().backward(), backend="aot_eager")
        backward()
        weight.grad.clamp_(max=0.25)
        with raises(r"compiled autograd\. Call optimizer\.synchronize\(\)"):
            optimizer.step()
        optimizer.zero_grad()
        backward()
    optimizer.synchronize()
    weight.grad.clamp_(max=0.25)
    optimizer.step()
    assert weight.item() == -0.25


def check_a_cached_graph_serves_only_its_own_rank_and_setting():
    """After the first round, torch's cache on disk holds every rank's graph of the same code."""

    def share(x):
        return [dc.reducescatter(x), dc.broadcast(x, 0)]

    for switch in "01":
        dc.shutdown()
        os.environ["DISTCORE_HOROVOD_GRADIENTS"] = switch
        dc.init()
        for _ in range(2):
            torch.compiler.reset()
            same_as_eager(share, (SIZE + 1, 2))


run_checks(globals())
