"""The phases of a run or a repair, each a `fit` with the same hooks."""

import dataclasses
import logging
from collections.abc import Callable
from functools import partial
from random import Random
from typing import TypeVar

from nli_jax.auditing.sample import Sample
from nli_jax.auditing.tally import audit_of
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import KEPT, RunFolder
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.data.sets import as_sets
from nli_jax.errors import InputError
from nli_jax.logic.library import load_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Network, Params
from nli_jax.runtime import hosts
from nli_jax.runtime.precision import for_training
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import Scorer
from nli_jax.settings.run import RunSettings
from nli_jax.training.checkpoint_selection import CheckpointSelection
from nli_jax.training.fitting import Hook, Task, fit
from nli_jax.training.hooks import Averages, Checkpoints
from nli_jax.training.preparation import Data
from nli_jax.training.step import Metrics
from nli_jax.training.tasks import ClassifierTask, LanguageTask, Objective

log = logging.getLogger(__name__)

N = TypeVar("N", bound=Network)
_FOLLOWS = {"control": "regularise"}
"""The control takes that phase's settings, batches and dropout masks, and differs from it only in its objective."""


def objective_of(config: RunSettings) -> Objective:
    """That of the phase `regularise`."""
    rules, in_batch = load_rules(config.rules, config.transforms), config.in_batch
    on_pairs = load_rules(in_batch.rules, config.transforms) if in_batch.rules else rules.with_arity([1, 2])
    if on_pairs.arity > 2:
        raise InputError(
            "the in-batch term has only a pair to work on: `in_batch.rules` may have two variables at most"
        )
    if config.regularise.is_on and in_batch.weight and not config.search.weight and rules.arity > 2:
        names = ", ".join(rule.name for rule in rules if rule.arity > 2)
        log.warning("%s will be audited but not trained: a third sentence needs a search", names)
    weight = in_batch.weight * (2 * config.regularise.batch_size if in_batch.aggregate == "sum" else 1)
    return Objective(rules, config.tnorm, on_pairs, weight, config.search, in_batch.method == "teach", config.swap)


class Trainer:
    """With a `folder`, each phase goes on from the checkpoint there, and the first process writes to it."""

    def __init__(
        self, config: RunSettings, data: Data, folder: RunFolder | None = None, metrics: MetricsLog | None = None
    ) -> None:
        self._config, self._train, self._folder, self._metrics = config, data.train, folder, metrics
        self._rules = load_rules(config.rules, config.transforms)
        self.dev = _sample(data.dev, config.dev_pairs, self._rules)

    def language_model(self, lm: LanguageModel) -> LanguageModel:
        def perplexity(_: int, params: Params) -> Metrics:
            return {"dev_perplexity": Fluency(lm.with_params(params)).corpus_perplexity(list(sentences_of(self.dev)))}

        return self._phase("lm", lm, partial(LanguageTask, lm, self._train, self._config.lm.batch_size), perplexity)

    def without_rules(self, name: str, model: Model) -> Model:
        def figures(_: int, params: Params) -> Metrics:
            result = audit_of(model.with_params(params), self.dev, self._rules.within(model.labels).with_arity([2]))
            rates = {"dev_accuracy": result.accuracy} | {f"dev_{name}": r.rate for name, r in result.rules.items()}
            return {name: value for name, value in rates.items() if value is not None}

        return self._phase(name, model, partial(self._task, name, model, Objective()), figures)

    def regularise(self, model: Model, original: Scorer | None = None) -> tuple[Model, CheckpointSelection]:
        """The checkpoint that is kept, and why. `original` answers as `model` does, and may remember."""
        config, folder = self._config, self._folder if hosts.is_first() else None
        rules = self._rules.within(model.labels)
        selection = CheckpointSelection(
            folder, self._fast(model), original or ModelScorer(model), self.dev, rules, config
        )
        task = partial(self._task, "regularise", model, objective_of(config))
        last = self._phase("regularise", model, task, selection.consider)
        kept = model.with_params(selection.settle(last.params)) if hosts.is_first() else last
        if folder and folder.manifest.exists() and config.keep == "best":
            folder.store(KEPT).save(1, {"params": kept.params["params"]})
        return kept, selection

    def _fast(self, model: Model) -> Model:
        return dataclasses.replace(model, precision=for_training(self._config.precision, model.gains))

    def _task(self, name: str, model: Model, objective: Objective) -> Task:
        like = _FOLLOWS.get(name, name)
        size = getattr(self._config, like).batch_size
        return ClassifierTask(like, self._fast(model), self._train, objective, size, self._config.anchor)

    def _phase(self, name: str, network: N, make: Callable[[], Task], evaluate: Callable[[int, Params], Metrics]) -> N:
        """A task is not even made for a phase that has finished."""
        config, phase = self._config, getattr(self._config, _FOLLOWS.get(name, name))
        checkpoints = Checkpoints(self._folder.store(name), config.checkpoint_every) if self._folder else None
        start = checkpoints.start if checkpoints else None
        if not phase.is_on or (checkpoints and checkpoints.finished):
            return network.with_params(network.params | ({"params": start.trained} if start else {}))
        task, hooks = make(), list[Hook]()
        if hosts.is_first():
            writers = [partial(self._metrics.write, name)] if self._metrics else []
            hooks.append(Averages(config.log_every, [task.watch, *writers], evaluate, config.checkpoint_every))
            hooks += [checkpoints] if checkpoints else []
        return network.with_params(fit(task, phase, config.seed, hooks, start))


def _sample(pairs: list[Pair], size: int | None, rules: RuleSet) -> list[Pair]:
    """A rule of three variables has groundings only where the pairs of a pool stay together."""
    if size is None or len(pairs) <= size:
        return pairs
    log.info("using a fixed sample of %d of the %d dev pairs", size, len(pairs))
    if rules.arity < 3:
        return Random(0).sample(pairs, size)
    pools = Sample(as_sets(pairs)).pool_of_pair.tolist()
    return [pairs[row] for row in sorted(range(len(pairs)), key=lambda row: Random(pools[row]).random())[:size]]
