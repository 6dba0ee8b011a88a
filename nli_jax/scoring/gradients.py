"""First-order estimates of what replacing words would do to a model's answer (Ebrahimi et al. 2018)."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from nli_jax.models.model import NUDGE, Model
from nli_jax.runtime import buckets, devices
from nli_jax.text.encoding import PAD, TextPair

_CHUNK = 8


class Slope(NamedTuple):
    """By array of a pair's ids: those ids, and the gradient of a label's margin at each one's vector."""

    ids: dict[str, Int[np.ndarray, " _tokens"]]
    gradients: dict[str, Float[np.ndarray, "_tokens dimensions"]]


class Gradients:
    """A label's margin is its logit less the highest of the others."""

    def __init__(self, model: Model) -> None:
        assert model.word_vectors
        self._model, self._params = model, devices.replicate(model.params)
        self._tables = {name: np.asarray(table) for name, table in model.word_vectors(model.params).items()}

    def __call__(self, pairs: Sequence[TextPair], labels: Sequence[int]) -> list[Slope]:
        if not pairs:
            return []
        encoded, step, slopes = self._model.encode(pairs), _CHUNK * jax.local_device_count(), {}
        order = buckets.by_width(buckets.row_widths(encoded))
        differentiate = devices.map_rows(_differentiated(self._model.apply, self._model.word_vectors))
        for rows in np.pad(order, (0, -len(order) % step), "edge").reshape(-1, step):
            batch = buckets.take(encoded, rows, same_width=True)
            gradients = jax.device_get(differentiate(self._params, devices.split((batch, np.take(labels, rows)))))
            for at, row in enumerate(rows):
                ids = {name: batch[name][at][batch[name][at] != PAD] for name in self._tables}
                slopes[row] = Slope(ids, {name: gradients[name][*divmod(at, _CHUNK), : len(ids[name])] for name in ids})
        return [slopes[row] for row in range(len(pairs))]

    def change(self, slope: Slope, pairs: Sequence[TextPair]) -> Float[np.ndarray, " pairs"]:
        """In the margin, on going to each of `pairs`; NaN for one whose tokens are more or fewer."""
        batch, total = self._model.encode(pairs).batch, np.zeros(len(pairs))
        for name, old in slope.ids.items():
            comparable = (batch[name] != PAD).sum(axis=1) == len(old)
            total[~comparable] = np.nan
            if comparable.any():
                rows, places = np.nonzero((batch[name][:, : len(old)] != old) & comparable[:, None])
                steps = self._tables[name][batch[name][rows, places]] - self._tables[name][old[places]]
                np.add.at(total, rows, np.einsum("nd,nd->n", steps, slope.gradients[name][places]))
        return total


@cache
def _differentiated(apply: Callable[..., Any], word_vectors: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    def gradient(params: Any, row: Any) -> Any:
        example, label = row

        def margin(nudges: dict[str, Any]) -> Any:
            logits = apply(params, example | {name + NUDGE: nudge for name, nudge in nudges.items()}, None)
            return logits[label] - logits.at[label].set(-jnp.inf).max()

        tables = word_vectors(params)
        return jax.grad(margin)({name: jnp.zeros((len(example[name]), tables[name].shape[1])) for name in tables})

    return gradient
