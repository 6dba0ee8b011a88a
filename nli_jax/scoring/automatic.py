"""The precision `auto`, which is the fastest that suits this device and this model.

Low precision can flip a near tie between two labels, so those pairs are scored again in float32.
"""

import dataclasses
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Float

from nli_jax.data.sources import MODEL_LABELLED, read_pairs
from nli_jax.models.model import Model
from nli_jax.runtime import devices
from nli_jax.runtime.precision import AUTO, FLOAT32, INT8, faster_here
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import Probabilities, Scorer, Wrapper
from nli_jax.text.encoding import TextPair

_TRIAL_PAIRS = 24
"""How many built-in pairs measure the rounding error of a precision."""
_MARGIN_PER_ERROR = 3.0
"""A prediction is a near tie if its log odds are within this many root-mean-square errors of zero."""
_WIDEST_MARGIN = 0.75
"""A precision is rejected if it needs a wider margin, in log odds, as too many pairs would be scored twice."""
_choices = WeakKeyDictionary[Model, tuple[str, float]]()
"""The precision and the margin chosen for each loaded model, so that the trial runs only once."""


def local_scorer(model: Model) -> Scorer:
    """Makes the scorer of a model at its precision. With none set, it is float32, and its `quick` is `auto`."""
    if model.precision == AUTO:
        precision, margin = _precision_and_margin(model)
        scorer = ModelScorer(model, precision=precision)
        return scorer if precision == FLOAT32 else NearTieRescorer(scorer, margin)
    return ModelScorer(model) if model.precision else _DefaultPrecisionScorer(model)


def scoring_precision(model: Model) -> str:
    """Returns the precision of the model's matrix products where no gradient is needed."""
    return _precision_and_margin(model)[0] if model.precision == AUTO else model.precision or FLOAT32


def _precision_and_margin(model: Model) -> tuple[str, float]:
    if model not in _choices:
        _choices[model] = _fastest(model)
    return _choices[model]


class _DefaultPrecisionScorer(ModelScorer):
    """A float32 scorer that lets a search rank its candidates at a faster precision."""

    def quick(self) -> Scorer:
        return local_scorer(dataclasses.replace(self.model, precision=AUTO)).quick()


class NearTieRescorer(Wrapper):
    """Scores a pair again in float32 if its two likeliest labels are within `margin` in log odds."""

    def __init__(self, inner: Scorer, margin: float) -> None:
        super().__init__(inner)
        self._margin = margin

    def around(self, inner: Scorer) -> Scorer:
        return inner

    def quick(self) -> Scorer:
        """Returns the scorer without rescoring. A search meets many near ties, and confirms its results anyway."""
        return self.inner

    def warm_up(self) -> None:
        self.inner.warm_up()
        self.inner.exact().warm_up()

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        probabilities = self.inner(pairs)
        close = np.flatnonzero(_top_two_log_odds(probabilities, probabilities) < self._margin)
        probabilities[close] = self.inner.exact()([pairs[row] for row in close])
        return probabilities


def _fastest(model: Model) -> tuple[str, float]:
    """Returns the fastest precision whose rounding error is small enough, and the margin that it needs.

    The trial always uses the same built-in pairs, so that no prediction depends on which other pairs are scored.
    """
    if not (model.is_large and faster_here()):
        return FLOAT32, 0.0
    trial = [pair.texts for pair in read_pairs(MODEL_LABELLED, limit=_TRIAL_PAIRS)]
    exact = ModelScorer(model, precision=FLOAT32)(trial)
    for precision in faster_here():
        if precision == INT8 and devices.is_sharded(model.params):
            continue
        errors = _top_two_log_odds(ModelScorer(model, precision=precision)(trial), exact) - _top_two_log_odds(
            exact, exact
        )
        margin = _MARGIN_PER_ERROR * float(np.sqrt(np.mean(errors**2)))
        if margin <= _WIDEST_MARGIN:
            return precision, margin
    return FLOAT32, 0.0


def _top_two_log_odds(probabilities: Probabilities, ranking: Probabilities) -> Float[np.ndarray, " pairs"]:
    """Returns the log odds between the two labels that `ranking` puts first and second."""
    second, first = np.take_along_axis(probabilities, ranking.argsort(axis=1)[:, -2:], axis=1).clip(min=1e-30).T
    return np.log(first / second)
