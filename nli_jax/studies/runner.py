"""Runs a study: it trains each row with each seed, and caches each measure in the run's folder."""

import importlib
import inspect
import pkgutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from nli_jax.auditing.sample import AuditData
from nli_jax.auditing.tally import tally
from nli_jax.base.folders import write_json
from nli_jax.checkpoints.manifest import read_json
from nli_jax.data.sets import SentenceSet
from nli_jax.errors import InputError
from nli_jax.evidence.scorer import with_evidence
from nli_jax.jobs.attack import attack
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plugins import Transforms, digest_of, resolve_plugin
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model
from nli_jax.runtime.compilation_cache import keep_compilations
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.loading import load
from nli_jax.scoring.scorer import Scorer
from nli_jax.settings.base import plain
from nli_jax.studies.cluster import Cluster, Task
from nli_jax.studies.spec import Accuracy, FreshAttack, Measure, Measured, Row, Run, Selected, Study, Violations
from nli_jax.studies.workspace import Workspace, digest
from nli_jax.text.labels import FIRST
from nli_jax.training.config import call_in_file
from nli_jax.training.preparation import plugins_of

_PACKAGE = "nli_jax.experiments.studies"

RowResult = dict[str, Any]
"""One row's results for one seed. `figures` has the values by column, where a float is a fraction and an int is a
count. `finds` has any adversarial examples."""


def load_study(name: str, preset: str | None) -> Study:
    """Loads a shipped study by name, or a user's Python file. Its `get_study` takes a preset, or nothing."""
    modules = (module.name for module in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__))
    names = [module for module in modules if module != "presets"]
    presets = importlib.import_module(f"{_PACKAGE}.presets").PRESETS
    is_file = Path(name).is_file()
    for kind, choice, known in (("study", name, [*names, name] if is_file else names), ("preset", preset, presets)):
        if choice is not None and choice not in known:
            raise InputError(f"there is no {kind} {choice!r}; choose one of {', '.join(known)}")

    def called(get_study: Callable[..., Study]) -> Study:
        if not inspect.signature(get_study).parameters:
            return get_study()
        if preset is None:
            raise InputError(f"this study needs `preset`: {', '.join(presets)}")
        return get_study(presets[preset])

    if is_file:
        return call_in_file(Path(name), "get_study", called)
    return called(importlib.import_module(f"{_PACKAGE}.{name}").get_study)


def with_rows(study: Study, choices: Sequence[str]) -> Study:
    """Keeps the rows that match one of the `choices`, in any letter case. With no choices it keeps all rows.

    A choice is a label, such as `dam`, or several labels that a row must all have, such as `multinli,dam`.
    """
    if not choices:
        return study
    printed = [{str(label).casefold(): str(label) for label in row.labels.values()} for row in study.rows]
    known = {folded: label for row_labels in printed for folded, label in row_labels.items()}
    kept: set[int] = set()
    for choice in choices:
        labels = [choice] if choice.casefold() in known else [label.strip() for label in choice.split(",")]
        for label in labels:
            if label.casefold() not in known:
                raise InputError(f"no row has the label {label!r}; choose from {', '.join(map(repr, known.values()))}")
        wanted = {label.casefold() for label in labels}
        matching = {index for index, row_labels in enumerate(printed) if wanted <= row_labels.keys()}
        if not matching:
            raise InputError(f"no row has all of the labels {choice!r}; repeat `rows` to run the rows of each label")
        kept |= matching
    return replace(study, rows=[study.rows[index] for index in sorted(kept)])


def run_study(
    study: Study, workspace: Workspace, seeds: Sequence[int], cluster: Cluster | None = None
) -> list[list[RowResult]]:
    """Runs what is unfinished, and returns for each row a result for each seed."""
    if cluster:
        cluster.finish(_tasks(study, workspace, seeds))
    return [[_result(study, row, workspace, seed) for seed in seeds] for row in study.rows]


def _tasks(study: Study, workspace: Workspace, seeds: Sequence[int]) -> dict[str, Task]:
    """Makes a cluster task of each run, and of each row's measures. They leave their results in the workspace."""
    tasks: dict[str, Task] = {}

    def added(run: Run, seed: int) -> str:
        needs = [added(parent, seed) for parent in workspace.parents(run)]
        tasks[name := f"{run.name}, seed {seed}"] = Task(partial(_in_job, workspace.finished, run, seed), needs)
        return name

    for (number, row), seed in product(enumerate(study.rows, 1), seeds):
        measure = partial(_in_job, _result, study, row, workspace, seed)
        tasks[f"the measures of row {number}, seed {seed}"] = Task(measure, [added(run, seed) for run in row.runs])
    return tasks


def _in_job(work: Callable[..., object], *arguments: Any) -> None:
    keep_compilations()
    work(*arguments)


