"""Scores each claim of a generated answer with a model, and compares the claim's text with its evidence."""

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import compress
from typing import NamedTuple

from scipy.special import expit

from nli_jax.evidence.calibration import Calibration
from nli_jax.evidence.features import ClaimFeatures, features_of, log_odds, missing_literals, unmatched_quantities
from nli_jax.evidence.features_version_1 import features_of_version_1
from nli_jax.evidence.questions import Question, score_questions
from nli_jax.evidence.statements import Statement
from nli_jax.scoring.scorer import Scorer, answered
from nli_jax.text.encoding import TextPair
from nli_jax.text.languages import unreadable_language
from nli_jax.text.sentence import Span
from nli_jax.text.transforms.negation import negate

CONFIDENT_PROBABILITY = 0.95
"""If the closest evidence in long contexts entails a claim with this probability, no wider evidence is tried."""
_WORDS_SEARCHED = 1000
"""A claim's numbers and dates are looked for in this many words of the contexts, those most like the claim."""


class ClaimToCheck(NamedTuple):
    """A claim of an answer, with its closest evidence and the question that the user asked."""

    statement: Statement
    closest: Question
    """The claim with the few sentences that share most with it."""
    user_question: str


class Assessment(NamedTuple):
    """The features and the evidence of one claim, before a calibration turns them into a probability."""

    features: ClaimFeatures
    evidence: Sequence[Span]
    """The closest sentences of the contexts."""
    shown: Sequence[Span]
    """Every span of the contexts that the model read."""
    unaligned: Sequence[str]
    is_contradicted: bool
    veto: str | None
    """Why the claim cannot pass, whatever the weights are."""


class Unchecked(NamedTuple):
    """Takes the place of an `Assessment` when a claim cannot be checked, and says why."""

    reason: str
    is_too_long: bool = False


class _Prediction(NamedTuple):
    query: TextPair
    spans: Sequence[Span]
    probabilities: dict[str, float]

    @property
    def label(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)


def assess(
    claims: Sequence[ClaimToCheck], model: Scorer, calibration: Calibration, languages: Collection[str]
) -> list[Assessment | Unchecked]:
    """Scores claims with the model in a few large batches, and computes their features.

    Contexts of up to `calibration.context_words` words are shown whole. Of longer ones, the model first sees the
    closest evidence. Unless it is then confident, it also sees that many words, and the two log odds are averaged.

    Args:
        claims: the claims of any number of answers.
        model: a scorer that caches its predictions.
        calibration: says how much to show the model, and which features are needed.
        languages: the languages that the model can read.

    Returns:
        For each claim, its assessment or the reason why it has none.
    """
    language_errors = [_language_error(claim, languages) for claim in claims]
    readable = [claim for claim, error in zip(claims, language_errors, strict=True) if not error]
    context_words = calibration.context_words
    first = [claim.closest.as_first_asked(context_words) for claim in readable]
    predictions = [[prediction] for prediction in _predict(first, model)]
    is_unsure = [
        isinstance(prediction, _Prediction)
        and 0 < context_words < claim.closest.passage.word_count
        and prediction.probabilities["entailment"] < CONFIDENT_PROBABILITY
        for claim, (prediction,) in zip(readable, predictions, strict=True)
    ]
    wider = _predict([claim.closest.widened(context_words) for claim in compress(readable, is_unsure)], model)
    for of_claim, prediction in zip(compress(predictions, is_unsure), wider, strict=True):
        of_claim.append(prediction)
    denials = [_denial(claim, of_claim) for claim, of_claim in zip(readable, predictions, strict=True)]
    denial_queries = [denial for denial in denials if denial]
    entailed = set(compress(denial_queries, model(denial_queries)[:, model.labels.index("entailment")] > 0.5))
    assessments = (
        _assessment(claim, of_claim, denial in entailed, calibration)
        for claim, of_claim, denial in zip(readable, predictions, denials, strict=True)
    )
    return [error or next(assessments) for error in language_errors]


