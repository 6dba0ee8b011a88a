"""Measures the fluency of sentences, as their perplexity under a language model."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.runtime import buckets, devices
from nli_jax.runtime.packing import map_packed
from nli_jax.runtime.precision import FLOAT32, computing_in


class Fluency:
    """Runs a `LanguageModel`. `chunk_size` is the number of sentences that a device takes in one call."""

    def __init__(self, lm: LanguageModel, chunk_size: int | None = None, precision: str = FLOAT32) -> None:
        self._lm, self.precision = lm, precision
        self._params = devices.replicate(lm.params_in(precision))
        self._chunk_size = chunk_size or buckets.default_chunk_size()

    @cached_property
    def exact(self) -> Self:
        """The same language model in float32."""
        return self if self.precision == FLOAT32 else type(self)(self._lm, self._chunk_size)

    def perplexities(self, texts: Sequence[str]) -> Float[np.ndarray, " texts"]:
        """Returns each text's perplexity per token, or NaN if the text is too long to be read whole."""
        loss, tokens = self.losses(texts).T
        return np.exp(loss / tokens)

    def corpus_perplexity(self, texts: Sequence[str]) -> float:
        loss, tokens = np.nansum(self.losses(texts), axis=0)
        return float(np.exp(loss / tokens))

    def sample(self, count: int, seed: int) -> list[str]:
        if self._lm.sample is None:
            raise InputError(
                "a pretrained language model writes documents, not sentences: sampling seeds needs that of a run"
            )
        return self._lm.sample(self._params, count, jax.random.key(seed))

    def losses(self, texts: Sequence[str]) -> Float[np.ndarray, "texts 2"]:
        """Returns each text's negative log-likelihood, and the number of tokens that it is summed over."""
        rows: dict[str, int] = {}
        inverse = [rows.setdefault(text, len(rows)) for text in texts]
        distinct = list(rows)
        losses, packed = np.zeros((len(rows), 2)), self._lm.apply_packed
        function = _stacked(computing_in(packed or self._lm.apply_one, self.precision))
        run = map_packed if packed else buckets.map_chunks
        for start in range(0, len(rows), buckets.BLOCK_ROWS):
            block = slice(start, start + buckets.BLOCK_ROWS)
            encoded = self._lm.tokenise(distinct[block])
            losses[block] = run(function, self._params, encoded, self._chunk_size)
            losses[[rows[text] for text in encoded.truncated]] = np.nan
        return losses[inverse]

    def clear_cache(self) -> None:
        """Clears any cache, so that memory does not grow with a run."""


class CachedFluency(Fluency):
    """A `Fluency` that scores each distinct text only once."""

    def __init__(self, lm: LanguageModel, chunk_size: int | None = None, precision: str = FLOAT32) -> None:
        super().__init__(lm, chunk_size, precision)
        self._known: dict[str, list[float]] = {}

    def losses(self, texts: Sequence[str]) -> Float[np.ndarray, "texts 2"]:
        new = [text for text in texts if text not in self._known]
        self._known.update(zip(new, super().losses(new).tolist(), strict=True))
        return np.array([self._known[text] for text in texts]).reshape(-1, 2)

    def clear_cache(self) -> None:
        self._known.clear()
        self.exact._known.clear()


def search_fluency(lm: LanguageModel, sentences: int, precision: str) -> CachedFluency:
    return CachedFluency(lm, search_chunk_size(lm, sentences), precision)


def search_chunk_size(lm: LanguageModel, sentences: int) -> int:
    """Returns the rows in one call for a search. One packed row of a transformer holds several sentences."""
    return buckets.scaled_chunk(1 if lm.apply_packed else sentences)


@cache
def _stacked(apply: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda params, example: jnp.stack(apply(params, example, None), axis=-1)
