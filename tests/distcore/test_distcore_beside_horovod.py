"""The same calls through distcore and through the real Horovod, which `resolve --install` builds."""

import json

import pytest

from support import horovod
from support.jobs import RANKS

pytestmark = pytest.mark.slow
TORCH = "torch-2.13.0"
# The collectives whose gradients the manual lists as differing.
OWN_GRADIENTS = "Min", "Max", "Product", "allgather", "gathered group", "broadcast", "scattered"


@pytest.fixture(scope="module", params=[2, 3])
def outcomes_of(request, jobs, tmp_path_factory):
    def run(where, module, **variables):
        folder = tmp_path_factory.mktemp("outcomes")
        jobs.run(where, RANKS / "either_library.py", module, folder, ranks=request.param, env=variables)
        outcomes = {}
        for rank in range(request.param):
            for title, outcome in json.loads((folder / f"{rank}.json").read_text()).items():
                outcomes[f"{title}, on rank {rank}"] = outcome
        return outcomes

    return run


@pytest.fixture(scope="module")
def theirs(outcomes_of):
    return outcomes_of(horovod.beside(TORCH), "horovod.torch", HOROVOD_DYNAMIC_PROCESS_SETS=1)


def same(ours, theirs):
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    if not (isinstance(theirs, dict) and "dtype" in theirs):
        return ours == theirs
    # Horovod multiplies by 1/3 where distcore divides by 3, which may differ in the last bit.
    error = {"torch.float16": 1e-3, "torch.float32": 2e-7, "torch.float64": 1e-12}.get(theirs["dtype"], 0)
    return ours == {**theirs, "values": pytest.approx(theirs["values"], rel=error)}


def differences(ours, theirs):
    assert ours.keys() == theirs.keys()
    found = {}
    for title, outcome in theirs.items():
        if title.startswith("error"):
            # An `except` that catches Horovod's error must catch distcore's.
            agrees = outcome and set(outcome) <= set(ours[title])
        else:
            agrees = same(ours[title], outcome)
        if not agrees:
            found[title] = ours[title], outcome
    return found


def test_with_the_switch_results_gradients_and_errors_are_horovods(outcomes_of, theirs):
    assert differences(outcomes_of(TORCH, "distcore.torch", DISTCORE_HOROVOD_GRADIENTS=1), theirs) == {}


def test_without_it_only_the_documented_gradients_differ(outcomes_of, theirs):
    differing = differences(outcomes_of(TORCH, "distcore.torch"), theirs)
    documented = tuple(f"gradient of {name}" for name in OWN_GRADIENTS)
    assert [title for title in differing if not title.startswith(documented)] == []
    for start in documented:
        assert any(title.startswith(start) for title in differing), start
