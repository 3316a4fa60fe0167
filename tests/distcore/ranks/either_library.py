"""The same calls through either library: either_library.py MODULE FOLDER.

Each rank saves what each call gave, or the types of what it raised, as FOLDER/RANK.json.
"""

import importlib
import json
import sys
from pathlib import Path

import torch
from torch import nn, optim

hvd = importlib.import_module(sys.argv[1])
hvd.init()
RANK, SIZE = hvd.rank(), hvd.size()
WORLD, LATER = hvd.global_process_set, hvd.add_process_set(range(1, SIZE))
OPS = {name: getattr(hvd, name) for name in ("Sum", "Average", "Min", "Max", "Product")}
INTEGERS = torch.int32, torch.int64  # Horovod reduces no others.
FLOATS = torch.float16, torch.float32, torch.float64
torch.manual_seed(RANK)
outcomes = {}


def plain(value):
    if isinstance(value, torch.Tensor):
        numbers = value.to_dense().flatten().tolist()
        return {"dtype": str(value.dtype), "shape": list(value.shape), "values": numbers}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value


def note(title, value):
    assert title not in outcomes
    outcomes[title] = plain(value)


def sample(*shape, dtype=torch.float64):
    """Small enough that no product overflows, and no float16 is rounded."""
    return torch.randint(-4 if dtype.is_signed else 0, 5, shape).to(dtype)


def uneven_splits(count):
    return [(RANK + peer) % 3 for peer in range(count)]


def places():
    note("place", [RANK, SIZE, hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()])
    questions = "mpi_enabled", "gloo_enabled", "mpi_threads_supported", "ccl_built", "ddl_built", "rocm_built"
    note("answers", [bool(getattr(hvd, question)()) for question in questions])
    note("sets", [[each.ranks, each.size(), each.included()] for each in (WORLD, LATER)])
    first = hvd.add_process_set([0])
    note("removals", [hvd.remove_process_set(each) for each in (first, first, WORLD)] + [first.size()])
    note("objects", [hvd.allgather_object({"rank": RANK}), hvd.broadcast_object(f"from {RANK}", SIZE - 1)])


def results(title, dtype, among):
    count = among["process_set"].size()
    x, uneven = sample(2 * count + 1, 3, dtype=dtype), sample(RANK + 1, 2, dtype=dtype)
    pair, splits = [x, sample(count, dtype=dtype)], uneven_splits(count)
    for name, op in OPS.items():
        # The two round an average of integers differently, which the manual says.
        if name == "Average" and dtype in INTEGERS:
            continue
        note(f"{name} {title}", hvd.allreduce(x, op=op, **among))
        note(f"{name} in place {title}", hvd.allreduce_(x.clone(), op=op, **among))
        note(f"grouped {name} {title}", hvd.grouped_allreduce(pair, op=op, **among))
        if name in ("Sum", "Average"):
            note(f"scattered {name} {title}", hvd.reducescatter(x, op=op, **among))
            note(f"grouped scattered {name} {title}", hvd.grouped_reducescatter(pair, op=op, **among))
    factors = {"op": hvd.Sum, "prescale_factor": 1.5, "postscale_factor": 0.75, **among}
    note(f"scaled {title}", hvd.allreduce(x, **factors))
    note(f"scaled and scattered {title}", hvd.reducescatter(x, **factors))
    note(f"scaled group {title}", hvd.grouped_allreduce_([each.clone() for each in pair], **factors))
    note(f"allgather {title}", [hvd.allgather(uneven, **among), hvd.grouped_allgather([uneven, x], **among)])
    note(f"broadcast {title}", [hvd.broadcast(x, 1, **among), hvd.broadcast_(x.clone(), SIZE - 1, **among)])
    note(f"alltoall {title}", hvd.alltoall(x[1:], **among))
    rows, received = hvd.alltoall(sample(sum(splits), 2, dtype=dtype), splits, **among)
    note(f"uneven alltoall {title}", [rows, received.tolist()])


def handles(title, among):
    x, process_set = sample(2 * SIZE, 2), among["process_set"]
    started = [
        hvd.allreduce_async(x, None, "a", hvd.Sum, 2.0, 0.25, process_set),
        hvd.grouped_allreduce_async([x, x[0]], None, "b", hvd.Max, 1.0, 1.0, process_set),
        hvd.grouped_allgather_async([x, x[RANK:]], "c", process_set),
        hvd.reducescatter_async(x, "d", hvd.Sum, process_set, 2.0),
        hvd.grouped_reducescatter_async([x, x * 2], "e", hvd.Sum, process_set, 1.0, 0.5),
        hvd.broadcast_async(x, 1, "f", process_set),
    ]
    note(f"handles {title}", [hvd.synchronize(handle) for handle in started])
    for name in ("Sum", "Average"):
        note(f"sparse {name} {title}", hvd.sparse_allreduce_async(x.to_sparse(), name, OPS[name], **among)())