def _language_error(claim: ClaimToCheck, languages: Collection[str]) -> Unchecked | None:
    passage, statement = claim.closest.passage, claim.statement
    prose = reduce(lambda text, literal: text.replace(literal, ""), statement.literals, statement.sentence or "")
    texts = {"the answer": prose, "the evidence": passage.around(claim.closest.best.indices[-1])}
    if statement.is_code:
        return None
    for role, text in texts.items():
        if language := unreadable_language(text, languages):
            advice = f'If the model reads it, pass `languages="{",".join([*languages, language])}"`'
            return Unchecked(f"{role} seems to be in another language ({language}): {text[:60]!r}. {advice}")
    return None


def _predict(questions: Sequence[Question], model: Scorer) -> list[_Prediction | Unchecked]:
    """Scores the claims. Where the evidence had to be halved to fit, the part with the most support counts."""
    predictions: list[_Prediction | Unchecked] = []
    for question, by_part in zip(questions, score_questions(questions, model), strict=True):
        if answered(by_part).all():
            best = by_part[:, model.labels.index("entailment")].argmax()
            probabilities = dict(zip(model.labels, by_part[best].tolist(), strict=True))
            predictions.append(_Prediction(question.queries[best], question.selections[best].spans, probabilities))
        else:
            fault = "cannot read all of this beside its evidence" if question.overflows else "gave no answer about"
            predictions.append(Unchecked(f"the model {fault}: {question.sentence[:60]!r}", question.overflows))
    return predictions


def _denial(claim: ClaimToCheck, predictions: Sequence[_Prediction | Unchecked]) -> TextPair | None:
    """Returns the evidence with the negated claim, if that query is needed to detect a contradiction.

    A model with only two labels cannot predict contradiction. It is taken to find a claim contradicted if it rejects
    the claim and accepts its negation.
    """
    if any(
        isinstance(p, Unchecked) or p.label == "entailment" or "contradiction" in p.probabilities for p in predictions
    ):
        return None
    evidence, hypothesis = claim.closest.queries[0]
    return next(((evidence, negation) for negation in negate(hypothesis)), None)


def _assessment(
    claim: ClaimToCheck, results: Sequence[_Prediction | Unchecked], is_denied: bool, calibration: Calibration
) -> Assessment | Unchecked:
    predictions = [result for result in results if isinstance(result, _Prediction)]
    if len(predictions) < len(results):
        return next(result for result in results if isinstance(result, Unchecked))
    (statement, closest, user_question), sentence = claim, claim.statement.sentence or ""
    shown = sorted({span for prediction in predictions for span in prediction.spans})
    evidence = sorted(span for selection in closest.selections for span in selection.spans)
    passage, nearby = closest.passage, closest.passage.widest(closest.claim, _WORDS_SEARCHED).spans
    searched = passage.read(passage.without_other_records(nearby, closest.claim))
    missing, conflicting = unmatched_quantities(sentence, searched, user_question)
    absent = missing_literals(statement.literals, passage.verbatim)
    if calibration.version == 1:
        features = features_of_version_1(closest, predictions[0].query[0], predictions[0].probabilities)
    else:
        mean = sum(log_odds(prediction.probabilities["entailment"]) for prediction in predictions) / len(predictions)
        is_copied_code = statement.is_code and sentence in statement.literals and not absent
        entailment = 1.0 if is_copied_code else float(expit(mean))
        features = features_of(sentence, passage, user_question, len(missing), entailment)
    is_contradicted = is_denied or any(prediction.label == "contradiction" for prediction in predictions)
    veto = None
    if is_contradicted:
        veto = "The model finds it contradicted."
    elif conflicting:
        veto = f"The contexts have {conflicting[0]} only with another sign or unit."
    elif absent:
        veto = f"The contexts do not have {absent[0][:200]}"
    return Assessment(features, evidence, shown, closest.unaligned(evidence), is_contradicted, veto)
