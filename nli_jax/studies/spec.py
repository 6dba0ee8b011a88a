"""What a study in experiments/studies is made of."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import quote

from nli_jax.training.config import settings_of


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


@dataclass(frozen=True)
class Selected:
    """The adversarial set of the `k` pairs of `data` on which `run` is most inconsistent."""

    run: Run
    data: str
    k: int


@dataclass(frozen=True)
class Accuracy:
    column: str
    data: str | Selected


@dataclass(frozen=True)
class Violations:
    """An audit's columns: accuracy, log loss, predicted labels, and each rule's rate and body count.

    The file may hold tuples and groups too. With a `limit`, only its first rows are taken.
    """

    data: str
    rules: str = "default"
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
    """The labels in which a row's control differs from it. By default the first row's last label."""
    seeds: Sequence[int] = (0,)

    def control_of(self, row: Row) -> int | None:
        """Its place among the rows, if there is one and it is another."""
        wanted = {**row.labels, **(self.control or dict([*self.rows[0].labels.items()][-1:]))}
        return next((n for n, other in enumerate(self.rows) if other.labels == wanted != row.labels), None)


def grid(
    config: Any, axes: Mapping[str, Sequence[Any]], measures: Sequence[Measure], seeds: Sequence[int] = (0,)
) -> Study:
    """A study of `config`, as `run` takes it, with every combination of the values of the keys in `axes`.

    The control has the first value of each.

    >>> [row.run.name for row in grid("quickstart", {"tnorm": ["godel", "product"]}, []).rows]
    ['tnorm=godel', 'tnorm=product']
    """
    rows, common = [], settings_of(config)
    for point in sweep(**axes):
        labels = {key: getattr(value, "__name__", value) for key, value in point.items()}
        name = quote("+".join(f"{key}={label}" for key, label in labels.items()), safe="+=,")
        rows.append(Row(labels, Run(name, common | point), measures))
    return Study(f"A sweep over {', '.join(axes)}", rows, control=rows[0].labels, seeds=seeds)


def sweep(**axes: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Every combination, the last axis changing fastest.

    >>> list(sweep(model=["dam"], weight=[0, 1]))
    [{'model': 'dam', 'weight': 0}, {'model': 'dam', 'weight': 1}]
    """
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
