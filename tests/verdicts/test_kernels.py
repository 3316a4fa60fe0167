"""The rules of docs/reference/verdicts.md#gpus, on the counts that real files have."""

import pytest

from abi_pin.core.gpu_code import GpuCode
from abi_pin.core.platform import Platform
from abi_pin.examine.judge.kernels import Kernels


def said(files, gpu, driver=None, cuda=(12, 6)):
    kernels = Kernels({f"{n}.so": GpuCode.from_json(each) for n, each in enumerate(files)}, cuda)
    reasons = kernels.objections("It", Platform("x86_64", "2.28", gpus=gpu and (gpu,), driver=driver))
    return [f"{each.severity} {each.kind}" for each in reasons]


@pytest.mark.parametrize(
    ("code", "served", "unserved"),
    [
        ("sm_80", [80, 86, 89], [75, 87, 90]),
        ("sm_86", [86, 89], [80, 90]),
        ("sm_87", [87], [89]),
        ("sm_90a", [90], [100]),
        ("sm_100a", [100], [103]),
        ("sm_100f", [100, 103], [110, 120]),
        ("sm_101", [101, 110], [103]),
        ("compute_80@8.1", [80, 87, 120], [75]),
        ("compute_90a@8.1", [90], [100]),
        ("compute_100f@8.8", [103], [120]),
    ],
)
def test_which_gpus_code_runs_on(code, served, unserved):
    assert [gpu for gpu in served + unserved if not said([{code: 1}], f"sm_{gpu}")] == served


def test_a_jetson_takes_other_code_from_cuda_13_2():
    assert not said([{"sm_80": 1}], "sm_87", cuda=(13, 2))


@pytest.mark.parametrize(
    ("cuda", "enough", "too_old"),
    [(11, "450.80.02", "450.36"), (12, "525", "525.60.11"), (13, "580.65", "575")],
)
def test_the_lowest_driver(cuda, enough, too_old):
    assert said([], None, enough, (cuda, 9)) == []
    assert said([], None, too_old, (cuda, 9)) == ["error driver"]


def test_ptx_needs_the_driver_of_its_own_release():
    files = [{"sm_75 sm_80 compute_80@8.7 sm_90a": 18}]
    assert said(files, "sm_89", "535") == said(files, "sm_120", "570") == []
    assert said(files, "sm_120", "565") == ["error driver"]
    assert said([{"compute_80@99.0": 1}], "sm_120", "580") == ["error driver"]


def test_one_source_among_hundreds_serves_no_gpu():
    files = [{"sm_80": 474, "sm_80 sm_120": 1}, {"sm_80 sm_120": 1}]
    assert said(files, "sm_120") == ["error gpu-arch"]
    kernels = Kernels({"a.so": GpuCode.from_json(files[0])}, (12,))
    assert kernels.architectures == ["sm_80"]


def test_parts_for_newer_gpus_are_only_a_warning():
    general = {"sm_70 sm_80 sm_90": 29, "sm_80 sm_90": 16, "sm_90a": 30}
    files = [general, {"sm_80 sm_90a": 292}, {"sm_90a": 3}]
    assert said(files, "sm_70") == ["warning gpu-arch"]
    assert said(files, "sm_80") == []
    assert said(files, "sm_60") == ["error gpu-arch"]


def test_a_framework_s_main_library_decides():
    files = {
        "main.so": GpuCode.from_json({"sm_70": 393}),
        "linalg.so": GpuCode.from_json({"sm_60 sm_70": 107}),
    }
    kernels = Kernels(files, (12, 8), is_framework=True)
    assert [
        each.is_error for each in kernels.objections("It", Platform("x86_64", "2.28", gpus=("sm_60",)))
    ] == [True]
