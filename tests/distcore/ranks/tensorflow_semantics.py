"""distcore.tensorflow on two or more ranks: graphs, gradients and training."""

import os

import numpy as np
import tensorflow as tf
from harness import collectives, raises, run_checks

import distcore.tensorflow as dc

dc.init()
RANK, SIZE = dc.rank(), dc.size()
TOTAL = SIZE * (SIZE + 1) // 2
X, Y = (np.random.default_rng(0).normal(size=(8 * SIZE, width)).astype("float32") for width in (5, 1))


def close(actual, expected):
    np.testing.assert_allclose(
        tf.convert_to_tensor(actual), tf.convert_to_tensor(expected), rtol=1e-5, atol=1e-6
    )


def check_functions_of_unknown_shape():
    @tf.function(input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.int32)])
    def everything(x, splits):
        results = (
            dc.allreduce(x, op=dc.Sum),
            dc.allgather(x),
            dc.broadcast(x, 1),
            dc.reducescatter(x, op=dc.Max),
        )
        assert all(result.shape.as_list() == [None, 2] for result in results)
        return *results, dc.alltoall(x, splits)[0]

    for rows in (1, 3):
        ones = np.ones((rows * SIZE, 2), "float32")
        summed, gathered, sent, scattered, exchanged = everything(ones * (RANK + 1), [rows] * SIZE)
        close(summed, ones * TOTAL)
        close(gathered, np.concatenate([ones * (rank + 1) for rank in range(SIZE)]))
        close(sent, ones * 2)
        close(scattered, ones[:rows] * SIZE)
        close(exchanged, np.concatenate([ones[:rows] * (rank + 1) for rank in range(SIZE)]))


def check_control_flow_and_unused_results():
    @tf.function
    def loop(x):
        dc.allreduce(tf.constant(1.0))  # Neither folded nor pruned.
        for step in tf.range(3):
            x = dc.allreduce(x, op=dc.Sum) if step > 0 else x + 1
        return x

    with collectives(3):
        close(loop(tf.constant(0.0)), float(SIZE**2))


def same_gradient(collective, alone, rows=lambda rank: 2 * SIZE + 1):
    operands = [np.random.default_rng(rank).normal(size=(rows(rank), 3)) for rank in range(SIZE)]
    operands = [tf.Variable(values) for values in operands]
    with tf.GradientTape() as tape:
        total = sum(tf.reduce_sum(alone(operands, rank) ** 3) * (rank + 1) for rank in range(SIZE))
    expected = tape.gradient(total, operands[RANK], unconnected_gradients="zero")

    def gradient(function):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(function(operands[RANK]) ** 3) * (RANK + 1)
        return tape.gradient(loss, operands[RANK])

    close(gradient(collective), expected)
    close(gradient(tf.function(collective, autograph=False)), expected)
    close(tf.function(lambda: gradient(collective), autograph=False)(), expected)


def check_gradients():
    ops = {
        dc.Sum: tf.reduce_sum,
        dc.Average: tf.reduce_mean,
        dc.Max: tf.reduce_max,
        dc.Product: tf.reduce_prod,
    }
    for op, function in ops.items():
        same_gradient(lambda x, op=op: dc.allreduce(x, op=op), lambda xs, _, f=function: f(tf.stack(xs), 0))
    shares = [3] + [2] * (SIZE - 1)
    same_gradient(dc.reducescatter, lambda xs, rank: tf.split(tf.add_n(xs) / SIZE, shares)[rank])
    same_gradient(dc.allgather, lambda xs, _: tf.concat(xs, 0), rows=lambda rank: rank + 1)
    same_gradient(lambda x: dc.broadcast(x, 1), lambda xs, _: xs[1])
    same_gradient(
        lambda x: dc.alltoall(x, shares)[0],
        lambda xs, rank: tf.concat([tf.split(x, shares)[rank] for x in xs], 0),
    )


def twins():
    layers = tf.keras.layers
    models = [
        tf.keras.Sequential([tf.keras.Input((5,)), layers.Dense(7, "tanh"), layers.Dense(1)]) for _ in "ab"
    ]
    dc.broadcast_variables(models[0].variables, root_rank=0)
    models[1].set_weights(models[0].get_weights())
    return models


def same_weights(ours, alone):
    for mine, expected in zip(ours.get_weights(), alone.get_weights(), strict=True):
        close(mine, expected)


