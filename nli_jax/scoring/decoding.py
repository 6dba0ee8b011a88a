"""Consistent decoding: labelling a pair and its reverse together, for a model that cannot be retrained."""

from functools import partial
from itertools import compress, product

import numpy as np

from nli_jax.errors import InputError
from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.plugins import Transforms
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.callables import AnyModel, wrapped
from nli_jax.scoring.scorer import CachedScorer, Probabilities, Scorer, Wrapper, answered, without_reverses
from nli_jax.text.encoding import TextPair, numbered

_SMALLEST = 1e-30
_TIE_BREAK = 1 + 1e-6
_CLEARLY_LONGER = 1.3
"""In characters."""


def consistent(
    model: AnyModel, *, rules: Rules = None, transforms: Transforms = None, method: str = "longer"
) -> AnyModel:
    """A model for `score`, `audit` and `attack` that gives a pair and its reverse labels that are allowed together.

    Of `rules`, it obeys those that relate a pair to its reverse (by default R2 to R4). It obeys none that has a
    transformation, and takes `transforms` only to read them.

    Args:
        method: "longer" lets the direction with the clearly longer premise decide alone, so that most natural pairs
            take one query. "joint" asks `model` both ways, and takes the likeliest two labels.

    >>> from nli_jax import score
    >>> def model(pairs):  # it sees a contradiction only in a hypothesis with "not"
    ...     sure, unsure = {"ent": 0.1, "neu": 0.1, "con": 0.8}, {"ent": 0.3, "neu": 0.4, "con": 0.3}
    ...     return [sure if "not" in hypothesis else unsure for _, hypothesis in pairs]
    >>> (row,) = score(consistent(model), [("It is not dry.", "It is so dry.")])
    >>> row["contradiction"] > 0.5
    True
    """
    if method not in DECODERS:
        raise InputError(f"the methods are {' and '.join(DECODERS)}, not {method!r}")
    decode = partial(DECODERS[method], rules=load_rules(rules, transforms))
    return wrapped(model, decode)


def decodable(rules: RuleSet, labels: tuple[str, ...]) -> RuleSet:
    """The rules that speak only of a pair and its reverse."""
    between_two = (rule for rule in rules.plain if rule.arity == 2 and all(i != j for i, j in rule.pairs))
    return RuleSet(tuple(between_two)).within(labels)


class ConsistentScorer(Wrapper):
    """A label's score is that of the best allowed joint labelling that has it, normalised. The argmax is the best.

    A pair is unanswered if either direction is.
    """

    METHOD = "joint"

    def __init__(self, inner: Scorer, rules: RuleSet) -> None:
        super().__init__(inner if isinstance(inner, CachedScorer) else CachedScorer(inner))
        self._rules, self.origin = rules, {**inner.origin, "consistent": True, "decoding": self.METHOD}
        if not (obeyed := decodable(rules, self.labels)):
            raise InputError("consistent decoding needs a rule between a pair and its reverse that fits this model")
        plan, count = compile_rules(obeyed, self.labels), len(self.labels)
        labellings = np.array(list(product(range(count), repeat=2)))
        is_reverse = ground_sets(plan, [("a", "b"), ("b", "a")]).pairs[..., 0]  # "a" is text 0, and "b" text 1
        _, violated = plan.verdicts(labellings[:, is_reverse])
        self._allowed = ~violated.any(axis=(1, 2)).reshape(count, count)
        if not self._allowed.diagonal().any():
            raise InputError("no model can satisfy these rules; `nli-jax rules` explains them")

    def around(self, inner: Scorer) -> Scorer:
        return type(self)(inner, self._rules)

    def undecoded(self) -> Scorer:
        return self.inner

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        rows, row, direction = without_reverses(*numbered(pairs))
        both = self.inner([pair[::way] for pair in rows for way in (1, -1)])  # type: ignore[misc]
        forward, backward = both.astype(float).clip(min=_SMALLEST).reshape(len(rows), 2, -1).swapaxes(0, 1)
        joint = forward[:, :, None] * backward[:, None, :] * self._allowed
        same = np.array([premise == hypothesis for premise, hypothesis in rows])
        joint[same] = np.sqrt(joint[same]) * np.eye(len(self.labels))
        flat = joint.reshape(len(rows), -1)
        flat[np.arange(len(rows)), flat.argmax(axis=1)] *= _TIE_BREAK  # so that both directions pick the same one
        best = np.stack([joint.max(axis=2), joint.max(axis=1)], axis=1)
        known = answered(both[0::2]) & answered(both[1::2])
        return (known[:, None, None] * best / best.sum(axis=2, keepdims=True))[row, direction]


class LongerDecides(ConsistentScorer):
    """Models are trained on premises that say more than their hypotheses, so that direction's label stands.

    Its reverse takes the likeliest label that is allowed with it. Texts of like length are decoded jointly.
    """

    METHOD = "longer"

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        premises, hypotheses = np.array([list(map(len, pair)) for pair in pairs]).T
        leads, follows = premises > _CLEARLY_LONGER * hypotheses, hypotheses > _CLEARLY_LONGER * premises
        leading, following, even = (list(compress(pairs, kind)) for kind in (leads, follows, ~(leads | follows)))
        asked = self.inner([*leading, *following, *(pair[::-1] for pair in following)])
        own, theirs = np.split(asked, [len(leading) + len(following)])

        usable = self._allowed.any(axis=1)
        beside_theirs = self._allowed[(theirs * usable).argmax(axis=1)] & answered(theirs)[:, None]
        allowed = np.concatenate([np.tile(usable, (len(leading), 1)), beside_theirs]) & answered(own)[:, None]
        kept = own.astype(float).clip(min=_SMALLEST) * allowed
        decoded = np.zeros((len(pairs), len(self.labels)))
        decoded[[*np.flatnonzero(leads), *np.flatnonzero(follows)]] = kept / kept.sum(axis=1, keepdims=True).clip(
            min=_SMALLEST
        )
        if even:
            decoded[~(leads | follows)] = super().score_distinct(even)
        return decoded


DECODERS = {decoder.METHOD: decoder for decoder in (LongerDecides, ConsistentScorer)}
