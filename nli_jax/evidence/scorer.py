"""Evidence selection: asking a model about the parts of a long premise that bear on a claim."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, compress, islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from nli_jax.errors import InputError
from nli_jax.evidence.selection import Claim, Passage, Selection
from nli_jax.scoring.callables import AnyModel, wrapped
from nli_jax.scoring.scorer import Probabilities, RememberingScorer, Scorer, Wrapper, answered
from nli_jax.text.encoding import TextPair
from nli_jax.text.segmenting import is_passage, sentence_spans
from nli_jax.text.sentence import Span

Answer = Float[np.ndarray, " labels"]

_METHODS: dict[str, Callable[[Passage, Claim], list[Selection]]] = {
    "select": Passage.select,
    "windows": Passage.windows,
}
_BLOCK = 2048
"""Pairs whose evidence is held at once."""
_SMALLEST = 1e-12
_ODDS_WEIGHT, _COVERAGE_WEIGHT, _USUAL_COVERAGE = 0.5, 7.5, 0.7
_SHORT_OF_A_TIE = 1 - 1e-6

_passage = lru_cache(maxsize=16)(Passage)


def with_evidence(model: AnyModel, how: str = "select") -> AnyModel:
    """A model for `score`, `audit`, `attack` and `compare` that is shown only parts of a long premise.

    Each sentence of the hypothesis needs support. Rows gain "evidence", the character spans of the premise that
    decided, and "unaligned", the hypothesis's words of content that those lack. A premise of one or two sentences and
    under 60 words goes to `model` as it is.

    Args:
        how: "select" asks about the sentences that share most with the claim, in one or two queries. "windows" asks
            about every 100 words. "all" gives `model` back.

    >>> import nli_jax
    >>> def model(pairs):  # it reads only the start of a premise
    ...     return [{"entailment": p.startswith(h), "not_entailment": not p.startswith(h)} for p, h in pairs]
    >>> passage = "Rain fell all week. The ferry left at noon. Nobody minded."
    >>> (row,) = nli_jax.score(with_evidence(model), [(passage, "The ferry left at noon.")])
    >>> round(row["entailment"], 2), row["evidence"], row["unaligned"]
    (1.0, [[20, 43]], [])
    """
    if how == "all":
        return model
    if how not in _METHODS:
        raise InputError(f"evidence is all, select or windows, not {how!r}")
    return wrapped(model, partial(EvidenceScorer, how=how), partial(_first_query, how=how))


@dataclass(frozen=True)
class _Question:
    """One sentence of a claim, and the parts of a passage to try it against."""

    sentence: str
    selections: list[Selection]
    queries: list[TextPair]


class _Finding(NamedTuple):
    sentence: str
    answer: Answer
    spans: tuple[Span, ...]


class EvidenceScorer(Wrapper):
    """A sentence is entailed if a selection entails it, and otherwise contradicted if one contradicts it.

    A claim has the answer of its weakest sentence. No query about a passage is put to `inner` twice.
    """

    def __init__(self, inner: Scorer, how: str) -> None:
        super().__init__(inner)
        self.evidence = self._how = how
        self._asker = RememberingScorer(inner)
        self._entailment = self.labels.index("entailment")
        self._contradiction = self.labels.index("contradiction") if "contradiction" in self.labels else -1

    def around(self, inner: Scorer) -> Scorer:
        return type(self)(inner, self._how)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        is_long = np.array([is_passage(premise) for premise, _ in pairs])
        answers = np.zeros((len(pairs), len(self.labels)))
        answers[~is_long] = self.inner(list(compress(pairs, ~is_long)))
        rows = np.flatnonzero(is_long)
        for block in (rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)):
            answers[block] = [self._weakest(own) for own in self._findings([pairs[row] for row in block])]
        return answers

    def notes(self, pair: TextPair) -> dict[str, Any]:
        premise, hypothesis = pair
        if not is_passage(premise):
            return {"evidence": [[0, len(premise)]], "unaligned": Claim(hypothesis).unaligned(premise)}
        (findings,), passage = self._findings([pair]), _passage(premise)
        unaligned = [word for each in findings for word in Claim(each.sentence).unaligned(passage.read(each.spans))]
        return {"evidence": _merged([span for each in findings for span in each.spans]), "unaligned": unaligned}

    def _findings(self, pairs: Sequence[TextPair]) -> list[list[_Finding]]:
        """For each pair, one for each sentence of its claim."""
        questions = [_questions(pair, self._how) for pair in pairs]
        answers = iter(self._asker([query for question in chain(*questions) for query in question.queries]))
        return [
            [self._finding(question, np.array(list(islice(answers, len(question.queries))), float)) for question in own]
            for own in questions
        ]

    def _finding(self, question: _Question, answers: Probabilities) -> _Finding:
        said, known = answers.argmax(axis=1), answered(answers)
        entails, contradicts = known & (said == self._entailment), known & (said == self._contradiction)
        coverages = np.array([selection.coverage for selection in question.selections])
        if entails.any():
            deciding = (answers[:, self._entailment] * entails).argmax()
        elif contradicts.any():
            deciding = (answers[:, self._contradiction] * contradicts).argmax()
        else:
            deciding = coverages.argmax()
        spans = question.selections[deciding].spans
        if not (entails.any() or known.all()):  # the missing answer might have been entailment
            return _Finding(question.sentence, np.zeros(len(self.labels)), spans)
        candidates = answers[entails] if entails.any() else answers
        if self._how == "select":
            support = self._support(candidates, coverages, entails.any())
        else:
            support = candidates[:, self._entailment].max()
        return _Finding(question.sentence, self._with_support(answers[deciding], support), spans)

    def _support(self, answers: Probabilities, coverages: Float[np.ndarray, " selections"], entailed: bool) -> float:
        """How sure to be of entailment, within the range that leaves the model's label as it is.

        A model is about as sure of a claim that it has half read as of a quotation. Coverage tells them apart.
        """
        logs = np.log(answers.clip(min=_SMALLEST))
        log_odds = logs[:, self._entailment] - np.delete(logs, self._entailment, axis=1).mean(axis=1)
        score = _ODDS_WEIGHT * log_odds.max() + _COVERAGE_WEIGHT * (coverages.mean() - _USUAL_COVERAGE)
        sureness = 1 / (1 + np.exp(-score))
        return float((1 + sureness) / 2 if entailed else sureness / len(self.labels))

    def _with_support(self, answer: Answer, support: float) -> Answer:
        """The same label, with this probability of entailment if that allows, and the others in their proportions."""
        others = answer.clip(min=_SMALLEST)
        others[self._entailment] = 0
        others /= others.sum()
        if answer.argmax() != self._entailment:
            tie = others.max() / (1 + others.max())
            support = min(support, tie * _SHORT_OF_A_TIE)
        combined = others * (1 - support)
        combined[self._entailment] = support
        return combined

    def _weakest(self, findings: Sequence[_Finding]) -> Answer:
        """The answer to a contradicted sentence, or else to one that is not entailed, at the least support of any."""
        answers = np.array([finding.answer for finding in findings])
        if not answered(answers).all():
            return np.zeros(len(self.labels))
        said, support = answers.argmax(axis=1), answers[:, self._entailment]
        weakest = np.lexsort((support, said == self._entailment, said != self._contradiction))[0]
        return self._with_support(answers[weakest], support.min())


def _questions(pair: TextPair, how: str) -> list[_Question]:
    passage, questions = _passage(pair[0]), []
    for sentence in _sentences(pair[1]):
        selections = _METHODS[how](passage, Claim(sentence))
        questions.append(_Question(sentence, selections, [(passage.read(own.spans), sentence) for own in selections]))
    return questions


def _first_query(pair: TextPair, how: str) -> TextPair:
    return _questions(pair, how)[0].queries[0] if is_passage(pair[0]) else pair


def _sentences(claim: str) -> list[str]:
    """What has no letter, as a list's "1.", stays with a neighbour.

    >>> _sentences("It opened in May. It shut. 1985.")
    ['It opened in May.', 'It shut. 1985.']
    """
    starts = [start for start, end in sentence_spans(claim) if any(map(str.isalpha, claim[start:end]))][1:]
    return [claim[start:end].strip() for start, end in zip([0, *starts], [*starts, len(claim)], strict=True)]


def _merged(spans: Sequence[Span]) -> list[list[int]]:
    """In order, and without overlaps."""
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged
