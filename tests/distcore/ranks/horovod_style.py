"""A training script as one is written for Horovod. Rank 0 prints what it learnt, as JSON."""

import json

import torch
from torch import nn

import distcore.torch as hvd

hvd.init()
torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
inputs = torch.randn(48, 6)
data = torch.utils.data.TensorDataset(inputs, inputs[:, :2] * 3)
sampler = torch.utils.data.DistributedSampler(data, num_replicas=hvd.size(), rank=hvd.rank())
loader = torch.utils.data.DataLoader(data, batch_size=12 // hvd.size(), sampler=sampler, num_workers=1)

torch.manual_seed(1 + hvd.rank())
model = nn.Sequential(nn.Linear(6, 8), hvd.SyncBatchNorm(8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
hvd.broadcast_optimizer_state(optimizer, root_rank=0)
optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters(), groups=2)

losses = []
for epoch in range(4):
    sampler.set_epoch(epoch)
    for x, y in loader:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(hvd.allreduce(loss.detach(), name="loss").item())
if hvd.rank() == 0:
    weights = torch.cat([value.flatten() for value in model.state_dict().values()]).tolist()
    print(json.dumps({"engine": hvd.engine(), "losses": losses, "weights": weights}))
