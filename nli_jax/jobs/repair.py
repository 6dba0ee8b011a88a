"""The job `repair`, which fine-tunes a trained model to obey rules and keeps its best checkpoint on dev pairs."""

import dataclasses
import logging
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nli_jax.auditing.result import Audit
from nli_jax.auditing.tally import audit_of
from nli_jax.base.folders import write_json
from nli_jax.base.record import Recorded
from nli_jax.checkpoints import migrations
from nli_jax.checkpoints.contents import CALIBRATION, replacing_model
from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.data.logs import as_logs, holds_logs
from nli_jax.data.sets import as_sets
from nli_jax.errors import InputError
from nli_jax.evidence.calibration import UNSAVED_CALIBRATION, calibration_of, fitted_calibration, to_refit
from nli_jax.evidence.checker import UncalibratedChecker
from nli_jax.jobs import resuming
from nli_jax.jobs.final_attack import final_attacks
from nli_jax.jobs.inputs import (
    ModelArgument,
    check_contexts,
    is_named,
    model_labels_getter,
    naming_model_labels,
    open_trainable,
    rules_of,
    settings_record,
)
from nli_jax.jobs.output import out_model
from nli_jax.logic.plan import applicable
from nli_jax.logic.reversal import decodable
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model, StoredModel
from nli_jax.report import page
from nli_jax.report.charts import chart
from nli_jax.report.stages import describe_choice, describe_stages
from nli_jax.runtime.buckets import chunk_tokens
from nli_jax.runtime.memory import keep_freed_memory
from nli_jax.runtime.precision import for_training
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.decoding import consistent
from nli_jax.scoring.digests import digest_of_model
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import CachedScorer
from nli_jax.search.result import Attack
from nli_jax.settings.base import job
from nli_jax.settings.repair import RepairSettings
from nli_jax.text.labels import LabelSet, check_agreement
from nli_jax.training.checkpoint_selection import candidate_name, check_above_chance
from nli_jax.training.claims import Claims, read_claims
from nli_jax.training.data import RunData, split_by_premise
from nli_jax.training.phases import Experiment, regularise
from nli_jax.training.rare_words import without_rare_words

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""The version of repair.json. Version 1 has no attacks and no library versions, and its candidates have only counts."""
SUMMARY, SCRATCH = "repair.json", ".training"


@dataclass(frozen=True)
class Repaired(Recorded):
    """The result of `repair`: the model, and its audits before and after."""

    model: Model = field(repr=False)
    """The repaired model, which works wherever a loaded model does."""
    audits: Mapping[str, Audit] = field(repr=False)
    """The float32 audits `before` and `after`, and that of the original model under `consistent decoding`."""
    training: Mapping[str, Any] = field(repr=False)
    """How it was trained, and how its checkpoint was chosen."""
    rule_set: RuleSet = field(repr=False)
    attacks: Mapping[str, Attack] = field(repr=False, default_factory=dict)
    """The results of a small new attack `before` and `after`."""

    @property
    def changed(self) -> bool:
        """Whether a checkpoint was better than the original. If not, `model` is the original, and the command exits
        with 1.
        """
        return bool(self.training["step"])

    @property
    def before(self) -> Audit:
        return self.audits["before"]

    @property
    def after(self) -> Audit:
        return self.audits["after"]

    def to_dict(self) -> dict[str, Any]:
        """Returns what repair.json holds."""
        results = {"changed": self.changed, "audit": _summaries(self.audits), "attack": _summaries(self.attacks)}
        return {"format": "nli-jax repair", **self.record(FORMAT_VERSION), **self.training, **results}

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the model and the report, as `out` would have. Nothing is replaced without `overwrite`."""
        names = _files(open_trainable(self.model, RepairSettings())[1], UNSAVED_CALIBRATION in self.model.origin)
        with replacing_model(Path(folder), names, overwrite) as staging:
            self._write(staging)

    def __str__(self) -> str:
        stages = describe_stages(self._measured_on, self.audits, _summaries(self.attacks))
        return f"{stages}\n\n{describe_choice(self.to_dict())}"

    def _repr_html_(self) -> str:
        return f"<h4>Before</h4>{self.before._repr_html_()}<h4>After</h4>{self.after._repr_html_()}"

    @property
    def _measured_on(self) -> str:
        chosen_on = f"{self.settings['dev'] or 'the dev pairs'}, which chose the checkpoint and so flatter it"
        return self.settings["test"] or chosen_on

    def _write(self, folder: Path) -> None:
        self.model.as_stored().save(folder)
        write_json(folder / SUMMARY, self.to_dict())
        if UNSAVED_CALIBRATION in self.model.origin:
            write_json(folder / CALIBRATION, self.model.origin[UNSAVED_CALIBRATION])
        facts = page.facts(self.settings) | {"Kept": candidate_name(self.training), "Measured on": self._measured_on}
        cases = {f"Violations {when} the repair": self.audits[when].worst for when in ("after", "before")}
        cases |= {
            f"Adversarial examples {when} the repair": self.attacks[when].finds for when in reversed([*self.attacks])
        }
        charts = [
            chart(f"dev {title}", {"": [(c["step"], c[key]) for c in self.training["candidates"] if c["share"] == 1]})
            for title, key in ((self.training["measure"], "accuracy"), ("violations", "violations"))
        ]
        page.Page("Repair", facts, self.rule_set, self.audits, _summaries(self.attacks), cases, charts).write(folder)


