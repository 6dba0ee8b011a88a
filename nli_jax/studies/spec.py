"""The classes that describe a study: a table whose rows are training runs and whose columns are measures."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias
from urllib.parse import quote

from nli_jax.errors import InputError
from nli_jax.logic.library import Rules
from nli_jax.models.model import Model
from nli_jax.settings.base import plain
from nli_jax.settings.search import AttackSettings
from nli_jax.settings.shared import PrecisionName
from nli_jax.training.config import settings_of

__all__ = [
    "CONTROL_LABEL",
    "NO_RULES",
    "Accuracy",
    "FreshAttack",
    "Measured",
    "Plot",
    "Row",
    "Run",
    "Selected",
    "Study",
    "TrainedParser",
    "Violations",
    "grid",
    "sweep",
]

NO_RULES = {"search.weight": 0.0, "in_batch.weight": 0.0}
"""The config values of a control: both weights λ of the inconsistency loss are 0."""
CONTROL_LABEL = "λ = 0"


@dataclass(frozen=True)
class TrainedParser:
    """A stanza parser trained on the trees of `train` and scored on those of `test`."""

    train: str
    test: str
    vectors: str
    size: int
    epochs: int


@dataclass(frozen=True)
class Run:
    """One training run of a study. Studies that share a working folder share the runs of the same name."""

    name: str
    """The name of its folder."""
    settings: Mapping[str, Any]
    """Its config by dotted key. A value may be another `Run` or a `TrainedParser`, which stands for that one's
    folder."""
    is_control: bool = False
    """Whether it trains with λ = 0. Both rule weights are then 0, whatever its settings and the overrides say."""


@dataclass(frozen=True)
class Selected:
    """The adversarial set of the `k` pairs of `data` on which `run` is most inconsistent.

    The pairs are ranked by `rules`, such as "R2". By default those are R1 to R4, or the run's if it has other labels.
    """

    run: Run
    data: str
    k: int
    rules: str | None = None


@dataclass(frozen=True)
class Accuracy:
    """A measure of the accuracy on `data`, or on its first `limit` pairs, under the heading `column`.

    Heuristic labels, such as those of a `Selected` set, count too.
    """

    column: str
    data: str | Selected
    limit: int | None = None


@dataclass(frozen=True)
class Violations:
    """A measure that audits the model on the file `data`, which may hold pairs, tuples and groups.

    Its columns are accuracy, log loss, entailment recall, the share of each predicted label, each rule's violation rate
    and number of cases, and the totals of all and of confident violations. With several rules of three variables it
    also gives their global and conditional rates.

    By default the `rules` are R1 to R5, and every other rule that a row of the study trains on. If the rows' rules
    declare other labels, R1 to R5 are left out. With a `limit`, only the first rows of the file are read.
    """

    data: str
    rules: Rules = None
    limit: int | None = None


@dataclass(frozen=True)
class FreshAttack:
    """A measure that attacks the model on `seeds` pairs of `data`, with `budget` queries in all.

    Its column is the share of those pairs that the search breaks. The report shows `examples` of the adversarial
    examples. `strategy`, `preset` and `edits` are as for `attack`.
    """

    data: str
    seeds: int
    budget: int
    examples: int = 0
    strategy: str = "beam"
    preset: str | None = None
    edits: str | None = None

    def settings(self) -> AttackSettings:
        """Returns the settings that `attack` is called with."""
        options = {"budget": self.budget, "strategy": self.strategy, "preset": self.preset, "edits": self.edits}
        return AttackSettings(max_seeds=self.seeds, minimise=False).changed(options)


Figures: TypeAlias = Callable[[Any, Sequence[Any]], Mapping[str, float]]
"""A study's measure of your own. It maps a model and pairs to values by column, and a float is shown in percent."""


@dataclass(frozen=True)
class Measured:
    """A measure that calls your `function` on the model and the pairs of `data`. It may be a name among
    `transforms`."""

    data: str
    function: Figures | str


Measure = Accuracy | Violations | FreshAttack | Measured


@dataclass(frozen=True)
class Row:
    """A row of the table. Without a `run`, it is the baseline that always predicts the most frequent label."""

    labels: Mapping[str, Any]
    """The values of its first columns, by heading."""
    run: Run | None
    measures: Sequence[Measure]

    @property
    def title(self) -> str:
        return ", ".join(map(str, self.labels.values()))

    @property
    def runs(self) -> list[Run]:
        """Its own run, and the runs that select the data of its measures."""
        selecting = [measure.data.run for measure in self.measures if isinstance(measure.data, Selected)]
        return [self.run, *selecting] if self.run else selecting


@dataclass(frozen=True)
class Plot:
    """A plot of the `columns` against the row label `x`, with a panel for each value of the row label `panels`."""

    x: str
    panels: str
    columns: Sequence[str]