def _result(study: Study, row: Row, workspace: Workspace, seed: int) -> RowResult:
    @cache
    def load_once(run_folder: Path) -> Model | Scorer:
        """The row's measures share one model, and so its compiled programs."""
        transforms = plugins_of(workspace.config(row.run)) if row.run else None
        return load(run_folder, transforms=transforms, precision=study.precision)

    parts = [(measure, _cached_measure(measure, study, row, workspace, seed, load_once)) for measure in row.measures]
    values = {}
    for measure, part in parts:
        for column, value in part["figures"].items():
            sharing = [other for other, other_part in parts if column in other_part["figures"]]
            values[column + _column_suffix(measure, sharing)] = value
    return {"figures": values, "finds": [find for _, part in parts for find in part.get("finds", [])]}


def _column_suffix(measure: Measure, sharing: Sequence[Measure]) -> str:
    """Returns what tells a measure apart from the others that have a column of the same name."""
    if len(sharing) == 1:
        return ""
    fields = vars(measure).items()
    distinct = [value for name, value in fields if any(getattr(other, name, value) != value for other in sharing)]
    has_unique_data = sum(other.data == measure.data for other in sharing) == 1
    if has_unique_data and distinct[:1] == [measure.data]:
        distinct = distinct[:1]
    return f" ({', '.join(map(_describe_field, distinct)) or type(measure).__name__})"


def _describe_field(value: object) -> str:
    """The value of a measure's field, for the heading of a column."""
    if isinstance(value, Selected):
        return f"{value.run.name}'s {value.k} of {value.data}" + (f" by {value.rules}" if value.rules else "")
    if isinstance(value, RuleSet):
        return ",".join(rule.name for rule in value)
    return getattr(value, "__name__", str(value))


def _cached_measure(
    measure: Measure,
    study: Study,
    row: Row,
    workspace: Workspace,
    seed: int,
    load_model: Callable[[Path], Model | Scorer],
) -> RowResult:
    sets = workspace.sets(measure, seed, workspace.data_source(study, row))
    if row.run is None:
        return _majority(measure, sets)
    folder = workspace.finished(row.run, seed)
    transforms = plugins_of(workspace.config(row.run))
    rules = _rules_of_measure(measure, workspace.config(row.run).rules, transforms)
    definition = type(measure).__name__, plain(vars(measure) | {"data": None}), str(rules), digest_of(transforms)
    file = folder / f"measure-{digest(folder, definition, study.precision, sets)}.json"
    if not file.exists():
        write_json(file, _measure(measure, load_model(folder), sets, rules, seed, transforms))
    return read_json(file)


def _rules_of_measure(measure: Measure, rules_of_run: Rules, transforms: Transforms) -> RuleSet:
    """Returns the rules that a measure applies. An attack takes R1 to R5, or the run's if they declare other labels."""
    if isinstance(measure, Violations):
        return load_rules(measure.rules, transforms)
    trained_on = load_rules(rules_of_run, transforms)
    return trained_on if isinstance(measure, FreshAttack) and not trained_on.label_set.is_nli else RuleSet(())


def _measure(
    measure: Measure, model: Model | Scorer, sets: list[SentenceSet], rules: RuleSet, seed: int, transforms: Transforms
) -> RowResult:
    pairs = [example.first_pair() for example in sets if len(example.sentences) > 1 and not example.is_group]
    if isinstance(measure, Measured):
        values = resolve_plugin(measure.function, "measure", {}, transforms)(model, pairs)
        return {"figures": {str(name): np.asarray(value).item() for name, value in values.items()}}
    if isinstance(measure, FreshAttack):
        result = attack(
            model, pairs, settings=measure.settings(), rules=rules or None, transforms=transforms, seed=seed
        )
        finds = [find.to_dict() for find in result.finds] if measure.examples else []
        rates = {"seeds attacked": result.seeds_attacked, f"broken by {measure.strategy}": result.success_rate}
        return {"figures": rates, "finds": finds}
    counted = tally(as_scorer(with_evidence(model, "auto")), AuditData(sets), rules).audit
    if isinstance(measure, Accuracy):
        return {"figures": {measure.column: counted.accuracy}}
    columns: dict[str, Any] = {}
    if counted.accuracy is not None:
        columns |= {"accuracy": counted.accuracy, "log loss": counted.log_loss}
    if counted.entailment_recall is not None:
        columns["entailment recall"] = counted.entailment_recall
    columns |= {f"predicted {label}": count / counted.pairs for label, count in counted.predicted.items()}
    if counted.positions:
        columns |= {"first wins": counted.positions.share_of(FIRST), "same in both orders": counted.positions.agreement}
    for name, rule in counted.rules.items():
        columns |= {name: rule.rate, f"{name} body": rule.body}
    if counted.triples:
        columns |= {"global rate": counted.triples.global_rate, "conditional rate": counted.triples.conditional_rate}
    columns |= {"violations": counted.violations, "confident violations": counted.confident_violations}
    return {"figures": columns}


def _majority(measure: Measure, sets: list[SentenceSet]) -> RowResult:
    labels = Counter(example.label for example in sets if example.label)
    share = max(labels.values()) / labels.total() if labels else None
    return {"figures": {measure.column: share} if isinstance(measure, Accuracy) else {}}
