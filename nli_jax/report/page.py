"""Writes report.html, a self-contained page. It has no script, loads nothing, and escapes every text."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from nli_jax.align.aligner import unaligned
from nli_jax.auditing.comparison import Comparison
from nli_jax.auditing.result import Audit, GateCheck
from nli_jax.base.folders import write_bytes
from nli_jax.base.formatting import percent
from nli_jax.checkpoints.aligners import plain_aligner
from nli_jax.logic.rules import Atom, Rule, RuleSet
from nli_jax.report.alignments import in_columns
from nli_jax.report.charts import Chart
from nli_jax.report.finds import marked_terms, prediction_of
from nli_jax.report.marks import Segment, folded, with_chunk_breaks
from nli_jax.report.rules import in_words, relation
from nli_jax.scoring.violation import Violation
from nli_jax.text.sentence import Sentence

FILE = "report.html"
CASES_PER_RULE = 10
DISAGREEMENTS_SHOWN = 20


MAX_ALIGNED_TOKENS = 60
"""Longer texts are shown without their alignment, which would fill the screen."""


@dataclass(frozen=True)
class Evidence:
    quotes: Sequence[str]
    """Empty if the model was shown all of the premise."""
    unaligned: Sequence[str]


@dataclass(frozen=True)
class ShownPrediction:
    premise: str
    hypothesis: str
    label: str
    probabilities: Mapping[str, float]
    evidence: Evidence | None


@dataclass(frozen=True)
class ShownViolation:
    rule: str
    loss: float
    sentences: Mapping[str, Sequence[Segment]]
    """The text of each of the rule's terms."""
    answers: Sequence[ShownPrediction]
    verdict: str
    alignments: Mapping[tuple[str, str], Sequence[tuple[str, str, str]]]
    """For each two variables whose sentences differ: the kind of edit, and its phrase in each."""
    row: Mapping[str, Any]
    """The id and the question of the logged answer that it is about. Empty for other data."""
    context: str | None


@dataclass(frozen=True)
class Page:
    """The contents of a report. `audits` and `attacks` are keyed by column heading, and `cases` by section."""

    title: str
    facts: Mapping[str, object]
    rules: RuleSet
    audits: Mapping[str, Audit] = field(default_factory=dict)
    attacks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    cases: Mapping[str, Sequence[Violation]] = field(default_factory=dict)
    charts: Sequence[Chart] = ()
    checks: Sequence[GateCheck] = ()
    comparison: Comparison | None = None
    finding: str = ""
    """The main result, in a sentence or two."""
    all_cases: str = ""
    """The files that hold the cases which the page has no room for."""
    row_of: Callable[[Violation], Mapping[str, Any]] = lambda _: {}
    """Gives the id and the question of the logged answer that a case is about, if it is about one."""

    def write(self, folder: Path) -> Path:
        counted = [
            *(audit.rules for audit in self.audits.values()),
            *(attack["rules"] for attack in self.attacks.values()),
        ]
        intervals = [rule.ci95 for audit in self.audits.values() for rule in audit.rules.values()]
        return render(
            "page.html",
            folder / FILE,
            page=self,
            disagreements=self.comparison.disagreements[:DISAGREEMENTS_SHOWN] if self.comparison else (),
            rules=[rule for rule in self.rules if any(rule.name in names for names in counted)],
            axis=math.ceil(max((bounds[1] for bounds in intervals if bounds), default=1) * 20 - 1e-9) / 20,
            totals={
                heading: sum(rule.violations for rule in self.audits[""].rules.values())
                if "" in self.audits
                else len(rows)
                for heading, rows in self.cases.items()
            },
            sections={heading: cases for heading, rows in self.cases.items() if (cases := self._worst(rows))},
        )

    def _worst(self, rows: Sequence[Violation]) -> list[ShownViolation]:
        """Picks the violations to show. The rules take turns, so that the first screen shows each of them."""
        by_rule = {rule: [row for row in rows if row.rule == rule.name] for rule in self.rules}
        shown = ((by_rule[rule][n], rule) for n in range(CASES_PER_RULE) for rule in by_rule if n < len(by_rule[rule]))
        return [make_case(violation, rule, self.row_of(violation)) for violation, rule in shown]


def render(template: str, path: Path, **values: Any) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nli_jax.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "number": "{:,}".format, "in_words": in_words, "folded": folded}
    environment.filters |= {"evidence_of": evidence_of, "with_chunk_breaks": with_chunk_breaks}
    write_bytes(path, environment.get_template(template).render(**values).encode(errors="replace"))
    return path


def facts(settings: Mapping[str, Any]) -> dict[str, object]:
    """Picks the settings that a reader should know before reading the results."""
    names = "model", "predictions", "data", "train", "test", "strategy", "evidence", "decoding"
    shown = {name.capitalize(): settings[name] for name in names if settings.get(name)}
    return {name: ", ".join(value) if isinstance(value, list) else value for name, value in shown.items()}


def make_case(row: Violation, rule: Rule, logged: Mapping[str, Any]) -> ShownViolation:
    pairs = dict.fromkeys((atom.premise, atom.hypothesis) for atom in rule.atoms)
    predictions = {
        (premise, hypothesis): ShownPrediction(
            str(premise), str(hypothesis), *prediction_of(scored), evidence_of(scored, scored["premise"])
        )
        for (premise, hypothesis), scored in zip(pairs, row.probabilities, strict=True)
    }

    def describe(atoms: Iterable[Atom]) -> str:
        of_atoms = (predictions[atom.premise, atom.hypothesis] for atom in atoms)
        return " and ".join(
            dict.fromkeys(
                relation(prediction.premise, prediction.label, prediction.hypothesis) for prediction in of_atoms
            )
        )

    verdict = f"The model says that {', yet that '.join(filter(None, map(describe, (rule.body, rule.head))))}."
    if row.from_selection:
        verdict += " This comes from the selection, which left out evidence that was there."
    alignments = {} if rule.calls else _alignments(row, rule)
    return ShownViolation(
        rule.name,
        row.loss,
        marked_terms(row, rule),
        list(predictions.values()),
        verdict,
        alignments,
        logged,
        row.context,
    )


def evidence_of(prediction: Mapping[str, Any], premise: str) -> Evidence | None:
    """Returns the evidence behind a prediction on this premise, or None if none was selected."""
    if "evidence" not in prediction:
        return None
    quotes = [premise[start:end] for start, end in prediction["evidence"]]
    return Evidence([] if quotes == [premise] else quotes, prediction["unaligned"])


def _alignments(row: Violation, rule: Rule) -> dict[tuple[str, str], Sequence[tuple[str, str, str]]]:
    alignments: dict[tuple[str, str], Sequence[tuple[str, str, str]]] = {}
    for i, j in dict.fromkeys(tuple(sorted(pair)) for pair in rule.pairs):
        pair = Sentence(row.sentences[i]), Sentence(row.sentences[j])
        if pair[0] != pair[1] and all(0 < len(sentence.spans) <= MAX_ALIGNED_TOKENS for sentence in pair):
            alignments[rule.variables[i], rule.variables[j]] = in_columns(plain_aligner().align(unaligned(*pair)))
    return alignments
