"""Every collective, dtype and reduction of one framework, against NumPy: parity.py FRAMEWORK."""

import importlib
import sys

import numpy as np
from harness import run_checks

FRAMEWORK = sys.argv[1]
dc = importlib.import_module(f"distcore.{FRAMEWORK}")
framework = importlib.import_module(FRAMEWORK)
dc.init()
RANK, SIZE = dc.rank(), dc.size()
DTYPES = ["uint8", "int8", "int32", "int64", "float16", "float32", "float64"]

if FRAMEWORK == "mxnet":

    def native(array, dtype):
        with framework.np_shape(True):
            result = framework.nd.empty(array.shape, dtype=dtype)
            if array.size:
                result._sync_copyfrom(array)
        return result

    def to_numpy(tensor):
        with framework.np_shape(True):
            return tensor.asnumpy()

else:
    DTYPES += ["bool", "int16", "uint16", "uint32", "uint64", "bfloat16", "complex64", "complex128"]

    def native(array, dtype):
        if FRAMEWORK == "torch":
            return framework.from_numpy(array.copy()).to(getattr(framework, dtype))
        return framework.cast(array, dtype)

    def to_numpy(tensor):
        if "bfloat16" not in str(tensor.dtype):
            return np.asarray(tensor.numpy())
        return (
            tensor.float().numpy() if FRAMEWORK == "torch" else np.asarray(tensor.numpy()).astype("float32")
        )


