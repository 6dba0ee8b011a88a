"""Scorers that show a model only the parts of a long premise that are relevant to a claim."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, compress, islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nli_jax.errors import InputError
from nli_jax.evidence.checker import Checker
from nli_jax.evidence.questions import (
    BLOCK,
    MOST_CHARACTERS,
    Question,
    first_query,
    merged,
    questions_about,
    score_questions,
)
from nli_jax.evidence.selection import Claim
from nli_jax.scoring.callables import AnyModel, wrapped
from nli_jax.scoring.scorer import CachedScorer, Probabilities, Scorer, Wrapper, answered
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import is_nli, require_nli
from nli_jax.text.lazy_lists import IndexedPairs
from nli_jax.text.segmenting import is_passage
from nli_jax.text.sentence import Span

LabelProbabilities = Float[np.ndarray, " labels"]

_SMALLEST = 1e-12
_ODDS_WEIGHT, _COVERAGE_WEIGHT, _TYPICAL_COVERAGE = 0.5, 7.5, 0.7
"""The logistic model that combines the model's log odds with the share of the claim's words that the evidence has."""
_SHORT_OF_A_TIE = 1 - 1e-6


def with_evidence(model: AnyModel, how: str = "select") -> AnyModel:
    """Wraps a model for `score`, `audit`, `attack` and `compare`, so that it sees only parts of a long premise.

    Each sentence of the hypothesis needs support. A premise of one or two sentences and under 60 words goes to `model`
    as it is. Nothing is truncated: a row that did not fit says under "too_long" what was done.

    Args:
        model: any model that `audit` takes.
        how: "select" scores the sentences that share the most words with the claim, in one or two queries. "windows"
            scores every window of 100 words. "auto", which every job applies by default, selects only for a pair that
            does not fit the model. "all" gives such a pair no prediction. "check" predicts as `check` does.

    Returns:
        The wrapped model. The rows that `score` gives for it gain "evidence", the character spans of the premise that
            decided, and "unaligned", the hypothesis's content words that those spans lack.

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
    if how == "auto":  # only entailment can be decided from parts of a premise
        return inner if inner.evidence or not is_nli(inner.labels) else _SelectingWhenTooLong(inner)
    if how == "check":
        return Checker(inner)
    return _WithoutSelection(inner) if how == "all" else EvidenceScorer(inner, how)


class SentencePrediction(NamedTuple):
    """The prediction for one sentence of a claim, and the parts of the passage that decided it."""

    probabilities: LabelProbabilities
    spans: tuple[Span, ...]


