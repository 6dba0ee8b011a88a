"""Checks a whole study before its first run starts, so that a mistake does not wait for hours of training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nli_jax.checkpoints.hub import is_hub_name
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data import glove
from nli_jax.data.sources import locate
from nli_jax.errors import InputError
from nli_jax.jobs.run import check_config
from nli_jax.logic.library import load_rules
from nli_jax.logic.plugins import Transforms, resolve_plugin
from nli_jax.search.kinds import check_names
from nli_jax.settings.measuring import SelectSettings
from nli_jax.settings.run import RunSettings
from nli_jax.studies.spec import (
    FreshAttack,
    Measure,
    Measured,
    Row,
    Run,
    Selected,
    Study,
    TrainedParser,
    Violations,
    describe_labels,
)
from nli_jax.studies.workspace import DataSource, Workspace
from nli_jax.training.data import read_data
from nli_jax.training.preparation import plugins_of, starts_from_code


def check_study(study: Study, workspace: Workspace, seeds: Sequence[int]) -> None:
    """Checks the config and the data of every unfinished run, and the settings and the data of every measure.

    Each distinct file is read once. No model is loaded and nothing is written.

    Args:
        study: The study to check.
        workspace: Its working folder, with the overrides that go to every run.
        seeds: The random seeds that it will be run with.

    Raises:
        InputError: At the first mistake, with the labels of the row that has it.
    """
    _check_labels(study, workspace)
    files_read: set[object] = set()
    runs_checked: dict[str, Run] = {}
    for row in study.rows:
        with naming_row(row):
            for measure in row.measures:
                _check_measure(measure, plugins_of(workspace.config(row.run)) if row.run else None)
                _read_measure_data(measure, workspace, workspace.data_source(study, row), files_read)
            for run in _runs_needed(row, workspace):
                if runs_checked.get(run.name, run).settings != run.settings:
                    raise InputError(f"two runs with different settings are named {run.name!r}")
                is_finished = all(RunFolder(workspace.folder(run, seed)).results.exists() for seed in seeds)
                if run.name not in runs_checked and not is_finished:
                    _check_run(run, workspace, files_read)
                runs_checked[run.name] = run


@contextmanager
def naming_row(row: Row) -> Iterator[None]:
    """Puts the row's labels before the message of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"the row with {describe_labels(row.labels)}: {error}") from error


def _check_labels(study: Study, workspace: Workspace) -> None:
    if not study.rows:
        raise InputError("the study has no rows")
    for key in workspace.overrides:
        values = [row.run.settings.get(key) for row in study.rows if row.run and key in row.labels]
        if any(value != values[0] for value in values):
            raise InputError(f"the study varies `{key}`, so it cannot be overridden; choose among its rows with `rows`")
    for name, plot in study.plots.items():
        if any(label not in row.labels for row in study.rows for label in (plot.x, plot.panels)):
            raise InputError(f"the plot {name} needs the labels {plot.x!r} and {plot.panels!r} in every row")


def _runs_needed(row: Row, workspace: Workspace) -> Iterator[Run]:
    pending = row.runs
    while pending:
        yield (run := pending.pop())
        pending += workspace.parents(run)


def _check_run(run: Run, workspace: Workspace, files_read: set[object]) -> None:
    config = workspace.config(run)
    for key in ("lm_from",) if starts_from_code(config) else ("init_from", "lm_from"):
        if (name := getattr(config, key)) and not (is_hub_name(name) or Path(name).is_dir()):
            raise InputError(f"`{key}` is {name}, which is neither a folder nor a hub name such as owner/model")
    folders = {key: value for key, value in workspace.settings(run).items() if isinstance(value, Run | TrainedParser)}
    parent = folders.get("init_from")
    check_config(config.changed({"init_from": parent.name}) if isinstance(parent, Run) else config)
    for parser in (value for value in folders.values() if isinstance(value, TrainedParser)):
        for name in (parser.train, parser.test):
            _read_measure_data(Violations(name), workspace, DataSource(config.data.root), files_read)
    is_data_written_later = any(key.startswith("data.") for key in folders)
    if not is_data_written_later and repr(config.data) not in files_read:
        _read_run_data(config)
        files_read.add(repr(config.data))


def _read_run_data(config: RunSettings) -> None:
    read_data(config.data, label_set=load_rules(config.rules, config.transforms).label_set)
    if config.data.vectors and config.data.vectors not in glove.NAMES and not config.init_from:
        path = Path(locate(config.data.vectors, config.data.root))
        if not path.is_file():
            raise InputError(f"`data.vectors` is {path}, which does not exist")


def _check_measure(measure: Measure, transforms: Transforms) -> None:
    if isinstance(measure, Violations):
        load_rules(measure.rules, transforms)
    elif isinstance(measure, Measured):
        resolve_plugin(measure.function, "measure", {}, transforms)
    elif isinstance(measure, FreshAttack):
        check_names(measure.settings().edits or (), transforms)
    if isinstance(measure.data, Selected):
        SelectSettings(k=measure.data.k)
        load_rules(measure.data.rules, transforms)


def _read_measure_data(measure: Measure, workspace: Workspace, source: DataSource, files_read: set[object]) -> None:
    name = measure.data.data if isinstance(measure.data, Selected) else measure.data
    if (reading := (type(measure), name, source)) not in files_read:
        if isinstance(measure.data, Selected):
            workspace.pairs(name, 0, source)
        else:
            workspace.sets(measure, 0, source)
        files_read.add(reading)
