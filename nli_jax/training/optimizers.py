"""The optimisers and learning-rate schedules that a config can name."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import optax

from nli_jax.logic.plugins import Transforms, resolve_plugin
from nli_jax.settings.run import Phase

Optimizer: TypeAlias = Callable[[optax.Schedule], optax.GradientTransformation]
"""From a learning-rate schedule to an optax optimiser, as `optax.lion` is."""

_DIRECTIONS: dict[str, Callable[[], optax.GradientTransformation]] = {
    "adam": optax.scale_by_adam,
    "adagrad": optax.scale_by_rss,
    "sgd": optax.identity,
    "muon": partial(optax.contrib.muon, -1.0, beta=0.9, consistent_rms=0.2),  # the rate and its sign come later
}
"""Each built-in optimiser, before its update is scaled by the learning rate."""
WARMUP_SHARE = 1 / 30
"""The share of the steps in which the cosine schedule rises to its peak."""


def make_optimizer(phase: Phase, steps: int, transforms: Transforms = None) -> optax.GradientTransformation:
    """Chains gradient clipping, the phase's optimiser, and weight decay that is decoupled as in AdamW."""
    rate, clipping = _schedule(phase, steps), optax.clip_by_global_norm(phase.clip_norm)
    chosen = resolve_plugin(phase.optimizer, "optimiser", _DIRECTIONS, transforms)
    if chosen in _DIRECTIONS.values():
        decay = optax.add_decayed_weights(phase.weight_decay)
        return optax.chain(clipping, chosen(), decay, optax.scale_by_learning_rate(rate))
    return optax.chain(clipping, chosen(rate), optax.add_decayed_weights(lambda step: -phase.weight_decay * rate(step)))


def _schedule(phase: Phase, steps: int) -> optax.Schedule:
    peak, warmup = phase.learning_rate, int(steps * WARMUP_SHARE)
    if phase.schedule == "constant":
        return optax.constant_schedule(peak)
    return optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, steps)
