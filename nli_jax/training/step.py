"""One step of an optax optimiser on all devices, compiled as a single program."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PyTree

from nli_jax.models.network import Params
from nli_jax.models.trees import widened
from nli_jax.runtime import devices, memory

Metrics = dict[str, Any]
Loss: TypeAlias = Callable[..., tuple[Float[Array, ""], Metrics]]
"""From the variables and one shard of a batch to that shard's part of the loss, and its metrics."""


class TrainState(NamedTuple):
    """Everything that a training step changes.

    Attributes:
        step: how many steps have been taken.
        params: the model's variables, as in `model.params`. Only the collection "params" is trained.
        opt_state: the optimiser's state.
    """

    step: int
    params: Params
    opt_state: optax.OptState


TrainStep: TypeAlias = Callable[[TrainState, PyTree], tuple[TrainState, Metrics]]


class Mean(NamedTuple):
    """A metric that is a mean over all shards. A loss returns this, and the step divides. Other metrics are summed.

    >>> Mean.of(jnp.array([1.0, 2.0, 6.0]), where=jnp.array([True, False, True])).total.item()
    7.0
    """

    total: Float[Array, ""]
    weight: Float[Array, ""]

    @classmethod
    def of(cls, values: Float[Array, "*shape"], where: Bool[Array, "*shape"]) -> "Mean":
        return cls(jnp.sum(values, where=where), jnp.sum(where, dtype=jnp.float32))


def init_state(params: Params, optimizer: optax.GradientTransformation) -> TrainState:
    """Puts a model's variables and a new optimiser state on every device.

    Args:
        params: the model's variables. The trainable ones are copied, in float32, so training leaves the model itself as
            it is. Frozen ones that are sharded stay so.
        optimizer: any optax optimiser.

    Returns:
        The state before the first step, as in `state = init_state(model.params, optax.adam(1e-4))`.
    """
    params = devices.replicate(params)
    whole = widened(devices.replicate(params["params"], keep_sharded=False))
    trainable, opt_state = jax.jit(lambda tree: (jax.tree.map(jnp.copy, tree), optimizer.init(tree)))(whole)
    return TrainState(0, params | {"params": trainable}, devices.replicate(opt_state))


def make_train_step(loss: Loss, optimizer: optax.GradientTransformation, **constants: PyTree) -> TrainStep:
    """Compiles lines 8 to 11 of Algorithm 1: the loss, its gradient and the update.

    The step runs on all devices, through `jax.pmap` if there are several, and returns without waiting for them. It
    reuses the memory of the state that it is given, so that state must not be used again: to keep it, copy its arrays
    with `np.array`.

    Args:
        loss: a function `loss(params, batch, **constants)` of one shard, which returns a scalar and a dict of metrics.
            Losses, gradients and metrics are summed over the shards, except that a `Mean` is averaged.
        optimizer: any optax optimiser.
        **constants: large arrays for the loss, such as the `reference` of `loss_fn`. They are copied to the devices
            once. Arrays that the loss closes over would be compiled into the program instead.

    Returns:
        A function from a `TrainState` and a batch to the next state and the metrics, which include `loss` and
        `gradient_norm`. The batch's arrays have a leading axis of shards. If there are several shards for each device,
        the device takes them in turn and accumulates their gradients.

    >>> import numpy as np
    >>> def loss(params, batch):
    ...     return ((params["params"]["mean"] - batch) ** 2).sum(), {}
    >>> step = make_train_step(loss, optimizer := optax.sgd(0.25))
    >>> state, metrics = step(init_state({"params": {"mean": 0.0}}, optimizer), np.array([[1.0, 3.0]]))
    >>> state.step, float(state.params["params"]["mean"]), float(metrics["loss"])
    (1, 2.0, 10.0)
    """

    def on_device(changing: tuple[PyTree, optax.OptState], fixed: tuple[Params, PyTree], shards: PyTree) -> PyTree:
        (trainable, opt_state), (frozen, loss_constants) = changing, fixed

        def gradient(shard: PyTree) -> tuple[PyTree, Metrics]:
            def of_trainable(tree: PyTree) -> tuple[Float[Array, ""], Metrics]:
                return loss(frozen | {"params": tree}, shard, **loss_constants)

            (value, metrics), grads = jax.value_and_grad(of_trainable, has_aux=True)(trainable)
            return grads, {"loss": value, **metrics}

        grads, metrics = devices.sum_over_devices(_accumulate(gradient, shards))
        updates, opt_state = optimizer.update(grads, opt_state, trainable)
        metrics = {name: m.total / m.weight if isinstance(m, Mean) else m for name, m in metrics.items()}
        return (optax.apply_updates(trainable, updates), opt_state), metrics | {"gradient_norm": optax.tree.norm(grads)}

    memory.keep_freed_memory()
    # The host's copy stays too, because ONNX Runtime keeps an int8 matrix only while its original handle is alive.
    compiled, kept = devices.map_update(on_device), (constants, devices.replicate(constants))

    def train_step(state: TrainState, batch: PyTree) -> tuple[TrainState, Metrics]:
        frozen = {name: collection for name, collection in state.params.items() if name != "params"}
        changing = state.params["params"], state.opt_state
        (trainable, opt_state), metrics = compiled(changing, (frozen, kept[1]), devices.shard(batch))
        return TrainState(state.step + 1, frozen | {"params": trainable}, opt_state), metrics

    return train_step


def _accumulate(function: Callable[[PyTree], PyTree], shards: PyTree) -> PyTree:
    """Sums `function` over the leading axis of `shards`, holding one shard's intermediate values at a time."""
    first = jax.tree.map(lambda array: array[0], shards)
    if len(jax.tree.leaves(shards)[0]) == 1:
        return function(first)
    zeros = optax.tree.zeros_like(jax.eval_shape(function, first))
    return jax.lax.scan(lambda total, shard: (optax.tree.add(total, function(shard)), None), zeros, shards)[0]