def gradients(title, among):
    count = among["process_set"].size()
    splits, factors = uneven_splits(count), {"prescale_factor": 0.5, "postscale_factor": 3.0}
    calls = {
        **{name: lambda x, op=op: [hvd.allreduce(x, op=op, **among)] for name, op in OPS.items()},
        "scaled": lambda x: [hvd.allreduce(x, **factors, **among)],
        "group": lambda x: hvd.grouped_allreduce([x, x[0] * 2], op=hvd.Sum, **factors, **among),
        "allgather": lambda x: [hvd.allgather(x[RANK:], **among)],
        "gathered group": lambda x: hvd.grouped_allgather([x[RANK:], x], **among),
        "broadcast": lambda x: [hvd.broadcast(x, 1, **among)],
        "scattered sum": lambda x: [hvd.reducescatter(x, op=hvd.Sum, **factors, **among)],
        "scattered average": lambda x: [hvd.reducescatter(x, **among)],
        "scattered group": lambda x: hvd.grouped_reducescatter([x, x[1:]], op=hvd.Sum, **among),
        "alltoall": lambda x: [hvd.alltoall(x[: sum(splits)], splits, **among)[0]],
    }
    for name, call in calls.items():
        x = sample(2 * SIZE + 1, 2).requires_grad_()
        for result in reversed(call(x)):
            result.backward(sample(*result.shape), retain_graph=True)
        note(f"gradient of {name} {title}", x.grad)


def training(title, passes=1, sparse=False, **options):
    model = nn.Sequential(nn.Embedding(6, 4, sparse=sparse), nn.Tanh(), nn.Linear(4, 1)).double()
    # Horovod sends the root's learning rate only if the optimizer has state, which momentum gives it.
    settings = {"lr": 0.01} if sparse else {"lr": 0.01 * (RANK + 1), "momentum": 0.9}
    optimizer = optim.SGD(model.parameters(), **settings)
    optimizer = hvd.DistributedOptimizer(
        optimizer, model.named_parameters(), backward_passes_per_step=passes, **options
    )
    hvd.broadcast_parameters(model.state_dict(), root_rank=SIZE - 1)
    hvd.broadcast_optimizer_state(optimizer, root_rank=SIZE - 1)
    for _ in range(3):
        optimizer.zero_grad()
        for _ in range(optimizer.backward_passes_per_step):
            (model(torch.randint(6, (5,))) - 1).square().mean().backward()
        optimizer.step()
    note(f"training {title}", list(model.parameters()))


def errors():
    x, weight = torch.ones(SIZE), nn.Parameter(torch.ones(1))

    def distributed(*arguments, **options):
        return hvd.DistributedOptimizer(optim.SGD([weight], lr=1), *arguments, **options)

    for title, call in {
        "shapes differ": lambda: hvd.allreduce(torch.ones(RANK + 1)),
        "dtypes differ": lambda: hvd.allgather(x.double() if RANK else x),
        "roots differ": lambda: hvd.broadcast(x, RANK),
        "op and average": lambda: hvd.allreduce(x, average=True, op=hvd.Sum),
        "rows do not divide": lambda: hvd.alltoall(torch.ones(SIZE + 1)),
        "splits are too large": lambda: hvd.alltoall(x, [2] * SIZE),
        "splits are floats": lambda: hvd.alltoall(x, torch.ones(SIZE)),
        "a scalar is scattered": lambda: hvd.reducescatter(torch.tensor(1.0)),
        "a set exists": lambda: hvd.add_process_set(LATER.ranks),
        "a set of floats": lambda: hvd.ProcessSet([0.5]),
        "a module for parameters": lambda: hvd.broadcast_parameters(nn.Linear(1, 1), 0),
        "no names": lambda: distributed([weight]),
        "a name twice": lambda: distributed([("a", weight), ("a", x)]),
        "a name is missing": lambda: distributed([("a", x)]),
        "a negative count of groups": lambda: distributed(groups=-1),
        "grouped twice": lambda: distributed(groups=[[weight], [weight]]),
        "no passes": lambda: distributed(backward_passes_per_step=0),
        "a sum is predivided": lambda: distributed(op=hvd.Sum, gradient_predivide_factor=2),
    }.items():
        try:
            call()
        except Exception as error:
            kinds = {"internal": hvd.HorovodInternalError, "value": ValueError, "type": TypeError}
            note(f"error: {title}", [name for name, kind in kinds.items() if isinstance(error, kind)])
        else:
            raise AssertionError(f"{title}, and nothing was raised")


places()
training("by sums, in groups", op=hvd.Sum, groups=2)
training("in two passes", passes=2, gradient_predivide_factor=4.0)
training("with sparse gradients", sparse=True)
errors()
# The set comes last. Horovod numbers each rank's unnamed calls, and hangs once the ranks' counts differ.
for where, process_set in (("in the job", WORLD), ("in a set", LATER)):
    if process_set.included():
        for dtype in (*INTEGERS, *FLOATS):
            results(f"of {dtype} {where}", dtype, {"process_set": process_set})
        handles(where, {"process_set": process_set})
        gradients(where, {"process_set": process_set})
    training(where, process_set=process_set)
hvd.barrier()  # The first rank to exit shuts Horovod down on all.
Path(sys.argv[2], f"{RANK}.json").write_text(json.dumps(outcomes))
