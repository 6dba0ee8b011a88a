"""The result of `audit`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from nli_jax.auditing.positions import PositionCounts
from nli_jax.base.formatting import html_table, interval, percent, table
from nli_jax.base.record import Recorded
from nli_jax.base.statistics import Ratio
from nli_jax.scoring.scorer import Caveats
from nli_jax.scoring.violation import Violation
from nli_jax.settings.base import Fraction
from nli_jax.text.labels import FIRST, SECOND

FORMAT_VERSION = 4
"""The version of audit.json. Version 1 states no version, and ends at `truncated`. Version 2 has no `pools` and no
settings. Version 3 has no confident violations, no entailment recall and no pooled rates for triples."""


@dataclass(frozen=True)
class RuleCounts:
    """How often a model violates one rule."""

    groundings: int
    """How many substitution sets the rule was applied to."""
    body: int
    """How many of those satisfy the rule's body."""
    violations: int
    rate: Fraction | None
    """The violations as a share of the groundings whose body holds."""
    ci95: tuple[float, float] | None
    mean_loss: float | None
    """The mean inconsistency loss of all groundings that have predictions, without the rule's weight."""
    not_applicable: int = 0
    """How many groundings were left out because a transformation did not apply or a bound cell was empty."""
    sampled: bool = False
    """Whether a large pool gave only a sample of its groundings."""
    confident_violations: int | None = None
    """How many violations rest only on predictions with a probability of 0.65 or more. The others involve a near tie.
    A model can lower this count by being less confident everywhere, so read it beside the log loss."""


@dataclass(frozen=True)
class TripleCounts:
    """The violations of all rules of three variables together, as Li et al. 2019 report them for R5 to R8."""

    triples: int
    """How many triples of sentences have all the predictions that the rules need."""
    body: int
    """How many of them satisfy the body of at least one rule."""
    violations: int
    """How many of them violate at least one rule."""
    global_rate: Fraction | None
    """The violations as a share of all triples."""
    conditional_rate: Fraction | None
    """The violations as a share of the triples that satisfy a body."""


@dataclass(frozen=True)
class GateCheck:
    """One verdict of a gate."""

    passed: bool
    finding: str


