"""Which examples each step trains on."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from nli_jax.runtime import buckets
from nli_jax.text.encoding import Encoded

log = logging.getLogger(__name__)


class Batches:
    """Shuffled batches of like length. A step's batch depends on the seed and the step alone, so a run can resume."""

    def __init__(
        self, inputs: Sequence[Any], encode: Callable[[Sequence[Any]], Encoded], size: int, seed: Sequence[int]
    ) -> None:
        widths, truncated = [], set[Any]()
        for start in range(0, len(inputs), buckets.BLOCK_ROWS):
            encoded = encode(inputs[start : start + buckets.BLOCK_ROWS])
            widths.append(buckets.row_widths(encoded))
            truncated |= encoded.truncated
        if truncated:
            log.warning("%d training examples are longer than the model reads, and are cut at the end", len(truncated))
        self._widths = np.concatenate(widths)
        self._size, self._seed = size, seed
        self.per_epoch = math.ceil(len(inputs) / size)
        self._epoch = -1
        self._batches: list[np.ndarray] = []

    def __getitem__(self, step: int) -> Int[np.ndarray, " examples"]:
        epoch, index = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([*self._seed, epoch])
            shuffled = rng.permutation(len(self._widths))
            order = shuffled[buckets.by_width(self._widths[shuffled])]
            batches = np.split(order, range(self._size, len(order), self._size))
            self._epoch, self._batches = epoch, [batches[i] for i in rng.permutation(len(batches))]
        return self._batches[index]
