"""torch's usual loops, against one process that trains on every rank's batches: torch_loops.py [DEVICE].

DEVICE is `cpu`, `cuda` for a GPU for each rank, or one such as `cuda:0`. It needs two or more ranks.
"""

import abc
import contextlib
import copy
import gc
import sys
import weakref

import torch
from harness import collectives, raises, run_checks
from torch import nn, optim
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import distcore.torch as dc

dc.init()
RANK, SIZE = dc.rank(), dc.size()
DEVICE = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu")
if DEVICE.type == "cuda":
    torch.cuda.set_device(dc.local_rank() if DEVICE.index is None else DEVICE.index)
torch.set_default_dtype(torch.float32)
torch.manual_seed(0)
STEPS = 4
# By step, pass and rank.
X, Y = (torch.randn(STEPS, 3, SIZE, 4, width).to(DEVICE) for width in (5, 1))
# The meeting, which parameters have gradients, and the gradients.
ONE_EXCHANGE = 3
CURE = r"different numbers of backward passes, call optimizer\.synchronize\(\) on every rank"


def network(inputs=5, outputs=1):
    return nn.Sequential(nn.Linear(inputs, 7), nn.Tanh(), nn.Linear(7, outputs)).to(DEVICE)


def sgd(parameters):
    return optim.SGD(parameters, lr=0.05, momentum=0.9)


def fused(parameters):
    return optim.AdamW(parameters, lr=0.01, fused=True)


def clip(model):
    assert nn.utils.clip_grad_norm_(model.parameters(), 0.01) > 0.01


class Alone:
    """A loop's view of one process that has every rank's batches, and nothing of distcore."""

    ranks = range(SIZE)

    def __init__(self, **options):
        self.options = options

    def wrap(self, optimizer):
        optimizer.no_sync = optimizer.skip_synchronize = contextlib.nullcontext
        optimizer.synchronize = lambda: None
        return optimizer

    def backward(self, loss_of, only=lambda rank: True):
        """Run one pass over the loss of each rank that `only` admits."""
        share = len(self.ranks) if self.options.get("op") is not dc.Sum else 1
        losses = [loss_of(rank) for rank in self.ranks if only(rank)]
        if losses:
            (sum(losses) / share).backward()


class Together(Alone):
    ranks = (RANK,)

    def wrap(self, optimizer):
        return dc.DistributedOptimizer(optimizer, **self.options)


def error(model, step, part=0, scale=lambda loss: loss):
    return lambda rank: scale((model(X[step, part, rank]) - Y[step, part, rank]).square().mean())


def matches(loop, make=network, **options):
    """`loop(job, model)` must give the same weights, and return the same, in the job and alone."""
    for op in (dc.Average, dc.Sum):
        outcomes = []
        for job in (Together(op=op, **options), Alone(op=op)):
            torch.manual_seed(1)
            model = make()
            start = next(model.parameters()).clone()
            outcomes.append((loop(job, model), model.state_dict()))
        assert_close(*outcomes, rtol=1e-4, atol=1e-5)
        assert not torch.equal(start, next(model.parameters()))


def check_clipping_with_and_without_synchronize():
    def loop(job, model):
        optimizer = job.wrap(sgd(model.parameters()))
        for step in range(STEPS):
            optimizer.zero_grad()
            job.backward(error(model, step))
            for _ in range(step % 3):
                optimizer.synchronize()
            dc.allreduce(torch.ones(1, device=DEVICE))
            clip(model)
            with optimizer.skip_synchronize() if step == 1 else contextlib.nullcontext():
                optimizer.step()

    matches(loop)


def overflowing(loss_of, scaler, step):
    """The last rank's gradients overflow in step 1."""
    return lambda rank: scaler.scale(loss_of(rank) * (1e38 if (step, rank) == (1, SIZE - 1) else 1))


def check_grad_scaler():
    """With three passes to a step, the two that are run fall short, as at the end of an epoch."""
    for make, passes, clipping in [
        *((make, passes, False) for make in (sgd, fused) for passes in (1, 2, 3)),
        (sgd, 1, True),
        (fused, 2, True),
    ]:

        def loop(job, model, make=make, clipping=clipping):
            optimizer, scaler = job.wrap(make(model.parameters())), torch.amp.GradScaler(DEVICE.type, 1024.0)
            for step in range(STEPS):
                model.zero_grad()
                for part in range(2):
                    job.backward(overflowing(error(model, step, part), scaler, step))
                if clipping:
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
                scaler.update()
            assert scaler.get_scale() == 512

        matches(loop, backward_passes_per_step=passes)


def check_accumulation():
    """Each pass reaches one branch, so the other's gradient has been combined before and is left alone."""
    for passes, quiet in ((1, 0), (1, 1), (1, 2), (3, 0), (3, 1)):

        def loop(job, model, quiet=quiet):
            optimizer = job.wrap(sgd(model.parameters()))
            for step in range(STEPS):
                if step != 2:  # Gradients may be kept across a step.
                    model.zero_grad(set_to_none=step == 1)
                for part in range(3):
                    with optimizer.no_sync() if part < quiet else contextlib.nullcontext():
                        job.backward(error(model[part % 2], step, part))
                    torch.autograd.grad(error(model[0], step)(RANK), list(model[0].parameters()))
                clip(model)
                optimizer.step()

        matches(loop, lambda: nn.ModuleList([network(), network()]), backward_passes_per_step=passes)


def check_only_the_last_pass_sends():
    model = network()
    optimizer = dc.DistributedOptimizer(sgd(model.parameters()))
    optimizer.set_backward_passes_per_step(2)
    with collectives(0), optimizer.no_sync():
        for _ in range(3):
            error(model, 0)(RANK).backward()
    model.zero_grad()
    for count in (0, ONE_EXCHANGE, 0, ONE_EXCHANGE):
        with collectives(count):
            error(model, 0)(RANK).backward()
    with collectives(1):
        optimizer.step()


def check_parameters_and_optimizers_that_some_ranks_do_not_reach():
    def loop(job, model):
        optimizers = [job.wrap(sgd(model[:2].parameters())), job.wrap(sgd(model[2:].parameters()))]
        for step in range(STEPS):
            model.zero_grad()
            for part in range(2):
                job.backward(lambda rank, at=(step, part): error(model[(rank + sum(at)) % 3], *at)(rank))
            clip(model)
            for optimizer in optimizers:
                optimizer.step()
        assert model[3][0].weight.grad is None

    matches(loop, lambda: nn.ModuleList(network() for _ in range(4)))


def check_checkpointing():
    """Every parameter is inside a checkpoint, one of which is used twice, and one nested."""
    for reentrant in (True, False):

        def loop(job, model, reentrant=reentrant):
            def saving(function):
                return lambda x: checkpoint(function, x, use_reentrant=reentrant)

            def forward(x):
                return saving(saving(model[1]))(
                    saving(model[0])(saving(model[0])(x.clone().requires_grad_()))
                )

            optimizer = job.wrap(sgd(model.parameters()))
            for step in range(STEPS):
                optimizer.zero_grad()
                for part in range(2):
                    with collectives(ONE_EXCHANGE * part * isinstance(job, Together)):
                        job.backward(error(forward, step, part))
                clip(model)
                optimizer.step()

        matches(loop, lambda: nn.ModuleList([network(5, 5), network()]), backward_passes_per_step=2)


def check_a_gan():
    """The generator's pass leaves gradients in the critic, which only the critic's zero_grad() clears."""

    def loop(job, model):
        generator, critic = model
        for_generator, for_critic = (job.wrap(sgd(each.parameters())) for each in model)
        for_critic.backward_passes_per_step = 2
        for step in range(STEPS):
            critic.zero_grad()
            job.backward(error(critic, step))
            job.backward(error(lambda x: critic(generator(x).detach()), step, 1))
            clip(critic)
            for_critic.step()
            generator.zero_grad()
            job.backward(error(model, step, 2))
            clip(generator)
            for_generator.step()

    matches(loop, lambda: nn.Sequential(network(5, 5), network()))


