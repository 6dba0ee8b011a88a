"""Repair: the run that teaches a trained model its rules, and keeps the best checkpoint on dev pairs."""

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
from nli_jax.evidence.calibration import OWN, calibration_of, own_calibration, to_refit
from nli_jax.evidence.checker import AsShown
from nli_jax.jobs import resuming
from nli_jax.jobs.final_attack import final_attacks
from nli_jax.jobs.inputs import GivenModel, described, is_named, rules_of, trainable
from nli_jax.jobs.output import out_model
from nli_jax.logic.plan import applicable
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model, StoredModel
from nli_jax.report import page
from nli_jax.report.charts import chart
from nli_jax.report.stages import describe_choice, describe_stages
from nli_jax.runtime.buckets import chunk_tokens
from nli_jax.runtime.memory import keep_freed_memory
from nli_jax.runtime.precision import for_training
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.decoding import consistent, decodable
from nli_jax.scoring.digests import digest_of_model
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import CachedScorer
from nli_jax.search.result import Attack
from nli_jax.settings.base import job
from nli_jax.settings.repair import RepairSettings
from nli_jax.training.checkpoint_selection import candidate_name, check_above_chance
from nli_jax.training.claims import Claims, read_claims
from nli_jax.training.data import RunData, split_by_premise
from nli_jax.training.phases import Experiment, regularise
from nli_jax.training.rare_words import without_rare_words

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Of repair.json. Version 1 has no attacks and no versions of libraries, and its candidates have only counts."""
SUMMARY, SCRATCH = "repair.json", ".training"


@dataclass(frozen=True)
class Repaired(Recorded):
    model: Model = field(repr=False)
    """It works wherever a loaded model does."""
    audits: Mapping[str, Audit] = field(repr=False)
    """In float32: `before`, `after`, and the original's under `consistent decoding`."""
    training: Mapping[str, Any] = field(repr=False)
    """How it was trained, and how its checkpoint was chosen."""
    rule_set: RuleSet = field(repr=False)
    attacks: Mapping[str, Attack] = field(repr=False, default_factory=dict)
    """Small fresh ones, `before` and `after`."""

    @property
    def changed(self) -> bool:
        """False if nothing better was found, so that `model` is the original. The command then exits with 1."""
        return bool(self.training["step"])

    @property
    def before(self) -> Audit:
        return self.audits["before"]

    @property
    def after(self) -> Audit:
        return self.audits["after"]

    def to_dict(self) -> dict[str, Any]:
        """What repair.json holds."""
        figures = {"changed": self.changed, "audit": _summaries(self.audits), "attack": _summaries(self.attacks)}
        return {"format": "nli-jax repair", **self.record(FORMAT_VERSION), **self.training, **figures}

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Writes what `out` would have got. Nothing is replaced without `overwrite`."""
        names = _files(trainable(self.model, RepairSettings())[1], OWN in self.model.origin)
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
        if OWN in self.model.origin:
            write_json(folder / CALIBRATION, self.model.origin[OWN])
        facts = page.facts(self.settings) | {"Kept": candidate_name(self.training), "Measured on": self._measured_on}
        cases = {f"Violations {when} the repair": self.audits[when].worst for when in ("after", "before")}
        cases |= {f"Finds {when} the repair": self.attacks[when].finds for when in reversed([*self.attacks])}
        charts = [
            chart(f"dev {title}", {"": [(c["step"], c[key]) for c in self.training["candidates"] if c["share"] == 1]})
            for title, key in ((self.training["measure"], "accuracy"), ("violations", "violations"))
        ]
        page.Page("Repair", facts, self.rule_set, self.audits, _summaries(self.attacks), cases, charts).write(folder)


@job
def repair(
    model: GivenModel, train: Pairs | list[str], dev: Pairs | None = None, *, settings: RepairSettings
) -> Repaired:
    """Fine-tunes a copy of `model` to break fewer rules. Labels are optional.

    Args:
        model: a name for `load`, or a model from `load` or `wrap`.
        train: pairs, tuples, groups or an attack's finds, as for `audit`; logs, as for `check`; or a list of files.
        dev: other pairs, to choose the checkpoint on. By default a fifth of `train`, up to `dev_pairs`.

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
    data, settings = _read(train, dev, settings)
    given, stored = trainable(model, settings)
    settings = settings.changed({"precision": given.precision})
    names = _files(stored, bool(own_calibration(given.origin) or (isinstance(data, Claims) and data.stands_for)))
    with out_model(settings, names, [model, train, dev], [SCRATCH]) as staging, ExitStack() as stack:
        stack.enter_context(chunk_tokens(settings.chunk_tokens))
        scratch = RunFolder(settings.out / SCRATCH) if settings.out else None
        then = read_json(scratch.config) if scratch and scratch.has_begun() else None
        if then and (then.get("version") or not settings.overwrite):
            migrated = migrations.repair_settings(then, len(data.train) + len(data.sets), stored.layers)
            then, settings = resuming.begun_with(*migrated, settings, settings.given())
        rules = applicable(data.with_rules_of_examples(rules_of(settings), settings.transforms), given.labels)
        made = described(settings, rules, given, train=train, dev=dev)
        if scratch:
            _claim(scratch, then, _fingerprint(made, given, data, settings), data, settings)
        metrics = stack.enter_context(closing(MetricsLog(scratch))) if scratch else None
        result = _repaired(given, stored, data, rules, settings, scratch, metrics)
        result = dataclasses.replace(result, settings=made)
        if staging:
            result._write(staging)
    return result


