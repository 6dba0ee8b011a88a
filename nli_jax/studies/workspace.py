"""The folder that studies share. It makes each run, parser and adversarial set the first time that one is needed."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax

from nli_jax.base.record import versions_here
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.pairs import Pair
from nli_jax.data.sets import SentenceSet, as_sets
from nli_jax.data.sources import locate, read_pairs
from nli_jax.jobs.run import run
from nli_jax.jobs.select import select
from nli_jax.jobs.train_parser import train_parser
from nli_jax.logic.library import load_rules
from nli_jax.settings.base import dotted
from nli_jax.settings.run import RunSettings
from nli_jax.studies.spec import NO_RULES, Accuracy, Measure, Row, Run, Selected, Study, TrainedParser, Violations
from nli_jax.text.labels import NLI, LabelSet
from nli_jax.training.config import load_config
from nli_jax.training.data import read_configured
from nli_jax.training.parser_run import PARSER_RESULTS
from nli_jax.training.preparation import plugins_of

log = logging.getLogger(__name__)


class DataSource(NamedTuple):
    """Where a row's measured files are, and which labels they have."""

    root: str
    label_set: LabelSet = NLI


@dataclass
class Workspace:
    """A study's working folder. `overrides` replace the settings of every run, except a control's rule weights."""

    path: Path
    overrides: Mapping[str, Any]

    def __post_init__(self) -> None:
        self._checked: set[Path] = set()
        self._data = RunSettings(**self.overrides).data

    def data_source(self, study: Study, row: Row) -> DataSource:
        """Returns the `data.root` and the labels of a row's run, or else those of the study's first run."""
        runs = [candidate.run for candidate in (row, *study.rows) if candidate.run]
        if not runs:
            return DataSource(self._data.root)
        config = self.config(runs[0])
        return DataSource(config.data.root, load_rules(config.rules, config.transforms).label_set)

    def sets(self, measure: Measure, seed: int, source: DataSource) -> list[SentenceSet]:
        if isinstance(measure, Violations) and isinstance(measure.data, str):
            return as_sets(locate(measure.data, source.root), self._data, source.label_set)[: measure.limit]
        limit = measure.limit if isinstance(measure, Accuracy) else None
        return [*map(SentenceSet.of, self.pairs(measure.data, seed, source)[:limit])]

    def pairs(self, data: str | Selected, seed: int, source: DataSource) -> list[Pair]:
        if isinstance(data, str):
            return read_configured(self._data.changed({"root": source.root}), data, source.label_set)
        folder, pairs = self.finished(data.run, seed), self.pairs(data.data, seed, source)
        config, rules = self.config(data.run), None
        if data.rules:
            rules = load_rules(data.rules, config.transforms)
        elif not source.label_set.is_nli:
            rules = load_rules(config.rules, config.transforms).with_arity([1, 2])
        file = folder / f"selected-{data.k}-{digest(folder, pairs, str(rules))}.jsonl"
        with _turn_at(file.with_suffix("")):
            if not file.exists():
                select(folder, pairs, k=data.k, out=file, rules=rules, transforms=plugins_of(config))
        return read_pairs(file, source.label_set.names)

    def settings(self, run: Run) -> dict[str, Any]:
        """The run's settings with the overrides applied, by dotted key."""
        return dotted(run.settings) | dotted(self.overrides) | (NO_RULES if run.is_control else {})

    def config(self, run: Run) -> RunSettings:
        """The run's config, without the keys that stand for the folder of another run or of a parser."""
        return load_config({k: v for k, v in self.settings(run).items() if not isinstance(v, Run | TrainedParser)})

    def parents(self, run: Run) -> list[Run]:
        """The runs that must finish before this one starts."""
        return [value for value in self.settings(run).values() if isinstance(value, Run)]

    def folder(self, run: Run, seed: int) -> Path:
        return self.path / "runs" / run.name / f"seed-{seed}"

    def finished(self, wanted: Run, seed: int) -> Path:
        """Trains a run or resumes it, unless it has finished, and returns its folder."""
        folder = self.folder(wanted, seed)
        if folder not in self._checked:
            root = self.config(wanted).data.root
            settings = {key: self._resolve(value, seed, root) for key, value in self.settings(wanted).items()}
            log.info("%s, seed %d", wanted.name, seed)
            with _turn_at(folder):
                run(settings, {"seed": seed}, workdir=folder)
            jax.clear_caches()
            self._checked.add(folder)
        return folder

    def _resolve(self, value: Any, seed: int, root: str) -> Any:
        if isinstance(value, Run):
            return self.finished(value, seed)
        if not isinstance(value, TrainedParser):
            return value
        folder = self.path / "parser"
        with _turn_at(folder):
            if not (folder / PARSER_RESULTS).exists():
                vectors = value.vectors and str(locate(value.vectors, root))
                train, test = (self.pairs(data, seed, DataSource(root)) for data in (value.train, value.test))
                train_parser(
                    train, test, out=folder, overwrite=True, vectors=vectors, size=value.size, epochs=value.epochs
                )
        return folder


def _turn_at(folder: Path) -> filelock.BaseFileLock:
    """Returns a lock on a path, so that a process waits for a run or a set that another is making."""
    return filelock.FileLock(folder.with_name(f".{folder.name}.lock"))


def digest(folder: Path, *values: object) -> str:
    """Hashes everything that a measure depends on: the run's model, the libraries, and the `values`."""
    everything = RunFolder(folder).read_manifest(), versions_here(), values
    return hashlib.sha256(ascii(everything).encode()).hexdigest()[:12]
