"""Ordered text pairs in, probabilities out. Audit and search see a model only through this."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from nli_jax.data.files import FileName
from nli_jax.data.predictions import read_predictions
from nli_jax.errors import InputError
from nli_jax.models.model import Model
from nli_jax.progress import progress_bar
from nli_jax.scoring import buckets, devices
from nli_jax.scoring.word_table import tabulate
from nli_jax.text.encoding import TextPair, numbered

log = logging.getLogger(__name__)

Probabilities = Float[np.ndarray, "pairs labels"]


class Scorer(ABC):
    labels: tuple[str, ...]
    """The meaning of each column of probabilities."""

    def __call__(self, pairs: Sequence[TextPair]) -> Probabilities:
        """A row for each pair, in order. A pair that repeats is scored once."""
        rows: dict[TextPair, int] = {}
        inverse = [rows.setdefault(pair, len(rows)) for pair in pairs]
        return self.score_distinct(list(rows))[inverse] if rows else np.zeros((0, len(self.labels)), np.float32)

    def among(self, texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]) -> Probabilities:
        """The same, for pairs of places in a list of distinct texts."""
        return self(_named(texts, *pairs.T))

    @abstractmethod
    def score_distinct(self, pairs: list[TextPair]) -> Probabilities: ...

    @property
    def truncated(self) -> int:
        """How many distinct texts have been cut short so far."""
        return 0


class ModelScorer(Scorer):
    """Runs a `Model` with dropout off. `chunk_size` is the number of rows that a device takes in one call."""

    def __init__(self, model: Model, chunk_size: int | None = None) -> None:
        self.labels = model.labels
        self.model = model
        self._params = devices.replicate(model.params)
        self._chunk_size = chunk_size or buckets.default_chunk_size()
        self._truncated: set[str] = set()

    @property
    def truncated(self) -> int:
        return len(self._truncated)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        return self.among(*numbered(pairs)) if self.model.apply_both else self._run(self.model.apply, pairs)

    def among(self, texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]) -> Probabilities:
        if self.model.apply_both is None or not len(pairs):
            return super().among(texts, pairs)
        rows, row, direction = without_reverses(texts, pairs)
        return self._run(self.model.apply_both, rows)[row, direction]

    def _run(self, apply: Callable[..., Any], pairs: list[TextPair]) -> np.ndarray:
        blocks = []
        with progress_bar("scoring", len(pairs), " pairs") as bar:
            for encoded in buckets.encoded_blocks(self.model.encode, pairs):
                self._truncated |= encoded.truncated
                function, params, shortcut = apply, self._params, self.model.shortcut
                if shortcut and (tabulated := tabulate(shortcut, params, encoded)):
                    function, (params, encoded) = shortcut.apply_both, tabulated
                blocks.append(
                    buckets.map_chunks(_with_softmax(function), params, encoded, self._chunk_size, bar.update)
                )
        return np.concatenate(blocks)


def without_reverses(
    texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]
) -> tuple[list[TextPair], Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """The distinct unordered pairs, longer text first; then for each of `pairs` its row, and 1 if reversed there."""
    (first, second), lengths = pairs.T, np.fromiter(map(len, texts), int, len(texts))
    turned = lengths[first] < lengths[second]
    ties = np.flatnonzero((lengths[first] == lengths[second]) & (first != second))
    turned[ties] = [a < b for a, b in _named(texts, first[ties], second[ties])]
    keys = np.where(turned, second * len(texts) + first, first * len(texts) + second)
    distinct, row = np.unique(keys, return_inverse=True)
    return _named(texts, *np.divmod(distinct, len(texts))), row, turned.astype(int)


def _named(texts: Sequence[str], *sides: Int[np.ndarray, " pairs"]) -> list[TextPair]:
    first, second = (map(texts.__getitem__, side.tolist()) for side in sides)
    return list(zip(first, second, strict=True))


@cache
def _with_softmax(apply: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """Cached, so that new parameters for the same model reuse its compilations."""
    return lambda params, example: jax.nn.softmax(apply(params, example, None))


class RememberingScorer(Scorer):
    """Puts no pair to `scorer` twice."""

    def __init__(self, scorer: Scorer) -> None:
        self.labels, self._scorer = scorer.labels, scorer
        self._answers: dict[TextPair, np.ndarray] = {}

    @property
    def truncated(self) -> int:
        return self._scorer.truncated

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        new = [pair for pair in pairs if pair not in self._answers]
        self._answers.update(zip(new, self._scorer(new), strict=True))
        return np.array([self._answers[pair] for pair in pairs])


class SavedScorer(Scorer):
    """Answers from a file of saved predictions."""

    def __init__(self, path: FileName) -> None:
        self._path = path
        self.labels, self._predictions = read_predictions(path)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        if missing := [pair for pair in pairs if pair not in self._predictions]:
            raise InputError(
                f"{self._path} lacks {len(missing):,} of the {len(pairs):,} pairs that these rules need, such as "
                f"{missing[0]}; `nli-jax pairs` lists them; --rules R2,R3,R4 needs only each pair and its reverse"
            )
        return np.array([self._predictions[pair] for pair in pairs])


def warn_of_truncation(scorer: Scorer) -> None:
    if scorer.truncated:
        log.warning("%d sentences were longer than the model reads, and were cut at the end", scorer.truncated)