def check_optimizers_that_share_parameters():
    def loop(job, model):
        earlier = dc.DistributedOptimizer(sgd(model.parameters())) if isinstance(job, Together) else None
        optimizers = [job.wrap(sgd(model.parameters())), job.wrap(sgd(model[0].parameters()))]
        for step in range(STEPS):
            model.zero_grad()
            job.backward(error(model, step))
            if step % 2:
                clip(model)
            for optimizer in optimizers:
                optimizer.step()
        del earlier

    matches(loop)


def check_parameters_that_are_thawed_added_or_lazy():
    def loop(job, model):
        model[0].requires_grad_(False)
        optimizer = job.wrap(sgd(model[0].parameters()))
        optimizer.add_param_group({"params": [*model[1].parameters(), *model[2].parameters()]})
        model[0].requires_grad_(True)
        for step in range(3):
            model.zero_grad()
            job.backward(error(model[step], step))
            nn.utils.clip_grad_norm_(model[step].parameters(), 0.01)
            optimizer.step()

    matches(loop, lambda: nn.ModuleList([network(), network(), nn.LazyLinear(1, device=DEVICE)]))


def check_gradients_that_are_replaced_after_the_pass():
    def loop(job, model):
        optimizer = job.wrap(sgd(model.parameters()))
        for step in range(STEPS):
            optimizer.zero_grad()
            job.backward(error(model, step))
            for parameter in model.parameters():
                parameter.grad = parameter.grad.clamp(-0.5, 0.5)
            optimizer.step()

    matches(loop)
    weight = nn.Parameter(torch.zeros(1, device=DEVICE))
    optimizer = dc.DistributedOptimizer(optim.SGD([weight], lr=1))
    weight.sum().backward()
    weight.grad = torch.full_like(weight, RANK)
    optimizer.step()
    assert weight.item() == -(SIZE - 1) / 2


def check_gradients_that_the_ranks_change_differently():
    def loop(job, model):
        optimizer = job.wrap(sgd(model.parameters()))
        for step in range(STEPS):
            optimizer.zero_grad()
            job.backward(error(model, step))
            gradient = model[0].weight.grad
            (gradient.data if step == 1 else gradient).add_(sum(job.ranks) / len(job.ranks))
            if step % 2:
                optimizer.synchronize()
                clip(model)
            optimizer.step()

    matches(loop)
    weight = nn.Parameter(torch.zeros(1, device=DEVICE))
    optimizer = dc.DistributedOptimizer(optim.SGD([weight], lr=1))
    weight.sum().backward()
    weight.grad.mul_(float("nan"))
    with collectives(1):  # The same change on all needs no second exchange.
        optimizer.synchronize()
    weight.grad = None
    weight.sum().backward()
    if RANK:
        weight.grad = None
    optimizer.step()
    assert_close(weight.item(), -1 / SIZE)


def check_accumulating_sparse_gradients():
    def loop(job, model):
        optimizer = job.wrap(optim.SGD(model.parameters(), lr=0.05))
        for step in range(STEPS):
            optimizer.zero_grad()
            for part in range(3):
                job.backward(error(lambda x: model(x.argmax(1)), step, part))
            model.weight.grad.div_(3)
            optimizer.step()

    matches(loop, lambda: nn.Embedding(5, 1, sparse=True, device=DEVICE))


def check_a_group_that_starts_again_after_a_pass_raised():
    def run_out_of_memory(_):
        raise MemoryError

    def loop(job, model):
        optimizer = job.wrap(sgd(model.parameters()))
        job.backward(error(model, 1))
        hidden = model[0](X[0, 0, RANK])
        hidden.register_hook(run_out_of_memory)
        with raises("", MemoryError):
            model[1:](hidden).sum().backward()
        model.zero_grad()
        for part in range(2):
            job.backward(error(model, 0, part))
        clip(model)
        optimizer.step()

    matches(loop, backward_passes_per_step=2)


