"""The phases of a run or a repair: the language model, the classifier on labels, the control, and regularising."""

import dataclasses
import logging
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle, islice
from typing import TypeAlias, TypeVar

from nli_jax.auditing.tally import audit_of
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import KEPT, RunFolder
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.data.sets import SentenceSet
from nli_jax.evidence.calibration import calibration_of
from nli_jax.logic.library import load_rules
from nli_jax.logic.plugins import resolve_plugins
from nli_jax.logic.rules import RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Network, Params
from nli_jax.models.trees import as_dicts, with_checkpoint
from nli_jax.runtime import hosts
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import Scorer
from nli_jax.settings.run import Phase, RunSettings
from nli_jax.training import recipes
from nli_jax.training.adversaries import edited_copies
from nli_jax.training.checkpoint_selection import CheckpointSelection
from nli_jax.training.claims import Claims
from nli_jax.training.data import RunData, split_by_premise
from nli_jax.training.examples import Weighting
from nli_jax.training.fitting import Callbacks, fit
from nli_jax.training.step import Metrics
from nli_jax.training.weighted_sets import WeightedSet

log = logging.getLogger(__name__)

N = TypeVar("N", bound=Network)
Evaluate = Callable[[int, Params], Metrics]
Metric: TypeAlias = Callable[[Model, Sequence[Pair]], float]
"""A metric of your own, which is logged at each checkpoint. It takes the model and the dev pairs."""
_ENOUGH_TO_CHOOSE = 400
"""To choose a checkpoint on fewer dev pairs than this, edited copies make up the number."""
_LOGGED_EXAMPLES = 4
"""How many of a step's adversarial examples are written out with each row of metrics."""


@dataclass(frozen=True)
class Experiment:
    """What all phases of a run share. With a `folder`, each phase resumes from its checkpoint there."""

    config: RunSettings
    data: RunData
    folder: RunFolder | None = None
    metrics: MetricsLog | None = None

    @cached_property
    def rules(self) -> RuleSet:
        return load_rules(self.config.rules, self.config.transforms)

    @cached_property
    def dev(self) -> list[Pair]:
        """The pairs that are scored at each checkpoint."""
        most, dev = self.config.dev_pairs, self.data.dev
        if most and len(dev) > most:
            log.info("using a fixed sample of %d of the %d dev pairs", most, len(dev))
            return split_by_premise(dev, most)[0]
        return dev

    @cached_property
    def examples(self) -> list[SentenceSet]:
        return [*map(SentenceSet.of, self.data.train), *self.data.sets]

    def seed(self, phase: str) -> list[int]:
        return [self.config.seed, zlib.crc32(phase.encode())]


def train_language_model(experiment: Experiment, lm: LanguageModel) -> LanguageModel:
    def perplexity(_: int, params: Params) -> Metrics:
        sentences = list(sentences_of(experiment.dev))
        return {"dev_perplexity": Fluency(lm.with_params(params)).corpus_perplexity(sentences)}

    phase = experiment.config.lm
    recipe = partial(recipes.language_model_recipe, lm, experiment.data.train, phase, experiment.seed("lm"))
    return _run_phase(experiment, "lm", phase, lm, recipe, perplexity)[0]


def train_on_labels(experiment: Experiment, model: Model) -> Model:
    config, labelled = experiment.config, [example for example in experiment.examples if example.label]
    fast, seed = _in_training_precision(model, config), experiment.seed("train")
    recipe = partial(recipes.classifier_recipe, fast, labelled, Weighting(), config, config.train, seed)
    return _run_phase(experiment, "train", config.train, model, recipe, _dev_audit(experiment, model))[0]


def train_control(experiment: Experiment, model: Model) -> Model:
    """Takes the steps of the phase `regularise`, with its settings and its seed, but without the rules."""
    config = experiment.config
    batches_pools = recipes.trains_on_pools(config, experiment.examples)
    weighting = Weighting(has_reference=config.anchor, batches_pools=batches_pools)
    fast, seed = _in_training_precision(model, config), experiment.seed("regularise")
    recipe = partial(recipes.classifier_recipe, fast, experiment.examples, weighting, config, config.regularise, seed)
    return _run_phase(experiment, "control", config.regularise, model, recipe, _dev_audit(experiment, model))[0]


