"""Repair: fine-tune a trained model on its rules, and keep the most consistent checkpoint that stays accurate."""

import dataclasses
import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nli_jax.auditing.counting import audit
from nli_jax.auditing.result import Audit
from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.checkpoints.stored import Stored
from nli_jax.data.writing import write_json
from nli_jax.errors import InputError
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import applicable
from nli_jax.logic.rules import RuleSet
from nli_jax.logic.transforms import digest_of
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime.precision import AUTO, for_training
from nli_jax.scoring.decoding import ConsistentScorer, decodable
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import RememberingScorer
from nli_jax.training.choice import CheckpointChoice
from nli_jax.training.config import configure
from nli_jax.training.loop import Trainer
from nli_jax.training.preparation import Data
from nli_jax.training.step import Metrics
from nli_jax.training.tasks import ClassifierTask

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUMMARY, SCRATCH = "repair.json", ".training"
_PHASE = "regularise"
_MAX_EPOCHS, _MAX_STEPS, _CANDIDATES = 3, 800, 4


@dataclass(frozen=True)
class Settings:
    """The flags of `nli-jax repair`. None stands for a default that depends on the model or the data."""

    model: str
    model_labels: Sequence[str] | None
    rules: str | None
    transforms: str | None
    weight: float
    search_weight: float
    tnorm: str
    lm: str | None
    freeze: int | None
    steps: int | None
    batch_size: int
    learning_rate: float | None
    max_accuracy_drop: float
    keep: str
    seed: int
    precision: str | None
    prompt: str | None
    answers: Mapping[str, str] | None


def repair(
    stored: Stored, settings: Settings, data: Data, scratch: RunFolder, out: Path, restart: bool = False
) -> tuple[dict[str, Any], dict[str, Audit]]:
    """Trains in `scratch`, resuming work left there, and writes to `out`. Returns the summary, and its audits."""
    model = _trainable(stored, settings)
    names = settings.rules or ("R2,R3,R4" if "contradiction" in model.labels else "R1")
    rules = applicable(load_rules(names, settings.transforms), model.labels)
    config = _config(settings, names, rules, len(data.train), stored.learning_rate)
    fast = dataclasses.replace(model, precision=for_training(settings.precision or AUTO, model.gains))
    contents = {"rule_text": str(rules), "transforms_file": digest_of(settings.transforms), "data": data.digest(True)}
    _claim(scratch, dataclasses.asdict(settings) | contents, restart)
    original = RememberingScorer(ModelScorer(model))
    choice = CheckpointChoice(scratch, model, original, data.dev, rules, settings.max_accuracy_drop, settings.keep)
    with closing(MetricsLog(scratch)) as metrics:
        last = Trainer(config, scratch, metrics).fit(_PHASE, model.params, _task(fast, data, config, choice))
    repaired = dataclasses.replace(model, params=choice.settle(last))

    pairs = data.test or data.dev
    audits = {"before": audit(original, pairs, rules=rules), "after": audit(repaired, pairs, rules=rules)}
    if decodable(rules, model.labels):
        audits["consistent decoding"] = audit(ConsistentScorer(original, rules), pairs, rules=rules)
    summary = {
        **{"format": "nli-jax repair", "version": FORMAT_VERSION, "settings": dataclasses.asdict(settings)},
        **{"rules": str(rules), "learning_rate": config[_PHASE].learning_rate, **choice.to_dict()},
        "precision": fast.precision,
        "audit": {when: result.to_dict() for when, result in audits.items()},
    }
    stored.save(repaired.params, out)
    write_json(out / SUMMARY, summary)
    return summary, audits


def _trainable(stored: Stored, settings: Settings) -> Model:
    model = stored.model(stored.layers // 2 if settings.freeze is None else settings.freeze)
    return dataclasses.replace(model, lm=language_model_for(model, settings.lm)) if settings.search_weight else model


def _config(settings: Settings, names: str, rules: RuleSet, pairs: int, usual_rate: float) -> ConfigDict:
    if not settings.search_weight and (unreached := [rule.name for rule in rules if rule.arity > 2]):
        log.warning("%s will be audited but not trained: a third sentence needs --search-weight", ", ".join(unreached))
    per_epoch = -(-pairs // settings.batch_size)
    steps = settings.steps or min(_MAX_EPOCHS * per_epoch, _MAX_STEPS)
    return configure(
        {
            **{"seed": settings.seed, "rules": names, "transforms": settings.transforms or "", "tnorm": settings.tnorm},
            **{"checkpoint_every": -(-steps // _CANDIDATES), "log_every": 50},
            f"{_PHASE}.epochs": (steps - 0.5) / per_epoch,  # rounds up to `steps` whatever the floats do
            f"{_PHASE}.batch_size": settings.batch_size,
            f"{_PHASE}.learning_rate": usual_rate if settings.learning_rate is None else settings.learning_rate,
            f"{_PHASE}.clip_norm": 1.0,
            "in_batch.weight": settings.weight if rules.with_arity([1, 2]) else 0.0,
            **{"search.weight": settings.search_weight, "search.aggregate": "mean"},
            **{"search.sets": 2, "search.seeds": 4, "search.edits_per_seed": 4},
        },
        source="repair",
    )


def _claim(scratch: RunFolder, identity: dict[str, Any], restart: bool) -> None:
    """Makes sure that any unfinished work there is this same repair's."""
    stored = read_json(scratch.config) if scratch.config.exists() else identity
    if changed := [key for key, value in identity.items() if stored.get(key) != value]:
        if not restart:
            raise InputError(
                f"{scratch.path.parent} holds an unfinished repair with another {changed[0].replace('_', ' ')}; "
                "choose another --out, or pass --overwrite"
            )
        shutil.rmtree(scratch.path)
    scratch.path.mkdir(exist_ok=True)
    write_json(scratch.config, identity)


def _task(model: Model, data: Data, config: ConfigDict, choice: CheckpointChoice) -> Callable[[], ClassifierTask]:
    class RepairTask(ClassifierTask):
        def evaluate(self, step: int, params: Params) -> Metrics:
            return choice.consider(step, params)

    anchor = ModelScorer(model, config[_PHASE].batch_size)
    return lambda: RepairTask(model, data.train, data.dev, config, _PHASE, anchor)
