"""Checking a generated answer: one query for each sentence that claims something, weighed together with its words."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from nli_jax.checkpoints.manifest import model_digest
from nli_jax.data.logs import Log
from nli_jax.data.pairs import Pair
from nli_jax.evidence.calibration import Calibration, calibration_of
from nli_jax.evidence.questions import BLOCK, MOST_CHARACTERS, Question, first_query, merged, put, questions_about
from nli_jax.evidence.signals import Signals, of_model, of_words
from nli_jax.evidence.statements import statements
from nli_jax.scoring.scorer import Probabilities, RememberingScorer, Scorer, Wrapper, answered
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import NOT_ENTAILMENT
from nli_jax.text.sentence import Span

SUPPORTED, UNSUPPORTED, CONTRADICTED, NO_CLAIM = "supported", "unsupported", "contradicted", "no_claim"
_CONTRADICTED_SHARE = 0.1
"""Of what a model of two labels does not find entailed."""
_YES_OR_NO = re.compile(r"\W*(?:yes|no)\W*", re.I)
_TOO_MANY = f"it needs over {MOST_CHARACTERS['check']:,} characters of queries; check it in parts"


class Reading(NamedTuple):
    """What was found of one claim, before it is weighed."""

    signals: Signals
    spans: Sequence[Span]
    """Of its evidence, in the premise."""
    unaligned: Sequence[str]
    contradicted: bool


Readings = list[tuple[Span, Reading | None]]
"""For each sentence of an answer. None if it claims nothing."""


def weighed(reading: Reading | None, calibration: Calibration) -> tuple[str, float | None]:
    """A sentence's verdict, and its probability of being supported."""
    if reading is None:
        return NO_CLAIM, None
    probability = calibration.probability(reading.signals)
    flagged = CONTRADICTED if reading.contradicted else UNSUPPORTED
    return SUPPORTED if probability >= calibration.threshold else flagged, probability


class Checker(Wrapper):
    """As a scorer, it gives an answer its weakest sentence's probability, with the threshold moved to one half."""

    def __init__(self, inner: Scorer, calibration: Calibration | None = None) -> None:
        super().__init__(inner)
        self.evidence, self.calibration = "check", calibration or calibration_of(inner.origin)
        self.too_long: set[TextPair] = set()
        self._asker = RememberingScorer(inner)

    def around(self, inner: Scorer) -> Scorer:
        return Checker(inner, self.calibration)

    def digest(self) -> str | None:
        return (digest := self.inner.digest()) and model_digest([digest, self.calibration.model_dump()], {})

    def read(self, pairs: Sequence[TextPair]) -> Iterator[Readings | str]:
        """For each (contexts, answer); or else why it cannot be checked."""
        for block in (pairs[start : start + BLOCK] for start in range(0, len(pairs), BLOCK)):
            questions = [questions_about(pair, "check") for pair in block]
            answers = iter(put(list(chain(*questions)), self._asker))
            for pair, own in zip(block, questions, strict=True):
                yield self._readings(pair, own, list(islice(answers, len(own))))

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        answers, threshold = np.zeros((len(pairs), len(self.labels))), self.calibration.threshold
        for answer, readings in zip(answers, self.read(pairs), strict=True):
            if not isinstance(readings, str):
                found = [weighed(reading, self.calibration) for _, reading in readings]
                least = min((probability for _, probability in found if probability is not None), default=1.0)
                support = least * (1 - threshold) / (least * (1 - threshold) + (1 - least) * threshold)
                rest = "contradiction" if CONTRADICTED in dict(found) else "neutral"
                answer[self.labels.index(rest if rest in self.labels else NOT_ENTAILMENT)] = 1 - support
                answer[self.labels.index("entailment")] = support
        return answers

    def notes(self, pair: TextPair) -> dict[str, Any]:
        (readings,) = self.read([pair])
        if isinstance(readings, str):
            return {"too_long": f"unanswered: {readings}"} if pair in self.too_long else {}
        found = [reading for _, reading in readings if reading]
        spans, unaligned = chain(*(each.spans for each in found)), chain(*(each.unaligned for each in found))
        return {"evidence": merged(list(spans)), "unaligned": list(unaligned)}

    def _readings(self, pair: TextPair, questions: list[Question], answers: list[Probabilities]) -> Readings | str:
        said = statements(pair[1])
        if not said or _YES_OR_NO.fullmatch(pair[1]):
            return "the answer states nothing by itself; check a whole sentence"
        if not questions and any(claim for _, claim in said):
            self.too_long.add(pair)
            return _TOO_MANY
        by_claim: dict[str | None, Reading | None] = {None: None}
        for question, own in zip(questions, answers, strict=True):
            if not answered(own).all():
                if question.overflows:
                    self.too_long.add(pair)
                fault = "cannot read all of this beside its evidence" if question.overflows else "gave no answer about"
                return f"the model {fault}: {question.sentence[:60]!r}"
            by_claim[question.sentence] = self._reading(question, own)
        return [(span, by_claim[claim]) for span, claim in said]

    def _reading(self, question: Question, answers: Probabilities) -> Reading:
        """Of evidence that had to be halved, the part that supports it best."""
        best = answers[:, self.labels.index("entailment")].argmax()
        query, spans = question.queries[best], question.selections[best].spans
        by_label = dict(zip(self.labels, answers[best].tolist(), strict=True))
        contradiction = by_label.get("contradiction", _CONTRADICTED_SHARE * (1 - by_label["entailment"]))
        signals = of_words(question, query[0])
        signals |= of_model(signals, query, by_label["entailment"], contradiction)
        is_denied = self.labels[answers[best].argmax()] == "contradiction" or signals["opposite_fields"] > 0
        return Reading(signals, sorted(spans), question.unaligned(spans), is_denied)


