"""The rest of Horovod's names in distcore.torch, on three or more ranks: sets, groups, and what is absent."""

import os

import torch
from harness import collectives, raises, run_checks
from torch import nn, optim
from torch.testing import assert_close

import distcore.torch as dc

with raises("call init", ValueError):
    dc.global_process_set.size()
# All but rank 0, so that no member has its number in the job.
LATER = dc.ProcessSet([2, 1])
assert (LATER.size(), LATER.rank(), LATER.process_set_id) == (None, None, None)
dc.init(process_sets=[LATER])
RANK, SIZE = dc.rank(), dc.size()
torch.set_default_dtype(torch.float64)


def check_what_a_script_asks():
    on_mpi = dc.engine() != "gloo"
    assert (dc.mpi_enabled(), dc.mpi_threads_supported(), dc.gloo_enabled()) == (on_mpi, on_mpi, not on_mpi)
    assert (dc.mpi_ops.Sum, dc.mpi_ops.allreduce) == (dc.Sum, dc.allreduce)
    assert (dc.cross_rank(), dc.cross_size(), dc.ccl_built(), dc.ddl_built()) == (0, 1, False, False)
    assert (dc.global_process_set.rank(), dc.global_process_set.ranks) == (RANK, list(range(SIZE)))
    assert (LATER.ranks, LATER.size(), LATER.included()) == ([1, 2], 2, RANK in (1, 2))


def check_bad_process_sets():
    one = torch.ones(1)
    for ranks in ([], [0, 0], [-1], [SIZE]):
        with raises("distinct ranks", ValueError):
            dc.add_process_set(ranks)
    for ranks in ([1, 2], range(SIZE)):
        with raises("exists already", ValueError):
            dc.add_process_set(ranks)
    with raises("list of ranks", ValueError):
        dc.ProcessSet([0.5])
    with raises(r"the ranks disagree: .*\[0\].*rank 1 called add_process_set\(\[1\]\)"):
        dc.add_process_set([RANK])
    with raises("must be a ProcessSet", ValueError):
        dc.allreduce(one, process_set=[0, 1])

    removed = dc.add_process_set([0, 2])
    outcomes = [dc.remove_process_set(each) for each in (removed, removed, dc.global_process_set)]
    assert outcomes == [True, False, False]
    with raises("has been removed", ValueError):
        dc.allreduce(one, process_set=removed)
    assert dc.add_process_set(removed) is removed and dc.remove_process_set(removed)


def check_errors_stay_inside_a_set():
    one = torch.ones(1)
    if not LATER.included():
        for call in (LATER.rank, lambda: dc.allgather(one, process_set=LATER), lambda: dc.barrier(LATER)):
            with raises(f"rank {RANK} is not a member", ValueError):
                call()
        return
    with raises("root_rank 0 is not in the process set", ValueError):
        dc.broadcast(one, 0, process_set=LATER)
    with raises(r"rank 1 called allreduce\(float64\[1\].*rank 2 called", dc.HorovodInternalError):
        dc.allreduce(torch.ones(RANK), process_set=LATER)
    with raises("rank 2 could not run", ValueError if RANK == 2 else dc.HorovodInternalError):
        dc.allreduce("one" if RANK == 2 else one, process_set=LATER)


def gradients(process_set):
    """Of each collective, where a rank's loss is the sum of its result times one more than its rank."""
    count, among = process_set.size(), {"process_set": process_set}
    calls = {
        "sum": lambda x: dc.allreduce(x, op=dc.Sum, **among),
        "average": lambda x: dc.allreduce(x, **among),
        "max": lambda x: dc.allreduce(x, op=dc.Max, **among),
        "allgather": lambda x: dc.grouped_allgather([x], **among)[0],
        "broadcast": lambda x: dc.broadcast(x, 2, **among),
        "reducescatter": lambda x: dc.grouped_reducescatter([x], op=dc.Sum, **among)[0],
        "alltoall": lambda x: dc.alltoall(x, **among),
    }
    x = torch.full((count,), float(RANK), requires_grad=True)
    return {
        name: torch.autograd.grad(call(x).sum() * (RANK + 1), x)[0].tolist() for name, call in calls.items()
    }


