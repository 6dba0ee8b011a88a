"""The result of `compare`."""

from dataclasses import asdict, dataclass, field
from string import ascii_uppercase
from typing import Any

from nli_jax.auditing.result import Audit, side_by_side
from nli_jax.base.formatting import html_table, interval, points, printable, table
from nli_jax.base.record import Recorded

FORMAT_VERSION = 2
"""The version of comparison.json. Version 1 has no settings."""
CASES_SHOWN = 5


def letter(number: int) -> str:
    """Returns the short name of a model in the tables, since its own name may be a long path."""
    return ascii_uppercase[number] if number < len(ascii_uppercase) else f"M{number + 1}"


@dataclass(frozen=True)
class Difference:
    """The second model's value minus the first's, with its 95% interval. Both are None if either has no cases."""

    difference: float | None
    ci95: tuple[float, float] | None


@dataclass(frozen=True)
class Differences:
    """The differences between two models."""

    first: str
    second: str
    accuracy: Difference
    rules: dict[str, Difference]
    """The difference in violation rate, for each rule that applies to both."""
    disagreements: int
    """The number of pairs on which their labels differ."""


@dataclass(frozen=True)
class Comparison(Recorded):
    """The audits of several models on the same pairs, and the paired differences between them."""

    pairs: int
    models: dict[str, Audit]
    """Each model's audit, by name."""
    differences: tuple[Differences, ...]
    """One entry for every two models."""
    disagreements: tuple[dict[str, Any], ...] = field(repr=False)
    """The pairs that the models label differently, with `premise`, `hypothesis`, `label` and each model's `answers`.
    The pairs on which all models are most confident come first."""
    two_classes: bool = False
    """Whether accuracy is that of entailment against the rest, because some models have only two classes."""

    def to_dict(self) -> dict[str, Any]:
        """Returns what `nli-jax compare --json` prints."""
        return {
            "pairs": self.pairs,
            "two_classes": self.two_classes,
            "models": {name: audit.to_dict() for name, audit in self.models.items()},
            "differences": [asdict(difference) for difference in self.differences],
            "disagreements": list(self.disagreements),
            **self.record(FORMAT_VERSION),
        }

    def __str__(self) -> str:
        legend = "\n".join(f"{short}  {printable(name)}" for name, short in self.letters.items())
        parts = [legend, table(self.figure_rows()), table(self.difference_rows()), self._summary()]
        for case in self.disagreements[:CASES_SHOWN]:
            predictions = ";  ".join(
                f"{self.letters[name]} {_describe_prediction(prediction)}"
                for name, prediction in case["answers"].items()
            )
            label = f"  (labelled {case['label']})" if case["label"] else ""
            parts.append(
                f"  {printable(case['premise'])}\n  {printable(case['hypothesis'])}\n     {predictions}{label}"
            )
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        legend = "; ".join(f"{short}: {name}" for name, short in self.letters.items())
        cases = [
            [
                case["premise"],
                case["hypothesis"],
                case["label"] or "",
                *map(_describe_prediction, case["answers"].values()),
            ]
            for case in self.disagreements[:CASES_SHOWN]
        ]
        header = ["premise", "hypothesis", "label", *self.letters.values()]
        tables = (self.figure_rows(), legend), (self.difference_rows(), ""), ([header, *cases], self._summary())
        return "".join(html_table(rows, caption) for rows, caption in tables)

    @property
    def letters(self) -> dict[str, str]:
        return {name: letter(number) for number, name in enumerate(self.models)}

    def figure_rows(self) -> list[list[str]]:
        """Returns the table of metrics, with a header and a column for each model."""
        return side_by_side(dict(zip(self.letters.values(), self.models.values(), strict=True)), self._accuracy)

    def difference_rows(self) -> list[list[str]]:
        """Returns the table of differences. A model is called better only if the interval excludes zero."""
        rows = [["difference", "points", "95% interval", "better"]]
        for comparison in self.differences:
            first, second = self.letters[comparison.first], self.letters[comparison.second]
            metrics = [(self._accuracy, comparison.accuracy, first, second)]
            metrics += [(f"{name} rate", rate, second, first) for name, rate in comparison.rules.items()]
            for title, metric, if_below, if_above in metrics:
                if metric.difference is not None and metric.ci95:
                    better = if_above if metric.ci95[0] > 0 else if_below if metric.ci95[1] < 0 else "unclear"
                    change = points(metric.difference), interval(metric.ci95, points)
                    rows.append([f"{second} - {first}, {title}", *change, better])
        return rows

    @property
    def _accuracy(self) -> str:
        return "accuracy in two classes" if self.two_classes else "accuracy"

    def _summary(self) -> str:
        count = len(self.disagreements)
        return f"The models disagree on {count:,} of {self.pairs:,} pairs{', most firmly on these:' if count else '.'}"


def _describe_prediction(prediction: dict[str, Any]) -> str:
    return (
        f"{prediction['label']} {prediction['probabilities'][prediction['label']]:.2f}"
        if prediction["label"]
        else "no answer"
    )
