"""The phases of a run or a repair, each a `fit` with the same hooks."""

import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import TypeAlias, TypeVar

from nli_jax.auditing.tally import audit_of
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import KEPT, RunFolder
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.errors import InputError
from nli_jax.evidence.checker import shown
from nli_jax.logic.library import load_rules
from nli_jax.logic.losses import TNORMS
from nli_jax.logic.own_parts import named_parts, own_part
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Network, Params
from nli_jax.runtime import hosts
from nli_jax.runtime.precision import for_training
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import Scorer
from nli_jax.search.kinds import choose_kinds
from nli_jax.settings.run import RunSettings
from nli_jax.training.adversary import Adversary
from nli_jax.training.checkpoint_selection import CheckpointSelection
from nli_jax.training.claims import Claims
from nli_jax.training.data import Data, apart
from nli_jax.training.fitting import Hook, Task, fit
from nli_jax.training.hooks import Averages, Checkpoints, Forecast
from nli_jax.training.step import Metrics
from nli_jax.training.tasks import ClassifierTask, LanguageTask, Objective

log = logging.getLogger(__name__)

N = TypeVar("N", bound=Network)
Evaluate = Callable[[int, Params], Metrics]
Metric: TypeAlias = Callable[[Model, Sequence[Pair]], float]
"""A figure of your own that is logged at each checkpoint, from the model and the dev pairs."""
_ENOUGH_TO_CHOOSE = 400
"""Fewer dev pairs are made up to this many with edited copies."""
_FOLLOWS = {"control": "regularise"}
"""The control takes that phase's settings, batches and dropout masks, and differs from it only in its objective."""


def objective_of(config: RunSettings) -> Objective:
    """That of the phase `regularise`."""
    rules, in_batch = load_rules(config.rules, config.transforms), config.in_batch
    on_pairs = rules.with_arity([2] if config.search.weight else [1, 2])
    if in_batch.rules and (on_pairs := load_rules(in_batch.rules, config.transforms)).arity > 2:
        raise InputError("`in_batch.rules` are for pairs, so they may have two variables at most")
    weight = in_batch.weight * (2 * config.regularise.batch_size if in_batch.aggregate == "sum" else 1)
    tnorm = own_part(config.tnorm, "t-norm", TNORMS, config.transforms)
    return Objective(rules, tnorm, on_pairs, weight, in_batch.method == "teach", config.swap)


