"""What is done beside training: averaging its metrics, and keeping its checkpoints."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from nli_jax.checkpoints.store import CheckpointStore
from nli_jax.models.network import Params
from nli_jax.training.fitting import Position, Progress
from nli_jax.training.step import Metrics

log = logging.getLogger(__name__)

_STEPS_TO_TIME = 8


class Averages:
    """Gives `readers` the step and the mean metrics since the last time, with the dev figures when those are due."""

    def __init__(
        self,
        every: int,
        readers: Sequence[Callable[[int, Metrics], None]],
        evaluate: Callable[[int, Params], Metrics],
        evaluate_every: int,
    ) -> None:
        self._every, self._readers, self._evaluate, self._evaluate_every = every, readers, evaluate, evaluate_every
        self._window: defaultdict[str, list[float]] = defaultdict(list)

    def __call__(self, progress: Progress) -> None:
        for name, value in progress.metrics.items():
            self._window[name].append(value)
        step, evaluating = progress.position.step, progress.is_due(self._evaluate_every)
        if evaluating or progress.is_due(self._every):
            figures = {name: float(np.mean(values)) for name, values in self._window.items()}
            figures |= self._evaluate(step, progress.params) if evaluating else {}
            self._window.clear()
            for read in self._readers:
                read(step, figures)


class Forecast:
    """Says how long the phase will take, once a few steps have shown it. `audit` is the seconds of each evaluation."""

    def __init__(self, name: str, evaluate_every: int, audit: float) -> None:
        self._name, self._evaluate_every, self._audit = name, evaluate_every, audit
        self._seconds: list[float] = []
        self.total = 0

    def __call__(self, progress: Progress) -> None:
        self.total, left = progress.total, progress.total - progress.position.step
        if len(self._seconds) < _STEPS_TO_TIME:
            self._seconds.append(progress.metrics["seconds_per_step"])
            uncompiled = np.quantile(self._seconds, 0.25)
            minutes = (left * uncompiled + (left / self._evaluate_every + 1) * self._audit) / 60
            if len(self._seconds) == _STEPS_TO_TIME and minutes >= 1:
                log.info("%s: expect about %.0f more minutes, for %s steps", self._name, minutes, f"{self.total:,}")


class Checkpoints:
    """`start` is where the latest left off, and `finished` whether that was the end."""

    def __init__(self, store: CheckpointStore, every: int) -> None:
        self._store, self._every, saved = store, every, store.restore()
        self.start = Position(store.latest_step() or 0, saved["params"], saved.get("opt_state", [])) if saved else None
        self.finished = bool(saved and saved["finished"])

    def __call__(self, progress: Progress) -> None:
        if progress.is_due(self._every):
            step, trained, moments = progress.position
            kept = {"opt_state": moments} if moments and step < progress.total else {}
            self._store.save(step, {"params": trained, "finished": int(step == progress.total), **kept})
