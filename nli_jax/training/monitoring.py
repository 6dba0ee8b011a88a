"""Watching a phase of training: its mean metrics, its speed, and signs that it has gone wrong."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from nli_jax.errors import DivergenceError
from nli_jax.training.recipes import Recipe
from nli_jax.training.step import Metrics
from nli_jax.training.weighted_sets import WeightedSet

log = logging.getLogger(__name__)

COLLAPSE_RATIO = 0.1
"""Predictions have collapsed when a label is predicted less than this many times as often as the data has it."""
_STEPS_IN_FLIGHT = 2
"""How far the host may run ahead of the devices. More would not be faster, and would make the progress bar wrong."""
_COMPILATION_EVENTS = "/jax/core/compile/"


class MetricWindow:
    """The metrics of the steps since the last `restart`. They stay on the devices until `means` is called.

    Use it as a context manager, within which it notes the time that JAX spends compiling.
    """

    def __init__(self, phase: str, recipe: Recipe) -> None:
        self._phase, self._recipe = phase, recipe
        self.adversarial_sets: Sequence[WeightedSet] = ()
        """Those of the latest step."""
        self.restart()

    def __enter__(self) -> Self:
        jax.monitoring.register_event_time_span_listener(self._note_span)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._note_span)

    def restart(self) -> None:
        self._steps: dict[int, Metrics] = {}
        self._examples, self._began, self._compilations = 0, time.time(), list[tuple[float, float]]()
        self._recipe.fluency_counts.clear()

    def note_examples(self, examples: Sequence[Any]) -> None:
        if self._recipe.adversary:
            self.adversarial_sets = [example for example in examples if example.is_adversarial]
        self._examples += len(examples) - len(self.adversarial_sets)

    def add(self, step: int, metrics: Metrics) -> None:
        self._steps[step] = metrics
        if len(self._steps) == 1:
            self._first_step_sent = time.time()
        if earlier := self._steps.get(step - _STEPS_IN_FLIGHT):
            earlier["loss"].block_until_ready()

    def means(self) -> dict[str, float]:
        """Waits for the devices, and averages each metric over the steps that have it.

        Raises:
            DivergenceError: if any step's loss or gradient was not finite.
        """
        if not self._steps:
            return {}
        rows = list(self._steps.values())
        columns = {name: np.array([np.asarray(row[name]) for row in rows], float) for name in rows[0]}
        for step, loss, norm in zip(self._steps, columns["loss"], columns["gradient_norm"], strict=True):
            if not math.isfinite(loss + norm):
                cause = f"the gradient_norm is {norm}" if math.isfinite(loss) else f"the loss is {loss}"
                raise DivergenceError.at(self._phase, step, cause)
        means = {name: float(np.nanmean(values)) for name, values in columns.items() if not np.isnan(values).all()}

        compiling = _total_length(self._compilations)
        seconds = max(time.time() - self._began - compiling, 1e-9)
        means |= {"seconds_per_step": seconds / len(rows), f"{self._recipe.unit}_per_second": self._examples / seconds}
        means["compilation_seconds"] = compiling
        if judged := self._recipe.fluency_counts["judged"]:
            means["lm_rejection_rate"] = self._recipe.fluency_counts["rejected"] / judged
        return means

    def seconds_per_later_step(self) -> float:
        """Returns the time of a step, without compiling and without the first step's work on the host."""
        self.means()
        compiling = _total_length([span for span in self._compilations if span[0] >= self._first_step_sent])
        return (time.time() - self._first_step_sent - compiling) / len(self._steps)

    def _note_span(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith(_COMPILATION_EVENTS):
            self._compilations.append((start_time, end_time))


def forecast(phase: str, window: MetricWindow, steps_left: int, other_seconds: float) -> None:
    """Says how long the phase will take, if that is a minute or more."""
    minutes = (steps_left * window.seconds_per_later_step() + other_seconds) / 60
    if minutes >= 1:
        log.info("%s: expect about %.0f more minutes, for %s more steps", phase, minutes, f"{steps_left:,}")


class CollapseWarning:
    """Warns when a label vanishes from the predictions, and not again until it has come back."""

    def __init__(self, phase: str, label_shares: Mapping[str, float]) -> None:
        self._phase, self._label_shares, self._was_collapsed = phase, label_shares, False

    def check(self, step: int, metrics: Mapping[str, float]) -> None:
        predicted = {label: metrics.get(f"predicted_{label}", math.nan) for label in self._label_shares}
        is_collapsed = any(predicted[label] < COLLAPSE_RATIO * share for label, share in self._label_shares.items())
        if is_collapsed and not self._was_collapsed:
            shares = ", ".join(f"{share:.0%} {label}" for label, share in predicted.items())
            message = "predictions have collapsed at step %d of the %s phase: %s. A lower λ or learning rate may help"
            log.warning(message, step, self._phase, shares)
        self._was_collapsed = is_collapsed


def _total_length(spans: Sequence[tuple[float, float]]) -> float:
    """Measures the union of spans of time, since JAX reports the tracing of nested functions too.

    >>> _total_length([(1.0, 2.0), (0.0, 3.0), (5.0, 6.0)])
    4.0
    """
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