DEFAULT = {
    "sum": [5, 5],
    "average": [2.5, 2.5],
    "max": [5, 5] if RANK == 2 else [0, 0],
    "allgather": [5, 5],
    "broadcast": [5, 5] if RANK == 2 else [0, 0],
    "reducescatter": [2, 3],
    "alltoall": [2, 3],
}


def check_gradients_in_a_set():
    if LATER.included():
        assert gradients(LATER) == DEFAULT


def check_the_optimizer_in_a_set():
    dense, table = (
        nn.Parameter(torch.zeros(1)),
        nn.Embedding(SIZE, 1, sparse=True, _weight=torch.zeros(SIZE, 1)),
    )
    optimizer = dc.DistributedOptimizer(optim.SGD([dense, table.weight], lr=1), process_set=LATER)

    def closure():
        (loss := dense.sum() * (RANK + 1) + (table(torch.tensor([RANK])) * 1).sum()).backward()
        return loss + RANK

    loss = optimizer.step(closure).item()
    result = loss, dense.item(), table.weight.flatten().tolist()[:3]
    if LATER.included():
        assert result == (1.5, -2.5, [0, -0.5, -0.5])
    else:
        assert result == (RANK, -RANK - 1, [-(RANK == 0), 0, 0])


def check_the_optimizers_arguments():
    model = nn.Linear(2, 1)
    weight, bias = model.parameters()

    def distributed(*arguments, **options):
        return dc.DistributedOptimizer(optim.SGD(model.parameters(), lr=1), *arguments, **options)

    for message, options in {
        "pairs": {"named_parameters": model.parameters()},
        "more than one parameter: .'a'.": {"named_parameters": [("a", weight), ("a", bias)]},
        r"lacks one .* shape \[1\]": {"named_parameters": [("weight", weight)]},
        "num_groups must be": {"num_groups": -1},
        "list of lists": {"groups": [weight]},
        "must hold parameters, not str": {"groups": [["weight"]]},
        "more than once": {"groups": [[weight], [bias, weight]]},
        "must be a ProcessSet": {"process_set": [0]},
    }.items():
        with raises(message, ValueError):
            distributed(**options)
    for options in ({"num_groups": 2}, {"groups": 1}, {"groups": [[weight], [bias]]}):
        optimizer = distributed(model.named_parameters(), op=dc.Sum, **options)
        weight.grad, bias.grad = torch.ones(1, 2), torch.ones(1)
        optimizer.synchronize()
        assert (weight.grad.tolist(), bias.grad.tolist()) == ([[SIZE] * 2], [SIZE])


def check_async_forms_take_horovods_positions():
    def ones():
        return [torch.ones(SIZE), torch.ones(SIZE, 2)]

    handles = {
        SIZE: dc.grouped_allreduce_async(ones(), None, "name", dc.Sum),
        2 * SIZE: dc.grouped_allreduce_async_(ones(), None, "name", dc.Sum, 2),
        3 * SIZE: dc.grouped_reducescatter_async(ones(), "name", dc.Sum, dc.global_process_set, 3),
        1: dc.grouped_allgather_async(ones(), "name"),
    }
    for expected, handle in handles.items():
        assert [result.unique().item() for result in dc.synchronize(handle)] == [expected] * 2
    for arguments in ([dc.Sum], [dc.Compression.none, dc.Sum]):
        assert dc.synchronize(dc.allreduce_async(torch.ones(1), None, None, *arguments)).item() == SIZE
    with raises("tensor 0 of 1.*tensor 0 of 2"):
        dc.grouped_allgather(ones()[: RANK + 1])


def check_sparse_allreduce():
    mine = torch.zeros(SIZE, 2)
    mine[RANK], mine[0, 0] = RANK + 1, RANK
    for op in (dc.Sum, dc.Average):
        for tensor in (mine, mine * (RANK == 1)):
            result = dc.sparse_allreduce_async(tensor.to_sparse(), "name", op)()
            assert result.is_sparse
            assert_close(result.to_dense(), dc.allreduce(tensor, op=op))
    with raises("sparse COO", ValueError):
        dc.sparse_allreduce_async(mine, "name", dc.Sum)
    with raises("the ranks disagree"):
        dc.sparse_allreduce_async(torch.ones(RANK + 1).to_sparse(), "name", dc.Sum)


