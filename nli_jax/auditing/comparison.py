"""What a comparison returns."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from string import ascii_uppercase
from typing import Any

from nli_jax.auditing.result import Audit, RuleCounts
from nli_jax.base.figures import html_table, interval, percent, points, printable, table

FORMAT_VERSION = 1
"""Of comparison.json."""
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
class Comparison:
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
            "version": FORMAT_VERSION,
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
        audits = self.models.values()

        def row(title: str, cell: Callable[[Audit], str]) -> list[str]:
            return [title, *map(cell, audits)]

        rows = [[f"{self.pairs:,} pairs", *self.letters.values()]]
        if any(audit.labelled for audit in audits):
            rows.append(row(self._accuracy, lambda audit: percent(audit.accuracy)))
        if any(audit.auc is not None for audit in audits):
            rows.append(row("entailment, balanced accuracy", lambda audit: percent(audit.balanced_accuracy)))
            rows.append(row("entailment, AUC", lambda audit: "-" if audit.auc is None else f"{audit.auc:.4f}"))
        for label in dict.fromkeys(label for audit in audits for label in audit.predicted):
            counts = (audit.predicted.get(label) for audit in audits)
            rows.append(
                [f"predicted {label}", *(percent(None if n is None else n / (self.pairs or 1)) for n in counts)]
            )
        for name in dict.fromkeys(name for audit in audits for name in audit.rules):
            rows.append([f"{name} rate", *(_rate(audit.rules.get(name)) for audit in audits)])
        if any(audit.unanswered for audit in audits):
            rows.append(row("unanswered pairs", lambda audit: f"{audit.unanswered:,}"))
        if any(audit.truncated for audit in audits):
            rows.append(row("truncated sentences", lambda audit: f"{audit.truncated:,}"))
        if any(audit.precision not in (None, "float32") for audit in audits):
            rows.append(row("precision", lambda audit: audit.precision or "-"))
        if any(audit.evidence for audit in audits):
            rows.append(row("evidence", lambda audit: audit.evidence or "all"))
        return rows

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


def _rate(counts: RuleCounts | None) -> str:
    if counts is None:
        return "-"
    return f"({counts.violations:,} of {counts.body:,}) {percent(counts.rate):>7}" if counts.body else "no cases"


def _said(answer: dict[str, Any]) -> str:
    return f"{answer['label']} {answer['probabilities'][answer['label']]:.2f}" if answer["label"] else "no answer"