@job
def repair(
    model: ModelArgument, train: Pairs | list[str], dev: Pairs | None = None, *, settings: RepairSettings
) -> Repaired:
    """Fine-tunes a copy of `model` to break fewer rules. Labels are optional.

    Args:
        model: a name for `load`, or a model from `load` or `wrap`.
        train: pairs, tuples or groups as for `audit`, an attack's violations.jsonl, logs as for `check`, or a list of
            files.
        dev: other pairs, to choose the checkpoint on. By default a fifth of `train`, up to `dev_pairs`.

    Returns:
        The repaired model, with its audits before and after.

    >>> import jax.numpy as jnp, nli_jax
    >>> def apply(variables, batch):  # it sees a contradiction only where the hypothesis is the longer
    ...     longer = (batch["h"] >= 0).sum(axis=1) > (batch["p"] >= 0).sum(axis=1)
    ...     return variables["params"]["logits"][longer.astype(int)]
    >>> variables = {"params": {"logits": jnp.array([[0.0, 2, 0], [0, 0, 2]])}}
    >>> model = nli_jax.wrap(apply, variables, lambda p, h: {"p": p.encode(), "h": h.encode()})
    >>> quick = {"rules": "R2", "steps": 20, "learning_rate": 0.2, "search_weight": 0, "attack_seeds": 0}
    >>> repaired = repair(model, [("Up.", "Not up.")], [("In.", "Not in.")], **quick)
    >>> repaired.before.rules["R2"].violations, repaired.after.rules["R2"].violations
    (1, 0)
    """
    keep_freed_memory()
    label_set = rules_of(settings).label_set
    with naming_model_labels(label_set, model_labels_getter(model, settings)):
        data, settings = _read(train, dev, settings, label_set)
    original, stored = open_trainable(model, settings)
    check_agreement(label_set, data.labels(), original.labels)
    check_contexts(original.origin.get("prompt"), data.training_texts())
    settings = settings.changed({"precision": original.precision})
    names = _files(stored, bool(fitted_calibration(original.origin) or (isinstance(data, Claims) and data.stands_for)))
    with out_model(settings, names, [model, train, dev], [SCRATCH]) as staging, ExitStack() as stack:
        stack.enter_context(chunk_tokens(settings.chunk_tokens))
        scratch = RunFolder(settings.out / SCRATCH) if settings.out else None
        earlier = read_json(scratch.config) if scratch and scratch.has_begun() else None
        examples = len(data.train) + len(data.sets)
        if earlier and (earlier.get("version") or not settings.overwrite):
            migrated = migrations.repair_settings(earlier, examples, stored.layers)
            earlier, settings = resuming.with_former_defaults(*migrated, settings, settings.given())
        began_with_cpu_length = earlier and not earlier.get("steps")  # a repair keeps the length that it began with
        if stored.layers and _is_on_accelerator() and not began_with_cpu_length:
            settings = settings.for_accelerator(examples)
        rules = applicable(data.with_rules_of_examples(rules_of(settings), settings.transforms), original.labels)
        record = settings_record(settings, rules, original, train=train, dev=dev)
        if scratch:
            _claim(scratch, earlier, _fingerprint(record, original, data, settings), data, settings)
        metrics = stack.enter_context(closing(MetricsLog(scratch))) if scratch else None
        result = _repaired(original, stored, data, rules, settings, scratch, metrics)
        result = dataclasses.replace(result, settings=record)
        if staging:
            result._write(staging)
    return result