def check_sync_batch_norm():
    """Rank 0 has no rows, and the mean is so large that a single pass would lose the variance."""
    shares = [2 * rank for rank in range(SIZE)]
    for plain, shape, options in [
        (nn.BatchNorm1d, (3,), {"momentum": None}),
        (nn.BatchNorm2d, (3, 2, 4), {}),
        (nn.BatchNorm1d, (3, 5), {"affine": False, "track_running_stats": False}),
    ]:
        torch.manual_seed(0)
        ours, alone = dc.SyncBatchNorm(3, **options), plain(3, **options)
        for parameter in alone.parameters():
            nn.init.normal_(parameter)
        ours.load_state_dict(alone.state_dict())
        for _ in range(2):
            whole, weights = torch.randn(2, sum(shares), *shape).unbind()
            whole = (whole + 1e6).requires_grad_()
            mine = whole.detach().split(shares)[RANK].requires_grad_()
            output, expected = ours(mine), alone(whole)
            (output * weights.split(shares)[RANK]).sum().backward()
            (expected * weights).sum().backward()
            assert_close(output, expected.split(shares)[RANK])
            assert_close(mine.grad, whole.grad.split(shares)[RANK])
        assert_close(ours.state_dict(), alone.state_dict())
        for parameter, expected in zip(ours.parameters(), alone.parameters(), strict=True):
            assert_close(dc.allreduce(parameter.grad, op=dc.Sum), expected.grad)
        # With no running statistics, evaluation too uses all ranks' batches, as in Horovod.
        with collectives(0 if alone.track_running_stats else 2):
            assert_close(ours.eval()(mine), alone.eval()(whole).split(shares)[RANK])
    assert dc.SyncBatchNorm(3).float()(torch.ones(2, 3, dtype=torch.bfloat16)).dtype == torch.bfloat16
    with raises("3 channels, not 2", ValueError):
        dc.SyncBatchNorm(3)(torch.ones(4, 2))


def check_sync_batch_norm_with_too_few_values():
    norm = dc.SyncBatchNorm(2)
    norm(torch.ones(0, 2)).sum().backward()
    assert (norm.running_mean.tolist(), norm.weight.grad.tolist()) == ([0, 0], [0, 0])
    norm(torch.full((int(RANK == 1), 2), 10.0))
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([1, 1], [1, 1])


def check_what_is_absent_says_so():
    one = nn.Parameter(torch.ones(SIZE))
    for feature, use in [
        ("join", dc.join),
        ("op=Adasum", lambda: dc.allreduce(one, op=dc.Adasum)),
        ("op=Adasum", lambda: dc.reducescatter(one, op=dc.Adasum)),
        ("op=Adasum", lambda: dc.DistributedOptimizer(optim.SGD([one], lr=1), op=dc.Adasum)),
        ("elastic training", lambda: dc.elastic.run),
        ("Horovod's timeline", lambda: dc.start_timeline("timeline.json")),
        ("Horovod's timeline", dc.stop_timeline),
        ("init.comm", lambda: dc.init([0, 1])),
        ("background overlap", lambda: dc.allreduce_async(one, name=f"first on rank {RANK}")),
    ]:
        with raises(f"distcore does not support {feature}"):
            use()
    with raises(r"rank 1 could not run allreduce \(expected a torch.Tensor, not str\)$"):
        dc.allreduce_async("one" if RANK == 1 else one)


def join_again(switch):
    dc.shutdown()
    assert LATER.process_set_id is None
    os.environ["DISTCORE_HOROVOD_GRADIENTS"] = switch
    dc.init(process_sets=[LATER])


def check_horovods_gradients():
    join_again("1")
    differences = {
        "max": [3, 3],
        "allgather": [2.5, 2.5],
        "broadcast": [2.5, 2.5] if RANK == 2 else [0, 0],
        "reducescatter": [4, 6],
    }
    if LATER.included():
        assert gradients(LATER) == DEFAULT | differences
    check_sync_batch_norm()

    join_again("1" if RANK else "0")
    with raises("the ranks disagree: .*name='gradient'.*Horovod's gradient"):
        dc.allgather(torch.ones(1, requires_grad=True)).sum().backward()


run_checks(globals())
