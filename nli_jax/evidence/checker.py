"""Checking generated answers: each claim gets a verdict, which the model leads and missing words can only lower."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np

from nli_jax.checkpoints.manifest import model_digest
from nli_jax.data.logs import LoggedAnswer
from nli_jax.data.pairs import Pair
from nli_jax.evidence.assessment import Assessment, ClaimToCheck, Unchecked, assess
from nli_jax.evidence.calibration import VETO_FACTOR, Calibration, calibration_of
from nli_jax.evidence.questions import BLOCK, MOST_CHARACTERS, Question, first_query, merged, put, questions_about
from nli_jax.evidence.statements import is_bare_yes_or_no, statements
from nli_jax.evidence.verdicts import CONTRADICTED, NO_CLAIM, SUPPORTED, UNSUPPORTED
from nli_jax.scoring.scorer import CachedScorer, Probabilities, Scorer, Wrapper
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import NOT_ENTAILMENT
from nli_jax.text.sentence import Span

_TOO_MANY = f"it needs over {MOST_CHARACTERS['check']:,} characters of queries; check it in parts"

Assessments: TypeAlias = list[tuple[Span, Assessment | None]]
"""For each sentence of an answer. It has None if it claims nothing."""


def verdict_of(assessment: Assessment | None, calibration: Calibration) -> tuple[str, float | None]:
    """Gives a sentence's verdict, and its probability of being supported. No calibration can override a veto."""
    if assessment is None:
        return NO_CLAIM, None
    probability = calibration.probability(assessment.features)
    if assessment.veto:
        return CONTRADICTED if assessment.is_contradicted else UNSUPPORTED, VETO_FACTOR * probability
    return SUPPORTED if probability >= calibration.threshold else UNSUPPORTED, probability


class Checker(Wrapper):
    """As a scorer, it gives an answer its weakest claim's probability, with the threshold moved to one half.

    An answer with no claims is not entailed.
    """

    def __init__(
        self, inner: Scorer, calibration: Calibration | None = None, languages: Collection[str] = ("en",)
    ) -> None:
        super().__init__(inner)
        self.evidence, self.calibration = "check", calibration or calibration_of(inner.origin)
        self.too_long: set[TextPair] = set()
        self._cached, self._languages = CachedScorer(inner), languages

    def around(self, inner: Scorer) -> Scorer:
        return Checker(inner, self.calibration, self._languages)

    def digest(self) -> str | None:
        return (digest := self.inner.digest()) and model_digest([digest, self.calibration.model_dump()], {})

    def read(self, pairs: Sequence[TextPair], questions: Sequence[str] = ()) -> Iterator[Assessments | str]:
        """Assesses each (contexts, answer), or else says why it cannot be checked. `questions` are the users'."""
        rows = zip(pairs, questions or [""] * len(pairs), strict=True)
        while block := list(islice(rows, BLOCK)):
            claims = [claims_to_check(*row) for row in block]
            checkable = [claim for of_row in claims if not isinstance(of_row, Unchecked) for claim in of_row]
            results = iter(assess(checkable, self._cached, self.calibration, self._languages))
            for (pair, question), of_row in zip(block, claims, strict=True):
                of_answer = [of_row] if isinstance(of_row, Unchecked) else list(islice(results, len(of_row)))
                if failure := next((result for result in of_answer if isinstance(result, Unchecked)), None):
                    self.too_long.update([pair] * failure.is_too_long)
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
    """Each distinct claim of each answer, with all its contexts as the premise.

    It is labelled where its log settles it: by spans, or as a claim of a supported answer, or as the only claim.

    >>> log = LoggedAnswer(contexts=["Tolls ended."], answer="Sure! Tolls rose [1].", spans=[(12, 16)])
    >>> list(claims_of([log]))
    [Pair(premise='Tolls ended.', hypothesis='Tolls rose.', label='not_entailment')]
    """
    for log in (log for log in logs if not log.error):
        # An antecedent is left out, since it is a claim of its own with a label of its own.
        said = [statement for statement in statements(log.answer, log.question) if statement.sentence]
        premise = log.texts[0]
        spans = {str(s.claim if s.background.endswith("?") else s.sentence): s.span for s in said}
        for claim, span in spans.items():
            supported = log.supports(span) if log.spans is not None or len(spans) > 1 else log.supported
            yield Pair(premise, claim, None if supported is None else "entailment" if supported else NOT_ENTAILMENT)


def shown(pair: TextPair) -> TextPair:
    """The evidence and the claim that a checker usually puts to its model first, for (contexts, sentence).

    >>> shown(("Rain fell all week. Tolls ended.", "**Tolls ended** [1]."))
    ('Rain fell all week. Tolls ended.', 'Tolls ended.')
    """
    return first_query(pair, "check", "select")


def shown_questions(pair: TextPair, context_words: int) -> list[Question]:
    """Each claim of (contexts, answer) as a checker first asks it. An answer that claims nothing is taken whole."""
    questions = [question.as_first_asked(context_words) for question in questions_about(pair, "check")]
    return questions or questions_about(pair, "select")


class AsShown(Wrapper):
    """The model's own prediction for an answer's least supported claim. Training changes this part of a checker."""

    def __init__(self, inner: Scorer) -> None:
        super().__init__(inner)
        self.evidence, self._asker = "check", CachedScorer(inner)

    def around(self, inner: Scorer) -> Scorer:
        return AsShown(inner)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        predictions, entailment = np.zeros((len(pairs), len(self.labels))), self.labels.index("entailment")
        context_words = calibration_of(self.origin).context_words
        for start in range(0, len(pairs), BLOCK):
            questions = [shown_questions(pair, context_words) for pair in pairs[start : start + BLOCK]]
            by_question = iter(put(list(chain(*questions)), self._asker))
            for row, of_pair in enumerate(questions, start):
                best = [parts[parts[:, entailment].argmax()] for parts in islice(by_question, len(of_pair))]
                predictions[row] = min(best, key=lambda probabilities: probabilities[entailment], default=0)
        return predictions