class EvidenceScorer(Wrapper):
    """Scores each sentence of a hypothesis against evidence that is selected from the premise.

    A sentence is entailed if a selection entails it, and otherwise contradicted if one contradicts it. A hypothesis
    gets the prediction of its least supported sentence. No query about a passage is scored twice.
    """

    def __init__(self, inner: Scorer, how: str) -> None:
        super().__init__(inner)
        require_nli(self.labels, "selecting evidence")
        self.evidence = self._how = how
        self.too_long: set[TextPair] = set()
        self._cached = CachedScorer(inner)
        self._entailment = self.labels.index("entailment")
        self._contradiction = self.labels.index("contradiction") if "contradiction" in self.labels else -1

    def around(self, inner: Scorer) -> Scorer:
        return type(self)(inner, self._how)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        is_short = np.array([not is_passage(premise) for premise, _ in pairs])
        predictions = np.zeros((len(pairs), len(self.labels)))
        predictions[is_short] = self.inner(list(compress(pairs, is_short)))
        return self._with_long_pairs(predictions, pairs)

    def notes(self, pair: TextPair) -> dict[str, Any]:
        premise, hypothesis = pair
        if not self._is_in_parts(pair):
            return {"evidence": [[0, len(premise)]], "unaligned": Claim(hypothesis).unaligned(premise)}
        if not (questions := questions_about(pair, self._how)):
            return {"too_long": f"unanswered: it needs over {MOST_CHARACTERS[self._how]:,} characters of queries"}
        by_question = list(zip(questions, self.predict_sentences(questions), strict=True))
        notes: dict[str, Any] = {
            "evidence": merged([span for _, sentence in by_question for span in sentence.spans]),
            "unaligned": [word for question, sentence in by_question for word in question.unaligned(sentence.spans)],
        }
        if any(question.overflows and not answered(sentence.probabilities) for question, sentence in by_question):
            notes["too_long"] = "unanswered: a sentence of the claim does not fit the model beside its evidence"
        elif pair in self.too_long:
            notes["too_long"] = "each sentence of the claim was checked against selected evidence"
        return notes

    def predict_sentences(self, questions: Sequence[Question]) -> list[SentencePrediction]:
        return list(map(self._sentence_prediction, questions, score_questions(questions, self._cached)))

    def _is_in_parts(self, pair: TextPair) -> bool:
        return pair in self.inner.too_long or is_passage(pair[0])

    def _with_long_pairs(self, predictions: Probabilities, pairs: Sequence[TextPair]) -> Probabilities:
        """Fills in the predictions of the pairs that are checked in parts."""
        rows = [row for row, pair in enumerate(pairs) if self._is_in_parts(pair)]
        for block in (rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK)):
            questions = {pair: questions_about(pair, self._how) for pair in (pairs[row] for row in block)}
            by_sentence, verdicts = iter(self.predict_sentences(list(chain(*questions.values())))), {}
            for pair, of_pair in questions.items():
                verdicts[pair] = self._weakest(list(islice(by_sentence, len(of_pair))))
                if not of_pair or pair in self.inner.too_long or any(question.overflows for question in of_pair):
                    self.too_long.add(pair)
            predictions[block] = [verdicts[pairs[row]] for row in block]
        return predictions

    def _sentence_prediction(self, question: Question, predictions: Probabilities) -> SentencePrediction:
        predicted, is_answered = predictions.argmax(axis=1), answered(predictions)
        entails, contradicts = (
            is_answered & (predicted == self._entailment),
            is_answered & (predicted == self._contradiction),
        )
        coverages = np.array([selection.coverage for selection in question.selections])
        if entails.any():
            deciding = np.where(entails, predictions[:, self._entailment], 0).argmax()
        elif contradicts.any():
            deciding = np.where(contradicts, predictions[:, self._contradiction], 0).argmax()
        else:
            deciding = coverages.argmax()
        spans = question.selections[deciding].spans
        if not (entails.any() or is_answered.all()):  # the missing prediction might have been entailment
            return SentencePrediction(np.zeros(len(self.labels)), spans)
        candidates = predictions[entails] if entails.any() else predictions
        if self._how == "select":
            support = self._support(candidates, coverages, entails.any())
        else:
            support = candidates[:, self._entailment].max()
        return SentencePrediction(self._with_support(predictions[deciding], support), spans)

    def _support(
        self, predictions: Probabilities, coverages: Float[np.ndarray, " selections"], entailed: bool
    ) -> float:
        """Returns a probability of entailment, within the range that leaves the predicted label as it is.

        A model is about as confident of a claim that it has half read as of a quotation. Coverage tells the two apart.
        """
        logs = np.log(predictions.clip(min=_SMALLEST))
        log_odds = logs[:, self._entailment] - np.delete(logs, self._entailment, axis=1).mean(axis=1)
        score = _ODDS_WEIGHT * log_odds.max() + _COVERAGE_WEIGHT * (coverages.mean() - _TYPICAL_COVERAGE)
        confidence = 1 / (1 + np.exp(-score))
        return float((1 + confidence) / 2 if entailed else confidence / len(self.labels))

    def _with_support(self, probabilities: LabelProbabilities, support: float) -> LabelProbabilities:
        """Sets the probability of entailment, as far as the predicted label stays the same. Other labels keep their
        proportions.
        """
        others = probabilities.clip(min=_SMALLEST)
        others[self._entailment] = 0
        others /= others.sum()
        if probabilities.argmax() != self._entailment:
            tie = others.max() / (1 + others.max())
            support = min(support, tie * _SHORT_OF_A_TIE)
        combined = others * (1 - support)
        combined[self._entailment] = support
        return combined

    def _weakest(self, by_sentence: Sequence[SentencePrediction]) -> LabelProbabilities:
        """Returns the prediction of a contradicted sentence, or else of one that is not entailed, with the lowest
        support of any.
        """
        predictions = np.array([sentence.probabilities for sentence in by_sentence])
        if not (by_sentence and answered(predictions).all()):
            return np.zeros(len(self.labels))
        predicted, support = predictions.argmax(axis=1), predictions[:, self._entailment]
        weakest = np.lexsort((support, predicted == self._entailment, predicted != self._contradiction))[0]
        return self._with_support(predictions[weakest], support.min())


class _SelectingWhenTooLong(EvidenceScorer):
    """Gives every pair to the model whole, and selects evidence for those that it finds too long."""

    def __init__(self, inner: Scorer, how: str = "select") -> None:
        super().__init__(inner, how)
        self.evidence = None

    def __call__(self, pairs: Sequence[TextPair]) -> Probabilities:
        predictions = self.inner(pairs)
        return self._with_long_pairs(predictions, pairs) if self.inner.too_long else predictions

    def among(self, texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]) -> Probabilities:
        predictions = self.inner.among(texts, pairs)
        return (
            self._with_long_pairs(predictions, list(IndexedPairs(texts, pairs))) if self.inner.too_long else predictions
        )

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        return self(pairs)

    def notes(self, pair: TextPair) -> dict[str, Any]:
        return super().notes(pair) if self._is_in_parts(pair) else self.inner.notes(pair)

    def _is_in_parts(self, pair: TextPair) -> bool:
        return pair in self.inner.too_long


class _WithoutSelection(Wrapper):
    """Passes every pair on whole, and records that no evidence is to be selected."""

    def __init__(self, inner: Scorer) -> None:
        super().__init__(inner)
        self.evidence = inner.evidence or "all"

    def around(self, inner: Scorer) -> Scorer:
        return _WithoutSelection(inner)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        return self.inner(pairs)


def _first_query(pair: TextPair, how: str) -> TextPair:
    return first_query(pair, how) if how == "check" or (how in MOST_CHARACTERS and is_passage(pair[0])) else pair
