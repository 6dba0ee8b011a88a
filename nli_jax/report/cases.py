"""A violation, laid out for a reader: its texts, the model's answers, and what is wrong with them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nli_jax.align.aligner import unaligned
from nli_jax.checkpoints.aligners import plain_aligner
from nli_jax.logic.rules import Atom, Rule
from nli_jax.report.alignments import in_columns
from nli_jax.report.finds import answer_of, marked_terms
from nli_jax.report.marks import Run
from nli_jax.report.rules import relation
from nli_jax.scoring.violation import Violation
from nli_jax.text.sentence import Sentence

MAX_ALIGNED_TOKENS = 60
"""A passage's alignment would fill the screen."""


@dataclass(frozen=True)
class Evidence:
    quotes: Sequence[str]
    """Empty if the model was shown all of the premise."""
    unaligned: Sequence[str]


@dataclass(frozen=True)
class Answer:
    premise: str
    hypothesis: str
    label: str
    probabilities: Mapping[str, float]
    evidence: Evidence | None


@dataclass(frozen=True)
class Case:
    rule: str
    loss: float
    sentences: Mapping[str, Sequence[Run]]
    """By term."""
    answers: Sequence[Answer]
    verdict: str
    alignments: Mapping[tuple[str, str], Sequence[tuple[str, str, str]]]
    """For each two variables whose sentences differ: the kind of edit, and its phrase in each."""
    row: Mapping[str, Any]
    """The id and the question of the logged answer that it is about. Empty for other data."""


def make_case(row: Violation, rule: Rule, logged: Mapping[str, Any]) -> Case:
    pairs = dict.fromkeys((atom.premise, atom.hypothesis) for atom in rule.atoms)
    answers = {
        (premise, hypothesis): Answer(
            str(premise), str(hypothesis), *answer_of(answer), evidence_of(answer, answer["premise"])
        )
        for (premise, hypothesis), answer in zip(pairs, row.probabilities, strict=True)
    }

    def said(atoms: Iterable[Atom]) -> str:
        own = (answers[atom.premise, atom.hypothesis] for atom in atoms)
        return " and ".join(dict.fromkeys(relation(each.premise, each.label, each.hypothesis) for each in own))

    verdict = f"The model says that {', yet that '.join(filter(None, map(said, (rule.body, rule.head))))}."
    verdict += " This comes from the selection, which left out evidence that was there." * row.from_selection
    alignments = {} if rule.calls else _alignments(row, rule)
    return Case(rule.name, row.loss, marked_terms(row, rule), list(answers.values()), verdict, alignments, logged)


def evidence_of(answer: Mapping[str, Any], premise: str) -> Evidence | None:
    """From a model's answer about this premise. None unless evidence was selected."""
    if "evidence" not in answer:
        return None
    quotes = [premise[start:end] for start, end in answer["evidence"]]
    return Evidence([] if quotes == [premise] else quotes, answer["unaligned"])


def _alignments(row: Violation, rule: Rule) -> dict[tuple[str, str], Sequence[tuple[str, str, str]]]:
    alignments: dict[tuple[str, str], Sequence[tuple[str, str, str]]] = {}
    for i, j in dict.fromkeys(tuple(sorted(pair)) for pair in rule.pairs):
        pair = Sentence(row.sentences[i]), Sentence(row.sentences[j])
        if pair[0] != pair[1] and all(0 < len(sentence.spans) <= MAX_ALIGNED_TOKENS for sentence in pair):
            alignments[rule.variables[i], rule.variables[j]] = in_columns(plain_aligner().align(unaligned(*pair)))
    return alignments
