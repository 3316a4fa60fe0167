"""distcore.torch on two or more ranks: layouts, autograd, refusals and disagreement."""

import torch
from harness import collectives, raises, run_checks
from torch.testing import assert_close

import distcore.torch as dc

with raises("call init"):
    dc.allreduce(torch.ones(1))
dc.init()
RANK, SIZE = dc.rank(), dc.size()
TOTAL = SIZE * (SIZE + 1) // 2


def check_views():
    base = torch.arange(24.0).reshape(4, 6)
    for view in (lambda t: t.T, lambda t: t[1:, ::2], lambda t: t[2], lambda t: t[:, 3]):
        mine, expected = base * (RANK + 1), base * (RANK + 1)
        assert_close(dc.allreduce(view(mine), op=dc.Sum), view(base) * TOTAL)
        assert_close(dc.allgather(view(mine)), torch.cat([view(base) * (r + 1) for r in range(SIZE)]))
        dc.allreduce_(view(mine), op=dc.Sum)
        view(expected).copy_(view(base) * TOTAL)
        assert_close(mine, expected)
    assert_close(dc.allreduce(torch.tensor(RANK + 1.0).expand(3), op=dc.Sum), torch.full((3,), float(TOTAL)))


def check_ranks_may_differ_in_layout():
    image = torch.arange(48.0).reshape(2, 3, 2, 4)
    mine = image.contiguous(memory_format=torch.channels_last) if RANK else image.clone()
    assert_close(dc.allreduce_(mine, op=dc.Sum), image * SIZE)


def check_lazily_negated_and_conjugated():
    number = torch.tensor([1 + 2j])
    assert_close(dc.allreduce(number.conj(), op=dc.Sum), torch.tensor([1 - 2j]) * SIZE)
    assert_close(dc.allreduce_(number.conj().imag, op=dc.Sum), torch.tensor([-2.0]) * SIZE)


def operand(rank, rows):
    random = torch.Generator().manual_seed(rank)
    values = torch.randn(rows, 3, generator=random, dtype=torch.float64)
    values[0, 0], values[0, 1] = 1, rank  # A tie for Min and Max, and a zero for Product.
    return values.requires_grad_()


def same_derivatives(collective, alone, rows=lambda rank: 2 * SIZE + 1):
    """`alone(operands, rank)` is that rank's result. Two derivatives must be those of all the losses' sum."""

    def derivatives(inputs, losses):
        first = torch.autograd.grad(losses, inputs, create_graph=True, materialize_grads=True)
        penalty = sum((gradient**2).sum() for gradient in first)
        return first, torch.autograd.grad(penalty, inputs, materialize_grads=True)

    operands, mine = [operand(rank, rows(rank)) for rank in range(SIZE)], operand(RANK, rows(RANK))
    expected = derivatives(operands, sum((alone(operands, r) ** 3).sum() * (r + 1) for r in range(SIZE)))
    actual = derivatives([mine], (collective(mine) ** 3).sum() * (RANK + 1))
    for order in range(2):
        assert_close(actual[order][0], expected[order][RANK])


def check_gradients_of_reductions():
    ops = {
        dc.Sum: torch.sum,
        dc.Average: torch.mean,
        dc.Min: torch.amin,
        dc.Max: torch.amax,
        dc.Product: torch.prod,
    }
    for op, function in ops.items():

        def whole(operands, rank, function=function):
            return function(torch.stack(operands), 0)

        same_derivatives(lambda x, op=op: dc.allreduce(x, op=op), whole)
        same_derivatives(lambda x, op=op: dc.allreduce_(x * 1, op=op), whole)
        same_derivatives(
            lambda x, op=op: dc.reducescatter(x, op=op),
            lambda operands, rank, whole=whole: whole(operands, rank).tensor_split(SIZE)[rank],
        )


def check_gradients_of_movements():
    same_derivatives(dc.allgather, lambda operands, rank: torch.cat(operands), rows=lambda rank: rank + 1)
    same_derivatives(lambda x: dc.broadcast(x, 1), lambda operands, rank: operands[1])
    same_derivatives(lambda x: dc.broadcast_(x * 1, 1), lambda operands, rank: operands[1])
    splits = [receiver + 1 for receiver in range(SIZE)]
    same_derivatives(
        lambda x: dc.alltoall(x, splits)[0],
        lambda operands, rank: torch.cat([each.split(splits)[rank] for each in operands]),
        rows=lambda rank: TOTAL,
    )


def check_in_place_cannot_corrupt_a_saved_tensor():
    for change in (dc.allreduce_, lambda t: dc.broadcast_(t, 0), lambda t: dc.allreduce_(t[::2])):
        saved = torch.full((4,), RANK + 1.0)
        loss = (torch.ones(4, requires_grad=True) * saved).sum()
        change(saved)
        with raises("modified by an inplace operation", RuntimeError):
            loss.backward()


def check_in_place_on_a_leaf():
    leaf = torch.full((2,), RANK + 1.0, requires_grad=True)
    for tensor in (leaf, leaf[:1]):
        with raises("leaf tensor that requires grad"):
            dc.allreduce_(tensor)
    assert leaf.tolist() == [RANK + 1] * 2
    with torch.no_grad():
        assert dc.allreduce_(leaf, op=dc.Sum).tolist() == [TOTAL] * 2