class Trainer:
    """With a `folder`, each phase goes on from the checkpoint there, and the first process writes to it."""

    def __init__(
        self, config: RunSettings, data: Data, folder: RunFolder | None = None, metrics: MetricsLog | None = None
    ) -> None:
        self._config, self._data, self._folder, self._metrics = config, data, folder, metrics
        self._rules, self.dev = load_rules(config.rules, config.transforms), data.dev
        if config.dev_pairs and len(data.dev) > config.dev_pairs:
            log.info("using a fixed sample of %d of the %d dev pairs", config.dev_pairs, len(data.dev))
            self.dev, _ = apart(data.dev, config.dev_pairs)
        self._steps = 0

    def language_model(self, lm: LanguageModel) -> LanguageModel:
        def perplexity(_: int, params: Params) -> Metrics:
            return {"dev_perplexity": Fluency(lm.with_params(params)).corpus_perplexity(list(sentences_of(self.dev)))}

        return self._phase(
            "lm", lm, partial(LanguageTask, lm, self._data.train, self._config.lm.batch_size), perplexity
        )

    def without_rules(self, name: str, model: Model) -> Model:
        def figures(_: int, params: Params) -> Metrics:
            result = audit_of(model.with_params(params), self.dev, self._rules.within(model.labels).with_arity([2]))
            rates = {"dev_accuracy": result.accuracy} | {f"dev_{name}": r.rate for name, r in result.rules.items()}
            return {name: value for name, value in rates.items() if value is not None}

        return self._phase(name, model, partial(self._task, name, model, Objective()), self._logging(model, figures))

    def regularise(self, model: Model, original: Scorer | None = None) -> tuple[Model, CheckpointSelection]:
        """The checkpoint that is kept, and why. `original` answers as `model` does, and may remember."""
        config, folder = self._config, self._folder if hosts.is_first() else None
        rules, objective = self._rules.within(model.labels), objective_of(config)
        claims = self._data if isinstance(self._data, Claims) else None
        objective = dataclasses.replace(objective, shown=shown) if claims else objective
        adversary, edited = self._adversary(self._fast(model), rules, objective), []
        if adversary and config.keep == "best" and len(self.dev) < _ENOUGH_TO_CHOOSE:
            edited = adversary.edited([*islice(cycle(self.dev), _ENOUGH_TO_CHOOSE - len(self.dev))])
        began, original = time.perf_counter(), original or ModelScorer(model)
        selection = CheckpointSelection(
            folder, self._fast(model), original, self.dev, rules, config, [*dict.fromkeys(edited)], claims
        )
        task, audit = partial(self._task, "regularise", model, objective, adversary), time.perf_counter() - began
        last = self._phase("regularise", model, task, self._logging(model, selection.consider), audit)
        kept = model.with_params(selection.settle(self._steps, last.params)) if hosts.is_first() else last
        if folder and folder.manifest.exists() and config.keep == "best":
            folder.store(KEPT).save(1, {"params": kept.params["params"]})
        return kept, selection

    def _adversary(self, model: Model, rules: RuleSet, objective: Objective) -> Adversary | None:
        search, plan = self._config.search, compile_rules(rules, model.labels)
        if not search.weight:
            has_tuples = any(len(each.sentences) > 2 for each in self._data.sets)
            if objective.in_batch_weight and rules.arity > 2 and not has_tuples:
                names = ", ".join(rule.name for rule in rules if rule.arity > 2)
                log.warning("%s will be audited but not trained: a third sentence needs edits, or tuples", names)
            return None
        kinds = choose_kinds(
            search.edits, search.proposers, model.lm, search.mlm or None, self._config.transforms, True
        )
        search = search.changed({"sets": search.sets or self._config.regularise.batch_size})
        pairs = self._data.train + [each.first_pair() for each in self._data.sets]
        return Adversary(model, plan, pairs, search, kinds, objective.tnorm, self._config.seed)

    def _logging(self, model: Model, figures: Evaluate) -> Evaluate:
        """With the user's own metrics."""
        own = named_parts(self._config.metrics, "metric", self._config.transforms)

        def evaluate(step: int, params: Params) -> Metrics:
            values = {f"dev_{name}": float(each(model.with_params(params), self.dev)) for name, each in own.items()}
            return figures(step, params) | values

        return evaluate

    def _fast(self, model: Model) -> Model:
        return dataclasses.replace(model, precision=for_training(self._config.precision, model.gains))

    def _task(self, name: str, model: Model, objective: Objective, adversary: Adversary | None = None) -> Task:
        """The phase `train` has no model to anchor to yet."""
        anchored, data = self._config.anchor and name != "train", self._data
        like, sets = (
            _FOLLOWS.get(name, name),
            data.sets if name != "train" else [each for each in data.sets if each.label],
        )
        return ClassifierTask(like, self._fast(model), data.train, objective, anchored, sets, adversary)

    def _phase(self, name: str, network: N, make: Callable[[], Task], evaluate: Evaluate, audit: float = 0.0) -> N:
        """A task is not even made for a phase that has finished. `audit` is the seconds that `evaluate` takes."""
        config, phase = self._config, getattr(self._config, _FOLLOWS.get(name, name))
        checkpoints = Checkpoints(self._folder.store(name), config.checkpoint_every) if self._folder else None
        start = checkpoints.start if checkpoints else None
        if not phase.is_on or (checkpoints and checkpoints.finished):
            self._steps = start.step if start else 0
            return network.with_params(network.params | ({"params": start.trained} if start else {}))
        task, forecast = make(), Forecast(name, config.checkpoint_every, audit)
        hooks: list[Hook] = [forecast]
        if hosts.is_first():
            writers = [partial(self._metrics.write, name)] if self._metrics else []
            hooks.append(Averages(config.log_every, [task.watch, *writers], evaluate, config.checkpoint_every))
            hooks += [checkpoints] if checkpoints else []
        trained = network.with_params(fit(task, phase, config.seed, hooks, start))
        self._steps = forecast.total
        return trained