@dataclass(frozen=True)
class Study:
    """A table of training runs and measures, which a study file's `get_study` returns."""

    title: str
    rows: Sequence[Row]
    plots: Mapping[str, Plot] = field(default_factory=dict)
    """The plots to draw, by file name."""
    control: Mapping[str, Any] = field(default_factory=dict)
    """The labels in which a row's baseline differs from it. By default the first row's last label."""
    seeds: Sequence[int] = (0,)
    """The random seeds. Each row is trained and measured once with each."""
    columns: Sequence[str] = ()
    """The columns of the Markdown table, in order. By default it has all, and the CSV and JSON files always do."""
    precision: PrecisionName = "float32"
    """The precision of the matrix products when a transformer is measured. bfloat16 and int8 are faster."""

    @property
    def baseline_labels(self) -> Mapping[str, Any]:
        return self.control or dict([*self.rows[0].labels.items()][-1:])

    def control_of(self, row: Row) -> int | None:
        """Returns the index of the row that `row` is compared with, or None if there is no other such row."""
        wanted = {**row.labels, **self.baseline_labels}
        return next((n for n, other in enumerate(self.rows) if other.labels == wanted != row.labels), None)


def describe_labels(labels: Mapping[str, Any]) -> str:
    """Formats a row's labels for headings and messages.

    >>> describe_labels({"rules": "R2", "tnorm": "godel"})
    'rules=R2, tnorm=godel'
    """
    return ", ".join(f"{key}={label}" for key, label in labels.items())


def grid(
    config: Any,
    axes: Mapping[str, Sequence[Any]],
    measures: Sequence[Measure],
    seeds: Sequence[int] = (0,),
    *,
    control: bool | None = None,
) -> Study:
    """Makes a study with a row for every combination of the values in `axes`.

    Args:
        config: The settings that all rows share, as `run` takes them.
        axes: The values to try, by config key.
        measures: What to measure on each row's model.
        seeds: The random seeds. Each row is trained once with each.
        control: Whether to add controls, which take the same training steps with λ = 0. There is one for each
            combination of the axes that matter without rules, such as `model.size`. By default they are added if an
            axis is a setting of the rule losses, or if the config has `control="no_rules"`.

    Returns:
        The study. Each row is compared with its control, or with the first row if there are no controls.

    >>> [row.labels for row in grid("quickstart", {"tnorm": ["godel", "product"]}, []).rows]
    [{'tnorm': 'godel'}, {'tnorm': 'product'}, {'tnorm': 'λ = 0'}]
    """
    common, title = settings_of(config), f"A sweep over {', '.join(axes)}"
    rows = [Row(_labels(point), Run(_run_name(point), common | point), measures) for point in sweep(**axes)]
    if control is None:
        control = any(map(_is_rule_setting, axes)) or common.get("control") == "no_rules"
    if not control:
        return Study(title, rows, control=rows[0].labels, seeds=seeds)

    # One control serves all values of these axes. The method decides the labelled pairs' targets even at λ = 0.
    rule_axes = [key for key in axes if _is_rule_setting(key) and key != "in_batch.method"]
    if not rule_axes:  # a further column then tells each row from its control
        rows = [replace(row, labels={**row.labels, "rule losses": "on"}) for row in rows]
    control_labels = dict.fromkeys(rule_axes or ["rule losses"], CONTROL_LABEL)
    for point in sweep(**{key: values for key, values in axes.items() if key not in rule_axes}):
        labels = {**rows[0].labels, **_labels(point), **control_labels}
        rows.append(Row(labels, _control_run(common, point), measures))
    return Study(title, rows, control=control_labels, seeds=seeds)


def _is_rule_setting(key: str) -> bool:
    return key in ("rules", "tnorm") or key.startswith(("search.", "in_batch."))


def _control_run(common: Mapping[str, Any], point: Mapping[str, Any]) -> Run:
    """Makes a grid's control. Its name has a checksum of the config, so that several grids can share a folder.

    It keeps its last checkpoint: choosing the one with the fewest violations would be a use of the rules.
    """
    checksum = zlib.crc32(ascii(sorted(plain({**common, "data.root": ""}).items())).encode())
    settings = {**common, **point, **NO_RULES, "control": "none", "keep": "last"}
    return Run(_run_name({"control": f"{checksum:08x}", **point}), settings, is_control=True)


def _labels(point: Mapping[str, Any]) -> dict[str, Any]:
    """Labels a point of a grid. A function is labelled by its name, and a model, which has none, is refused."""
    if any(isinstance(value, Model) for value in point.values()):
        raise InputError("on a grid's axis, give each model as a function that returns it; its name labels the row")
    return {key: getattr(value, "__name__", value) for key, value in point.items()}


def _run_name(point: Mapping[str, Any]) -> str:
    return quote("+".join(f"{key}={label}" for key, label in _labels(point).items()), safe="+=,")


def sweep(**axes: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Yields every combination of the axes' values, with the last axis changing fastest.

    >>> list(sweep(model=["dam"], weight=[0, 1]))
    [{'model': 'dam', 'weight': 0}, {'model': 'dam', 'weight': 1}]
    """
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
