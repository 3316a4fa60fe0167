"""Data-parallel training that checks itself.

    mpiexec -n 2 python train.py
    torchrun --nproc-per-node 2 train.py

Each rank trains on its share of a batch. The result must equal training on the whole batch alone.
With --cuda, each rank uses a GPU of its own.
"""

import copy
import sys

import torch

import distcore.torch as dc


def train(model: torch.nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor, y: torch.Tensor) -> None:
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()


dc.init()
rank, size = dc.rank(), dc.size()
if "--cuda" in sys.argv:
    # A scheduler may show each rank only its own GPU.
    torch.set_default_device(f"cuda:{dc.local_rank() % max(torch.cuda.device_count(), 1)}")

# Every rank starts from different weights and data, until rank 0's are broadcast.
torch.manual_seed(rank)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
dc.broadcast_parameters(model.state_dict(), root_rank=0)
x = dc.broadcast(torch.randn(16 * size, 8), root_rank=0)
y = x.sum(dim=1, keepdim=True)
alone = copy.deepcopy(model)

optimizer = dc.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9))
train(model, optimizer, x[rank::size], y[rank::size])
train(alone, torch.optim.SGD(alone.parameters(), lr=0.05, momentum=0.9), x, y)
torch.testing.assert_close(model.state_dict(), alone.state_dict())

total = dc.allreduce(torch.tensor(rank + 1), op=dc.Sum).item()
assert total == size * (size + 1) // 2
# One write, so that the ranks' lines do not interleave.
sys.stdout.write(
    f"rank {rank} of {size}: {dc.variant()} on {dc.engine()}; "
    f"allreduce gave {total}; training matches one process\n"
)
