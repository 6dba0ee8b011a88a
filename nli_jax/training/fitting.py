"""Running one phase of training: Algorithm 1, with its progress bar, metrics, evaluation and checkpoints."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import optax

from nli_jax.base.progress import progress_bar
from nli_jax.errors import DivergenceError, InputError
from nli_jax.logic.plugins import Transforms
from nli_jax.models.network import Params
from nli_jax.models.trees import as_dicts, with_checkpoint
from nli_jax.runtime import devices, hosts
from nli_jax.settings.run import Phase
from nli_jax.training.batch_shapes import ShapeCache
from nli_jax.training.loop import train
from nli_jax.training.monitoring import CollapseWarning, MetricWindow, forecast
from nli_jax.training.optimizers import make_optimizer
from nli_jax.training.recipes import Recipe
from nli_jax.training.step import Metrics, TrainState, init_state, make_train_step
from nli_jax.training.weighted_sets import WeightedSet

log = logging.getLogger(__name__)

_STEPS_TO_FORECAST = 8
"""After this many steps, the time that the phase will take is estimated."""


@dataclass(frozen=True)
class Callbacks:
    """How often a phase logs and saves, and the functions that do so. By default nothing is logged or saved."""

    log_every: int = 100
    checkpoint_every: int = 2000
    resume_from: dict[str, Any] | None = None
    """A checkpoint that was once passed to `save`."""
    save: Callable[[int, dict[str, Any]], None] | None = None
    evaluate: Callable[[int, Params], Metrics] = field(default=lambda step, params: {})
    """Returns dev metrics. It is called at each checkpoint."""
    evaluation_seconds: float = 0.0
    """How long that takes, for the estimate of the time left."""
    write: Callable[[int, Metrics, Sequence[WeightedSet]], None] = field(default=lambda step, metrics, sets: None)
    """Logs the step, the mean metrics since its last call, and that step's adversarial examples."""


def fit(
    name: str,
    recipe: Recipe,
    params: Params,
    phase: Phase,
    callbacks: Callbacks | None = None,
    transforms: Transforms = None,
) -> tuple[Params, int]:
    """Trains `params` by a recipe, and returns them with the number of the last step.

    A step's randomness depends only on the recipe's seed and on the step. So where the arithmetic is deterministic, as
    on a CPU, stopping and resuming does not change the result. Only the first process evaluates and writes.
    """
    hooks = callbacks or Callbacks()
    last_step = phase.steps or math.ceil(phase.epochs * recipe.sampler.steps_per_epoch)
    optimizer = make_optimizer(phase, last_step, transforms)
    state, shapes = _restore(params, optimizer, hooks.resume_from)
    first_step, window = state.step + 1, MetricWindow(name, recipe)
    collapse_warning = CollapseWarning(name, recipe.label_shares)

    def collate(examples: Sequence[Any], step: int) -> Any:
        window.note_examples(examples)
        return recipe.collate(examples, step, shapes=shapes)

    train_step = make_train_step(recipe.loss, optimizer, **recipe.constants)
    steps = train(state, recipe.sampler.batches(first_step, last_step), recipe.adversary, collate, train_step)
    with window, progress_bar(name, last_step, " steps", state.step) as bar:
        try:
            for state, step_metrics in steps:
                window.add(state.step, step_metrics)
                bar.update()
                if state.step == first_step + _STEPS_TO_FORECAST:
                    evaluations = (last_step - state.step) // hooks.checkpoint_every + 1
                    forecast(name, window, last_step - state.step, evaluations * hooks.evaluation_seconds)
                is_checkpoint = state.step % hooks.checkpoint_every == 0 or state.step == last_step
                if not is_checkpoint and state.step % hooks.log_every:
                    continue

                metrics = window.means()
                bar.set_postfix(loss=f"{metrics['loss']:.3f}", refresh=False)
                if is_checkpoint:
                    trained = _fetch_finite(name, state)
                    params = params | {"params": trained}
                if hosts.is_first():
                    collapse_warning.check(state.step, metrics)
                    metrics |= hooks.evaluate(state.step, params) if is_checkpoint else {}
                    hooks.write(state.step, metrics, window.adversarial_sets)
                    if is_checkpoint and hooks.save:
                        checkpoint = _checkpoint(state._replace(params=params), shapes, state.step == last_step)
                        hooks.save(state.step, checkpoint)
                window.restart()
        except InputError:
            window.means()  # a search refuses a model that has diverged, and the divergence is the better message
            raise
    return params, last_step


def _fetch_finite(name: str, state: TrainState) -> Any:
    """Copies the trainable parameters to the host, where later steps cannot overwrite them."""
    trained = jax.tree.map(np.array, state.params["params"])
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained)):
        raise DivergenceError.at(name, state.step, "a parameter is not finite")
    return trained


def _checkpoint(state: TrainState, shapes: ShapeCache, is_last: bool) -> dict[str, Any]:
    """Collects what to save. The last checkpoint omits the optimiser state and the batch shapes."""
    checkpoint = {"params": as_dicts(state.params["params"]), "finished": int(is_last)}
    if not is_last:
        checkpoint["opt_state"] = jax.tree.leaves(state.opt_state)
        checkpoint["batch_shapes"] = np.frombuffer(json.dumps(shapes.shapes).encode(), np.uint8)
    return checkpoint | {"step": state.step}


def _restore(
    params: Params, optimizer: optax.GradientTransformation, checkpoint: dict[str, Any] | None
) -> tuple[TrainState, ShapeCache]:
    if checkpoint is None:
        return init_state(params, optimizer), ShapeCache()
    state = init_state(with_checkpoint(params, checkpoint["params"]), optimizer)
    opt_state = jax.tree.unflatten(jax.tree.structure(state.opt_state), checkpoint["opt_state"])
    shapes = ShapeCache(json.loads(checkpoint["batch_shapes"].tobytes()))
    return TrainState(int(checkpoint["step"]), state.params, devices.replicate(opt_state)), shapes
