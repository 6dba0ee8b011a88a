"""Any Python function as a scorer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nli_jax.base.progress import progress_bar
from nli_jax.data.predictions import NOT_LABELS, SUM_TOLERANCE
from nli_jax.errors import InputError
from nli_jax.models.model import Model
from nli_jax.scoring.automatic import local_scorer
from nli_jax.scoring.scorer import Probabilities, Scorer
from nli_jax.settings.base import plain
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import in_usual_order, model_labels

CALL_PAIRS = 256
"""The most pairs that a function is given at once."""

Function = Callable[[list[TextPair]], Sequence[Any]]
AnyModel = Model | Scorer | Function


class CallableScorer(Scorer):
    """The answer to the `first` pair shows which labels the function has."""

    def __init__(self, function: Function, first: TextPair) -> None:
        self._function, self.origin = function, {"model": plain(function)}
        self._known = dict(zip([first], self._ask([first]), strict=True))
        self.labels = in_usual_order(self._known[first])

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        answers, new = dict(self._known), [pair for pair in pairs if pair not in self._known]
        with progress_bar("scoring", len(new), " pairs") as bar:
            for block in (new[start : start + CALL_PAIRS] for start in range(0, len(new), CALL_PAIRS)):
                answers |= zip(block, self._ask(block), strict=True)
                bar.update(len(block))
        if odd := next((pair for pair in pairs if len(answers[pair]) != len(self.labels)), None):
            raise InputError(f"the function's labels were {', '.join(self.labels)}, and are others for {odd}")
        return np.array([[answers[pair][label] for label in self.labels] for pair in pairs])

    def _ask(self, pairs: list[TextPair]) -> list[dict[str, float]]:
        answers = list(self._function(pairs))
        if len(answers) != len(pairs):
            raise InputError(f"the function gave {len(answers)} answers to {len(pairs)} pairs; it must give one each")
        return [_by_label(answer, pair) for answer, pair in zip(answers, pairs, strict=True)]


@dataclass(frozen=True)
class _WrappedFunction:
    """A wrapper that waits for a first pair, as a function's labels are not known before. It is a function itself."""

    function: Function
    wrap: Callable[[Scorer], Scorer]
    first_query: Callable[[TextPair], TextPair]

    def scorer(self, first: TextPair) -> Scorer:
        return self.wrap(as_scorer(self.function, self.first_query(first)))

    def __call__(self, pairs: list[TextPair]) -> list[dict[str, Any]]:
        pairs = [(premise, hypothesis) for premise, hypothesis in pairs]
        if not pairs:
            return []
        scorer = self.scorer(pairs[0])
        return list(map(scorer.row, pairs, scorer(pairs)))


def wrapped(
    model: AnyModel, wrap: Callable[[Scorer], Scorer], first_query: Callable[[TextPair], TextPair] = lambda pair: pair
) -> AnyModel:
    """Any model inside a wrapper. `first_query` gives a pair that the wrapper will ask about when it is given one."""
    if isinstance(model, Model | Scorer) or not callable(model):
        return wrap(as_scorer(model))
    return _WrappedFunction(model, wrap, first_query)


def as_scorer(model: AnyModel, first: TextPair | None = None) -> Scorer:
    """`first` is a pair that will be scored anyway, which a function needs."""
    if isinstance(model, Scorer):
        return model
    if isinstance(model, Model):
        return local_scorer(model)
    if not callable(model) or first is None:
        raise InputError(f"expected a model from nli_jax.load, or a function of pairs, not {type(model).__name__}")
    return model.scorer(first) if isinstance(model, _WrappedFunction) else CallableScorer(model, first)


def _by_label(answer: Any, pair: TextPair) -> dict[str, float]:
    try:
        named = answer if isinstance(answer, Mapping) else {item["label"]: item["score"] for item in answer}
        written = {name: float(value) for name, value in named.items() if name not in NOT_LABELS}
    except (TypeError, LookupError, ValueError):
        raise InputError(
            "the function must give each pair a dict of every label's probability by name, or the list that a "
            f"transformers pipeline gives with top_k=None; it gave {' '.join(repr(answer).split())[:80]}"
        ) from None
    values = np.array(list(written.values()))
    labels = model_labels(list(written), "the function's answer")
    if not (values.min() >= 0 and abs(values.sum() - 1) <= SUM_TOLERANCE):
        raise InputError(f"the function gave {written} for {pair}, which are not probabilities that sum to 1")
    return dict(zip(labels, values.tolist(), strict=True))
