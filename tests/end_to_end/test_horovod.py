"""The unmodified Horovod 0.28.1, from its sdist."""

import pytest

from support import horovod
from support.environments import real

pytestmark = pytest.mark.slow

TORCH_SUM = """
import torch, horovod.torch as hvd
hvd.init()
print(hvd.rank(), hvd.size(), hvd.allreduce(torch.tensor([1.0, 2.0]) * (hvd.rank() + 1), op=hvd.Sum).tolist())
"""
TENSORFLOW_SUM = """
import tensorflow as tf, horovod.tensorflow as hvd
hvd.init()
total = hvd.allreduce(tf.constant([1.0, 2.0]) * (hvd.rank() + 1), op=hvd.Sum)
print(hvd.rank(), hvd.size(), total.numpy().tolist())
"""
MXNET_SUM = """
import mxnet as mx, horovod.mxnet as hvd
hvd.init()
total = hvd.allreduce(mx.nd.array([1.0, 2.0]) * (hvd.rank() + 1), op=hvd.Sum)
print(hvd.rank(), hvd.size(), total.asnumpy().tolist())
"""
SUMS = ["0 2 [3.0, 6.0]", "1 2 [3.0, 6.0]"]


@pytest.mark.parametrize("torch", ["2.13.0", "2.5.1"])
def test_two_ranks_sum_on_torch(torch):
    venv = horovod.beside(f"torch-{torch}")
    assert horovod.two_ranks(venv, TORCH_SUM) == SUMS
    said = (venv.prefix / "resolve.txt").read_text()
    assert f"raised c++14 to c++17, which torch {torch}" in said
    assert "%] compiling " in said


def test_two_ranks_sum_on_an_mxnet_whose_library_is_packed():
    venv = horovod.beside("mxnet-1.6.0")
    assert horovod.two_ranks(venv, MXNET_SUM) == SUMS
    assert "linked a stand-in for libmxnet.so" in (venv.prefix / "resolve.txt").read_text()


def with_another_abseil():
    return {"CPATH": real("abseil").prefix / "include"}


@pytest.mark.parametrize("tensorflow", ["2.12.1", "2.15.1"])
def test_two_ranks_sum_on_tensorflow_though_another_abseil_comes_first(tensorflow):
    venv = horovod.beside(f"tensorflow-{tensorflow}", with_another_abseil())
    assert horovod.two_ranks(venv, TENSORFLOW_SUM) == SUMS
    assert "which also has absl" in (venv.prefix / "resolve.txt").read_text()


def test_a_tensorflow_that_it_was_not_written_for_gives_the_real_cause(tmp_path):
    venv = horovod.prepare("tensorflow-2.20.0", tmp_path / "env")
    error = horovod.resolve(venv, with_another_abseil(), status=3).stderr.splitlines()[-1]
    assert "fatal error: tensorflow/compiler/xla/" in error
    assert "written for another version of the framework" in error
    assert not list(venv.site.glob("horovod*"))
