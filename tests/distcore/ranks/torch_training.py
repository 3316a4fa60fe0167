"""Training with DistributedOptimizer must equal training on the whole batch in one process."""

import copy
import warnings

import torch
from harness import collectives, raises, run_checks
from torch import nn, optim
from torch.testing import assert_close

import distcore.torch as dc

warnings.simplefilter("error")
dc.init()
RANK, SIZE = dc.rank(), dc.size()
torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
X, Y = torch.randn(8 * SIZE, 5), torch.randn(8 * SIZE, 1)


def twins(model=None):
    torch.manual_seed(RANK + 1)
    model = model() if model else nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1))
    dc.broadcast_parameters(model.state_dict(), root_rank=0)
    return model, copy.deepcopy(model)


def loss(model, rows):
    return nn.functional.mse_loss(model(X[rows]), Y[rows])


def plain_step(model, optimizer, rows):
    optimizer.zero_grad()
    loss(model, rows).backward()
    optimizer.step()


def matches(make_optimizer, step=plain_step, model=None, tolerance=1e-9, **options):
    ours, alone = twins(model)
    start = copy.deepcopy(ours.state_dict())
    distributed = dc.DistributedOptimizer(
        make_optimizer(ours.parameters()), ours.named_parameters(), **options
    )
    single = make_optimizer(alone.parameters())
    for _ in range(3):
        step(ours, distributed, slice(RANK, None, SIZE))
        step(alone, single, slice(None))
    assert_close(ours.state_dict(), alone.state_dict(), rtol=tolerance, atol=tolerance)
    assert any(not torch.equal(start[name], value) for name, value in ours.state_dict().items())
    return ours


def sgd(parameters):
    return optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=0.01)


def check_optimizers():
    matches(sgd)
    matches(lambda parameters: optim.AdamW(parameters, lr=0.01))
    matches(sgd, gradient_predivide_factor=4.0)
    matches(sgd, compression=dc.Compression.fp16, tolerance=2e-3)


def check_closures():
    def step(model, optimizer, rows):
        def closure():
            optimizer.zero_grad()
            (value := loss(model, rows)).backward()
            return value.detach()

        optimizer.step(closure=closure)

    matches(lambda p: optim.LBFGS(p, max_iter=3, line_search_fn="strong_wolfe"), step, tolerance=1e-6)


def check_a_backward_pass_after_synchronize():
    def step(model, optimizer, rows):
        model.zero_grad()
        loss(model, rows).backward()
        getattr(optimizer, "synchronize", lambda: None)()
        loss(model, rows).backward()
        optimizer.step()

    matches(sgd, step)


def check_sum_and_skipping():
    weight = nn.Parameter(torch.zeros(1))
    optimizer = dc.DistributedOptimizer(optim.SGD([weight], lr=1), op=dc.Sum)
    weight.grad = torch.ones(1)
    optimizer.step()
    assert weight.item() == -SIZE
    weight.grad = torch.ones(1)
    with optimizer.skip_synchronize(), collectives(0):
        optimizer.step()
    assert weight.item() == -SIZE - 1


def check_sparse_gradients():
    def embedding():
        return nn.Embedding(9, 2, sparse=True)

    def step(model, optimizer, rows):
        optimizer.zero_grad()
        (model(torch.arange(8 * SIZE)[rows] % 5) - Y[rows]).square().mean().backward()
        optimizer.step()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse invariant")
        for as_dense in (False, True):
            matches(lambda p: optim.SparseAdam(list(p), lr=0.1), step, embedding, sparse_as_dense=as_dense)
        model = matches(lambda p: optim.SGD(p, lr=0.1), step, embedding, sparse_as_dense=True)
    assert not model.weight.grad.is_sparse


def check_small_gradients_are_fused():
    small = [nn.Parameter(torch.zeros(10)) for _ in range(200)]
    large = nn.Parameter(torch.zeros(1 << 20))
    optimizer = dc.DistributedOptimizer(optim.SGD([*small[:100], large, *small[100:]], lr=1), op=dc.Sum)
    for index, parameter in enumerate([*small, large]):
        parameter.grad = torch.full_like(parameter, index)
    with collectives(4):  # The meeting; which gradients exist; the small ones; the large one.
        optimizer.step()
    assert [parameter[-1].item() for parameter in [*small, large]] == [-SIZE * index for index in range(201)]


def check_schedulers_and_hooks():
    for early in (True, False):
        (ours, alone), steps = twins(), []
        optimizer, single = sgd(ours.parameters()), sgd(alone.parameters())
        scheduler = optim.lr_scheduler.StepLR(optimizer, 1) if early else None
        optimizer = dc.DistributedOptimizer(optimizer)
        schedulers = (
            scheduler or optim.lr_scheduler.StepLR(optimizer, 1),
            optim.lr_scheduler.StepLR(single, 1),
        )
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.register_step_post_hook(lambda *_, steps=steps: steps.append(1))
        for _ in range(2):
            with collectives(4):
                plain_step(ours, optimizer, slice(RANK, None, SIZE))
            plain_step(alone, single, slice(None))
            for each in schedulers:
                each.step()
        assert_close(ours.state_dict(), alone.state_dict())
        assert len(steps) == 2 and isinstance(optimizer, optim.SGD)


def check_broadcasting_state():
    root = SIZE - 1
    torch.manual_seed(RANK)
    model = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    optimizer = dc.DistributedOptimizer(optim.Adam(model.parameters(), lr=0.1 * (RANK + 1)))
    if root == RANK:  # As after loading a checkpoint: the other ranks have no state at all.
        with optimizer.skip_synchronize():
            plain_step(model, optimizer, slice(None))
    expected = dc.broadcast_object(copy.deepcopy((model.state_dict(), optimizer.state_dict())), root)
    dc.broadcast_parameters(model.named_parameters(), root)
    assert_close(model[0].weight.detach(), expected[0]["0.weight"])
    dc.broadcast_parameters(model.state_dict(), root)
    dc.broadcast_optimizer_state(optimizer, root)
    assert_close(model.state_dict(), expected[0])
    assert_close(optimizer.state_dict()["state"], expected[1]["state"])
    assert optimizer.state_dict()["param_groups"] == expected[1]["param_groups"]


def check_bad_options():
    parameters = [nn.Parameter(torch.zeros(1))]
    with raises("op=Average or op=Sum", ValueError):
        dc.DistributedOptimizer(sgd(parameters), op=dc.Max)
    with raises("already distributed", ValueError):
        dc.DistributedOptimizer(dc.DistributedOptimizer(sgd(parameters)))


run_checks(globals())
