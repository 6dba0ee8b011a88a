"""Algorithm 1 of Minervini & Riedel 2018."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from jaxtyping import PyTree

from nli_jax.models.network import Params
from nli_jax.training.step import Metrics, TrainState, TrainStep
from nli_jax.training.weighted_sets import WeightedSet

Adversary: TypeAlias = Callable[[Params, Sequence[WeightedSet], int], Sequence[WeightedSet]]
"""A function from the model's current variables, a step's training examples and the step's number to the adversarial
examples of that step."""


def train(
    state: TrainState,
    batches: Iterable[tuple[int, Sequence[Any]]],
    adversary: Adversary | None,
    collate: Callable[[Sequence[Any], int], PyTree],
    train_step: TrainStep,
) -> Iterator[tuple[TrainState, Metrics]]:
    """Runs Algorithm 1, as a generator. The caller logs, evaluates and saves.

    Nothing here waits for the devices, unless the adversary runs the model. So the host prepares the next batch while
    the devices take the current step, for as long as the caller does not read the metrics or the parameters.

    Args:
        state: the result of `init_state`, or a state to resume from.
        batches: each step's number and its training examples, as from `shuffled_batches`.
        adversary: a function `adversary(params, examples, step)` that returns weighted sets, or None.
        collate: a function `collate(sets, step)`, such as this module's `collate` with its keywords bound.
        train_step: the result of `make_train_step`.

    Yields:
        The state and the metrics after each step. A state is valid only until the next one is asked for.

    For example, `for state, metrics in train(state, batches, adversary, collate, train_step): ...`.
    """
    for step, examples in batches:  # line 4
        adversarial_sets = adversary(state.params, examples, step) if adversary else ()  # line 6
        batch = collate([*examples, *adversarial_sets], step)
        state, metrics = train_step(state, batch)  # lines 8 to 11
        yield state, metrics
