import contextlib
import json
import random

import pytest

from abi_pin.core.elf import ElfError, ElfFile
from abi_pin.core.gpu_code import GpuCode
from support.gpus import cuobjdump


def read(path):
    return GpuCode.read(ElfFile.open(path))


@pytest.mark.parametrize(
    ("codes", "options"),
    [
        ("sm_80", []),
        ("sm_75 sm_90a compute_75", []),
        ("sm_80 compute_80", ["-Xfatbin=-compress-all", "--compress-mode=speed"]),
        ("sm_120 compute_90a", ["-Xfatbin=-compress-all", "--compress-mode=size"]),
        ("sm_86", ["-rdc=true"]),
    ],
)
def test_it_agrees_with_cuobjdump(nvcc, tmp_path, codes, options):
    library = nvcc.library(tmp_path / "libk.so", nvcc.object(codes, *options))
    assert read(library).architectures == cuobjdump(library) == sorted(codes.split())


def test_each_source_is_counted_by_itself(nvcc, tmp_path):
    code = read(nvcc.library(tmp_path / "libk.so", "sm_80", "sm_100f", "sm_75 sm_90a compute_75"))
    assert code.to_json() == {"sm_80": 1, "sm_100f": 1, "sm_75 compute_75@9.0 sm_90a": 1}
    assert GpuCode.from_json(json.loads(json.dumps(code.to_json()))) == code


def test_a_library_with_no_kernels_has_none(nvcc, tmp_path):
    assert not read(nvcc.library(tmp_path / "libk.so"))


def test_a_mutated_section_is_read_or_refused(nvcc, tmp_path):
    file = ElfFile.open(nvcc.library(tmp_path / "libk.so", "sm_80", "sm_75 sm_90a compute_75"))
    whole, (start, end) = bytes(file.data), file.section(".nv_fatbin")
    headers = [at for at in range(start, end) if whole[at : at + 4] == b"\x50\xed\x55\xba"]
    chance, read_count = random.Random(12), 0
    for _ in range(3000):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 4)):
            near_header = chance.choice(headers) + chance.randrange(80)
            data[chance.choice([near_header, chance.randrange(start, end)])] = chance.choice([0, 1, 128, 255])
        with contextlib.suppress(ElfError):
            code = GpuCode.read(ElfFile(bytes(data), "libk.so"))
            assert GpuCode.from_json(code.to_json()) == code
            read_count += 1
    assert 300 < read_count < 2700


@pytest.mark.parametrize(
    "stored", [[], {"sm_80": 0}, {"sm_80": "1"}, {"compute_80": 1}, {"gfx90a": 1}, {"": 1}]
)
def test_stored_code_that_is_damaged_is_refused(stored):
    with pytest.raises(ValueError, match="GPU code"):
        GpuCode.from_json(stored)
