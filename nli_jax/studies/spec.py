"""What a study in experiments/studies is made of."""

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

NO_RULES = {"search.weight": 0.0, "in_batch.weight": 0.0}
"""λ = 0: both of the rule losses have no weight."""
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
    """Config settings by dotted key. A value may be another `Run` or a `TrainedParser`, and then stands for its folder.

    Studies that share a working folder share the runs of the same name.
    """

    name: str
    settings: Mapping[str, Any]
    is_control: bool = False
    """Whether it trains with λ = 0. Both rule weights are then 0, whatever its settings and the overrides say."""


@dataclass(frozen=True)
class Selected:
    """The adversarial set of the `k` pairs of `data` on which `run` is most inconsistent."""

    run: Run
    data: str
    k: int


@dataclass(frozen=True)
class Accuracy:
    """The accuracy on `data`, or on its first `limit` pairs, as a column of that name. Heuristic labels count too."""

    column: str
    data: str | Selected
    limit: int | None = None


@dataclass(frozen=True)
class Violations:
    """An audit's columns: accuracy, log loss, predicted labels, and each rule's rate and body count.

    The file may hold tuples and groups too. With a `limit`, only its first rows are taken.
    By default the `rules` are R1 to R5, and every other rule that a row of the study trains on.
    """

    data: str
    rules: Rules = None
    limit: int | None = None


@dataclass(frozen=True)
class FreshAttack:
    """The share of `seeds` unbroken pairs that a new search breaks. The report shows `examples` of the finds."""

    data: str
    seeds: int
    budget: int
    examples: int = 0
    strategy: str = "beam"
    preset: str | None = None
    edits: str | None = None

    def settings(self) -> AttackSettings:
        """The settings that `attack` is called with."""
        options = {"budget": self.budget, "strategy": self.strategy, "preset": self.preset, "edits": self.edits}
        return AttackSettings(max_seeds=self.seeds, minimise=False).changed(options)


Figures: TypeAlias = Callable[[Any, Sequence[Any]], Mapping[str, float]]
"""A study's measure of your own: from a model and pairs to figures by column. A float is shown in percent."""


@dataclass(frozen=True)
class Measured:
    """What your `function` gives, or the one of that name among the run's `transforms`."""

    data: str
    function: Figures | str


Measure = Accuracy | Violations | FreshAttack | Measured


@dataclass(frozen=True)
class Row:
    """A line of the table. Without a `run`, it is the baseline that always answers the data's commonest label."""

    labels: Mapping[str, Any]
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
    """The `columns` against the row label `x`, a panel for each value of the row label `panels`."""

    x: str
    panels: str
    columns: Sequence[str]


@dataclass(frozen=True)
class Study:
    title: str
    rows: Sequence[Row]
    plots: Mapping[str, Plot] = field(default_factory=dict)
    control: Mapping[str, Any] = field(default_factory=dict)
    """The labels in which a row's baseline differs from it. By default the first row's last label."""
    seeds: Sequence[int] = (0,)
    columns: Sequence[str] = ()
    """The columns of the Markdown table, in order. By default it has all, and the CSV and JSON files always do."""
    precision: PrecisionName = "float32"
    """The precision of the matrix products when a transformer is measured. bfloat16 and int8 are faster."""

    @property
    def baseline_labels(self) -> Mapping[str, Any]:
        return self.control or dict([*self.rows[0].labels.items()][-1:])

    def control_of(self, row: Row) -> int | None:
        """The index of the row that `row` is compared with, if there is one and it is another."""
        wanted = {**row.labels, **self.baseline_labels}
        return next((n for n, other in enumerate(self.rows) if other.labels == wanted != row.labels), None)


def describe_labels(labels: Mapping[str, Any]) -> str:
    """A row's labels as text, for headings and messages.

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
    """Its name has a checksum of the config, so that grids over different configs can share a working folder.

    It keeps its last checkpoint: choosing the one with the fewest violations would be a use of the rules.
    """
    checksum = zlib.crc32(ascii(sorted(plain({**common, "data.root": ""}).items())).encode())
    settings = {**common, **point, **NO_RULES, "control": "none", "keep": "last"}
    return Run(_run_name({"control": f"{checksum:08x}", **point}), settings, is_control=True)


def _labels(point: Mapping[str, Any]) -> dict[str, Any]:
    """A function is labelled by its name. A model has none, and its `repr` would print all its weights."""
    if any(isinstance(value, Model) for value in point.values()):
        raise InputError("on a grid's axis, give each model as a function that returns it; its name labels the row")
    return {key: getattr(value, "__name__", value) for key, value in point.items()}


def _run_name(point: Mapping[str, Any]) -> str:
    return quote("+".join(f"{key}={label}" for key, label in _labels(point).items()), safe="+=,")


def sweep(**axes: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Every combination, the last axis changing fastest.

    >>> list(sweep(model=["dam"], weight=[0, 1]))
    [{'model': 'dam', 'weight': 0}, {'model': 'dam', 'weight': 1}]
    """
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
