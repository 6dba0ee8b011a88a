"""Repair: a preset over `fit` that teaches a trained model its rules, and keeps the best checkpoint on dev pairs."""

import dataclasses
import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from random import Random
from typing import Annotated, Any

from nli_jax.auditing.result import Audit
from nli_jax.auditing.sample import Sample
from nli_jax.auditing.tally import audit
from nli_jax.base.folders import write_json
from nli_jax.checkpoints.contents import replacing_model
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.data.pairs import Pair
from nli_jax.data.sets import as_sets
from nli_jax.errors import InputError
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plan import applicable
from nli_jax.logic.rules import RuleSet
from nli_jax.logic.transforms import Transforms
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model, Stored
from nli_jax.runtime.precision import AUTO, for_training
from nli_jax.scoring.decoding import ConsistentScorer, decodable
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import RememberingScorer
from nli_jax.training.checkpoint_selection import CheckpointSelection
from nli_jax.training.fitting import Hook, fit
from nli_jax.training.hooks import Averages, Checkpoints
from nli_jax.training.preparation import Data
from nli_jax.training.settings import (
    Amount,
    Checked,
    Count,
    Fraction,
    Method,
    Phase,
    Rate,
    Search,
    TNorm,
    Whole,
    one_of,
)
from nli_jax.training.tasks import ClassifierTask, Objective

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUMMARY = "repair.json"
DEV_PAIRS = 2000
_PHASE = "regularise"
_MAX_EPOCHS, _CANDIDATES, _LOG_EVERY = 3, 4, 50
_MAX_STEPS = {"teach": 2000, "penalty": 800}
_SEARCHES = {
    "random": Search(aggregate="mean", sets=2, seeds=4, edits_per_seed=4),
    "beam": Search(aggregate="mean", sets=4, every=4, seeds=16, edits_per_seed=8, strategy="beam"),
    "chains": Search(aggregate="mean", sets=4, every=4, seeds=16, edits_per_seed=3, strategy="chains"),
}


@dataclass(frozen=True)
class Settings(Checked):
    """None stands for a default that depends on the model or the data."""

    method: Method = "penalty"
    weight: Amount = 1.0
    search_weight: Amount = 0.0
    tnorm: TNorm = "godel"
    freeze: Whole | None = None
    steps: Count | None = None
    batch_size: Count = 16
    learning_rate: Rate | None = None
    max_accuracy_drop: Fraction = 0.005
    keep: Annotated[str, one_of(["best", "last"])] = "best"
    seed: Whole = 0
    search: Annotated[str, one_of(_SEARCHES)] = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.search != Settings.search and not self.search_weight:
            raise InputError(f"the search {self.search} would not run, as its weight is 0; add --search-weight 1")

    @property
    def searching(self) -> Search:
        return dataclasses.replace(_SEARCHES[self.search], weight=self.search_weight)

    def uses_lm(self, given: bool) -> bool:
        """Chains need no language model, but take their edits' words from one that is given."""
        if given and not self.search_weight:
            log.warning("the language model is not used, as nothing is searched without --search-weight")
        return self.searching.needs_lm or (given and self.search_weight > 0)


@dataclass(frozen=True)
class Repaired:
    """The repaired `model`, and its audits `before` and `after`, in float32."""

    model: Model = field(repr=False)
    before: Audit
    after: Audit
    _summary: Mapping[str, Any] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What repair.json holds."""
        return dict(self._summary)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the model as `nli-jax repair` does, and repair.json. Nothing is replaced without `overwrite`."""
        with replacing_model(Path(folder), [*_stored(self.model).file_names(), SUMMARY], overwrite) as staging:
            write_repaired(self, staging)

    def _repr_html_(self) -> str:
        return f"<h4>Before</h4>{self.before._repr_html_()}<h4>After</h4>{self.after._repr_html_()}"


def repair(
    model: Model,
    train: Pairs,
    dev: Pairs,
    *,
    test: Pairs = (),
    rules: Rules = None,
    transforms: Transforms = None,
    lm: LanguageModel | None = None,
    method: str = "penalty",
    weight: float = 1.0,
    search_weight: float = 0.0,
    search: str = "random",
    tnorm: str = "godel",
    freeze: int | None = None,
    steps: int | None = None,
    batch_size: int = 16,
    learning_rate: float | None = None,
    max_accuracy_drop: float = 0.005,
    keep: str = "best",
    seed: int = 0,
) -> Repaired:
    """Fine-tunes a copy of `model`, from `load` or `wrap`, to break fewer rules. It writes nothing until `save`.

    Labels are optional. The checkpoint is chosen on `dev`; `before` and `after` are on `test` if there is one. The
    other arguments are the flags of `nli-jax repair`, which docs/repair.md describes.

    >>> import jax.numpy as jnp, nli_jax
    >>> def apply(variables, batch):  # it sees a contradiction only where the hypothesis is the longer
    ...     longer = (batch["h"] >= 0).sum(axis=1) > (batch["p"] >= 0).sum(axis=1)
    ...     return variables["params"]["logits"][longer.astype(int)]
    >>> variables = {"params": {"logits": jnp.array([[0.0, 2, 0], [0, 0, 2]])}}
    >>> model = nli_jax.wrap(apply, variables, lambda p, h: {"p": p.encode(), "h": h.encode()})
    >>> repaired = repair(model, [("Up.", "Not up.")], [("In.", "Not in.")], steps=20, learning_rate=0.2)
    >>> repaired.before.rules["R2"].violations, repaired.after.rules["R2"].violations
    (1, 0)
    """
    training = method, weight, search_weight, tnorm, freeze, steps, batch_size, learning_rate
    settings = Settings(*training, max_accuracy_drop, keep, seed, search)
    _stored(model)
    wanted = rules_to_repair(model, rules, transforms)
    data = repair_data(as_pairs(train), as_pairs(dev), as_pairs(test), DEV_PAIRS, needs_pools(wanted))
    if settings.uses_lm(given=lm is not None):
        model = dataclasses.replace(model, lm=lm or language_model_for(model))
    return run_repair(model, data, wanted, settings)


