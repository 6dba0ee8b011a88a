"""Substitution sets as arrays that a gradient can flow through."""

from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import buckets
from nli_jax.runtime.precision import FLOAT32, computing_in
from nli_jax.text.encoding import Batch

Positions = tuple[int, int]
_STAND_IN = "."
"""For a text that a transformation did not give. Shapes are fixed, so it is run, and its rules are masked."""


class SetLayout:
    """Runs `model` on the given `pairs` of positions in each set: each once, and with its reverse if that is free."""

    def __init__(self, model: Model, pairs: Iterable[Positions]) -> None:
        self._model = model
        self._runs: list[Positions] = []
        self.outputs: list[Positions] = []
        for pair in pairs:
            if pair not in self.outputs:
                self._runs.append(pair)
                self.outputs += [pair, (pair[1], pair[0])] if model.apply_both else [pair]

    def index(self, pairs: Iterable[Positions]) -> Int[np.ndarray, " pairs"]:
        """Where those pairs are in the result of `log_probabilities`."""
        return np.array([self.outputs.index(pair) for pair in pairs])

    def encode(self, sets: Sequence[Sequence[str | None]], same_width: bool = False) -> Batch:
        """Arrays of the shape (sets, runs, tokens)."""
        pairs = [(texts[i] or _STAND_IN, texts[j] or _STAND_IN) for texts in sets for i, j in self._runs]
        batch = buckets.take(self._model.encode(pairs), same_width=same_width)
        return {name: ids.reshape(len(sets), len(self._runs), -1) for name, ids in batch.items()}

    def log_probabilities(
        self, params: Params, runs: dict[str, Int[Array, "runs _tokens"]], key: PRNGKeyArray | None
    ) -> Float[Array, "outputs labels"]:
        """For one set. Its pairs share the dropout key, so that a rule compares the answers of one thinned network."""
        apply = computing_in(self._model.apply_both or self._model.apply, self._model.precision or FLOAT32)
        logits = jax.vmap(apply, (None, 0, None))(params, runs, key)
        return jax.nn.log_softmax(logits.reshape(len(self.outputs), -1))
