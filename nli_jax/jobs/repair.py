"""Repair: the run that teaches a trained model its rules, and keeps the best checkpoint on dev pairs."""

import dataclasses
import logging
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from nli_jax.auditing.result import Audit
from nli_jax.auditing.tally import audit_of
from nli_jax.base.folders import write_json
from nli_jax.base.record import Recorded
from nli_jax.checkpoints.contents import replacing_model
from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.data.pairs import Pair
from nli_jax.errors import InputError
from nli_jax.jobs import resuming
from nli_jax.jobs.inputs import GivenModel, described, is_named, trainable
from nli_jax.jobs.output import out_model
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import applicable
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model, Stored
from nli_jax.report import page
from nli_jax.report.stages import describe_choice, describe_stages
from nli_jax.runtime.precision import for_training
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.decoding import consistent, decodable
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import RememberingScorer
from nli_jax.settings.base import job
from nli_jax.settings.repair import RepairSettings
from nli_jax.training.checkpoint_selection import candidate_name
from nli_jax.training.preparation import Data
from nli_jax.training.rare_words import without_rare_words
from nli_jax.training.trainer import Trainer

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Of repair.json. Version 1 has no versions of libraries, and no rates for its candidates."""
SUMMARY, SCRATCH = "repair.json", ".training"
_RENAMED = {"model_labels": "labels", "prompt_text": "prompt", "transforms_file": "transforms_sha256"}
"""Among the settings of an unfinished repair of an earlier release."""


@dataclass(frozen=True)
class Repaired(Recorded):
    model: Model = field(repr=False)
    """It works wherever a loaded model does."""
    audits: Mapping[str, Audit] = field(repr=False)
    """In float32: `before`, `after`, and the original's under `consistent decoding`."""
    training: Mapping[str, Any] = field(repr=False)
    """How it was trained, and how its checkpoint was chosen."""
    rule_set: RuleSet = field(repr=False)

    @property
    def before(self) -> Audit:
        return self.audits["before"]

    @property
    def after(self) -> Audit:
        return self.audits["after"]

    def to_dict(self) -> dict[str, Any]:
        """What repair.json holds."""
        audits = {when: audit.to_dict() for when, audit in self.audits.items()}
        return {"format": "nli-jax repair", **self.record(FORMAT_VERSION), **self.training, "audit": audits}

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Writes what `out` would have got. Nothing is replaced without `overwrite`."""
        with replacing_model(Path(folder), _files(trainable(self.model, RepairSettings())[1]), overwrite) as staging:
            self._write(staging)

    def __str__(self) -> str:
        return f"{describe_stages(self._measured_on, self.audits, {})}\n\n{describe_choice(self.to_dict())}"

    def _repr_html_(self) -> str:
        return f"<h4>Before</h4>{self.before._repr_html_()}<h4>After</h4>{self.after._repr_html_()}"

    @property
    def _measured_on(self) -> str:
        chosen_on = f"{self.settings['dev'] or 'the dev pairs'}, which chose the checkpoint and so flatter it"
        return self.settings["test"] or chosen_on

    def _write(self, folder: Path) -> None:
        assert self.model.stored
        self.model.stored.save(folder)
        write_json(folder / SUMMARY, self.to_dict())
        facts = page.facts(self.settings) | {"Kept": candidate_name(self.training), "Measured on": self._measured_on}
        cases = {f"Violations {when} the repair": self.audits[when].worst for when in ("after", "before")}
        curves = {
            f"dev {title}": [(c["step"], c[key]) for c in self.training["candidates"] if c["share"] == 1]
            for title, key in ((self.training["measure"], "accuracy"), ("violations", "violations"))
        }
        page.Page("Repair", facts, self.rule_set, self.audits, cases=cases, curves=curves).write(folder)


@job
def repair(model: GivenModel, train: Pairs | list[str], dev: Pairs, *, settings: RepairSettings) -> Repaired:
    """Fine-tunes a copy of `model` to break fewer rules. Labels are optional.

    Args:
        model: a name for `load`, or a model from `load` or `wrap`.
        train: pairs as for `audit`, or a list of files. Without a label, the model's own answer is a pair's target.
        dev: other pairs, on which the checkpoint is chosen.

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
    data = Data(*(_read(given, settings) for given in (train, dev, settings.test)))
    if not data.train or not data.dev:
        raise InputError("a repair needs pairs to train on, and other pairs to choose a checkpoint on")
    if shared := len({pair.texts for pair in data.train} & {pair.texts for pair in data.dev + data.test}):
        log.warning("%d of the dev and test pairs are also training pairs, which flatters the result", shared)
    given, stored = trainable(model, settings)
    settings = settings.changed({"precision": given.precision})
    with out_model(settings, _files(stored), [model, train, dev], [SCRATCH]) as staging, ExitStack() as stack:
        scratch = RunFolder(settings.out / SCRATCH) if settings.out else None
        then = read_json(scratch.config) if scratch and scratch.has_begun() else None
        if then and (then.get("version") or not settings.overwrite):
            then |= {new: then[old] for old, new in _RENAMED.items() if old in then}
            then, settings = resuming.begun_with(then, settings, {})
        usual = "R2,R3,R4" if "contradiction" in given.labels else "R1"
        rules = applicable(load_rules(settings.rules or usual, settings.transforms), given.labels)
        made = described(settings, rules, given, train=train, dev=dev)
        if scratch:
            _claim(scratch, then, made, data, settings)
        metrics = stack.enter_context(closing(MetricsLog(scratch))) if scratch else None
        result = _repaired(given, stored, data, rules, settings, scratch, metrics)
        result = dataclasses.replace(result, settings=made)
        if staging:
            result._write(staging)
    return result


