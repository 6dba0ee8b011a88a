"""The inconsistency loss (Minervini & Riedel 2018, Eq. 4) under three t-norms.

It is [T(body) - T(head)]₊, and for an equivalence |T(body) - T(head)|. A t-norm T takes the log-probabilities of one
side's atoms. A negated atom has probability 1 - p, and `true` 1.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nli_jax.logic.plan import Plan

Atoms = Float[Array, "*batch atoms"]
Truth = Float[Array, "*batch"]
TNorm: TypeAlias = Callable[[Atoms], Truth]
"""From the log-probabilities of a conjunction's atoms to its truth, on any rising scale. A zero stands for no atom."""


def godel(atoms: Atoms) -> Truth:
    """min p(atom), as in the paper."""
    return jnp.exp(atoms.min(axis=-1))


def product(atoms: Atoms) -> Truth:
    """Σ log p(atom). In log space a saturated model still has a gradient; the loss is unbounded."""
    return atoms.sum(axis=-1)


def lukasiewicz(atoms: Atoms) -> Truth:
    """[1 - Σ (1 - p(atom))]₊."""
    return jax.nn.relu(1 + jnp.expm1(atoms).sum(axis=-1))


TNORMS: dict[str, TNorm] = {"godel": godel, "product": product, "lukasiewicz": lukasiewicz}


def rule_losses(
    plan: Plan, log_probabilities: Float[Array, "pairs labels"], tnorm: TNorm = godel
) -> Float[Array, " rules"]:
    """The unweighted loss of each rule on one substitution set. Map it over a batch with `jax.vmap`.

    >>> from nli_jax.logic.library import load_rules
    >>> from nli_jax.logic.plan import compile_rules
    >>> plan = compile_rules(load_rules("R2"), ("entailment", "neutral", "contradiction"))
    >>> forward, backward = [0.05, 0.05, 0.9], [0.5, 0.3, 0.2]
    >>> round(float(rule_losses(plan, jnp.log(jnp.array([forward, backward])))[0]), 3)
    0.7
    """
    # An atom is a set of labels. Summing the other labels, not taking 1 - p, stays exact where p rounds to 1.
    counted = (np.arange(log_probabilities.shape[-1]) == plan.label[..., None]) != plan.negated[..., None]
    atoms = jax.nn.logsumexp(log_probabilities[plan.pair], axis=-1, where=counted)
    body, head = (tnorm(jnp.where(side, atoms, 0.0)) for side in (plan.body, plan.head))
    return jax.nn.relu(body - head) + plan.both_ways * jax.nn.relu(head - body)