def check_distributed_gradient_tape():
    def step(model, rows, wrap):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(X[rows]) - Y[rows]) ** 2)
        variables = model.trainable_variables
        for variable, gradient in zip(variables, wrap(tape).gradient(loss, variables), strict=True):
            variable.assign_sub(0.1 * gradient)

    for mode in (lambda function: function, tf.function):
        ours, alone = twins()
        distributed = mode(lambda ours=ours: step(ours, slice(RANK, None, SIZE), dc.DistributedGradientTape))
        for _ in range(3):
            with collectives(1):  # Four gradients, fused.
                distributed()
            step(alone, slice(None), lambda tape: tape)
        same_weights(ours, alone)


def check_sparse_absent_and_nested_gradients():
    table, unused = tf.Variable(tf.ones((SIZE + 1, 2))), tf.Variable(1.0)
    for as_dense in (False, True):
        with dc.DistributedGradientTape(tf.GradientTape(), sparse_as_dense=as_dense) as tape:
            loss = tf.reduce_sum(tf.gather(table, [RANK])) * SIZE
        gradients = tape.gradient(loss, {"table": table, "unused": unused})
        assert gradients["unused"] is None and isinstance(gradients["table"], tf.IndexedSlices) != as_dense
        close(gradients["table"], [[1.0, 1.0]] * SIZE + [[0.0, 0.0]])


def check_keras_fit():
    ours, alone = twins()
    ours.compile(dc.DistributedOptimizer(tf.keras.optimizers.SGD(0.1, momentum=0.9)), "mse")
    alone.compile(tf.keras.optimizers.SGD(0.1, momentum=0.9), "mse")
    ours.fit(X[RANK::SIZE], Y[RANK::SIZE], batch_size=len(X), epochs=3, verbose=0)
    alone.fit(X, Y, batch_size=len(X), epochs=3, verbose=0)
    same_weights(ours, alone)


def check_the_place_is_read_when_a_graph_runs():
    read = tf.function(lambda: [dc.rank_op(), dc.size_op(), dc.local_rank_op(), dc.local_size_op(name="n")])
    close(read(), [RANK, SIZE, RANK, SIZE])
    first = dc.add_process_set([0])
    close(dc.size_op(first.process_set_id), 1)
    dc.shutdown()
    with raises("call init", tf.errors.FailedPreconditionError):
        read()
    os.environ["DISTCORE_ENGINE"] = "local"
    dc.init()
    close(read(), [0, 1, 0, 1])
    dc.shutdown()
    del os.environ["DISTCORE_ENGINE"]
    dc.init()


def check_errors():
    with raises("unsupported dtype string"):
        dc.allgather(tf.constant(["a"]))
    with raises("expected a dense tensor", ValueError):
        dc.allreduce(tf.sparse.from_dense([1.0]))
    with raises(r"^the ranks disagree: .*float32\[1\].*float32\[2\], op=Average\)$"):
        dc.allreduce(tf.ones(1 + min(RANK, 1)))
    with raises("the ranks disagree", tf.errors.FailedPreconditionError):
        tf.function(dc.allreduce)(tf.ones(1 + RANK))
    close(dc.allreduce(RANK + 1, op=dc.Sum), TOTAL)


def check_gradients_in_a_process_set_and_horovods():
    """The set is the last two ranks, or with two ranks the last alone."""
    x = tf.Variable([1.0, 1.0])
    for switch in "01":
        dc.shutdown()
        os.environ["DISTCORE_HOROVOD_GRADIENTS"] = switch
        dc.init()
        among = dc.add_process_set(range(1, SIZE)[-2:])
        if not among.included():
            continue
        count = among.size()
        ratio = count if switch == "1" else 1
        for collective, expected in [
            (lambda s=among: dc.allgather(x, process_set=s), count / ratio),
            (lambda s=among: dc.broadcast(x, SIZE - 1, process_set=s), count / ratio * (RANK == SIZE - 1)),
            (lambda s=among: dc.reducescatter(x, op=dc.Sum, process_set=s), 1.0 * ratio),
        ]:
            with tf.GradientTape() as tape:
                result = tf.function(collective, autograph=False)()
            close(tape.gradient(result, x), [expected] * 2)
        with dc.DistributedGradientTape(tf.GradientTape(), process_set=among) as tape:
            result = x * RANK
        close(tape.gradient(result, x), [float(np.mean(among.ranks))] * 2)


run_checks(globals())
