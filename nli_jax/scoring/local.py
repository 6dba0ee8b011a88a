"""Running a `Model` on this process's devices."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import chain, zip_longest
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int

from nli_jax.base.progress import progress_bar
from nli_jax.models.model import Model
from nli_jax.runtime import buckets, devices, hosts
from nli_jax.runtime.packing import SHAPES, map_packed
from nli_jax.runtime.precision import FLOAT32, computing_in
from nli_jax.scoring.digests import digest_of_model
from nli_jax.scoring.scorer import Probabilities, Scorer, answered, without_reverses
from nli_jax.scoring.word_table import tabulate
from nli_jax.text.encoding import PAD, TextPair, numbered
from nli_jax.text.unmade import Among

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

    def digest(self) -> str:
        return digest_of_model(self.model)

    def exact(self) -> Scorer:
        return self if self.precision == FLOAT32 else self._in_float32

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        if self.model.apply_both:
            return self.among(*numbered(pairs))
        answers = self._run(pairs)
        self.too_long.update(pairs[row] for row in np.flatnonzero(~answered(answers)))
        return answers

    def among(self, texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]) -> Probabilities:
        if self.model.apply_both is None or not len(pairs):
            return super().among(texts, pairs)
        rows, row, direction = without_reverses(texts, pairs)
        answers = self._run(rows)[row, direction]
        self.too_long.update(Among(texts, pairs[~answered(answers)]))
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

    def share(self, pairs: Sequence[Sequence[str]]) -> list[Any]:
        """The answers to this process's share of them, as JSON."""
        own = [(premise, hypothesis) for premise, hypothesis in hosts.share_of(pairs)]
        return list(self._run_here(own).tolist()) if own else []

    def _run(self, pairs: Sequence[TextPair]) -> np.ndarray:
        if not (hosts.is_leading() and pairs):
            return self._run_here(pairs)
        answers, size = list[Any](), buckets.BLOCK_ROWS * jax.process_count()
        for start in range(0, len(pairs), size):
            task = {"precision": self.precision, "pairs": list(pairs[start : start + size])}
            shares = hosts.with_followers(lambda task: self.share(task["pairs"]), task)
            answers += filter(None, chain.from_iterable(zip_longest(*shares)))
        return np.array(answers, np.float32)

    def _run_here(self, pairs: Sequence[TextPair]) -> np.ndarray:
        """Both ways, if the model has `apply_both`. A pair that would be cut is not run, and gets zeros."""
        answers = np.zeros((len(pairs), *[2] * bool(self.model.apply_both), len(self.labels)), np.float32)
        blocks = [slice(start, start + buckets.BLOCK_ROWS) for start in range(0, len(pairs), buckets.BLOCK_ROWS)]
        with progress_bar("scoring", len(pairs), " pairs") as bar:
            prepared = buckets.ahead(self._prepared(pairs[block]) for block in blocks)
            for block, (whole, run) in zip(blocks, prepared, strict=True):
                if whole.any():
                    answers[block][whole] = run(self._chunk_size, bar.update)
        return answers

    def _prepared(self, pairs: Sequence[TextPair]) -> tuple[Bool[np.ndarray, " pairs"], Callable[..., np.ndarray]]:
        """The host's work on a block: which pairs the model reads whole, and the call that scores those."""
        model, whole = self.model, np.ones(len(pairs), bool)
        if (encoded := model.tokenise(pairs)).truncated:
            whole[:] = [pair not in encoded.truncated for pair in pairs]
            encoded = encoded._replace(batch={name: ids[whole] for name, ids in encoded.batch.items()})
        function: Callable[..., Any] = model.apply_packed or model.apply_both or model.apply_one
        params, run = self._params, map_packed if model.apply_packed else buckets.map_chunks
        if model.shortcut and self.precision == FLOAT32 and (tabulated := tabulate(model.shortcut, params, encoded)):
            function, (params, encoded) = model.shortcut.apply_both, tabulated
        return whole, partial(run, _with_softmax(computing_in(function, self.precision)), params, encoded)


@cache
def _with_softmax(apply: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """Cached, so that new parameters for the same model reuse its compilations."""
    return lambda params, example: jax.nn.softmax(apply(params, example, None))
