"""One optax step on a sum of loss terms, on all devices."""

from collections.abc import Callable, Sequence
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
}
WARMUP_SHARE = 1 / 30

Metrics = dict[str, Any]
Rows = dict[str, Any]
"""Arrays with the same number of rows, which divides evenly among the devices."""
Loss = Callable[[Params, Rows], tuple[Float[Array, ""], Metrics]]
"""One device's share of a term's value and metrics, from its rows. The shares are summed."""


class TrainState(NamedTuple):
    params: PyTree
    """The trainable collection alone."""
    opt_state: optax.OptState


class Term:
    """A term of the objective. Each compiles apart, so that their shapes add compilations and do not multiply them."""

    def __init__(self, loss: Loss) -> None:
        def gradient(variables: Params, rows: Rows) -> tuple[PyTree, Metrics]:
            differentiate = jax.value_and_grad(lambda params: loss(variables | {"params": params}, rows), has_aux=True)
            (value, metrics), grads = differentiate(variables["params"])
            return jax.lax.psum((grads, {"loss": value, **metrics}), devices.AXIS)

        self.gradient = devices.reduce_shards(gradient)


class Step:
    """`frozen` holds the variables that are not trained. Weight decay is decoupled, as in AdamW."""

    def __init__(self, frozen: Params, optimizer: str, weight_decay: float, clip_norm: float) -> None:
        self._frozen = devices.replicate(frozen)
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(clip_norm), OPTIMIZERS[optimizer](), optax.add_decayed_weights(weight_decay)
        )
        self._update = jax.jit(partial(_update, self._optimizer))

    def init(self, params: PyTree) -> TrainState:
        return devices.replicate(TrainState(params, self._optimizer.init(params)))

    def variables(self, state: TrainState) -> Params:
        return self._frozen | {"params": state.params}

    def __call__(
        self, state: TrainState, terms: Sequence[tuple[Term, Rows]], learning_rate: float
    ) -> tuple[TrainState, Metrics]:
        results = [term.gradient(self.variables(state), devices.shard(rows)) for term, rows in terms]
        state, norm = self._update(state, [grads for grads, _ in results], learning_rate)
        norm, parts = jax.device_get((norm, [part for _, part in results]))
        metrics: Metrics = {"gradient_norm": float(norm)}
        for part in parts:
            metrics |= {name: metrics.get(name, 0.0) + float(value) for name, value in part.items()}
        return state, metrics


def _update(
    optimizer: optax.GradientTransformation, state: TrainState, grads: list[PyTree], learning_rate: float
) -> tuple[TrainState, Float[Array, ""]]:
    total = jax.tree.map(lambda *parts: sum(parts), *grads)
    updates, opt_state = optimizer.update(total, state.opt_state, state.params)
    params = jax.tree.map(lambda param, update: param - learning_rate * update, state.params, updates)
    return TrainState(params, opt_state), optax.tree.norm(total)


def learning_rates(peak: float, schedule: str, steps: int) -> Float[np.ndarray, " steps"]:
    if schedule == "constant":
        return np.full(steps, peak)
    warmup = int(steps * WARMUP_SHARE)
    decay = (1 + np.cos(np.linspace(0, np.pi, steps - warmup, endpoint=False))) / 2
    return peak * np.concatenate([np.arange(1, warmup + 1) / (warmup + 1), decay])
