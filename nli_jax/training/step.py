"""One optax step on a loss, on all devices."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from nli_jax.models.network import Params
from nli_jax.runtime import devices

OPTIMIZERS: dict[str, Callable[[], optax.GradientTransformation]] = {
    "adam": optax.scale_by_adam,
    "adagrad": optax.scale_by_rss,
    "sgd": optax.identity,
    "muon": partial(optax.contrib.muon, -1.0, beta=0.9, consistent_rms=0.2),  # the rate and its sign come later
}
WARMUP_SHARE = 1 / 30


def _warm_cosine(peak: float, steps: int) -> optax.Schedule:
    warmup = int(steps * WARMUP_SHARE)
    return optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, steps)


SCHEDULES: dict[str, Callable[[float, int], optax.Schedule]] = {
    "cosine": _warm_cosine,
    "constant": lambda peak, steps: optax.constant_schedule(peak),
}

Metrics = dict[str, Any]
Rows = dict[str, Any]
"""Arrays with the same number of rows, which divides evenly among the devices."""
Loss = Callable[[Params, Rows], tuple[Float[Array, ""], Metrics]]
"""One device's share of a term's value and metrics, from its rows. The shares are summed."""


class TrainState(NamedTuple):
    params: PyTree
    """The trainable collection alone."""
    opt_state: optax.OptState

    @property
    def moments(self) -> list[Any]:
        """The optimiser's arrays, but for the last, which is the schedule's count of steps."""
        return jax.tree.leaves(self.opt_state)[:-1]


class Term:
    """A loss and its gradient. The loss finds the collections in `held` beside the network's own."""

    def __init__(self, loss: Loss, held: Params | None = None) -> None:
        def gradient(variables: Params, rows: Rows) -> tuple[PyTree, Metrics]:
            differentiate = jax.value_and_grad(lambda params: loss(variables | {"params": params}, rows), has_aux=True)
            (value, metrics), grads = differentiate(variables["params"])
            return jax.lax.psum((grads, {"loss": value, **metrics}), devices.AXIS)

        self._gradient, self._held = devices.reduce_shards(gradient), devices.replicate(held or {})

    def gradient(self, variables: Params, rows: Rows) -> tuple[PyTree, Metrics]:
        return self._gradient(variables | self._held, rows)


class Step:
    """Trains the collection "params" of `variables`, and leaves the others alone."""

    def __init__(self, variables: Params, optimizer: optax.GradientTransformation) -> None:
        self._initial, self._optimizer = variables["params"], optimizer
        self._frozen = devices.replicate({name: each for name, each in variables.items() if name != "params"})
        self._update = jax.jit(devices.precise(partial(_update, optimizer)))  # Muon multiplies matrices

    def init(self) -> TrainState:
        return devices.replicate(TrainState(self._initial, self._optimizer.init(self._initial)))

    def resume(self, step: int, trained: PyTree, moments: list[Any]) -> TrainState:
        """After the last step there are no `moments`, and no more steps to need them."""
        leaves, structure = jax.tree.flatten(self._optimizer.init(trained))
        return devices.replicate(
            TrainState(trained, jax.tree.unflatten(structure, [*(moments or leaves[:-1]), np.int32(step)]))
        )

    def variables(self, state: TrainState) -> Params:
        return self._frozen | {"params": state.params}

    def __call__(self, state: TrainState, term: Term, rows: Rows) -> tuple[TrainState, Metrics]:
        grads, metrics = term.gradient(self.variables(state), devices.shard(rows))
        state, norm = self._update(state, grads)
        return state, jax.tree.map(float, jax.device_get({"gradient_norm": norm, **metrics}))


def make_optimizer(
    name: str, rates: optax.Schedule, weight_decay: float, clip_norm: float
) -> optax.GradientTransformation:
    """Weight decay is decoupled, as in AdamW."""
    return optax.chain(
        optax.clip_by_global_norm(clip_norm),
        OPTIMIZERS[name](),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(rates),
    )


def _update(
    optimizer: optax.GradientTransformation, state: TrainState, grads: PyTree
) -> tuple[TrainState, Float[Array, ""]]:
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    return TrainState(optax.apply_updates(state.params, updates), opt_state), optax.tree.norm(grads)
