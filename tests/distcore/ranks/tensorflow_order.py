"""In a graph, collectives that look alike must pair up, though each rank is slow to reach another."""

import numpy as np
import tensorflow as tf
from harness import collectives, run_checks

import distcore.tensorflow as dc

dc.init()
RANK, SIZE = dc.rank(), dc.size()
v1 = tf.compat.v1


def delayed(x, index):
    ones = tf.ones((300 if index % SIZE == RANK else 1,) * 2) * x
    return x + 0 * tf.reduce_sum(ones @ ones)


def total(x):
    return dc.allreduce(x, op=dc.Sum)


def in_a_branch(x):
    return tf.cond(x >= 0, lambda: total(x), lambda: -total(x))


def in_a_loop(x):
    """Neither the iterations nor the collectives of one iteration need each other's results."""

    def body(step, first, second):
        return step + 1, first + total(delayed(x * 3, 0)), second + total(delayed(x * 2, 1))

    _, first, second = tf.while_loop(lambda step, *_: step < 2, body, (0, 0.0, 0.0))
    return (first - second) / 2


def branches(inputs, shared):
    """Return `(index + 1) * SIZE * x` for each input. `shared` is `total` as a tf.function."""
    ways = [total, shared, in_a_branch, total, in_a_loop, shared, in_a_branch, in_a_loop, total]
    pairs = enumerate(zip(ways, inputs, strict=True))
    return [delayed(way(delayed(x, index)), index) * (index + 1) for index, (way, x) in pairs]


VALUES = [float(index + 1) for index in range(9)]
SLOPES = [SIZE * value for value in VALUES]
RESULTS = [SIZE * value**2 for value in VALUES]


def check_a_function_and_its_gradient():
    inputs, shared = [tf.constant(value) for value in VALUES], tf.function(total)
    forward = tf.function(lambda inputs: branches(inputs, shared), autograph=False)
    for _ in range(5):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = forward(inputs)
        np.testing.assert_allclose(outputs, RESULTS)
        np.testing.assert_allclose(tape.gradient(outputs, inputs), SLOPES)


def check_a_session_with_either_control_flow():
    for choose in (v1.disable_control_flow_v2, v1.enable_control_flow_v2):
        choose()
        with tf.Graph().as_default(), v1.Session() as session:
            inputs = [v1.placeholder(tf.float32, []) for _ in VALUES]
            outputs = branches(inputs, tf.function(total))
            fetched = outputs, tf.gradients(outputs, inputs)
            for _ in range(5):
                got = session.run(fetched, dict(zip(inputs, VALUES, strict=True)))
                np.testing.assert_allclose(got, [RESULTS, SLOPES])


def check_a_session_runs_only_what_was_fetched():
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = [v1.placeholder(tf.float32, []) for _ in range(4)]
        outputs = [total(delayed(x, index // 2)) for index, x in enumerate(inputs)]
        with collectives(2):
            assert session.run(outputs[1::2], {inputs[1]: 1, inputs[3]: 5}) == [SIZE, 5 * SIZE]


run_checks(globals())
