"""Evidence selection: asking a model about the parts of a long premise that bear on a claim."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, compress, islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nli_jax.errors import InputError
from nli_jax.evidence.checker import Checker
from nli_jax.evidence.questions import BLOCK, MOST_CHARACTERS, Question, first_query, merged, put, questions_about
from nli_jax.evidence.selection import Claim
from nli_jax.scoring.callables import AnyModel, wrapped
from nli_jax.scoring.scorer import CachedScorer, Probabilities, Scorer, Wrapper, answered
from nli_jax.text.encoding import TextPair
from nli_jax.text.lazy_lists import IndexedPairs
from nli_jax.text.segmenting import is_passage
from nli_jax.text.sentence import Span

Answer = Float[np.ndarray, " labels"]

_SMALLEST = 1e-12
_ODDS_WEIGHT, _COVERAGE_WEIGHT, _USUAL_COVERAGE = 0.5, 7.5, 0.7
_SHORT_OF_A_TIE = 1 - 1e-6


def with_evidence(model: AnyModel, how: str = "select") -> AnyModel:
    """A model for `score`, `audit`, `attack` and `compare` that is shown only parts of a long premise.

    Each sentence of the hypothesis needs support. Rows gain "evidence", the character spans of the premise that
    decided, and "unaligned", the hypothesis's words of content that those lack. A premise of one or two sentences and
    under 60 words goes to `model` as it is. Nothing is cut: a row that did not fit says under "too_long" what was done.

    Args:
        how: "select" asks about the sentences that share most with the claim, in one or two queries. "windows" asks
            about every 100 words. "auto", which every job applies by default, selects only for a pair that does not
            fit the model. "all" leaves such a pair unanswered. "check" answers as `check` does.

    >>> import nli_jax
    >>> def model(pairs):  # it reads only the start of a premise
    ...     return [{"entailment": p.startswith(h), "not_entailment": not p.startswith(h)} for p, h in pairs]
    >>> passage = "Rain fell all week. The ferry left at noon. Nobody minded."
    >>> (row,) = nli_jax.score(with_evidence(model), [(passage, "The ferry left at noon.")])
    >>> round(row["entailment"], 2), row["evidence"], row["unaligned"]
    (1.0, [[20, 43]], [])
    """
    if how not in ("auto", "all", *MOST_CHARACTERS):
        raise InputError(f"`evidence` is auto, select, check, windows or all, not {how!r}")
    return wrapped(model, partial(_wrap, how=how), partial(_first_query, how=how))


def _wrap(inner: Scorer, how: str) -> Scorer:
    if how == "auto":
        return inner if inner.evidence else _WhereNeeded(inner)
    if how == "check":
        return Checker(inner)
    return _Whole(inner) if how == "all" else EvidenceScorer(inner, how)


class Finding(NamedTuple):
    """The answer to one question, and the parts of the passage that decided it."""

    answer: Answer
    spans: tuple[Span, ...]


class EvidenceScorer(Wrapper):
    """A sentence is entailed if a selection entails it, and otherwise contradicted if one contradicts it.

    A claim has the answer of its weakest sentence. No query about a passage is put to `inner` twice.
    """

    def __init__(self, inner: Scorer, how: str) -> None:
        super().__init__(inner)
        self.evidence = self._how = how
        self.too_long: set[TextPair] = set()
        self._asker = CachedScorer(inner)
        self._entailment = self.labels.index("entailment")
        self._contradiction = self.labels.index("contradiction") if "contradiction" in self.labels else -1

    def around(self, inner: Scorer) -> Scorer:
        return type(self)(inner, self._how)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        is_short = np.array([not is_passage(premise) for premise, _ in pairs])
        answers = np.zeros((len(pairs), len(self.labels)))
        answers[is_short] = self.inner(list(compress(pairs, is_short)))
        return self._completed(answers, pairs)

    def notes(self, pair: TextPair) -> dict[str, Any]:
        premise, hypothesis = pair
        if not self._is_in_parts(pair):
            return {"evidence": [[0, len(premise)]], "unaligned": Claim(hypothesis).unaligned(premise)}
        if not (questions := questions_about(pair, self._how)):
            return {"too_long": f"unanswered: it needs over {MOST_CHARACTERS[self._how]:,} characters of queries"}
        found = list(zip(questions, self.find(questions), strict=True))
        notes: dict[str, Any] = {
            "evidence": merged([span for _, finding in found for span in finding.spans]),
            "unaligned": [word for question, finding in found for word in question.unaligned(finding.spans)],
        }
        if any(question.overflows and not answered(finding.answer) for question, finding in found):
            notes["too_long"] = "unanswered: a sentence of the claim does not fit the model beside its evidence"
        elif pair in self.too_long:
            notes["too_long"] = "each sentence of the claim was checked against selected evidence"
        return notes

    def find(self, questions: Sequence[Question]) -> list[Finding]:
        return list(map(self._finding, questions, put(questions, self._asker)))

    def _is_in_parts(self, pair: TextPair) -> bool:
        return pair in self.inner.too_long or is_passage(pair[0])

    def _completed(self, answers: Probabilities, pairs: Sequence[TextPair]) -> Probabilities:
        """With the answers to the pairs that are checked in parts."""
        rows = [row for row, pair in enumerate(pairs) if self._is_in_parts(pair)]
        for block in (rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK)):
            questions = {pair: questions_about(pair, self._how) for pair in (pairs[row] for row in block)}
            findings, verdicts = iter(self.find(list(chain(*questions.values())))), {}
            for pair, own in questions.items():
                verdicts[pair] = self._weakest(list(islice(findings, len(own))))
                if not own or pair in self.inner.too_long or any(question.overflows for question in own):
                    self.too_long.add(pair)
            answers[block] = [verdicts[pairs[row]] for row in block]
        return answers

    def _finding(self, question: Question, answers: Probabilities) -> Finding:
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
            return Finding(np.zeros(len(self.labels)), spans)
        candidates = answers[entails] if entails.any() else answers
        if self._how == "select":
            support = self._support(candidates, coverages, entails.any())
        else:
            support = candidates[:, self._entailment].max()
        return Finding(self._with_support(answers[deciding], support), spans)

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

    def _weakest(self, findings: Sequence[Finding]) -> Answer:
        """The answer to a contradicted sentence, or else to one that is not entailed, at the least support of any."""
        answers = np.array([finding.answer for finding in findings])
        if not (findings and answered(answers).all()):
            return np.zeros(len(self.labels))
        said, support = answers.argmax(axis=1), answers[:, self._entailment]
        weakest = np.lexsort((support, said == self._entailment, said != self._contradiction))[0]
        return self._with_support(answers[weakest], support.min())


class _WhereNeeded(EvidenceScorer):
    """Gives every pair to the model whole, and selects evidence for those that it finds too long."""

    def __init__(self, inner: Scorer, how: str = "select") -> None:
        super().__init__(inner, how)
        self.evidence = None

    def __call__(self, pairs: Sequence[TextPair]) -> Probabilities:
        answers = self.inner(pairs)
        return self._completed(answers, pairs) if self.inner.too_long else answers

    def among(self, texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]) -> Probabilities:
        answers = self.inner.among(texts, pairs)
        return self._completed(answers, list(IndexedPairs(texts, pairs))) if self.inner.too_long else answers

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        return self(pairs)

    def notes(self, pair: TextPair) -> dict[str, Any]:
        return super().notes(pair) if self._is_in_parts(pair) else self.inner.notes(pair)

    def _is_in_parts(self, pair: TextPair) -> bool:
        return pair in self.inner.too_long


class _Whole(Wrapper):
    """Records that nothing is to be selected."""

    def __init__(self, inner: Scorer) -> None:
        super().__init__(inner)
        self.evidence = inner.evidence or "all"

    def around(self, inner: Scorer) -> Scorer:
        return _Whole(inner)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        return self.inner(pairs)


def _first_query(pair: TextPair, how: str) -> TextPair:
    return first_query(pair, how) if how == "check" or (how in MOST_CHARACTERS and is_passage(pair[0])) else pair
