"""What a comparison returns."""

from dataclasses import asdict, dataclass, field
from string import ascii_uppercase
from typing import Any

from nli_jax.auditing.result import Audit, side_by_side
from nli_jax.base.formatting import html_table, interval, points, printable, table
from nli_jax.base.record import Recorded

FORMAT_VERSION = 2
"""Of comparison.json. Version 1 has no settings."""
CASES_SHOWN = 5


def letter(number: int) -> str:
    """What the tables call a model, as its name may be a long path."""
    return ascii_uppercase[number] if number < len(ascii_uppercase) else f"M{number + 1}"


@dataclass(frozen=True)
class Difference:
    """The second model's figure minus the first's. None where either has no cases."""

    difference: float | None
    ci95: tuple[float, float] | None


@dataclass(frozen=True)
class Differences:
    first: str
    second: str
    accuracy: Difference
    rules: dict[str, Difference]
    """Of the rates of the rules that apply to both."""
    disagreements: int
    """On how many pairs their labels differ."""


@dataclass(frozen=True)
class Comparison(Recorded):
    pairs: int
    models: dict[str, Audit]
    differences: tuple[Differences, ...]
    """For every two models."""
    disagreements: tuple[dict[str, Any], ...] = field(repr=False)
    """The `premise`, `hypothesis`, `label` and each model's `answers`, first where the least sure model is surest."""
    two_classes: bool = False
    """Whether accuracy is of entailment against the rest for all, as only some models have three classes."""

    def to_dict(self) -> dict[str, Any]:
        """What `nli-jax compare --json` prints."""
        return {
            "pairs": self.pairs,
            "two_classes": self.two_classes,
            "models": {name: audit.to_dict() for name, audit in self.models.items()},
            "differences": [asdict(each) for each in self.differences],
            "disagreements": list(self.disagreements),
            **self.record(FORMAT_VERSION),
        }

    def __str__(self) -> str:
        legend = "\n".join(f"{short}  {printable(name)}" for name, short in self.letters.items())
        parts = [legend, table(self.figure_rows()), table(self.difference_rows()), self._summary()]
        for case in self.disagreements[:CASES_SHOWN]:
            answers = ";  ".join(f"{self.letters[name]} {_said(answer)}" for name, answer in case["answers"].items())
            label = f"  (labelled {case['label']})" if case["label"] else ""
            parts.append(f"  {printable(case['premise'])}\n  {printable(case['hypothesis'])}\n     {answers}{label}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        legend = "; ".join(f"{short}: {name}" for name, short in self.letters.items())
        cases = [
            [case["premise"], case["hypothesis"], case["label"] or "", *map(_said, case["answers"].values())]
            for case in self.disagreements[:CASES_SHOWN]
        ]
        header = ["premise", "hypothesis", "label", *self.letters.values()]
        tables = (self.figure_rows(), legend), (self.difference_rows(), ""), ([header, *cases], self._summary())
        return "".join(html_table(rows, caption) for rows, caption in tables)

    @property
    def letters(self) -> dict[str, str]:
        return {name: letter(number) for number, name in enumerate(self.models)}

    def figure_rows(self) -> list[list[str]]:
        """A column for each model, under a header."""
        return side_by_side(dict(zip(self.letters.values(), self.models.values(), strict=True)), self._accuracy)

    def difference_rows(self) -> list[list[str]]:
        """Under a header. A model is called better only where the interval leaves out zero."""
        rows = [["difference", "points", "95% interval", "better"]]
        for each in self.differences:
            first, second = self.letters[each.first], self.letters[each.second]
            figures = [(self._accuracy, each.accuracy, first, second)]
            figures += [(f"{name} rate", rate, second, first) for name, rate in each.rules.items()]
            for title, figure, if_below, if_above in figures:
                if figure.difference is not None and figure.ci95:
                    better = if_above if figure.ci95[0] > 0 else if_below if figure.ci95[1] < 0 else "unclear"
                    change = points(figure.difference), interval(figure.ci95, points)
                    rows.append([f"{second} - {first}, {title}", *change, better])
        return rows

    @property
    def _accuracy(self) -> str:
        return "accuracy in two classes" if self.two_classes else "accuracy"

    def _summary(self) -> str:
        count = len(self.disagreements)
        return f"The models disagree on {count:,} of {self.pairs:,} pairs{', most firmly on these:' if count else '.'}"


def _said(answer: dict[str, Any]) -> str:
    return f"{answer['label']} {answer['probabilities'][answer['label']]:.2f}" if answer["label"] else "no answer"
