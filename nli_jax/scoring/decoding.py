"""Consistent decoding: labelling a pair and its reverse together, for a model that cannot be retrained."""

from functools import partial
from itertools import compress

import numpy as np
from jaxtyping import Float

from nli_jax.errors import InputError
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plugins import Transforms
from nli_jax.logic.reversal import allowed_with_reverse, decodable
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.callables import AnyModel, wrapped
from nli_jax.scoring.scorer import CachedScorer, Probabilities, Scorer, Wrapper, answered, without_reverses
from nli_jax.text.encoding import TextPair, numbered
from nli_jax.text.labels import FIRST, SECOND, TIE, check_agreement

_SMALLEST = 1e-30
_TIE_BREAK = 1 + 1e-6
"""The best joint labelling is multiplied by this, so that both directions resolve a tie in the same way."""
_CLEARLY_LONGER = 1.3
"""One text is clearly longer than another if it has this many times as many characters."""


def consistent(
    model: AnyModel, *, rules: Rules = None, transforms: Transforms = None, method: str | None = None
) -> AnyModel:
    """Wraps a model so that it gives a pair and its reverse only labels that the rules allow together.

    Args:
        model: a model from `load` or `wrap`, or a function of pairs.
        rules: of these, the wrapper obeys those that relate a pair to its reverse, which by default are R2 to R4. It
            obeys no rule that has a transformation.
        transforms: your own transformations. They are needed only to read the rules.
        method: with "longer", the direction with the clearly longer premise decides alone, so that most natural pairs
            take one query. With "joint", the model scores both directions, and the likeliest two labels are taken.
            The default is "longer" for NLI, and "joint" for rules that declare other labels.

    Returns:
        A model for `score`, `audit` and `attack`.

    >>> from nli_jax import score
    >>> def model(pairs):  # it sees a contradiction only in a hypothesis with "not"
    ...     sure, unsure = {"ent": 0.1, "neu": 0.1, "con": 0.8}, {"ent": 0.3, "neu": 0.4, "con": 0.3}
    ...     return [sure if "not" in hypothesis else unsure for _, hypothesis in pairs]
    >>> (row,) = score(consistent(model), [("It is not dry.", "It is so dry.")])
    >>> row["contradiction"] > 0.5
    True
    """
    rule_set = load_rules(rules, transforms)
    method = ("longer" if rule_set.label_set.is_nli else "joint") if method is None else method
    if method not in DECODERS:
        raise InputError(f"the methods are {' and '.join(DECODERS)}, not {method!r}")
    return wrapped(model, partial(DECODERS[method], rules=rule_set))


class ConsistentScorer(Wrapper):
    """Decodes a pair and its reverse jointly.

    A label's score is the probability of the best allowed joint labelling that contains it, normalised over the labels.
    The argmax of the two directions is thus the best joint labelling. If either direction has no prediction, neither
    has. If a preference judge is exactly as sure of each text, as when it always picks one position, they tie.
    """

    METHOD = "joint"

    def __init__(self, inner: Scorer, rules: RuleSet) -> None:
        super().__init__(inner if isinstance(inner, CachedScorer) else CachedScorer(inner))
        self._rules, self.origin = rules, {**inner.origin, "consistent": True, "decoding": self.METHOD}
        check_agreement(rules.label_set, (), self.labels)
        if not decodable(rules, self.labels):
            raise InputError("consistent decoding needs a rule between a pair and its reverse that fits this model")
        self._allowed = allowed_with_reverse(rules, self.labels)
        # An NLI model must also label a sentence with itself. A forced choice between two texts never has to.
        if not (self._allowed.diagonal() if rules.label_set.is_nli else self._allowed).any():
            raise InputError("no model can satisfy these rules; `nli-jax rules` explains them")

    def around(self, inner: Scorer) -> Scorer:
        return type(self)(inner, self._rules)

    def undecoded(self) -> Scorer:
        return self.inner

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        rows, row, direction = without_reverses(*numbered(pairs))
        both = self.inner([ordered for first, second in rows for ordered in ((first, second), (second, first))])
        forward, backward = both.astype(float).clip(min=_SMALLEST).reshape(len(rows), 2, -1).swapaxes(0, 1)
        joint = forward[:, :, None] * backward[:, None, :] * self._allowed
        same = np.array([premise == hypothesis for premise, hypothesis in rows])
        if self._allowed.diagonal().any():
            joint[same] = np.sqrt(joint[same]) * np.eye(len(self.labels))
        if self._rules.label_set.is_preference and TIE in self.labels:
            self._prefer_tie_where_undecided(joint)
        flat = joint.reshape(len(rows), -1)
        flat[np.arange(len(rows)), flat.argmax(axis=1)] *= _TIE_BREAK  # so that both directions pick the same one
        best = np.stack([joint.max(axis=2), joint.max(axis=1)], axis=1)
        known = answered(both[0::2]) & answered(both[1::2])
        return (known[:, None, None] * best / best.sum(axis=2, keepdims=True))[row, direction]

    def _prefer_tie_where_undecided(self, joint: Float[np.ndarray, "pairs labels labels"]) -> None:
        """Raises the score of a tie just above those of the two wins, where these are equal and the highest."""
        first, second, tie = map(self.labels.index, (FIRST, SECOND, TIE))
        wins, losses = joint[:, first, second], joint[:, second, first]
        is_undecided = np.isclose(wins, losses, rtol=1e-9, atol=0) & (wins >= joint[:, tie, tie])
        joint[is_undecided, tie, tie] = wins[is_undecided] * _TIE_BREAK * self._allowed[tie, tie]


class LongerDecides(ConsistentScorer):
    """Trusts the direction with the longer premise, since models are trained mostly on such pairs.

    The reverse takes its likeliest label among those allowed with that one. Texts of similar length are decoded
    jointly.
    """

    METHOD = "longer"

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        premise_lengths, hypothesis_lengths = np.array([list(map(len, pair)) for pair in pairs]).T
        leads = premise_lengths > _CLEARLY_LONGER * hypothesis_lengths
        follows = hypothesis_lengths > _CLEARLY_LONGER * premise_lengths
        is_even = ~(leads | follows)
        leading, following = list(compress(pairs, leads)), list(compress(pairs, follows))
        scored = self.inner([*leading, *following, *(pair[::-1] for pair in following)])
        forward, of_reverses = np.split(scored, [len(leading) + len(following)])

        is_possible = self._allowed.any(axis=1)  # [labels]
        deciding_labels = (of_reverses * is_possible).argmax(axis=1)
        allowed_for_following = self._allowed[deciding_labels] & answered(of_reverses)[:, None]
        allowed = np.concatenate([np.tile(is_possible, (len(leading), 1)), allowed_for_following])
        masked = forward.astype(float).clip(min=_SMALLEST) * (allowed & answered(forward)[:, None])

        decoded = np.zeros((len(pairs), len(self.labels)))
        rows = [*np.flatnonzero(leads), *np.flatnonzero(follows)]
        decoded[rows] = masked / masked.sum(axis=1, keepdims=True).clip(min=_SMALLEST)
        if is_even.any():
            decoded[is_even] = super().score_distinct(list(compress(pairs, is_even)))
        return decoded


DECODERS = {decoder.METHOD: decoder for decoder in (LongerDecides, ConsistentScorer)}