@dataclass(frozen=True)
class Audit(Recorded):
    """A model's accuracy and its violations of each rule, on one data set.

    Read the rates together with `accuracy` and `predicted`, since a model that always predicts entailment violates none
    of R1 to R5.
    """

    pairs: int
    """How many pairs the data states: the first two sentences of each row, and every ordered two of each group."""
    labelled: int
    """How many pairs have both a label and a prediction."""
    accuracy: Fraction | None
    predicted: dict[str, int]
    """How many pairs got each label."""
    rules: dict[str, RuleCounts]
    """The counts of each rule by name: `groundings`, `body`, `violations`, `confident_violations`, `rate` and
    `ci95`."""
    skipped: tuple[str, ...] = ()
    """The rules that need a label which the model lacks."""
    truncated: int = 0
    """How many pairs were too long for the model. Up to version 2 of the format it counted truncated sentences."""
    worst: tuple[Violation, ...] = field(default=(), repr=False, compare=False)
    """Each rule's worst violations."""
    accuracy_ci95: tuple[float, float] | None = None
    balanced_accuracy: float | None = None
    """The balanced accuracy of entailment against the rest. It is None unless the labels have both."""
    auc: float | None = None
    """The area under the ROC curve of entailment against the rest."""
    log_loss: float | None = None
    """The mean cross-entropy in nats. It rises if a model resists attack by being less confident. It is None if some
    gold label has the probability 0."""
    unanswered: int = 0
    """How many distinct pairs got no prediction. They count in no other metric."""
    precision: str | None = field(default=None, compare=False)
    """The precision of the model's matrix products, or None if it ran elsewhere."""
    formulas: dict[str, str] = field(default_factory=dict, repr=False)
    """The formula of each rule. With `data_digest`, it tells whether two audits measured the same thing."""
    data_digest: str | None = field(default=None, repr=False)
    tuples: int = 0
    """How many rows had more or fewer sentences than two."""
    groups: int = 0
    output_digests: dict[str, str] = field(default_factory=dict, repr=False)
    """For each rule with a transformation, a hash of the texts that it made."""
    evidence: str | None = None
    """How a long premise was shown to the model, or None for the default."""
    undecoded_accuracy: float | None = None
    """Under consistent decoding, the accuracy of the model's own predictions."""
    heuristic: tuple[int, float] | None = None
    """How many labels were only guessed by `select`, and the accuracy on those. They count in no other metric."""
    pools: dict[str, tuple[str, str]] = field(default_factory=dict, repr=False)
    """The hits and the trials of each pool, for paired tests, as numbers between spaces. The key is a rule's name, or
    "" for accuracy."""
    served: Caveats | None = None
    """For a model behind a URL: what its server refused or changed, and how often it disagrees with itself."""
    checks: tuple[GateCheck, ...] = field(default=(), compare=False)
    """The verdicts of the gates that were set."""
    entailment_recall: Fraction | None = None
    """The share of the pairs labelled entailment that are predicted to be so. It falls if a model avoids violations of
    transitivity by predicting entailment less often."""
    triples: TripleCounts | None = None
    """The pooled violation rates of the rules of three variables, if there are several such rules."""
    positions: PositionCounts | None = None
    """For a preference judge, how often each position wins, and how often the verdict survives a swap."""

    @property
    def violations(self) -> int:
        """The violations of all rules together."""
        return sum(rule.violations for rule in self.rules.values())

    @property
    def confident_violations(self) -> int | None:
        """The confident violations of all rules together. An audit stored by release 0.2.0 or earlier has None."""
        counts = [rule.confident_violations for rule in self.rules.values()]
        return None if None in counts else sum(count or 0 for count in counts)

    @property
    def passed(self) -> bool:
        """Whether every gate passed."""
        return all(check.passed for check in self.checks)

    def by_pool(self, name: str) -> Ratio | None:
        """Gives each pool's counts for a rule, or for accuracy under "". None for an audit stored before version 3."""
        if name not in self.pools:
            return None
        hits, trials = ([int(word) for word in text.split() if word.isdecimal()] for text in self.pools[name])
        return Ratio(np.array(hits, float), np.array(trials, float))

    def to_dict(self) -> dict[str, Any]:
        """Returns what `nli-jax audit --json` prints."""
        fields = {name: value for name, value in asdict(self).items() if name != "worst"}
        if not self.positions:
            del fields["positions"]
        return fields | self.record(FORMAT_VERSION)

    def __str__(self) -> str:
        return "\n".join([*(f"{name:<11}{fact}" for name, fact in self._facts()), "", table(self._rows())])

    def _repr_html_(self) -> str:
        return html_table(self._facts()) + html_table(self._rows())

    def _facts(self) -> list[tuple[str, str]]:
        accuracy = f"{percent(self.accuracy)} on {self.labelled:,} labelled pairs"
        ranking = f"{percent(self.balanced_accuracy)}, and AUC {self.auc or 0:.4f}, of entailment against the rest"
        predicted = (f"{label} {count:,} ({count / (self.pairs or 1):.1%})" for label, count in self.predicted.items())
        sampled = [name for name, counts in self.rules.items() if counts.sampled]
        served = self.served or Caveats()
        facts = {
            "data": self.settings.get("data"),
            "pairs": f"{self.pairs:,}",
            "tuples": self.tuples and f"{self.tuples:,}",
            "groups": self.groups and f"{self.groups:,}",
            "accuracy": accuracy if self.labelled else "no labelled answers" if self.unanswered else "no labels",
            "log loss": self.log_loss is not None and _format_log_loss(self),
            "undecoded": self.undecoded_accuracy is not None and f"{percent(self.undecoded_accuracy)} accuracy",
            "heuristic": self.heuristic and f"{percent(self.heuristic[1])} on {self.heuristic[0]:,} guessed labels",
            "balanced": self.auc is not None and ranking,
            "recall": self.entailment_recall is not None and f"{percent(self.entailment_recall)} of the entailments",
            "predicted": ", ".join(predicted),
            "positions": self.positions and f"in both orders, {self.positions.describe_wins()}",
            "swapping": self.positions and f"the {self.positions.describe_agreement()}",
            "triples": self.triples and _describe_triples(self.triples),
            "unanswered": self.unanswered and f"{self.unanswered:,} of the pairs put to the model; they are left out",
            "server": "; ".join(served.changes),
            "noise": served.asked_twice and f"{_format_noise(served)} labels changed on asking again",
            "precision": self.precision != "float32" and self.precision,
            "evidence": self.evidence,
            "too long": self.truncated and f"{self.truncated:,} pairs, checked in parts or unanswered",
            "sampled": sampled and f"{', '.join(sampled)}: a large pool gives a sample of its groundings",
            "skipped": self.skipped and f"{', '.join(self.skipped)}: the model lacks their labels",
        }
        return [(name, str(fact)) for name, fact in facts.items() if fact]

    def _rows(self) -> list[list[str]]:
        rows = [["rule", "groundings", "body holds", "violations", "confident", "rate", "95% interval"]]
        for name, rule in self.rules.items():
            counts = rule.groundings, rule.body, rule.violations, rule.confident_violations
            rows.append([name, *map(_format_count, counts), percent(rule.rate), interval(rule.ci95)])
        if not any(counts_of_rule.not_applicable for counts_of_rule in self.rules.values()):
            return rows
        left_out = ["not applicable", *(f"{counts_of_rule.not_applicable:,}" for counts_of_rule in self.rules.values())]
        return [[*row, cell] for row, cell in zip(rows, left_out, strict=True)]


