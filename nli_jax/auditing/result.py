"""What an audit returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

from nli_jax.base.figures import html_table, interval, percent, table

FORMAT_VERSION = 2
"""Of audit.json. Version 1 states no version, and ends at `truncated`."""


@dataclass(frozen=True)
class RuleCounts:
    """`rate` is violations ÷ the groundings whose body holds. `mean_loss` is over all answered ones, unweighted."""

    groundings: int
    body: int
    violations: int
    rate: float | None
    ci95: tuple[float, float] | None
    mean_loss: float | None
    not_applicable: int = 0
    """How many more groundings there would be, but that a transformation did not apply or a bound cell was empty."""


@dataclass(frozen=True)
class Audit:
    """Read the rates with `accuracy` and `predicted`: a model that always says entailment breaks none of R1 to R5."""

    pairs: int
    """That the data states: the first two sentences of each row, and every ordered two of each group."""
    labelled: int
    """How many pairs have both a label and an answer."""
    accuracy: float | None
    predicted: dict[str, int]
    rules: dict[str, RuleCounts]
    skipped: tuple[str, ...] = ()
    """The rules that need a label which the model lacks."""
    truncated: int = 0
    """How many sentences were longer than the model reads."""
    worst: tuple[dict[str, Any], ...] = field(default=(), repr=False, compare=False)
    """Each rule's worst violations: their `rule`, `sentences`, `transformed` texts, `loss` and `probabilities`."""
    accuracy_ci95: tuple[float, float] | None = None
    balanced_accuracy: float | None = None
    """Of entailment against the rest, as is `auc`. None unless the labels have both."""
    auc: float | None = None
    unanswered: int = 0
    """How many of the distinct pairs put to the model got no answer. They are in no other figure."""
    precision: str | None = field(default=None, compare=False)
    """That of the model's matrix products; None if it ran elsewhere."""
    formulas: dict[str, str] = field(default_factory=dict, repr=False)
    """What each rule says. With `data_digest`, it tells whether two audits measured the same thing."""
    data_digest: str | None = field(default=None, repr=False)
    tuples: int = 0
    """How many rows had more or fewer sentences than two."""
    groups: int = 0
    output_digests: dict[str, str] = field(default_factory=dict, repr=False)
    """By rule, of the texts that its transformations made."""
    evidence: str | None = None
    """How the parts of a long premise that the model saw were chosen; None if it was given all."""

    def to_dict(self) -> dict[str, Any]:
        """What `nli-jax audit --json` prints."""
        figures = {name: value for name, value in asdict(self).items() if name != "worst"}
        return figures | {"version": FORMAT_VERSION}

    def __str__(self) -> str:
        return "\n".join([*(f"{name:<11}{fact}" for name, fact in self._facts()), "", table(self._rows())])

    def _repr_html_(self) -> str:
        return html_table(self._facts()) + html_table(self._rows())

    def _facts(self) -> list[tuple[str, str]]:
        accuracy = f"{percent(self.accuracy)} on {self.labelled:,} labelled pairs"
        ranking = f"{percent(self.balanced_accuracy)}, and AUC {self.auc or 0:.4f}, of entailment against the rest"
        predicted = (f"{label} {count:,} ({count / (self.pairs or 1):.1%})" for label, count in self.predicted.items())
        facts = {
            "pairs": f"{self.pairs:,}",
            "tuples": self.tuples and f"{self.tuples:,}",
            "groups": self.groups and f"{self.groups:,}",
            "accuracy": accuracy if self.labelled else "no labelled answers" if self.unanswered else "no labels",
            "balanced": self.auc is not None and ranking,
            "predicted": ", ".join(predicted),
            "unanswered": self.unanswered and f"{self.unanswered:,} of the pairs put to the model; they are left out",
            "precision": self.precision != "float32" and self.precision,
            "evidence": self.evidence,
            "truncated": self.truncated and f"{self.truncated:,} sentences",
            "skipped": self.skipped and f"{', '.join(self.skipped)}: the model lacks their labels",
        }
        return [(name, str(fact)) for name, fact in facts.items() if fact]

    def _rows(self) -> list[list[str]]:
        rows = [
            [name, f"{r.groundings:,}", f"{r.body:,}", f"{r.violations:,}", percent(r.rate), interval(r.ci95)]
            for name, r in self.rules.items()
        ]
        rows = [["rule", "groundings", "body holds", "violations", "rate", "95% interval"], *rows]
        if not any(r.not_applicable for r in self.rules.values()):
            return rows
        left_out = ["not applicable", *(f"{r.not_applicable:,}" for r in self.rules.values())]
        return [[*row, cell] for row, cell in zip(rows, left_out, strict=True)]
