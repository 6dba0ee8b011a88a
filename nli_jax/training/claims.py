"""Logs of generated answers as data for a repair: their claims, with the rarer label made as common as the other."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from random import Random

from nli_jax.data.logs import Log
from nli_jax.data.pairs import Pair
from nli_jax.errors import InputError
from nli_jax.evidence.calibration import Calibration, Example
from nli_jax.evidence.checker import Checker, claims_of
from nli_jax.scoring.scorer import Scorer
from nli_jax.training.data import Data, apart

log = logging.getLogger(__name__)

LEAST_OF_A_LABEL = 4
"""In training and in dev, for labels to lead. Otherwise the original's answers and the rules do."""
_MOST_REPEATS = 3


@dataclass(frozen=True)
class Claims(Data):
    stands_for: dict[str | None, float] = field(default_factory=dict)
    """How many held-out claims each of `dev` stands for, by its label. Empty if labels do not lead."""

    def calibrated(self, model: Scorer, start: Calibration) -> Calibration:
        """The checker's weights for that model, fitted on dev, since it is too sure of what it was trained on."""
        checker = Checker(model, start)
        examples = [
            Example([reading.signals], pair.label == "entailment", self.stands_for[pair.label])
            for pair, own in zip(self.dev, checker.read([pair.texts for pair in self.dev]), strict=True)
            for _, reading in ([] if isinstance(own, str) else own[:1])
            if reading
        ]
        fitted = {"data": "the dev claims of a repair", "sentences": len(examples)}
        return start.refitted(examples).model_copy(update={"fitted": fitted})


def read_claims(train: Sequence[Log], dev: Sequence[Log] | None, test: Sequence[Log], most_dev: int) -> Claims:
    """Without `dev`, the claims about a fifth of the contexts are held out."""
    if errors := [each.error for each in chain(train, dev or (), test) if each.error]:
        log.warning("%d answers cannot be checked, and are left out. The first: %s", len(errors), errors[0])
    claims = [*claims_of(train)]
    held, claims = apart(claims, len(claims) // 5) if dev is None and claims else ([*claims_of(dev or ())], claims)
    if not (claims and held):
        raise InputError("a repair needs claims to train on, and others to choose on: five or more, or `dev`")
    (common, rare), (held_common, held_rare) = _by_label(claims), _by_label(held)
    if min(len(rare), len(held_rare)) < LEAST_OF_A_LABEL:
        log.info("too few claims are marked as unsupported or as supported, so the rules lead")
        return Claims(claims, Random(0).sample(held, min(len(held), most_dev)), [*claims_of(test)])
    chosen = held_rare[: most_dev // 2]
    chosen += held_common[: most_dev - len(chosen)]
    counts, taken = (Counter(pair.label for pair in pairs) for pairs in (held, chosen))
    rare = (rare * _MOST_REPEATS)[: len(common)]
    balanced = [*rare, *common[: len(rare)], *(pair for pair in claims if not pair.label)]
    return Claims(balanced, chosen, [*claims_of(test)], [], {label: counts[label] / taken[label] for label in taken})


def _by_label(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """The labelled ones, shuffled: those of the commoner label, and the others."""
    shuffled = Random(0).sample([pair for pair in pairs if pair.label], sum(bool(pair.label) for pair in pairs))
    sides = ([pair for pair in shuffled if (pair.label == "entailment") == side] for side in (True, False))
    return sorted(sides, key=len, reverse=True)
