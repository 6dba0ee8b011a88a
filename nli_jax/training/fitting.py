"""The one training loop. It needs no folder: metrics, checkpoints and the choice among them are hooks."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import PyTree

from nli_jax.base.progress import progress_bar
from nli_jax.errors import DivergenceError
from nli_jax.models.network import Params
from nli_jax.settings.run import Phase
from nli_jax.text.encoding import Encoded
from nli_jax.training.batches import Batches
from nli_jax.training.step import SCHEDULES, Metrics, Rows, Step, Term, make_optimizer


class Task(Protocol):
    """A network, the data that it is to learn, and its objective."""

    name: str
    params: Params
    inputs: list[Any]
    encode: Callable[[Sequence[Any]], Encoded]

    @property
    def term(self) -> Term: ...

    def rows(self, step: int, params: Params, examples: np.ndarray, rng: np.random.Generator) -> Rows:
        """What `term` takes in one step, for those positions in `inputs`."""

    def watch(self, step: int, averages: Metrics) -> None:
        """Warns of anything amiss in the mean metrics of the last steps."""


class Position(NamedTuple):
    """All that it takes to go on after a step."""

    step: int
    trained: PyTree
    moments: list[Any]


@dataclass(frozen=True)
class Progress:
    position: Position
    total: int
    params: Params
    metrics: Metrics

    def is_due(self, every: int) -> bool:
        return self.position.step % every == 0 or self.position.step == self.total


Hook = Callable[[Progress], None]
"""Called after every step."""


def fit(task: Task, phase: Phase, seed: int = 0, hooks: Sequence[Hook] = (), start: Position | None = None) -> Params:
    """The task's parameters after training.

    All of a step's randomness comes from the seed, the task's name and the step. So where the arithmetic is
    deterministic, as on a CPU, going on from `start` changes nothing.
    """
    entropy = [seed, zlib.crc32(task.name.encode())]
    batches = Batches(task.inputs, task.encode, phase.batch_size, [*entropy, 1])
    total = phase.steps or math.ceil(phase.epochs * batches.per_epoch)
    rates = SCHEDULES[phase.schedule](phase.learning_rate, total)
    take_step = Step(task.params, make_optimizer(phase.optimizer, rates, phase.weight_decay, phase.clip_norm))
    state, taken = (take_step.resume(*start), start.step) if start else (take_step.init(), 0)

    with progress_bar(task.name, total, " steps", taken) as bar:
        for step in range(taken + 1, total + 1):
            began, rng = time.perf_counter(), np.random.default_rng([*entropy, 2, step])
            rows = task.rows(step, take_step.variables(state), batches[step - 1], rng)
            state, metrics = take_step(state, task.term, rows)
            _stop_if_diverged(task.name, step, metrics)
            metrics["seconds_per_step"] = time.perf_counter() - began
            progress = Progress(Position(step, state.params, state.moments), total, take_step.variables(state), metrics)
            for hook in hooks:
                hook(progress)
            bar.set_postfix(loss=f"{metrics['loss']:.3f}", refresh=False)
            bar.update()
    return task.params | {"params": jax.device_get(state.params)}


def _stop_if_diverged(phase: str, step: int, metrics: Metrics) -> None:
    for name in ("loss", "gradient_norm"):
        if not math.isfinite(metrics[name]):
            raise DivergenceError(
                f"training stopped at step {step} of the {phase} phase: the {name} is {metrics[name]}. "
                "No checkpoint holds this step. Try a lower learning rate or λ, in a new folder"
            )
