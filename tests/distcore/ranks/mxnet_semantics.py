"""distcore.mxnet on two or more ranks: the asynchronous engine, both kinds of array, and training."""

import mxnet as mx
import numpy as np
from harness import collectives, raises, run_checks

import distcore.mxnet as dc

dc.init()
RANK, SIZE = dc.rank(), dc.size()
TOTAL = SIZE * (SIZE + 1) // 2
X, Y = (mx.nd.array(np.random.default_rng(0).normal(size=(8 * SIZE, width))) for width in (5, 1))


def close(actual, expected):
    np.testing.assert_allclose(actual.asnumpy(), expected, rtol=1e-5, atol=1e-6)


def check_pending_work_is_waited_for():
    ones = mx.nd.ones((500, 500))
    product = mx.nd.dot(ones * (RANK + 1), ones)
    reader = mx.nd.dot(product, ones)
    dc.allreduce_(product, op=dc.Sum)
    close(product, 500 * TOTAL)
    close(reader, 500 * 500 * (RANK + 1))


def check_the_output_of_a_convolution():
    """oneDNN leaves it in a blocked layout."""
    mx.random.seed(0)
    image, weight = mx.nd.random.normal(shape=(2, 16, 5, 5)), mx.nd.random.normal(shape=(16, 16, 3, 3))

    def convolved():
        return mx.nd.Convolution(image, weight, kernel=(3, 3), num_filter=16, no_bias=True)

    for reduce in (dc.allreduce, dc.allreduce_):
        close(reduce(convolved(), op=dc.Sum), convolved().asnumpy() * SIZE)


def check_views_and_numpy_like_arrays():
    matrix = mx.nd.ones((3, 2))
    dc.allreduce_(matrix[1], op=dc.Sum)
    close(matrix, [[1, 1], [SIZE, SIZE], [1, 1]])
    gathered = dc.allgather(mx.np.ones((RANK + 1, 2)) * RANK)
    assert isinstance(gathered, mx.np.ndarray)
    close(gathered, [[rank] * 2 for rank in range(SIZE) for _ in range(rank + 1)])


def check_training():
    def network():
        net = mx.gluon.nn.Sequential()
        net.add(mx.gluon.nn.Dense(7, activation="tanh"), mx.gluon.nn.Dense(1, in_units=7))
        net.initialize()
        return net

    def step(net, trainer, x, y):
        with mx.autograd.record():
            loss = (net(x) - y) ** 2
        loss.backward()
        trainer.step(len(x))

    mx.random.seed(RANK)
    ours, alone = network(), network()
    dc.broadcast_parameters(ours.collect_params(), root_rank=0)  # The first layer's shape is not known yet.
    ours(X), alone(X)
    pairs = list(zip(ours.collect_params().values(), alone.collect_params().values(), strict=True))
    for mine, other in pairs:
        other.set_data(mine.data().copy())
    options = {"learning_rate": 0.05, "momentum": 0.9}
    distributed = dc.DistributedTrainer(ours.collect_params(), "sgd", options)
    single = mx.gluon.Trainer(alone.collect_params(), "sgd", options)
    for _ in range(3):
        with collectives(1):
            step(ours, distributed, X[RANK::SIZE], Y[RANK::SIZE])
        step(alone, single, X, Y)
    for mine, other in pairs:
        close(mine.data(), other.data().asnumpy())


def check_errors():
    with raises("unsupported storage type csr"):
        dc.allreduce(mx.nd.ones((2, 2)).tostype("csr"))
    with raises("expected an MXNet array"):
        dc.broadcast(np.ones(2), 0)
    with raises(r"the ranks disagree: .*float32\[1\].*float32\[2\]"):
        dc.allreduce(mx.nd.ones(1 + RANK))
    close(dc.allreduce(mx.nd.array([RANK + 1]), op=dc.Sum), TOTAL)


run_checks(globals())