def regularise(
    experiment: Experiment, model: Model, original: Scorer | None = None
) -> tuple[Model, CheckpointSelection]:
    """Trains on the rules, and returns the checkpoint that is kept with the record of that choice.

    `original` gives the predictions of `model`, and may have some cached.
    """
    config, data, dev = experiment.config, experiment.data, experiment.dev
    folder, fast = experiment.folder if hosts.is_first() else None, _in_training_precision(model, config)
    rules, claims = experiment.rules.within(model.labels), data if isinstance(data, Claims) else None
    _warn_of_untrained_rules(rules, experiment)
    edits = recipes.training_edits(fast, data.train + [example.first_pair() for example in data.sets], config)
    edited = []
    if edits and config.keep == "best" and len(dev) < _ENOUGH_TO_CHOOSE:
        edited = [*dict.fromkeys(edited_copies(edits, [*islice(cycle(dev), _ENOUGH_TO_CHOOSE - len(dev))]))]

    began = time.perf_counter()
    selection = CheckpointSelection(folder, fast, original or ModelScorer(model), dev, rules, config, edited, claims)
    evaluate, seconds = _with_plugin_metrics(experiment, model, selection.consider), time.perf_counter() - began
    seed = experiment.seed("regularise")
    context_words = calibration_of(model.origin).context_words if claims else None
    recipe = partial(recipes.regularising_recipe, fast, experiment.examples, config, edits, seed, context_words)
    last, steps = _run_phase(experiment, "regularise", config.regularise, model, recipe, evaluate, seconds)
    kept = model.with_params(selection.final_params(steps, last.params)) if hosts.is_first() else last
    if folder and folder.manifest.exists() and config.keep == "best":
        folder.store(KEPT).save(1, {"params": as_dicts(kept.params["params"])})
    return kept, selection


def _run_phase(
    experiment: Experiment,
    name: str,
    phase: Phase,
    network: N,
    make_recipe: Callable[[], recipes.Recipe],
    evaluate: Evaluate,
    evaluation_seconds: float = 0.0,
) -> tuple[N, int]:
    """Returns the trained network and the last step. Making a recipe is slow, so a finished phase makes none."""
    config, folder = experiment.config, experiment.folder
    if not phase.is_on:
        return network, 0
    checkpoint = folder.training_checkpoint(name) if folder else None
    if checkpoint and checkpoint["finished"]:
        return network.with_params(with_checkpoint(network.params, checkpoint["params"])), int(checkpoint["step"])

    def write(step: int, metrics: Metrics, adversarial_sets: Sequence[WeightedSet]) -> None:
        if experiment.metrics:
            sample = adversarial_sets[:: len(adversarial_sets) // _LOGGED_EXAMPLES or 1][:_LOGGED_EXAMPLES]
            examples = [
                {"sentences": example.sentences, "rules": [rule.name for rule in example.rules or ()]}
                for example in sample
            ]
            experiment.metrics.write_examples(name, step, examples)
            experiment.metrics.write(name, step, metrics)

    callbacks = Callbacks(
        log_every=config.log_every,
        checkpoint_every=config.checkpoint_every,
        resume_from=checkpoint,
        save=partial(folder.store(name).save, keep=config.keep_checkpoints) if folder else None,
        evaluate=evaluate,
        evaluation_seconds=evaluation_seconds,
        write=write,
    )
    params, steps = fit(name, make_recipe(), network.params, phase, callbacks, config.transforms)
    return network.with_params(params), steps


def _dev_audit(experiment: Experiment, model: Model) -> Evaluate:
    def evaluate(_: int, params: Params) -> Metrics:
        rules = experiment.rules.within(model.labels).with_arity([2])
        audit = audit_of(model.with_params(params), experiment.dev, rules)
        rates = {"dev_accuracy": audit.accuracy} | {f"dev_{name}": rule.rate for name, rule in audit.rules.items()}
        return {name: value for name, value in rates.items() if value is not None}

    return _with_plugin_metrics(experiment, model, evaluate)


def _with_plugin_metrics(experiment: Experiment, model: Model, evaluate: Evaluate) -> Evaluate:
    metrics = resolve_plugins(experiment.config.metrics, "metric", experiment.config.transforms)

    def with_metrics(step: int, params: Params) -> Metrics:
        current = model.with_params(params)
        values = {f"dev_{name}": float(metric(current, experiment.dev)) for name, metric in metrics.items()}
        return evaluate(step, params) | values

    return with_metrics


def _in_training_precision(model: Model, config: RunSettings) -> Model:
    return dataclasses.replace(model, precision=config.precision)


def _warn_of_untrained_rules(rules: RuleSet, experiment: Experiment) -> None:
    config, has_tuples = experiment.config, any(len(example.sentences) > 2 for example in experiment.data.sets)
    has_triples = has_tuples or config.search.weight or recipes.trains_on_pools(config, experiment.examples)
    if config.in_batch.weight and rules.arity > 2 and not has_triples:
        log.warning(
            "%s will be audited but not trained: a third sentence needs edits, tuples, or a premise with several "
            "hypotheses",
            ", ".join(rule.name for rule in rules if rule.arity > 2),
        )