def check_inference_mode():
    with torch.inference_mode():
        tensor = dc.allreduce_(torch.ones(2), op=dc.Sum)
    assert dc.allreduce(tensor).tolist() == [SIZE] * 2
    with raises("inference"):
        dc.allreduce_(tensor)


def check_out_of_place_does_not_clone():
    tensor = torch.ones(1000)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dc.allreduce(tensor)
    operators = {event.name for event in profile.events()}
    assert "distcore::collective" in operators
    assert not operators & {"aten::clone", "aten::copy_"}


def check_handles_and_compression():
    handle = dc.allreduce_async_(torch.tensor([RANK + 1.0]), op=dc.Sum)
    assert dc.poll(handle) and dc.synchronize(handle).item() == TOTAL
    third = dc.allreduce(torch.tensor([1 / 3]), compression=dc.Compression.fp16)
    assert third.dtype == torch.float32 and third.item() == torch.tensor(1 / 3).half().item()


def check_refusals():
    one = torch.ones(SIZE + 1)
    refusals = {
        "unsupported device meta": lambda: dc.allreduce(one.to("meta")),
        "unsupported dtype torch.float8": lambda: dc.allgather(one.to(torch.float8_e5m2)),
        "unsupported layout torch.sparse_coo": lambda: dc.broadcast_(one.to_sparse(), 0),
        "expected a torch.Tensor, not list": lambda: dc.allreduce([1.0]),
        "op must be one of": lambda: dc.allreduce(one, op="sum"),
        "op or average, not both": lambda: dc.allreduce(one, average=True, op=dc.Sum),
        "op=Max is not supported for dtype complex64": lambda: dc.allreduce(one * 1j, op=dc.Max),
        "op=Average is not supported for dtype bool": lambda: dc.allreduce(one.bool()),
        "not of bools": lambda: dc.allreduce_(one.bool(), op=dc.Sum, prescale_factor=2),
        f"root_rank {SIZE} is not among": lambda: dc.broadcast(one, SIZE),
        "root_rank must be a rank": lambda: dc.broadcast(one, 2**32),
        "scalar": lambda: dc.reducescatter(one[0]),
        "do not divide": lambda: dc.alltoall(one),
        "add up": lambda: dc.alltoall(one, [2**62] * SIZE),
        "negative": lambda: dc.alltoall(one, [-1] + [2] * (SIZE - 1)),
        "entries": lambda: dc.alltoall(one, [SIZE + 1]),
        "integers": lambda: dc.alltoall(one, torch.ones(SIZE)),
        "cannot be pickled": lambda: dc.allgather_object(lambda: 0),
    }
    for message, call in refusals.items():
        for kind in (dc.DistcoreError, ValueError):
            with raises(message, kind), collectives(0):
                call()


def check_disagreements():
    """The last rank alone differs. Every rank must get the error, and the job must go on."""
    one = torch.ones(2, 3)
    disagreements = [
        (
            r"float32\[2, 3\].* rank \d called allreduce\(float32\[3, 2\]",
            lambda odd: dc.allreduce(one.T if odd else one),
        ),
        (r"float32.*int32", lambda odd: dc.allreduce_(one.int() if odd else one, op=dc.Sum)),
        (r"float16.*bfloat16", lambda odd: dc.broadcast(one.bfloat16() if odd else one.half(), 0)),
        (r"op=Sum.*op=Max", lambda odd: dc.allreduce(one, op=dc.Max if odd else dc.Sum)),
        (r"allreduce.*allgather", lambda odd: dc.allgather(one) if odd else dc.allreduce(one)),
        (r"allreduce.*barrier", lambda odd: dc.barrier() if odd else dc.allreduce(one)),
        (r"root_rank=0.*root_rank=1", lambda odd: dc.broadcast(one, int(odd))),
        (r"name='a'.*name='b'", lambda odd: dc.allreduce(one, name="b" if odd else "a")),
        (r"\[2, 3\].*\[2, 2\]", lambda odd: dc.allgather(one[:, :2] if odd else one)),
        (r"\[2, 3\].*\[0, 3\]", lambda odd: dc.allreduce(one[:0] if odd else one)),
        (
            r"could not run allreduce \(unsupported device",
            lambda odd: dc.allreduce(one.to("meta") if odd else one),
        ),
        (r"2 tensors", lambda odd: dc.grouped_allreduce([one[0], one] if odd else [one, one[0]])),
    ]
    for message, call in disagreements:
        with raises(f"the ranks disagree: .*{message}"):
            call(RANK == SIZE - 1)
        assert dc.allreduce(torch.tensor(RANK + 1), op=dc.Sum).item() == TOTAL
    assert one.tolist() == [[1] * 3] * 2


def check_joining_again():
    assert (dc.local_rank(), dc.local_size()) == (RANK, SIZE)
    dc.shutdown()
    assert not dc.is_initialized()
    with raises("call init"):
        dc.rank()
    dc.init()
    assert dc.allreduce(torch.tensor(RANK + 1), op=dc.Sum).item() == TOTAL


run_checks(globals())