def _read(
    train: Any, dev: Pairs | None, settings: RepairSettings, label_set: LabelSet
) -> tuple[RunData, RepairSettings]:
    """Reads the data, and returns it with settings whose defaults suit it."""
    files = train if is_named(train) and isinstance(train, list | tuple) else [train]

    may_be_logs = label_set.is_nli and _may_choose(settings)
    if settings.evidence == "check" or (may_be_logs and any(holds_logs(file, settings) for file in files)):
        logs = [item for file in files for item in as_logs(file, settings)]
        dev_logs, test = (None if source is None else as_logs(source, settings) for source in (dev, settings.test))
        claims = read_claims(logs, dev_logs, test or (), settings.given().get("dev_pairs"))
        return claims, settings.for_claims(bool(claims.stands_for))
    others = ([] if source is None else as_pairs(source, settings, label_set) for source in (dev, settings.test))
    data = RunData.of([item for file in files for item in as_sets(file, settings, label_set, trees=True)], *others)
    if dev is None and (size := min(len(data.train) // 5, settings.dev_pairs)):
        held, rest = split_by_premise(data.train, size)
        data = dataclasses.replace(data, train=rest, dev=held)
    if not (data.train or data.sets) or not data.dev:
        raise InputError("a repair needs pairs to train on, and others to choose on: five or more, or `dev`")
    if shared := len({pair.texts for pair in data.train} & {pair.texts for pair in data.dev + data.test}):
        log.warning("%d of the dev and test pairs are also training pairs, which flatters the result", shared)
    return data, settings


def _may_choose(settings: RepairSettings) -> bool:
    """Tells whether the data decides `evidence`. A repair that an earlier release began on logs stays as it was."""
    scratch = RunFolder(settings.out / SCRATCH) if settings.out and not settings.overwrite else None
    is_on_pairs = scratch and scratch.has_begun() and read_json(scratch.config).get("evidence") != "check"
    return settings.evidence == "auto" and not is_on_pairs


def _is_on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def _summaries(stages: Mapping[str, Audit | Attack]) -> dict[str, Any]:
    return {when: result.to_dict() for when, result in stages.items()}


def _files(stored: StoredModel, is_calibrated: bool) -> list[str]:
    names = [*stored.file_names(), SUMMARY, page.FILE]
    return [*names, CALIBRATION] if is_calibrated else names


def _claim(
    scratch: RunFolder, earlier: dict[str, Any] | None, current: dict[str, Any], data: RunData, settings: RepairSettings
) -> None:
    """Checks that any unfinished work in the folder is this same repair's, and records this one's settings."""
    is_other_sample = data.sets or len(data.dev) > settings.dev_pairs  # than release 0.1 took its digest of
    if earlier and not earlier.get("version") and is_other_sample and earlier.pop("data", None):
        earlier[resuming.INPUTS] = {}
        (scratch.path / "candidates.json").unlink(missing_ok=True)
    if (changed := resuming.differences(earlier or {}, current)) and not settings.overwrite:
        raise InputError(
            f"{scratch.path.parent} holds another repair, which is unfinished ({changed}); "
            "choose another `out`, or pass `overwrite=True`"
        )
    if changed or not earlier:
        shutil.rmtree(scratch.path, ignore_errors=True)
    elif earlier.get("version") != resuming.FORMAT_VERSION:  # it goes on under the defaults of its own release
        current = current | {"version": None}
    scratch.path.mkdir(exist_ok=True)
    write_json(scratch.config, current)


def _fingerprint(record: dict[str, Any], model: Model, data: RunData, settings: RepairSettings) -> dict[str, Any]:
    digests = {
        "training and dev pairs": data.digest(with_dev=True),
        "parse trees": data.digest_of_trees(),
        "model": digest_of_model(model),
        "masked language model": resuming.digest_of_files(settings.mlm),
    }
    return resuming.fingerprint({key: record[key] for key in record if key not in ("train", "dev", "test")}, digests)


def _repaired(
    loaded: Model,
    stored: StoredModel,
    data: RunData,
    rules: RuleSet,
    settings: RepairSettings,
    scratch: RunFolder | None,
    metrics: MetricsLog | None,
) -> Repaired:
    unfrozen = stored.model(settings.frozen_of(stored.layers)).params["params"]
    sizes = len(data.train) + len(data.sets), stored.layers, sum(map(np.size, jax.tree.leaves(unfrozen)))
    config = settings.changed({"rules": rules}).as_run(*sizes, stored.learning_rate)
    with_origin = partial(
        dataclasses.replace, origin=loaded.origin
    )  # The origin says how much of the contexts it is shown.
    original = CachedScorer(ModelScorer(before := with_origin(stored.model())))
    claims = data if isinstance(data, Claims) else None
    for pairs in () if claims else (data.train, data.dev[: settings.dev_pairs]):  # it may well be at chance on claims
        check_above_chance(original, pairs)
    lm = language_model_for(loaded, settings.lm) if settings.attack_seeds else None  # to fail now, if it must
    stored = without_rare_words(stored)
    model = with_origin(stored.model(config.model.freeze, config.model.rank))
    experiment = Experiment(config, data, scratch, metrics)
    kept, selection = regularise(experiment, model, original)
    repaired, pairs = with_origin(stored.with_params(kept.params).model()), data.test or experiment.dev
    after = (selection.scorer or as_scorer(repaired)).exact()
    stages = {"before": original, "after": after}
    audits = {
        when: audit_of(UncalibratedChecker(scorer) if claims else scorer, pairs, rules)
        for when, scorer in stages.items()
    }
    if not claims and decodable(rules, model.labels):
        audits["consistent decoding"] = audit_of(as_scorer(consistent(original, rules=rules)), pairs, rules)
    training = {"rules": str(rules), "learning_rate": config.regularise.learning_rate, "rank": config.model.rank}
    training |= selection.to_dict()
    attacks = final_attacks(config, {"before": before, "after": repaired}, pairs, lm)
    training["precision"] = for_training(config.precision, model.is_large)
    origin: dict[str, Any] = {"model": f"a repair of {loaded.origin.get('model', 'a wrapped model')}"}
    if claims and claims.stands_for:
        origin[UNSAVED_CALIBRATION] = claims.calibrated(
            after, to_refit(calibration_of(loaded.origin), loaded.origin)
        ).model_dump()
    elif calibration := fitted_calibration(loaded.origin):
        origin[UNSAVED_CALIBRATION] = calibration.model_dump()
    return Repaired(
        dataclasses.replace(repaired, precision=loaded.precision, origin=origin), audits, training, rules, attacks
    )