def side_by_side(by_heading: Mapping[str, Audit], accuracy: str = "accuracy") -> list[list[str]]:
    """Lays out several audits of the same pairs as one table, with a header and a column for each."""
    audits = list(by_heading.values())
    pairs = audits[0].pairs

    def row(title: str, cell: Callable[[Audit], str]) -> list[str]:
        return [title, *map(cell, audits)]

    rows = [[f"{pairs:,} pairs", *by_heading]]
    if any(audit.labelled for audit in audits):
        rows.append(row(accuracy, lambda audit: percent(audit.accuracy)))
    if any(audit.log_loss is not None for audit in audits):
        rows.append(row("log loss", _format_log_loss))
    if any(audit.undecoded_accuracy is not None for audit in audits):
        rows.append(row("accuracy without decoding", lambda audit: percent(audit.undecoded_accuracy)))
    if any(audit.heuristic for audit in audits):
        rows.append(row("accuracy on guessed labels", lambda audit: percent(audit.heuristic and audit.heuristic[1])))
    if any(audit.auc is not None for audit in audits):
        rows.append(row("entailment, balanced accuracy", lambda audit: percent(audit.balanced_accuracy)))
        rows.append(row("entailment, AUC", lambda audit: "-" if audit.auc is None else f"{audit.auc:.4f}"))
    if any(audit.entailment_recall is not None for audit in audits):
        rows.append(row("entailment, recall", lambda audit: percent(audit.entailment_recall)))
    for label in dict.fromkeys(label for audit in audits for label in audit.predicted):
        counts = (audit.predicted.get(label) for audit in audits)
        rows.append([f"predicted {label}", *(percent(None if n is None else n / (pairs or 1)) for n in counts)])
    if any(audit.positions for audit in audits):
        positions = [audit.positions for audit in audits]
        for position in (FIRST, SECOND):
            shares = (counts.share_of(position) if counts else None for counts in positions)
            rows.append([f"{position} position wins, both orders", *map(percent, shares)])
        agreements = (counts.agreement if counts else None for counts in positions)
        rows.append(["same outcome in both orders", *map(percent, agreements)])
    for name in dict.fromkeys(name for audit in audits for name in audit.rules):
        rows.append([f"{name} rate", *(_format_rate(audit.rules.get(name)) for audit in audits)])
    if any(audit.triples for audit in audits):
        triples = [audit.triples or TripleCounts(0, 0, 0, None, None) for audit in audits]
        rows.append(["triples, global rate", *(percent(counts.global_rate) for counts in triples)])
        rows.append(["triples, conditional rate", *(percent(counts.conditional_rate) for counts in triples)])
    if any(audit.rules for audit in audits):
        rows.append(row("all violations", lambda audit: f"{audit.violations:,}"))
        rows.append(row("confident violations", lambda audit: _format_count(audit.confident_violations)))
    if any(audit.unanswered for audit in audits):
        rows.append(row("unanswered pairs", lambda audit: f"{audit.unanswered:,}"))
    served = [audit.served or Caveats() for audit in audits]
    if any(caveats.asked_twice for caveats in served):
        rows.append(["labels changed on asking again", *map(_format_noise, served)])
    for change in dict.fromkeys(change for caveats in served for change in caveats.changes):
        rows.append([change, *("yes" if change in caveats.changes else "no" for caveats in served)])
    if any(audit.truncated for audit in audits):
        rows.append(row("pairs too long to read whole", lambda audit: f"{audit.truncated:,}"))
    if any(audit.precision not in (None, "float32") for audit in audits):
        rows.append(row("precision", lambda audit: audit.precision or "-"))
    if any(audit.evidence for audit in audits):
        rows.append(row("evidence", lambda audit: audit.evidence or "auto"))
    return rows


def _format_count(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"


def _describe_triples(counts: TripleCounts) -> str:
    return (
        f"{counts.violations:,} violate a rule: {percent(counts.global_rate)} of all {counts.triples:,} (global), and "
        f"{percent(counts.conditional_rate)} of the {counts.body:,} where a body holds (conditional)"
    )


def _format_log_loss(audit: Audit) -> str:
    return "-" if audit.log_loss is None else f"{audit.log_loss:.3f}"


def _format_noise(served: Caveats) -> str:
    changed, repeated = served.disagreed, served.asked_twice
    return f"{changed} of {repeated} ({changed / repeated:.0%})" if repeated else "-"


def _format_rate(counts: RuleCounts | None) -> str:
    if counts is None:
        return "-"
    return f"({counts.violations:,} of {counts.body:,}) {percent(counts.rate):>7}" if counts.body else "no cases"


def audit_from(stored: Mapping[str, Any]) -> Audit:
    """Reads an audit from the result of `to_dict` in any release."""
    return TypeAdapter(Audit).validate_python({"versions": {}, **stored})
