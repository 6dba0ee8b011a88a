"""Checks generated answers. A claim's verdict starts from the model's prediction, and missing words can only
lower it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np

from nli_jax.checkpoints.manifest import model_digest
from nli_jax.data.logs import LoggedAnswer
from nli_jax.data.pairs import Pair
from nli_jax.evidence.assessment import Assessment, ClaimToCheck, Unchecked, assess
from nli_jax.evidence.calibration import VETO_FACTOR, Calibration, calibration_of
from nli_jax.evidence.questions import (
    BLOCK,
    MOST_CHARACTERS,
    Question,
    first_query,
    merged,
    questions_about,
    score_questions,
)
from nli_jax.evidence.statements import is_bare_yes_or_no, statements
from nli_jax.evidence.verdicts import CONTRADICTED, NO_CLAIM, SUPPORTED, UNSUPPORTED
from nli_jax.scoring.scorer import CachedScorer, Probabilities, Scorer, Wrapper
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import NOT_ENTAILMENT, require_nli
from nli_jax.text.sentence import Span

_TOO_MANY = f"it needs over {MOST_CHARACTERS['check']:,} characters of queries; check it in parts"

Assessments: TypeAlias = list[tuple[Span, Assessment | None]]
"""The span and the assessment of each sentence of an answer. A sentence that claims nothing has None."""


def verdict_of(assessment: Assessment | None, calibration: Calibration) -> tuple[str, float | None]:
    """Gives a sentence's verdict, and its probability of being supported. No calibration can override a veto."""
    if assessment is None:
        return NO_CLAIM, None
    probability = calibration.probability(assessment.features)
    if assessment.veto:
        return CONTRADICTED if assessment.is_contradicted else UNSUPPORTED, VETO_FACTOR * probability
    return SUPPORTED if probability >= calibration.threshold else UNSUPPORTED, probability


class Checker(Wrapper):
    """A scorer of (contexts, answer) pairs that checks each claim of the answer against its evidence.

    The probability of entailment is that of the least supported claim, rescaled so that the threshold is at one half.
    An answer with no claims is not entailed.
    """

    def __init__(
        self, inner: Scorer, calibration: Calibration | None = None, languages: Collection[str] = ("en",)
    ) -> None:
        super().__init__(inner)
        require_nli(self.labels, "checking answers")
        self.evidence, self.calibration = "check", calibration or calibration_of(inner.origin)
        self.too_long: set[TextPair] = set()
        self._cached, self._languages = CachedScorer(inner), languages

    def around(self, inner: Scorer) -> Scorer:
        return Checker(inner, self.calibration, self._languages)

    def digest(self) -> str | None:
        return (digest := self.inner.digest()) and model_digest([digest, self.calibration.model_dump()], {})

    def read(self, pairs: Sequence[TextPair], questions: Sequence[str] = ()) -> Iterator[Assessments | str]:
        """Yields the assessments of each (contexts, answer), or why it cannot be checked.

        `questions` holds the question that the user asked for each pair.
        """
        rows = zip(pairs, questions or [""] * len(pairs), strict=True)
        while block := list(islice(rows, BLOCK)):
            claims = [claims_to_check(*row) for row in block]
            checkable = [claim for of_row in claims if not isinstance(of_row, Unchecked) for claim in of_row]
            results = iter(assess(checkable, self._cached, self.calibration, self._languages))
            for (pair, question), of_row in zip(block, claims, strict=True):
                of_answer = [of_row] if isinstance(of_row, Unchecked) else list(islice(results, len(of_row)))
                if failure := next((result for result in of_answer if isinstance(result, Unchecked)), None):
                    if failure.is_too_long:
                        self.too_long.add(pair)
                    yield failure.reason
                else:
                    assessed = (result for result in of_answer if isinstance(result, Assessment))
                    yield [(s.span, next(assessed) if s.claim else None) for s in statements(pair[1], question)]

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        predictions, threshold = np.zeros((len(pairs), len(self.labels))), self.calibration.threshold
        for prediction, assessments in zip(predictions, self.read(pairs), strict=True):
            if not isinstance(assessments, str):
                verdicts = [verdict_of(assessment, self.calibration) for _, assessment in assessments]
                least = min((probability for _, probability in verdicts if probability is not None), default=0.0)
                support = least * (1 - threshold) / (least * (1 - threshold) + (1 - least) * threshold)
                rest = "contradiction" if CONTRADICTED in dict(verdicts) else "neutral"
                prediction[self.labels.index(rest if rest in self.labels else NOT_ENTAILMENT)] = 1 - support
                prediction[self.labels.index("entailment")] = support
        return predictions

    def notes(self, pair: TextPair) -> dict[str, Any]:
        (assessments,) = self.read([pair])
        if isinstance(assessments, str):
            return {"too_long": f"unanswered: {assessments}"} if pair in self.too_long else {}
        claims = [assessment for _, assessment in assessments if assessment]
        return {
            "evidence": merged([span for claim in claims for span in claim.evidence]),
            "unaligned": [word for claim in claims for word in claim.unaligned],
            "shown": merged([span for claim in claims for span in claim.shown]),
        }


