"""What a study in experiments/studies is made of."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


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
    """An audit's columns: accuracy, predicted labels, and each rule's rate and body count."""

    data: str
    rules: str = "default"


@dataclass(frozen=True)
class FreshAttack:
    """The share of `seeds` unbroken pairs that a new search breaks. The report shows `examples` of the finds."""

    data: str
    seeds: int
    budget: int
    examples: int = 0
    strategy: str = "beam"


Measure = Accuracy | Violations | FreshAttack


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


def sweep(**axes: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Every combination, the last axis changing fastest.

    >>> list(sweep(model=["dam"], weight=[0, 1]))
    [{'model': 'dam', 'weight': 0}, {'model': 'dam', 'weight': 1}]
    """
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
