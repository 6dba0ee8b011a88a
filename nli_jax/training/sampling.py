"""Which examples each step trains on. A step's examples depend only on the seed and the step, so a run can resume."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int

from nli_jax.errors import InputError
from nli_jax.runtime import buckets
from nli_jax.text.encoding import Encoded

T = TypeVar("T")
_SHUFFLING_STREAM = 1
"""Sets the random numbers of shuffling apart from the others that come from the same seed."""


class Sampler(NamedTuple):
    examples: Callable[[int], Sequence[Any]]
    """Gives the examples of a step. Steps count from 1."""
    steps_per_epoch: int

    def batches(self, first_step: int, last_step: int) -> Iterator[tuple[int, Sequence[Any]]]:
        return ((step, self.examples(step)) for step in range(first_step, last_step + 1))


def shuffled_batches(
    examples: Sequence[T], batch_size: int, steps: int, seed: int = 0, first_step: int = 1
) -> Iterator[tuple[int, Sequence[T]]]:
    """Shuffles the examples anew for each epoch, and cuts them into batches.

    Args:
        examples: the training data, such as a list of `WeightedSet`.
        batch_size: how many examples a step takes. The last batch of an epoch may be smaller.
        steps: the number of the last step.
        seed: fixes the order.
        first_step: the step to start from, to resume a run.

    Returns:
        An iterator of each step's number and its examples, for `train`.

    >>> [(step, len(batch)) for step, batch in shuffled_batches("abcdef", batch_size=3, steps=3)]
    [(1, 3), (2, 3), (3, 3)]
    """
    return epoch_sampler(examples, batch_size, [seed]).batches(first_step, steps)


def epoch_sampler(
    examples: Sequence[T],
    batch_size: int,
    seed: Sequence[int],
    widths: Int[np.ndarray, "examples arrays"] | None = None,
    pools: Int[np.ndarray, " examples"] | None = None,
) -> Sampler:
    """Makes a sampler that takes each example once in an epoch.

    Args:
        examples: the training data.
        batch_size: how many examples a step takes.
        seed: fixes the order.
        widths: the padded widths of each example. Examples of equal widths are batched together, to save padding.
        pools: a number below `len(examples)` for each example. Examples with the same number are kept next to each
            other, so that they are nearly always in one batch.
    """
    if not examples:
        raise InputError("there are no examples to train on")
    steps_per_epoch = math.ceil(len(examples) / batch_size)
    if pools is not None and widths is not None:
        widths_of_pool = np.zeros_like(widths)
        np.maximum.at(widths_of_pool, pools, widths)
        widths = widths_of_pool[pools]

    @lru_cache(maxsize=1)
    def batches_of(epoch: int) -> list[Int[np.ndarray, " batch"]]:
        rng = np.random.default_rng([*seed, _SHUFFLING_STREAM, epoch])
        order = rng.permutation(len(examples))
        if pools is not None:
            place_of_pool = rng.permutation(len(examples))
            order = order[np.argsort(place_of_pool[pools[order]], kind="stable")]
        if widths is not None:
            order = order[buckets.by_width(widths[order])]
        batches = np.split(order, range(batch_size, len(order), batch_size))
        return [batches[number] for number in rng.permutation(len(batches))]

    def examples_of(step: int) -> list[T]:
        epoch, number = divmod(step - 1, steps_per_epoch)
        return [*map(examples.__getitem__, batches_of(epoch)[number].tolist())]

    return Sampler(examples_of, steps_per_epoch)


def row_widths(
    inputs: Sequence[T], tokenise: Callable[[Sequence[T]], Encoded]
) -> tuple[Int[np.ndarray, "inputs arrays"], set[T]]:
    """Gives the padded width of each input, and the inputs that the model cannot read whole."""
    widths, truncated = [], set[Any]()
    for start in range(0, len(inputs), buckets.BLOCK_ROWS):
        encoded = tokenise(inputs[start : start + buckets.BLOCK_ROWS])
        widths.append(buckets.row_widths(encoded))
        truncated |= encoded.truncated
    return np.concatenate(widths), truncated
