"""Turns logs of generated answers into a repair's training data: their claims, with the two labels balanced."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from random import Random

from nli_jax.data.logs import LoggedAnswer
from nli_jax.data.pairs import Pair
from nli_jax.data.sets import SentenceSet
from nli_jax.errors import InputError
from nli_jax.evidence.calibration import Calibration, LabelledClaims
from nli_jax.evidence.checker import Checker, claims_of
from nli_jax.scoring.scorer import Scorer
from nli_jax.settings.repair import DEV_ANSWERS, DEV_CLAIMS
from nli_jax.text.labels import NOT_ENTAILMENT
from nli_jax.training.data import RunData, split_by_premise

log = logging.getLogger(__name__)

MIN_PER_LABEL = 4
"""Training follows the labels only if the training and the dev claims each have this many of both labels. Otherwise it
follows the original model's predictions and the rules."""
_MOST_REPEATS = 3
"""The most times that a claim of the rarer label is repeated to balance the labels."""


@dataclass(frozen=True)
class Claims(RunData):
    stands_for: dict[str | None, float] = field(default_factory=dict)
    """The sampling weight of a dev example, by label. It is empty if training does not follow the labels."""

    def calibrated(self, model: Scorer, start: Calibration) -> Calibration:
        """Refits the checker's calibration for a model on dev, as it is overconfident on its training claims."""
        checker = Checker(model, start)
        examples = [
            LabelledClaims(features, pair.label == "entailment", self.stands_for[pair.label])
            for pair, assessed in zip(self.dev, checker.read([pair.texts for pair in self.dev]), strict=True)
            if not isinstance(assessed, str) and (features := [claim.features for _, claim in assessed if claim])
        ]
        fitted = {"data": "the dev claims of a repair", "sentences": sum(len(example.claims) for example in examples)}
        return start.refitted(examples).model_copy(update={"fitted": fitted})


def read_claims(
    train: Sequence[LoggedAnswer],
    dev: Sequence[LoggedAnswer] | None,
    test: Sequence[LoggedAnswer],
    most_dev: int | None = None,
) -> Claims:
    """Splits logs into training, dev and test claims. Without `dev`, a fifth of the contexts are held out.

    An unsupported answer with no spans says only that one of its claims is unsupported, so it is trained on as a whole.
    Where most unsupported answers are such, the labelled claims are nearly all supported, so whole answers are
    evaluated too.
    """
    if errors := [answer.error for answer in chain(train, dev or (), test) if answer.error]:
        log.warning("%d answers cannot be checked, and are left out. The first: %s", len(errors), errors[0])
    by_answer, claims = _labels_whole_answers(train if dev is None else dev), [*claims_of(train)]
    if dev is not None:
        held = _to_evaluate(dev)
    elif by_answer:
        held = split_by_premise(answers := _to_evaluate(train), len(answers) // 5)[0]
    else:
        held, claims = split_by_premise(claims, len(claims) // 5) if claims else ([], [])
    held_contexts = {pair.premise for pair in held} if dev is None else set()
    claims = [pair for pair in claims if not (by_answer and pair.premise in held_contexts)]
    whole = [Pair(*answer.texts, NOT_ENTAILMENT) for answer in train if _lacks_claim_labels(answer)]
    whole = [pair for pair in whole if pair.premise not in held_contexts]
    if not (claims and held):
        raise InputError("a repair needs claims to train on, and others to choose on: five or more, or `dev`")

    most_dev = most_dev or (DEV_ANSWERS if by_answer else DEV_CLAIMS)
    (common, rare), (held_common, held_rare) = _by_label(claims + whole), _by_label(held)
    if min(len(rare), len(held_rare)) < MIN_PER_LABEL:
        log.info("too few claims are marked as unsupported or as supported, so the rules lead")
        return Claims(claims, Random(0).sample(held, min(len(held), most_dev)), _to_evaluate(test))
    chosen = held_rare[: most_dev // 2]
    chosen += held_common[: most_dev - len(chosen)]
    counts, taken = (Counter(pair.label for pair in pairs) for pairs in (held, chosen))
    rare = (rare * _MOST_REPEATS)[: len(common)]
    balanced, is_whole = [*rare, *common[: len(rare)]], set(map(id, whole))
    return Claims(
        [pair for pair in balanced if id(pair) not in is_whole] + [pair for pair in claims if not pair.label],
        chosen,
        _to_evaluate(test),
        [SentenceSet(pair.texts, pair.label, has_rules=False) for pair in balanced if id(pair) in is_whole],
        {label: counts[label] / taken[label] for label in taken},
    )


def _lacks_claim_labels(answer: LoggedAnswer) -> bool:
    """Tells whether an answer is labelled unsupported, without saying which of its claims is."""
    return answer.supported is False and answer.spans is None and len([*claims_of([answer])]) > 1


def _labels_whole_answers(logs: Sequence[LoggedAnswer]) -> bool:
    return 2 * sum(map(_lacks_claim_labels, logs)) > sum(answer.supported is False for answer in logs)


def _to_evaluate(logs: Sequence[LoggedAnswer]) -> list[Pair]:
    if not _labels_whole_answers(logs):
        return [*claims_of(logs)]
    labels = {True: "entailment", False: NOT_ENTAILMENT, None: None}
    return [Pair(*answer.texts, labels[answer.supported]) for answer in logs if any(claims_of([answer]))]


def _by_label(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Shuffles the labelled pairs, and splits them into those of the more frequent label and the others."""
    shuffled = Random(0).sample([pair for pair in pairs if pair.label], sum(bool(pair.label) for pair in pairs))
    sides = ([pair for pair in shuffled if (pair.label == "entailment") == side] for side in (True, False))
    return sorted(sides, key=len, reverse=True)
