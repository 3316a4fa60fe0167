"""Tensors of more than 2^31 elements, on two ranks. It needs about 9 GB of memory."""

import torch
from harness import run_checks

import distcore.torch as dc

dc.init()
RANK = dc.rank()
ROWS, WIDTH = 2051, 1 << 20
assert dc.size() == 2 and ROWS * WIDTH > 2**31


def marks(rank):
    return ((torch.arange(ROWS) + rank) % 101).to(torch.uint8)


def large(rank=RANK):
    """Each row has a value of its own, so that a wrong offset shows."""
    return marks(rank)[:, None].repeat(1, WIDTH)


def holds(tensor, values):
    assert torch.equal(tensor.amin(1), values) and torch.equal(tensor.amax(1), values)


def check_allreduce():
    holds(dc.allreduce_(large(), op=dc.Sum), marks(0) + marks(1))
    tensor = large()
    dc.allreduce_(tensor.view(torch.int32), op=dc.Sum)  # This one MPI reduces itself.
    holds(tensor, marks(0) + marks(1))


def check_broadcast():
    holds(dc.broadcast_(large(), 1), marks(1))


def check_reducescatter():
    holds(dc.reducescatter(large(), op=dc.Sum), (marks(0) + marks(1)).tensor_split(2)[RANK])


def check_allgather():
    mine = large() if RANK == 0 else torch.full((1, WIDTH), 200, dtype=torch.uint8)
    holds(dc.allgather(mine), torch.cat([marks(0), torch.tensor([200], dtype=torch.uint8)]))


def check_alltoall():
    output, _ = dc.alltoall(large(), [1, ROWS - 1] if RANK == 0 else [ROWS - 1, 1])
    holds(output, torch.cat([marks(0)[:1], marks(1)[:-1]] if RANK == 0 else [marks(0)[1:], marks(1)[-1:]]))


run_checks(globals())
