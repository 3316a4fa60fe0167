"""distcore.tensorflow.keras on two or more ranks: the callbacks, accumulation and loss scaling."""

import numpy as np
import tensorflow as tf
from harness import collectives, raises, run_checks

import distcore.tensorflow.keras as dc

dc.init()
RANK, SIZE = dc.rank(), dc.size()
X, Y = (np.random.default_rng(0).normal(size=(8 * SIZE, width)).astype("float32") for width in (5, 1))
MINE = X[RANK::SIZE], Y[RANK::SIZE]
OPTIMIZERS = [tf.keras.optimizers]
if not hasattr(tf.keras, "ops"):  # Keras 2
    OPTIMIZERS.append(tf.keras.optimizers.legacy)


def network(seed, built=True):
    def dense(width, activation=None):
        start = tf.keras.initializers.GlorotUniform(seed)
        return tf.keras.layers.Dense(width, activation, kernel_initializer=start)

    return tf.keras.Sequential([tf.keras.Input((5,))] * built + [dense(7, "tanh"), dense(1)])


def fit(model, optimizer, data, batch_size, eager=False, **options):
    model.compile(optimizer, "mse", run_eagerly=eager)
    return model.fit(*data, batch_size=batch_size, shuffle=False, verbose=0, **options).history


def same(ours, expected):
    for mine, other in zip(ours, expected, strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-4, atol=1e-6)


def check_broadcast_and_metric_average():
    ours, alone = network(RANK + 1), network(SIZE)
    callbacks = [
        dc.callbacks.BroadcastGlobalVariablesCallback(SIZE - 1),
        dc.callbacks.MetricAverageCallback(),
    ]
    optimizer = dc.DistributedOptimizer(tf.keras.optimizers.Adam(0.01))
    history = fit(ours, optimizer, MINE, 4, epochs=2, callbacks=callbacks)
    expected = fit(alone, tf.keras.optimizers.Adam(0.01), (X, Y), 4 * SIZE, epochs=2)
    same(ours.get_weights(), alone.get_weights())
    same(history["loss"], expected["loss"])


def check_broadcasting_a_model_that_has_no_weights_yet():
    """The optimizer is not distributed, so only the broadcast can make its state the same."""
    for optimizers in OPTIMIZERS:
        model, optimizer = network(RANK + 1, built=False), optimizers.SGD(0.1, momentum=0.9)
        fit(model, optimizer, MINE, 8, callbacks=[dc.callbacks.BroadcastGlobalVariablesCallback(0)])
        variables = optimizer.variables() if callable(optimizer.variables) else optimizer.variables
        state = [*model.get_weights(), *(variable.numpy() for variable in variables)]
        assert len(state) > 8
        same(state, dc.broadcast_object(state))


def check_local_variables_are_left_alone():
    model = network(RANK + 1)
    before = model.get_weights()
    callback = dc.callbacks.BroadcastGlobalVariablesCallback(0, local_variables=model.weights[:1])
    fit(model, tf.keras.optimizers.SGD(0.0), MINE, 8, callbacks=[callback])
    same(model.get_weights(), before[:1] + dc.broadcast_object(before)[1:])


def check_backward_passes_per_step():
    for optimizers in OPTIMIZERS:
        for eager, average in ((False, True), (True, False)):
            ours, alone = network(1), network(1)
            optimizer = dc.DistributedOptimizer(
                optimizers.SGD(0.1 if average else 0.05, momentum=0.9),
                backward_passes_per_step=2,
                average_aggregated_gradients=average,
            )
            with collectives(4):  # For eight batches.
                fit(ours, optimizer, MINE, 2, eager, epochs=2)
            fit(alone, optimizers.SGD(0.1, momentum=0.9), (X, Y), 4 * SIZE, epochs=2)
            same(ours.get_weights(), alone.get_weights())
    with raises("at least 1", ValueError):
        dc.DistributedOptimizer(tf.keras.optimizers.SGD(), backward_passes_per_step=0)


def check_warm_up():
    """With the correction, it is SGD whose velocity holds gradients and is multiplied by today's rate."""
    rates = [0.1 / SIZE * (1 + (SIZE - 1) * min(batch / 4, 1)) for batch in range(1, 7)]
    alone = network(1)
    velocities = [0] * len(alone.weights)
    for batch, rate in enumerate(rates):
        rows = slice(4 * SIZE * (batch % 2), 4 * SIZE * (batch % 2 + 1))
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((alone(X[rows]) - Y[rows]) ** 2)
        for index, gradient in enumerate(tape.gradient(loss, alone.weights)):
            velocities[index] = 0.9 * velocities[index] + gradient
            alone.weights[index].assign_sub(rate * velocities[index])

    plain = [optimizers.SGD(0.1, momentum=0.9) for optimizers in OPTIMIZERS]
    scaled = tf.keras.mixed_precision.LossScaleOptimizer(tf.keras.optimizers.SGD(0.1, momentum=0.9))
    for optimizer in map(dc.DistributedOptimizer, [*plain, scaled]):
        ours = network(1)
        warm_up = dc.callbacks.LearningRateWarmupCallback(initial_lr=0.1, warmup_epochs=2)
        same(fit(ours, optimizer, MINE, 4, epochs=3, callbacks=[warm_up])["lr"], rates[1::2])
        same(ours.get_weights(), alone.get_weights())


def check_all_ranks_skip_a_step_that_overflows_on_one():
    """The first rank overflows in one batch, and the last in another."""
    # Small enough that nothing else overflows at Keras's first scale.
    inputs, targets = X / 16, Y / 16
    targets[0] = targets[-1] = 1e5
    scaling = tf.keras.mixed_precision.LossScaleOptimizer
    wrappings = [
        dc.DistributedOptimizer,
        lambda inner, **options: scaling(dc.DistributedOptimizer(inner, **options)),
        lambda inner, **options: dc.DistributedOptimizer(scaling(inner), **options),
    ]
    tf.keras.mixed_precision.set_global_policy("mixed_float16")
    for optimizers in OPTIMIZERS:
        alone = network(1)
        fit(alone, optimizers.SGD(0.05, momentum=0.9), (inputs, targets), 2 * SIZE, epochs=2)
        assert np.abs(alone.get_weights()[0] - network(1).get_weights()[0]).max() > 5e-4
        for wrap in wrappings:
            for passes in (1, 2):
                ours, inner = network(1), optimizers.SGD(0.05, momentum=0.9)
                optimizer = wrap(inner, backward_passes_per_step=passes, average_aggregated_gradients=True)
                with collectives(8):
                    fit(ours, optimizer, (inputs[RANK::SIZE], targets[RANK::SIZE]), 2 // passes, epochs=2)
                for mine, expected in zip(ours.get_weights(), alone.get_weights(), strict=True):
                    np.testing.assert_allclose(mine, expected, atol=5e-5)
    tf.keras.mixed_precision.set_global_policy("float32")
    with raises("already distributed", ValueError):
        dc.DistributedOptimizer(wrappings[1](tf.keras.optimizers.SGD()))


def check_a_rate_that_one_ranks_metric_changed_is_refused():
    def lower_on_rank_0(epoch, logs):
        optimizer.learning_rate = 0.1 if RANK else 0.01

    optimizer = dc.DistributedOptimizer(tf.keras.optimizers.SGD(0.1))
    reader = tf.keras.callbacks.LambdaCallback(on_epoch_end=lower_on_rank_0)
    with raises("List MetricAverageCallback before"):
        fit(network(1), optimizer, MINE, 8, callbacks=[reader, dc.callbacks.MetricAverageCallback()])


run_checks(globals())