def _read(given: Any, settings: RepairSettings) -> list[Pair]:
    sources = given if is_named(given) and isinstance(given, list | tuple) else [] if given is None else [given]
    return [pair for source in sources for pair in as_pairs(source, settings)]


def _files(stored: Stored) -> list[str]:
    return [*stored.file_names(), SUMMARY, page.FILE]


def _claim(
    scratch: RunFolder, then: dict[str, Any] | None, made: dict[str, Any], data: Data, settings: RepairSettings
) -> None:
    """Makes sure that any unfinished work there is this same repair's."""
    now = {key: value for key, value in made.items() if key not in ("train", "dev", "test")}
    now |= {"data": data.digest(with_dev=True), "version": resuming.FORMAT_VERSION}
    if (
        then and "data" in then and "version" not in then and len(data.dev) > settings.dev_pairs
    ):  # its digest is of another sample
        del then["data"]
        (scratch.path / "candidates.json").unlink(missing_ok=True)
    if (changed := resuming.differences(then or {}, now)) and not settings.overwrite:
        raise InputError(
            f"{scratch.path.parent} holds another repair, which is unfinished ({changed}); "
            "choose another `out`, or pass `overwrite=True`"
        )
    if changed or not then:
        shutil.rmtree(scratch.path, ignore_errors=True)
    scratch.path.mkdir(exist_ok=True)
    write_json(scratch.config, now | ({"version": None} if then and not changed and not then.get("version") else {}))


def _repaired(
    given: Model,
    stored: Stored,
    data: Data,
    rules: RuleSet,
    settings: RepairSettings,
    scratch: RunFolder | None,
    metrics: MetricsLog | None,
) -> Repaired:
    config = settings.changed({"rules": rules}).as_run(len(data.train), stored.layers, stored.learning_rate)
    original = RememberingScorer(ModelScorer(model := stored.model(config.model.freeze)))
    if (screened := without_rare_words(stored)) is not stored:
        stored, model = screened, screened.model()
    if config.search.needs_lm or (settings.lm and config.search.weight):
        model = dataclasses.replace(model, lm=language_model_for(given, settings.lm))
    elif settings.lm:
        log.warning("the language model is not used, as nothing is searched without `search_weight`")
    trainer = Trainer(config, data, scratch, metrics)
    kept, selection = trainer.regularise(model, original)
    repaired, pairs = stored.with_trained(kept.params["params"]).model(), data.test or trainer.dev
    audits = {"before": audit_of(original, pairs, rules), "after": audit_of(repaired, pairs, rules)}
    if decodable(rules, model.labels):
        audits["consistent decoding"] = audit_of(as_scorer(consistent(original, rules=rules)), pairs, rules)
    training = {"rules": str(rules), "learning_rate": config.regularise.learning_rate, **selection.to_dict()}
    training["precision"] = for_training(config.precision, model.gains)
    origin = {"model": f"a repair of {given.origin.get('model', 'a wrapped model')}"}
    return Repaired(dataclasses.replace(repaired, precision=given.precision, origin=origin), audits, training, rules)