def claims_of(logs: Iterable[Log]) -> Iterator[Pair]:
    """Each distinct claim of each answer, with all its contexts as the premise.

    It is labelled where its log settles it: by spans, or as a claim of a supported answer, or as the only claim.

    >>> log = Log(contexts=["Tolls ended."], answer="Sure! Tolls rose [1].", spans=[(12, 16)])
    >>> list(claims_of([log]))
    [Pair(premise='Tolls ended.', hypothesis='Tolls rose.', label='not_entailment')]
    """
    for log in (log for log in logs if not log.error):
        premise, spans = log.texts[0], {claim: span for span, claim in statements(log.answer) if claim}
        for claim, span in spans.items():
            supported = log.supports(span) if log.spans is not None or len(spans) > 1 else log.supported
            yield Pair(premise, claim, None if supported is None else "entailment" if supported else NOT_ENTAILMENT)


def shown(pair: TextPair) -> TextPair:
    """The evidence and the claim that a checker first puts to its model about (contexts, sentence).

    >>> shown(("Rain fell all week. Tolls ended. Nobody minded.", "**Tolls ended** [1]."))
    ('Tolls ended.', 'Tolls ended.')
    """
    return first_query(pair, "check", "select")


def shown_questions(pair: TextPair) -> list[Question]:
    """A question for each claim of (contexts, answer). An answer that claims nothing is taken whole."""
    return questions_about(pair, "check") or questions_about(pair, "select")


class AsShown(Wrapper):
    """The model's own prediction for an answer's least supported claim. Training changes this part of a checker."""

    def __init__(self, inner: Scorer) -> None:
        super().__init__(inner)
        self.evidence, self._asker = "check", RememberingScorer(inner)

    def around(self, inner: Scorer) -> Scorer:
        return AsShown(inner)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        predictions, entailment = np.zeros((len(pairs), len(self.labels))), self.labels.index("entailment")
        for start in range(0, len(pairs), BLOCK):
            questions = [*map(shown_questions, pairs[start : start + BLOCK])]
            by_question = iter(put(list(chain(*questions)), self._asker))
            for row, of_pair in enumerate(questions, start):
                best = [parts[parts[:, entailment].argmax()] for parts in islice(by_question, len(of_pair))]
                predictions[row] = min(best, key=lambda probabilities: probabilities[entailment], default=0)
        return predictions