def check_an_optimizer_whose_first_base_is_abstract():
    class Abstract(abc.ABC, optim.SGD):
        pass

    def loop(job, model):
        optimizer = job.wrap(Abstract(model.parameters(), lr=0.05))
        job.backward(error(model, 0))
        optimizer.step()

    matches(loop)


def check_uneven_passes_with_either_cure():
    """With synchronize(), a rank may run no pass at all."""

    def synchronizing(job, model):
        optimizer = job.wrap(sgd(model.parameters()))
        for step in range(STEPS):
            model.zero_grad()
            for part in range(3):
                job.backward(
                    error(model, step, part), lambda rank, at=(step, part): at[1] < (rank + at[0]) % 4
                )
            optimizer.synchronize()
            clip(model)
            optimizer.step()

    def quietly(job, model):
        optimizer = job.wrap(sgd(model.parameters()))
        for step in range(STEPS):
            model.zero_grad()
            with optimizer.no_sync():
                job.backward(error(model, step, 1), lambda rank, step=step: rank == step % SIZE)
            job.backward(error(model, step))
            clip(model)
            optimizer.step()

    matches(synchronizing)
    matches(synchronizing, backward_passes_per_step=2)
    matches(quietly)


def check_uneven_passes_raise_on_every_rank():
    """Rank 0 runs a pass more. Where the scale is infinite, GradScaler would skip the step."""
    for passes in (0, 1):
        for ending in ("step", "skipped step", "collective"):
            model = network()
            optimizer = dc.DistributedOptimizer(sgd(model.parameters()))
            scaler = torch.amp.GradScaler(DEVICE.type, float("inf"), enabled=ending == "skipped step")
            before, _ = copy.deepcopy(model.state_dict()), scaler.scale(X)
            with raises(CURE):
                for part in range(passes + (RANK == 0)):
                    error(model, 0, part, scaler.scale)(RANK).backward()
                if ending == "collective":
                    dc.allreduce(torch.ones(1, device=DEVICE))
                scaler.step(optimizer)
            assert_close(model.state_dict(), before, rtol=0, atol=0)


def check_judging_gradients_that_are_not_combined_raises_on_every_rank():
    for make in (None, sgd, fused):
        model = network()
        optimizer = dc.DistributedOptimizer((make or sgd)(model.parameters()), backward_passes_per_step=2)
        scaler = torch.amp.GradScaler(DEVICE.type, enabled=bool(make))
        overflowing(error(model, 0), scaler, 1)(RANK).backward()
        if make:
            scaler.unscale_(optimizer)
        else:
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        with raises(r"[Cc]all optimizer\.synchronize\(\) on every rank"):
            scaler.step(optimizer)
            dc.barrier()
        assert all(parameter.isfinite().all() for parameter in model.parameters())


def check_a_side_stream():
    """On the CPU this is a plain loop."""

    def loop(job, model):
        optimizer = job.wrap(sgd(model.parameters()))
        devices = getattr(torch, DEVICE.type)
        devices.synchronize()
        with devices.stream(devices.Stream()):
            for step in range(STEPS):
                optimizer.zero_grad()
                job.backward(error(model, step))
                clip(model)
                optimizer.step()
        devices.synchronize()

    matches(loop)


def check_a_model_outlives_its_optimizer_and_the_job():
    model = network()
    dc.DistributedOptimizer(sgd(model.parameters()))
    gc.collect()
    with collectives(0):
        error(model, 0)(RANK).backward()
    optimizer = dc.DistributedOptimizer(sgd(model.parameters()))
    dc.shutdown()
    error(model, 0)(RANK).backward()
    dc.init()
    weight = weakref.ref(model[0].weight)
    del model, optimizer
    gc.collect()
    assert weight() is None


run_checks(globals())