def rounded(values, dtype):
    """NumPy has no bfloat16: that is a float32 rounded to its upper half, ties to even."""
    if dtype != "bfloat16":
        return np.asarray(values).astype(dtype)
    bits = np.asarray(values, "float32").view("uint32").astype("uint64")
    return (
        np.asarray((bits + 0x7FFF + (bits >> 16) % 2) // 0x10000 * 0x10000).astype("uint32").view("float32")
    )


def operand(rank, shape, dtype):
    """Integers span their whole range, so that sums and products overflow."""
    random = np.random.default_rng([rank, len(dtype), *shape])
    if "int" in dtype:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    values = random.normal(0, 8, shape)
    return rounded(values + 1j * random.normal(0, 8, shape) if "complex" in dtype else values, dtype)


def reduced(operands, op, dtype):
    stack = np.stack(operands)
    if op is dc.Average and "int" in dtype:
        return np.asarray(stack.astype(object).sum(0) // SIZE).astype(dtype)
    wide = stack.astype("float32") if dtype.endswith("float16") else stack
    function = {dc.Sum: np.sum, dc.Average: np.mean, dc.Min: np.min, dc.Max: np.max, dc.Product: np.prod}[op]
    return rounded(function(wide, axis=0), dtype)


def reductions(dtype):
    if "complex" in dtype:
        return dc.Sum, dc.Average
    return dc.Sum, dc.Min, dc.Max, dc.Product, *([] if dtype == "bool" else [dc.Average])


def same(tensor, expected, dtype, what):
    actual, what = to_numpy(tensor), f"{what} of {dtype}"
    assert dtype in str(tensor.dtype), (what, tensor.dtype)
    assert actual.shape == expected.shape, (what, actual.shape, expected.shape)
    if dtype in ("float32", "float64", "complex64", "complex128"):  # MPI may add in another order.
        slack = 64 * np.finfo(dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=slack, atol=slack, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=what)


def cases():
    """Every dtype on a shape that no job size divides, and then the odd shapes."""
    yield from (((7, 3), dtype) for dtype in DTYPES)
    for dtype in ("float32", "int8"):
        yield from ((shape, dtype) for shape in [(), (1,), (0, 3), (4, 0), (2, 3, 1, 2)])


def check_allreduce():
    # The last are longer than one step of the core's two ways to reduce.
    for shape, dtype in [*cases(), ((1_100_003,), "float32"), ((2_200_003,), "float16")]:
        operands = [operand(rank, shape, dtype) for rank in range(SIZE)]
        for op in reductions(dtype)[-1 if operands[0].size > 1000 else 0 :]:
            tensor, expected = native(operands[RANK], dtype), reduced(operands, op, dtype)
            same(dc.allreduce(tensor, op=op), expected, dtype, op)
            same(tensor, operands[RANK], dtype, "the input")
            if hasattr(dc, "allreduce_"):
                assert dc.allreduce_(tensor, op=op) is tensor
                same(tensor, expected, dtype, f"{op} in place")


def check_reducescatter():
    for shape, dtype in (case for case in cases() if case[0]):
        operands = [operand(rank, shape, dtype) for rank in range(SIZE)]
        for op in reductions(dtype):
            expected = np.array_split(reduced(operands, op, dtype), SIZE)[RANK]
            same(dc.reducescatter(native(operands[RANK], dtype), op=op), expected, dtype, op)


def check_allgather():
    for shape, dtype in cases():
        for uneven in (False, True)[: 1 + bool(shape)]:
            operands = [operand(r, (2 * r, *shape[1:]) if uneven else shape, dtype) for r in range(SIZE)]
            expected = np.concatenate([np.atleast_1d(each) for each in operands])
            same(dc.allgather(native(operands[RANK], dtype)), expected, dtype, "allgather")


def check_broadcast():
    for shape, dtype in cases():
        for root in range(SIZE):
            tensor, expected = native(operand(RANK, shape, dtype), dtype), operand(root, shape, dtype)
            same(dc.broadcast(tensor, root), expected, dtype, "broadcast")
            same(tensor, operand(RANK, shape, dtype), dtype, "the input")
            if hasattr(dc, "broadcast_"):
                same(dc.broadcast_(tensor, root_rank=root), expected, dtype, "broadcast in place")


def check_alltoall():
    splits = [[(sender + 2 * receiver) % 4 for receiver in range(SIZE)] for sender in range(SIZE)]
    for shape, dtype in cases():
        even = [operand(rank, (2 * SIZE, *shape[1:]), dtype) for rank in range(SIZE)]
        expected = np.concatenate([np.split(each, SIZE)[RANK] for each in even])
        same(dc.alltoall(native(even[RANK], dtype)), expected, dtype, "alltoall")

        uneven = [operand(rank, (sum(splits[rank]), *shape[1:]), dtype) for rank in range(SIZE)]
        parts = [np.split(each, np.cumsum(rows))[RANK] for each, rows in zip(uneven, splits, strict=True)]
        given = native(np.array(splits[RANK], "int32"), "int32") if dtype == "int8" else splits[RANK]
        output, received = dc.alltoall(native(uneven[RANK], dtype), splits=given)
        same(output, np.concatenate(parts), dtype, "alltoall with splits")
        assert to_numpy(received).tolist() == [len(part) for part in parts]


def check_every_16_bit_float():
    """Each bit pattern meets another: subnormals, infinities and NaN included."""
    for dtype in (name for name in DTYPES if name.endswith("float16")):
        patterns = [np.random.default_rng(rank).permutation(1 << 16).astype("uint32") for rank in range(SIZE)]
        operands = [
            bits.astype("uint16").view(dtype) if dtype == "float16" else (bits << 16).view("float32")
            for bits in patterns
        ]
        if dtype == "bfloat16":  # TensorFlow's threads flush float32's subnormals to zero.
            operands = [np.where(np.abs(each) < 2.0**-30, 0, each).astype("float32") for each in operands]
        for op in reductions(dtype):
            result = dc.allreduce(native(operands[RANK], dtype), op=op)
            same(result, reduced(operands, op, dtype), dtype, op)


def check_nan_wins_from_any_rank():
    mine = np.where(np.arange(SIZE) == RANK, np.nan, 1).astype("float32")
    for op in (dc.Min, dc.Max):
        assert np.isnan(to_numpy(dc.allreduce(native(mine, "float32"), op=op))).all()


def check_defaults_and_scaling():
    tensor = native(np.full(2, RANK + 1, "float32"), "float32")
    total = np.full(2, SIZE * (SIZE + 1) / 2, "float32")
    same(dc.allreduce(tensor), total / SIZE, "float32", "the default")
    same(dc.allreduce(tensor, average=False), total, "float32", "average=False")
    same(dc.allreduce(tensor, dc.Sum), total, "float32", "a positional op")
    same(
        dc.allreduce(tensor, op=dc.Sum, prescale_factor=0.5, postscale_factor=6),
        total * 3,
        "float32",
        "scaled",
    )


def check_a_factor_that_float16_cannot_hold():
    for value, factor in ((2.0**14, 2.0**-26), (2.0**-14, 2.0**20)):
        tensor, scaled = (np.full(2, each, "float16") for each in (value, value * factor))
        for option in ("prescale_factor", "postscale_factor"):
            same(dc.allreduce(native(tensor, "float16"), **{option: factor}), scaled, "float16", option)


def check_scaling_integers():
    """Each product is cut toward zero, and an average is rounded only once."""
    operands = [np.array([7, -7, 100 + rank], "int32") for rank in range(SIZE)]
    tensor, total = native(operands[RANK], "int32"), sum(operands)
    halves = sum((each * 0.5).astype("int32") for each in operands)
    same(dc.allreduce(tensor, op=dc.Sum, prescale_factor=0.5), halves, "int32", "scaled before")
    same(
        dc.allreduce(tensor, op=dc.Sum, postscale_factor=0.25), (total / 4).astype("int32"), "int32", "after"
    )
    same(dc.allreduce(tensor, postscale_factor=2 * SIZE), 2 * total, "int32", "a scaled average")
    large = np.array([100, -100], "int8")
    same(dc.allreduce(native(large, "int8"), postscale_factor=0.5), large // 2, "int8", "a sum beyond int8")
    share = np.array_split(3 * total, SIZE)[RANK]
    same(dc.reducescatter(tensor, op=dc.Sum, prescale_factor=3), share, "int32", "a scaled share")


def check_grouped_allgather_and_reducescatter():
    group = [((5, 2), "float32"), ((4,), "int64")]
    tensors = [native(operand(RANK, *case), case[1]) for case in group]
    results = zip(dc.grouped_allgather(tensors), dc.grouped_reducescatter(tensors, op=dc.Sum), strict=True)
    for (gathered, share), (shape, dtype) in zip(results, group, strict=True):
        operands = [operand(rank, shape, dtype) for rank in range(SIZE)]
        same(gathered, np.concatenate(operands), dtype, "a gathered group")
        same(share, np.array_split(reduced(operands, dc.Sum, dtype), SIZE)[RANK], dtype, "a scattered group")


def check_process_sets():
    """Rank 0 is one set, and the others are another, in which no rank has its number in the job."""
    if SIZE == 1:
        return
    sets = dc.add_process_set([0]), dc.add_process_set(range(1, SIZE))
    mine = sets[RANK > 0]
    among, place, count, root = {"process_set": mine}, mine.rank(), mine.size(), mine.ranks[-1]
    assert (place, count) == ((RANK - 1, SIZE - 1) if RANK else (0, 1))
    for dtype in ("float32", "int8"):
        operands = [operand(rank, (2 * count, 3), dtype) for rank in mine.ranks]
        tensor, total = native(operands[place], dtype), reduced(operands, dc.Sum, dtype)
        same(dc.allreduce(tensor, op=dc.Sum, **among), total, dtype, "allreduce in a set")
        for result in dc.grouped_allreduce([tensor, tensor], op=dc.Sum, **among):
            same(result, total, dtype, "a group in a set")
        for result in (dc.allgather(tensor, **among), *dc.grouped_allgather([tensor], **among)):
            same(result, np.concatenate(operands), dtype, "allgather in a set")
        same(dc.broadcast(tensor, root, **among), operands[-1], dtype, "broadcast in a set")
        share = np.split(reduced(operands, dc.Max, dtype), count)[place]
        same(dc.reducescatter(tensor, op=dc.Max, **among), share, dtype, "reducescatter in a set")
        output, received = dc.alltoall(tensor, [2] * count, **among)
        same(output, np.concatenate([np.split(each, count)[place] for each in operands]), dtype, "alltoall")
        assert to_numpy(received).tolist() == [2] * count
    mean = dc.allreduce(native(np.array([RANK], "float32"), "float32"), **among)
    assert to_numpy(mean).tolist() == [np.mean(mine.ranks)]
    assert (
        dc.broadcast_object(RANK, root, **among) == root and dc.allgather_object(RANK, **among) == mine.ranks
    )
    dc.barrier(**among)
    assert [dc.remove_process_set(each) for each in sets] == [True, True]


def check_grouped_allreduce():
    group = [((2, 3), "float32"), ((4,), "int64"), ((1,), "float32"), ((2, 2), "int64"), ((5,), "float16")]
    results = dc.grouped_allreduce([native(operand(RANK, *case), case[1]) for case in group], op=dc.Sum)
    for result, (shape, dtype) in zip(results, group, strict=True):
        same(
            result, reduced([operand(r, shape, dtype) for r in range(SIZE)], dc.Sum, dtype), dtype, "a group"
        )


def check_objects_and_barrier():
    assert dc.allgather_object({"rank": "x" * RANK}) == [{"rank": "x" * rank} for rank in range(SIZE)]
    assert dc.broadcast_object([RANK, b"\0"], root_rank=SIZE - 1) == [SIZE - 1, b"\0"]
    dc.barrier()


np.seterr(all="ignore")
run_checks(globals())