def _read(train: Any, dev: Pairs | None, settings: RepairSettings) -> tuple[RunData, RepairSettings]:
    """The data, and the settings with the defaults that suit it."""
    files = train if is_named(train) and isinstance(train, list | tuple) else [train]
    if settings.evidence == "check" or (_may_choose(settings) and any(holds_logs(file, settings) for file in files)):
        logs = [each for file in files for each in as_logs(file, settings)]
        dev_logs, test = (None if given is None else as_logs(given, settings) for given in (dev, settings.test))
        claims = read_claims(logs, dev_logs, test or (), settings.given().get("dev_pairs"))
        return claims, settings.for_claims(bool(claims.stands_for))
    others = ([] if given is None else as_pairs(given, settings) for given in (dev, settings.test))
    data = RunData.of([each for file in files for each in as_sets(file, settings, trees=True)], *others)
    if dev is None and (size := min(len(data.train) // 5, settings.dev_pairs)):
        held, rest = split_by_premise(data.train, size)
        data = dataclasses.replace(data, train=rest, dev=held)
    if not (data.train or data.sets) or not data.dev:
        raise InputError("a repair needs pairs to train on, and others to choose on: five or more, or `dev`")
    if shared := len({pair.texts for pair in data.train} & {pair.texts for pair in data.dev + data.test}):
        log.warning("%d of the dev and test pairs are also training pairs, which flatters the result", shared)
    return data, settings


def _may_choose(settings: RepairSettings) -> bool:
    """Whether the data decides the `evidence`. A repair that an earlier release began on logs goes on as it was."""
    scratch = RunFolder(settings.out / SCRATCH) if settings.out and not settings.overwrite else None
    is_on_pairs = scratch and scratch.has_begun() and read_json(scratch.config).get("evidence") != "check"
    return settings.evidence == "auto" and not is_on_pairs


def _summaries(stages: Mapping[str, Audit | Attack]) -> dict[str, Any]:
    return {when: result.to_dict() for when, result in stages.items()}


def _files(stored: StoredModel, is_calibrated: bool) -> list[str]:
    return [*stored.file_names(), SUMMARY, page.FILE, *[CALIBRATION] * is_calibrated]


def _claim(
    scratch: RunFolder, then: dict[str, Any] | None, now: dict[str, Any], data: RunData, settings: RepairSettings
) -> None:
    """Makes sure that any unfinished work there is this same repair's."""
    is_other_sample = data.sets or len(data.dev) > settings.dev_pairs  # than release 0.1 took its digest of
    if then and not then.get("version") and is_other_sample and then.pop("data", None):
        then[resuming.INPUTS] = {}
        (scratch.path / "candidates.json").unlink(missing_ok=True)
    if (changed := resuming.differences(then or {}, now)) and not settings.overwrite:
        raise InputError(
            f"{scratch.path.parent} holds another repair, which is unfinished ({changed}); "
            "choose another `out`, or pass `overwrite=True`"
        )
    if changed or not then:
        shutil.rmtree(scratch.path, ignore_errors=True)
    elif then.get("version") != resuming.FORMAT_VERSION:  # it goes on under the defaults of its own release
        now = now | {"version": None}
    scratch.path.mkdir(exist_ok=True)
    write_json(scratch.config, now)


def _fingerprint(made: dict[str, Any], model: Model, data: RunData, settings: RepairSettings) -> dict[str, Any]:
    digests = {
        "training and dev pairs": data.digest(with_dev=True),
        "parse trees": data.digest_of_trees(),
        "model": digest_of_model(model),
        "masked language model": resuming.digest_of_files(settings.mlm),
    }
    return resuming.fingerprint({key: made[key] for key in made if key not in ("train", "dev", "test")}, digests)


def _repaired(
    given: Model,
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
    named = partial(dataclasses.replace, origin=given.origin)  # The origin says how much of the contexts it is shown.
    original = CachedScorer(ModelScorer(before := named(stored.model())))
    claims = data if isinstance(data, Claims) else None
    for pairs in () if claims else (data.train, data.dev[: settings.dev_pairs]):  # it may well be at chance on claims
        check_above_chance(original, pairs)
    lm = language_model_for(given, settings.lm) if settings.attack_seeds else None  # to fail now, if it must
    stored = without_rare_words(stored)
    model = named(stored.model(config.model.freeze, config.model.rank))
    experiment = Experiment(config, data, scratch, metrics)
    kept, selection = regularise(experiment, model, original)
    repaired, pairs = named(stored.with_params(kept.params).model()), data.test or experiment.dev
    after = (selection.scorer or as_scorer(repaired)).exact()
    stages = {"before": original, "after": after}
    audits = {when: audit_of(AsShown(each) if claims else each, pairs, rules) for when, each in stages.items()}
    if not claims and decodable(rules, model.labels):
        audits["consistent decoding"] = audit_of(as_scorer(consistent(original, rules=rules)), pairs, rules)
    training = {"rules": str(rules), "learning_rate": config.regularise.learning_rate, "rank": config.model.rank}
    training |= selection.to_dict()
    attacks = final_attacks(config, {"before": before, "after": repaired}, pairs, lm)
    training["precision"] = for_training(config.precision, model.is_large)
    origin: dict[str, Any] = {"model": f"a repair of {given.origin.get('model', 'a wrapped model')}"}
    if claims and claims.stands_for:
        origin[OWN] = claims.calibrated(after, to_refit(calibration_of(given.origin), given.origin)).model_dump()
    elif calibration := own_calibration(given.origin):
        origin[OWN] = calibration.model_dump()
    return Repaired(
        dataclasses.replace(repaired, precision=given.precision, origin=origin), audits, training, rules, attacks
    )