def claims_to_check(pair: TextPair, user_question: str) -> list[ClaimToCheck] | Unchecked:
    """Gives each claim of (contexts, answer) with its closest evidence, or the reason why there can be none."""
    claims = [statement for statement in statements(pair[1], user_question) if statement.claim]
    if len(claims) == 1 and is_bare_yes_or_no(claims[0].claim or ""):
        return Unchecked("the answer states nothing by itself; give the row the question that it answers")
    closest = {question.sentence: question for question in questions_about(pair, "check", user_question)}
    if claims and not closest:
        return Unchecked(_TOO_MANY, is_too_long=True)
    return [ClaimToCheck(statement, closest[statement.claim or ""], user_question) for statement in claims]


def claims_of(logs: Iterable[LoggedAnswer]) -> Iterator[Pair]:
    """Yields each distinct claim of each answer as a pair, with all its contexts as the premise.

    A claim is labelled where its log settles the label: by spans, or because the whole answer is supported, or because
    it is the answer's only claim.

    >>> log = LoggedAnswer(contexts=["Tolls ended."], answer="Sure! Tolls rose [1].", spans=[(12, 16)])
    >>> list(claims_of([log]))
    [Pair(premise='Tolls ended.', hypothesis='Tolls rose.', label='not_entailment')]
    """
    for log in (log for log in logs if not log.error):
        # An antecedent is left out, since it is a claim of its own with a label of its own.
        factual = [statement for statement in statements(log.answer, log.question) if statement.sentence]
        premise = log.texts[0]
        spans = {str(s.claim if s.background.endswith("?") else s.sentence): s.span for s in factual}
        for claim, span in spans.items():
            supported = log.supports(span) if log.spans is not None or len(spans) > 1 else log.supported
            yield Pair(premise, claim, None if supported is None else "entailment" if supported else NOT_ENTAILMENT)


def first_checker_query(pair: TextPair) -> TextPair:
    """Returns the evidence and the claim that a checker usually scores first, given (contexts, sentence).

    >>> first_checker_query(("Rain fell all week. Tolls ended.", "**Tolls ended** [1]."))
    ('Rain fell all week. Tolls ended.', 'Tolls ended.')
    """
    return first_query(pair, "check", "select")


def first_checker_questions(pair: TextPair, context_words: int) -> list[Question]:
    """Returns each claim with the evidence that a checker first shows. An answer without claims is taken whole."""
    questions = [question.as_first_asked(context_words) for question in questions_about(pair, "check")]
    return questions or questions_about(pair, "select")


class UncalibratedChecker(Wrapper):
    """A scorer that gives the model's raw prediction for an answer's least supported claim.

    This is the part of a checker that training changes.
    """

    def __init__(self, inner: Scorer) -> None:
        super().__init__(inner)
        require_nli(self.labels, "checking answers")
        self.evidence, self._cached = "check", CachedScorer(inner)

    def around(self, inner: Scorer) -> Scorer:
        return UncalibratedChecker(inner)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        predictions, entailment = np.zeros((len(pairs), len(self.labels))), self.labels.index("entailment")
        context_words = calibration_of(self.origin).context_words
        for start in range(0, len(pairs), BLOCK):
            questions = [first_checker_questions(pair, context_words) for pair in pairs[start : start + BLOCK]]
            by_question = iter(score_questions(list(chain(*questions)), self._cached))
            for row, of_pair in enumerate(questions, start):
                best = [parts[parts[:, entailment].argmax()] for parts in islice(by_question, len(of_pair))]
                predictions[row] = min(best, key=lambda probabilities: probabilities[entailment], default=0)
        return predictions
