"""The inconsistency loss of Minervini & Riedel 2018 (Eq. 4), under three t-norms.

The loss of a rule is max(0, T(body) − T(head)), and that of an equivalence is |T(body) − T(head)|. The t-norm T gives
the truth of a conjunction from the log-probabilities of its atoms. A negated atom has the probability 1 − p, and the
body `true` has the probability 1.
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
"""A t-norm of your own. It maps the log-probabilities of a conjunction's atoms, of the shape [..., atoms], to its truth
on any increasing scale. An entry of zero is padding, and must not change the result."""


def godel(atoms: Atoms) -> Truth:
    """Computes the Gödel t-norm, which is the smallest probability among the atoms. The paper uses it.

    Args:
        atoms: log-probabilities of the shape [..., atoms].

    Returns:
        The truth of their conjunction, between 0 and 1, of the shape [...].

    >>> round(float(godel(jnp.log(jnp.array([0.9, 0.6])))), 2)
    0.6
    """
    return jnp.exp(atoms.min(axis=-1))


def product(atoms: Atoms) -> Truth:
    """Computes the product t-norm in log space, which is the sum of the atoms' log-probabilities.

    In log space even a very confident model has a gradient, but the loss has no upper bound.

    Args:
        atoms: log-probabilities of the shape [..., atoms].

    Returns:
        The logarithm of the truth of their conjunction, of the shape [...].

    >>> round(float(jnp.exp(product(jnp.log(jnp.array([0.9, 0.6]))))), 2)
    0.54
    """
    return atoms.sum(axis=-1)


def lukasiewicz(atoms: Atoms) -> Truth:
    """Computes the Łukasiewicz t-norm, which is max(0, 1 − Σ (1 − p)) over the atoms' probabilities p.

    Args:
        atoms: log-probabilities of the shape [..., atoms].

    Returns:
        The truth of their conjunction, between 0 and 1, of the shape [...].

    >>> round(float(lukasiewicz(jnp.log(jnp.array([0.9, 0.6])))), 2)
    0.5
    """
    return jax.nn.relu(1 + jnp.expm1(atoms).sum(axis=-1))


TNORMS: dict[str, TNorm] = {"godel": godel, "product": product, "lukasiewicz": lukasiewicz}


def rule_losses(
    plan: Plan, log_probabilities: Float[Array, "pairs labels"], tnorm: TNorm = godel
) -> Float[Array, " rules"]:
    """Computes each rule's inconsistency loss (Eq. 4) on one substitution set. Map it over a batch with `jax.vmap`.

    Args:
        plan: the compiled rules.
        log_probabilities: the model's log-probabilities for each of `plan.pairs`, of the shape [pairs, labels].
        tnorm: the t-norm that gives the truth of a body or a head.

    Returns:
        One loss for each of `plan.rules`. The rules' weights are not applied.

    >>> from nli_jax.logic.library import load_rules
    >>> from nli_jax.logic.plan import compile_rules
    >>> plan = compile_rules(load_rules("R2"), ("entailment", "neutral", "contradiction"))
    >>> forward, backward = [0.05, 0.05, 0.9], [0.5, 0.3, 0.2]
    >>> round(float(rule_losses(plan, jnp.log(jnp.array([forward, backward])))[0]), 3)
    0.7
    """
    # An atom is a set of labels. Summing the other labels, not taking 1 - p, stays exact where p rounds to 1.
    in_atom = (np.arange(log_probabilities.shape[-1]) == plan.label[..., None]) != plan.negated[..., None]
    atoms = jax.nn.logsumexp(log_probabilities[plan.pair], axis=-1, where=in_atom)
    body, head = (tnorm(jnp.where(side, atoms, 0.0)) for side in (plan.body, plan.head))
    return jax.nn.relu(body - head) + plan.both_ways * jax.nn.relu(head - body)
