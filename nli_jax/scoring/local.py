"""Running a `Model` on this process's devices."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from nli_jax.base.progress import progress_bar
from nli_jax.models.model import Model
from nli_jax.runtime import buckets, devices
from nli_jax.runtime.packing import SHAPES, map_packed
from nli_jax.runtime.precision import FLOAT32, computing_in
from nli_jax.scoring.scorer import Probabilities, Scorer, answered, named, without_reverses
from nli_jax.scoring.word_table import tabulate
from nli_jax.text.encoding import PAD, TextPair, numbered

_WARMED_TOKENS = 2048


class ModelScorer(Scorer):
    """Runs a `Model` with dropout off. `chunk_size` is the number of rows that a device takes in one call."""

    precision: str

    def __init__(self, model: Model, chunk_size: int | None = None, precision: str | None = None) -> None:
        self.labels, self.lm, self.precision = model.labels, model.lm, precision or model.precision or FLOAT32
        self.model, self.origin = model, model.origin
        self._params = devices.replicate(model.params_in(self.precision))
        self._chunk_size = chunk_size or buckets.default_chunk_size()
        self.too_long: set[TextPair] = set()

    def exact(self) -> Scorer:
        return self if self.precision == FLOAT32 else self._in_float32

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        if self.model.apply_both:
            return self.among(*numbered(pairs))
        answers = self._run(self.model.apply_one, pairs)
        self.too_long.update(pairs[row] for row in np.flatnonzero(~answered(answers)))
        return answers

    def among(self, texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]) -> Probabilities:
        if self.model.apply_both is None or not len(pairs):
            return super().among(texts, pairs)
        rows, row, direction = without_reverses(texts, pairs)
        answers = self._run(self.model.apply_both, rows, 2)[row, direction]
        self.too_long.update(named(texts, *pairs[~answered(answers)].T))
        return answers

    def warm_up(self) -> None:
        """Of a transformer: one pair for each width that it reads, up to 2,048 tokens."""
        pairs = [("a" + " a" * words, "a") for words in range(0, _WARMED_TOKENS, 4)]
        encoded = self.model.tokenise(pairs)
        if "ids" in encoded.batch:
            shapes, lengths = (
                SHAPES if self.model.apply_packed else encoded.shapes,
                (encoded.batch["ids"] != PAD).sum(1),
            )
            for row in np.unique(np.searchsorted(shapes.widths, lengths), return_index=True)[1]:
                self([pairs[row]])

    @cached_property
    def _in_float32(self) -> Scorer:
        return ModelScorer(self.model, self._chunk_size, FLOAT32)

    def _run(self, apply: Callable[..., Any], pairs: list[TextPair], *ways: int) -> np.ndarray:
        """A pair that would be cut is not run, and gets zeros."""
        packed, shortcut = self.model.apply_packed, self.model.shortcut
        answers = np.zeros((len(pairs), *ways, len(self.labels)), np.float32)
        with progress_bar("scoring", len(pairs), " pairs") as bar:
            for number, encoded in enumerate(buckets.encoded_blocks(self.model.tokenise, pairs)):
                block = slice(number * buckets.BLOCK_ROWS, (number + 1) * buckets.BLOCK_ROWS)
                whole: slice | list[int] = slice(None)
                if encoded.truncated:
                    if not (whole := [row for row, pair in enumerate(pairs[block]) if pair not in encoded.truncated]):
                        continue
                    encoded = encoded._replace(batch={name: ids[whole] for name, ids in encoded.batch.items()})
                function, params, run = packed or apply, self._params, map_packed if packed else buckets.map_chunks
                if shortcut and self.precision == FLOAT32 and (tabulated := tabulate(shortcut, params, encoded)):
                    function, (params, encoded) = shortcut.apply_both, tabulated
                function = _with_softmax(computing_in(function, self.precision))
                answers[block][whole] = run(function, params, encoded, self._chunk_size, bar.update)
        return answers


@cache
def _with_softmax(apply: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """Cached, so that new parameters for the same model reuse its compilations."""
    return lambda params, example: jax.nn.softmax(apply(params, example, None))
