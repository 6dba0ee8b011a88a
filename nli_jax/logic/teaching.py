"""The answers nearest to a model's own that obey the rules: the targets of a repair.

The first pair of a set is the user's own, and is trusted: its distribution stays. Given its label, the pairs that were
derived from it take the model's own odds among the labellings that break no rule. Of all the distributions over such
labellings that keep the first pair's, that is the nearest to the model's in Kullback-Leibler divergence.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nli_jax.errors import InputError
from nli_jax.logic.plan import Plan

MAX_LINKED = 7
"""How many derived pairs rules may tie to each other. All their labellings are tried."""
Answers = Float[Array, "pairs labels"]


class Use(NamedTuple):
    """A plan, and where each of its pairs is among those of a set."""

    plan: Plan
    places: Int[np.ndarray, " pairs"]


class _Part(NamedTuple):
    """Derived pairs that rules tie together. With the first pair's label, they are independent of the others."""

    places: Int[np.ndarray, " places"]
    labellings: Bool[np.ndarray, "labellings places labels"]
    """The first place is the trusted pair."""
    broken: Bool[np.ndarray, "labellings rules"]


class Teacher:
    """
    >>> from nli_jax.logic.library import load_rules
    >>> from nli_jax.logic.plan import compile_rules
    >>> plan = compile_rules(load_rules("R2,R3,R4"), ("entailment", "neutral", "contradiction"))
    >>> own = np.log([[0.1, 0.1, 0.8], [0.2, 0.6, 0.2]])
    >>> targets = Teacher([Use(plan, np.array([0, 1]))], 3)(own, np.ones(3, bool))
    >>> np.asarray(targets, float).round(2).tolist()
    [[0.1, 0.1, 0.8], [0.05, 0.15, 0.8]]
    """

    def __init__(self, uses: Sequence[Use], labels: int) -> None:
        named = [set(use.places[row].tolist()) - {0} for use in uses for row in use.plan.uses]
        groups: list[set[int]] = []
        for places in named:
            groups = [g for g in groups if not g & places] + [places.union(*(g for g in groups if g & places))]
        if max(map(len, groups)) > MAX_LINKED:
            raise InputError(f"these rules tie more than {MAX_LINKED} pairs to each other; use the method penalty")
        self._parts = [_part(uses, labels, group, [places <= group for places in named]) for group in groups]

    def __call__(self, own: Answers, applies: Bool[Array, " rules"]) -> Answers:
        """From one set's log-probabilities to probabilities. A set that no labelling suits keeps its own.

        `applies` runs over the rules of all uses in turn.
        """
        conditionals, possible = [], jnp.ones(own.shape[1], bool)
        for places, labellings, broken in self._parts:
            log_odds = jnp.einsum("pl,npl->n", own[places[1:]], labellings[:, 1:].astype(float))
            suitable = labellings[:, 0].T & ~(broken & applies).any(axis=1)
            possible &= suitable.any(axis=1)
            conditionals.append(jax.nn.softmax(jnp.broadcast_to(log_odds, suitable.shape), where=suitable))

        targets, first = jnp.exp(own), jax.nn.softmax(own[0], where=possible)
        for (places, labellings, _), conditional in zip(self._parts, conditionals, strict=True):
            targets = targets.at[places].set(jnp.einsum("n,npl->pl", first @ conditional, labellings.astype(float)))
        return jnp.where(possible.any(), targets, jnp.exp(own))


def _part(uses: Sequence[Use], labels: int, group: set[int], inside: Sequence[bool]) -> _Part:
    places = np.array([0, *sorted(group)])
    labellings = np.zeros((labels ** len(places), 1 + max(use.places.max() for use in uses)), int)
    labellings[:, places] = list(product(range(labels), repeat=len(places)))
    broken = np.hstack([use.plan.verdicts(labellings[:, use.places])[1] for use in uses])
    return _Part(places, labellings[:, places, None] == np.arange(labels), broken & np.array(inside))
