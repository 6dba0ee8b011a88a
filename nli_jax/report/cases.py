"""Lays out a violation for the report page: its texts, the model's predictions, and what is wrong with them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nli_jax.align.aligner import unaligned
from nli_jax.checkpoints.aligners import plain_aligner
from nli_jax.logic.rules import Atom, Rule
from nli_jax.report.alignments import in_columns
from nli_jax.report.finds import marked_terms, prediction_of
from nli_jax.report.marks import Segment
from nli_jax.report.rules import relation
from nli_jax.scoring.violation import Violation
from nli_jax.text.sentence import Sentence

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
        rule.name, row.loss, marked_terms(row, rule), list(predictions.values()), verdict, alignments, logged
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
