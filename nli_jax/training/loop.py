"""The loop of one phase of a run: step, log, checkpoint, resume."""

import math
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np
from ml_collections import ConfigDict

from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.errors import DivergenceError
from nli_jax.models.network import Params
from nli_jax.progress import progress_bar
from nli_jax.runtime import devices
from nli_jax.text.encoding import Encoded
from nli_jax.training.batches import Batches
from nli_jax.training.step import Metrics, Rows, Step, Term, TrainState, learning_rates


class Task(Protocol):
    """What a phase trains on."""

    inputs: list[Any]
    encode: Callable[[Sequence[Any]], Encoded]

    def terms(self, params: Params, examples: np.ndarray, rng: np.random.Generator) -> list[tuple[Term, Rows]]:
        """The terms of one step's loss, for those positions in `inputs`."""

    def evaluate(self, step: int, params: Params) -> Metrics:
        """Figures on the dev set."""

    def watch(self, step: int, averages: Metrics) -> None:
        """Warns of anything amiss in the averages over the steps since the last call."""


@dataclass(frozen=True)
class Trainer:
    config: ConfigDict
    folder: RunFolder
    log: MetricsLog | None
    """None in the processes that leave writing to the first."""

    def fit(self, phase: str, params: Params, make_task: Callable[[], Task]) -> Params:
        """Trains `params` as the config's section `phase` says, from that phase's checkpoint if it has one.

        All of a step's randomness comes from the seed, the phase and the step, so where the arithmetic is
        deterministic, as on a CPU, resuming changes nothing.
        """
        settings, store = self.config[phase], self.folder.store(phase)
        if settings.epochs == 0:
            return params
        saved = store.restore()
        if saved and saved["finished"]:
            return params | {"params": saved["params"]}

        task = make_task()
        seed = [self.config.seed, zlib.crc32(phase.encode())]
        batches = Batches(task.inputs, task.encode, settings.batch_size, [*seed, 1])
        total = math.ceil(settings.epochs * batches.per_epoch)
        rates = learning_rates(settings.learning_rate, settings.schedule, total)
        frozen = {name: collection for name, collection in params.items() if name != "params"}
        take_step = Step(frozen, settings.optimizer, settings.weight_decay, settings.clip_norm)
        state, start = take_step.init(params["params"]), store.latest_step() or 0
        if saved:
            opt_state = jax.tree.unflatten(jax.tree.structure(state.opt_state), saved.get("opt_state", []))
            state = devices.replicate(TrainState(saved["params"], opt_state))

        window: defaultdict[str, list[float]] = defaultdict(list)
        with progress_bar(phase, total, " steps", start) as bar:
            for step in range(start + 1, total + 1):
                began = time.perf_counter()
                terms = task.terms(
                    take_step.variables(state), batches[step - 1], np.random.default_rng([*seed, 2, step])
                )
                state, metrics = take_step(state, terms, rates[step - 1])
                _stop_if_diverged(phase, step, metrics)
                for name, value in (metrics | {"seconds_per_step": time.perf_counter() - began}).items():
                    window[name].append(value)
                bar.update()

                checkpoint = step % self.config.checkpoint_every == 0 or step == total
                if self.log and (checkpoint or step % self.config.log_every == 0):
                    averages = {name: float(np.mean(values)) for name, values in window.items()}
                    window.clear()
                    task.watch(step, averages)
                    self.log.write(
                        phase, step, averages | (task.evaluate(step, take_step.variables(state)) if checkpoint else {})
                    )
                    bar.set_postfix(loss=f"{averages['loss']:.3f}", refresh=False)
                if self.log and checkpoint:
                    leaves = jax.tree.leaves(state.opt_state)
                    moments = {"opt_state": leaves} if leaves and step < total else {}
                    store.save(step, {"params": state.params, "finished": int(step == total), **moments})
        return params | {"params": jax.device_get(state.params)}


def _stop_if_diverged(phase: str, step: int, metrics: Metrics) -> None:
    for name in ("loss", "gradient_norm"):
        if not math.isfinite(metrics[name]):
            raise DivergenceError(
                f"training stopped at step {step} of the {phase} phase: the {name} is {metrics[name]}. "
                f"No checkpoint holds this step. Try a lower {phase}.learning_rate or λ, in a new folder"
            )
