"""The precision `auto`: the fastest that this device has and this model bears, with close calls settled in float32."""

import dataclasses
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Float

from nli_jax.data.sources import MODEL_LABELLED, read_pairs
from nli_jax.models.model import Model
from nli_jax.runtime.precision import AUTO, FLOAT32, faster_here
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import Probabilities, Scorer, Wrapper
from nli_jax.text.encoding import TextPair

_TRIAL_PAIRS = 24
_MARGIN_PER_ERROR = 3.0
_WIDEST_MARGIN = 0.75
"""In log odds. Beyond it, so many pairs would be scored twice that the next precision is faster."""
_choices = WeakKeyDictionary[Model, tuple[str, float]]()
"""Each loaded model's precision and margin, so that a service tries them once."""


def local_scorer(model: Model) -> Scorer:
    """At the precision that was asked for. If none was, in float32, but `quick` for a search."""
    if model.precision == AUTO:
        precision, margin = _choice(model)
        scorer = ModelScorer(model, precision=precision)
        return scorer if precision == FLOAT32 else CloseCalls(scorer, margin)
    return ModelScorer(model) if model.precision else _UnlessSearching(model)


def scoring_precision(model: Model) -> str:
    """The precision of the model's products where no gradient is needed."""
    return _choice(model)[0] if model.precision == AUTO else model.precision or FLOAT32


def _choice(model: Model) -> tuple[str, float]:
    if model not in _choices:
        _choices[model] = _fastest(model)
    return _choices[model]


class _UnlessSearching(ModelScorer):
    def quick(self) -> Scorer:
        return local_scorer(dataclasses.replace(self.model, precision=AUTO)).quick()


class CloseCalls(Wrapper):
    """Asks the exact model again wherever the two likeliest labels are within `margin` of each other, in log odds."""

    def __init__(self, inner: Scorer, margin: float) -> None:
        super().__init__(inner)
        self._margin = margin

    def around(self, inner: Scorer) -> Scorer:
        return inner

    def quick(self) -> Scorer:
        """A search heads for close calls, and confirms its finds anyway."""
        return self.inner

    def warm_up(self) -> None:
        self.inner.warm_up()
        self.inner.exact().warm_up()

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        probabilities = self.inner(pairs)
        close = np.flatnonzero(_leads(probabilities, probabilities) < self._margin)
        probabilities[close] = self.inner.exact()([pairs[row] for row in close])
        return probabilities


def _fastest(model: Model) -> tuple[str, float]:
    """The trial is on the same built-in pairs every time, so no answer depends on which other pairs are asked."""
    if not (model.gains and faster_here()):
        return FLOAT32, 0.0
    trial = [pair.texts for pair in read_pairs(MODEL_LABELLED, limit=_TRIAL_PAIRS)]
    right = ModelScorer(model, precision=FLOAT32)(trial)
    for precision in faster_here():
        errors = _leads(ModelScorer(model, precision=precision)(trial), right) - _leads(right, right)
        margin = _MARGIN_PER_ERROR * float(np.sqrt(np.mean(errors**2)))
        if margin <= _WIDEST_MARGIN:
            return precision, margin
    return FLOAT32, 0.0


def _leads(probabilities: Probabilities, ranking: Probabilities) -> Float[np.ndarray, " pairs"]:
    """The log odds of the label that `ranking` puts first against the one that it puts second."""
    second, first = np.take_along_axis(probabilities, ranking.argsort(axis=1)[:, -2:], axis=1).clip(min=1e-30).T
    return np.log(first / second)