def write_repaired(repaired: Repaired, folder: Path) -> None:
    _stored(repaired.model).save(folder)
    write_json(folder / SUMMARY, repaired.to_dict())


def rules_to_repair(model: Model, rules: Rules, transforms: Transforms) -> RuleSet:
    usual = "R2,R3,R4" if "contradiction" in model.labels else "R1"
    return applicable(load_rules(usual if rules is None else rules, transforms), model.labels)


def needs_pools(rules: RuleSet) -> bool:
    """A rule of three variables has groundings only where the pairs of a pool stay together."""
    return rules.arity > 2


def repair_data(train: list[Pair], dev: list[Pair], test: list[Pair], dev_pairs: int, by_pool: bool) -> Data:
    if not train or not dev:
        raise InputError("a repair needs pairs to train on, and other pairs to choose a checkpoint on")
    if len(dev) > dev_pairs:
        log.info("using a fixed sample of %d of the %d dev pairs", dev_pairs, len(dev))
        dev = _by_pool(dev, dev_pairs) if by_pool else Random(0).sample(dev, dev_pairs)
    if shared := len({pair.texts for pair in train} & {pair.texts for pair in dev + test}):
        log.warning("%d of the dev and test pairs are also training pairs, which flatters the result", shared)
    return Data(train, dev, test)


def run_repair(
    given: Model,
    data: Data,
    rules: RuleSet,
    settings: Settings,
    scratch: RunFolder | None = None,
    described: Mapping[str, Any] | None = None,
) -> Repaired:
    """With a `scratch` folder, it resumes the work left there. The summary's settings are `described`."""
    stored = _stored(given)
    model = stored.model(stored.layers // 2 if settings.freeze is None else settings.freeze)
    fast = dataclasses.replace(model, lm=given.lm, precision=for_training(given.precision or AUTO, model.gains))
    per_epoch = -(-len(data.train) // settings.batch_size)
    steps = settings.steps or min(_MAX_EPOCHS * per_epoch, _MAX_STEPS[settings.method])
    epochs, rate = (steps - 0.5) / per_epoch, settings.learning_rate or stored.learning_rate  # rounds up to `steps`
    phase, served = Phase(epochs, rate, settings.batch_size, clip_norm=1.0), settings.searching.every
    every = served * -(-steps // (_CANDIDATES * served))  # so that it resumes at a search

    original = RememberingScorer(ModelScorer(model))
    choice = CheckpointSelection(scratch, fast, original, data.dev, rules, settings.max_accuracy_drop, settings.keep)
    task = ClassifierTask(_PHASE, fast, data.train, _objective(settings, rules), settings.batch_size, anchored=True)
    with ExitStack() as stack:
        hooks: list[Hook] = []
        readers, start = [task.watch], None
        if scratch:
            readers.append(partial(stack.enter_context(closing(MetricsLog(scratch))).write, _PHASE))
            hooks.append(checkpoints := Checkpoints(scratch.store(_PHASE), every))
            start = checkpoints.start
        last = fit(task, phase, settings.seed, [Averages(_LOG_EVERY, readers, choice.consider, every), *hooks], start)
    repaired = stored.with_trained(choice.settle(last)["params"]).model()

    pairs = data.test or data.dev
    audits = {"before": audit(original, pairs, rules=rules), "after": audit(repaired, pairs, rules=rules)}
    if decodable(rules, model.labels):
        audits["consistent decoding"] = audit(ConsistentScorer(original, rules), pairs, rules=rules)
    summary = {
        **{
            "format": "nli-jax repair",
            "version": FORMAT_VERSION,
            "settings": described or dataclasses.asdict(settings),
        },
        **{"rules": str(rules), "learning_rate": rate, **choice.to_dict(), "precision": fast.precision},
        "audit": {when: result.to_dict() for when, result in audits.items()},
    }
    return Repaired(
        dataclasses.replace(repaired, precision=given.precision), audits["before"], audits["after"], summary
    )


def _by_pool(pairs: list[Pair], size: int) -> list[Pair]:
    """A sample of the audit's pools. Only the last may be cut short."""
    pools = Sample(as_sets(pairs)).pool_of_pair.tolist()
    order = sorted(range(len(pairs)), key=lambda row: Random(pools[row]).random())
    return [pairs[row] for row in order[:size]]


def _objective(settings: Settings, rules: RuleSet) -> Objective:
    if not settings.search_weight and (unreached := [rule.name for rule in rules if rule.arity > 2]):
        log.warning("%s will be audited but not trained: a third sentence needs --search-weight", ", ".join(unreached))
    in_batch = rules.with_arity([1, 2])
    return Objective(rules, settings.tnorm, in_batch, settings.weight, settings.searching, settings.method == "teach")


def _stored(model: Model) -> Stored:
    if not isinstance(model, Model) or model.stored is None:
        raise InputError("only a model from nli_jax.load, with the backend jax, or from nli_jax.wrap can be trained")
    return model.stored
