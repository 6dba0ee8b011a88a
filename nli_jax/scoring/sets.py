"""Scoring whole substitution sets against a plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from nli_jax.data.predictions import prediction_row
from nli_jax.logic.losses import rule_losses
from nli_jax.logic.plan import Plan
from nli_jax.logic.rules import Rule
from nli_jax.scoring.scorer import Scorer, answered
from nli_jax.text.encoding import numbered

_LOSS_CHUNK = 1024
_SMALLEST = np.finfo(np.float32).tiny


@dataclass(frozen=True)
class SetScores:
    probabilities: Float[np.ndarray, "sets pairs labels"]
    losses: Float[np.ndarray, "sets rules"]
    """Unweighted."""
    total: Float[np.ndarray, " sets"]
    """J(S): the weighted sum of the rules' losses."""
    body: Bool[np.ndarray, "sets rules"]
    violated: Bool[np.ndarray, "sets rules"]
    """Under argmax labels."""


def score_sets(scorer: Scorer, plan: Plan, sets: Sequence[Sequence[str]], tnorm: str = "godel") -> SetScores:
    """Scores each distinct pair once, across rules and sets."""
    texts, numbers = numbered(sets)
    probabilities = scorer.among(texts, numbers[:, plan.pairs].reshape(-1, 2)) if sets else scorer([])
    return judge(plan, probabilities.reshape(len(sets), len(plan.pairs), len(scorer.labels)), tnorm)


def judge(plan: Plan, probabilities: Float[np.ndarray, "sets pairs labels"], tnorm: str = "godel") -> SetScores:
    """The losses and verdicts that follow from the probabilities of each set's pairs.

    A rule that names an unanswered pair is not judged: its body does not hold, and its loss is zero.
    """
    count = len(probabilities)
    padded = np.zeros((count // _LOSS_CHUNK + 1, _LOSS_CHUNK, *probabilities.shape[1:]), np.float32)
    padded.reshape(-1, *probabilities.shape[1:])[:count] = np.log(probabilities.clip(min=_SMALLEST), dtype=np.float32)
    losses = np.concatenate([_compiled_losses(plan, tnorm)(chunk) for chunk in padded])[:count]
    body, violated = plan.verdicts(probabilities.argmax(axis=-1))
    judged = (answered(probabilities)[:, plan.pair] | plan.absent).all(axis=-1)
    losses = np.where(judged, losses, 0)
    return SetScores(probabilities, losses, losses @ plan.weights, body & judged, violated & judged)


def evidence(
    plan: Plan, rule: Rule, labels: Sequence[str], sentences: Sequence[str], answers: Float[np.ndarray, "pairs labels"]
) -> tuple[dict[str, Any], ...]:
    """Of one set's `answers`, a `score` row for each pair that the rule names."""
    named = dict.fromkeys(rule.pairs)
    return tuple(
        prediction_row((sentences[i], sentences[j]), labels, answers[plan.pairs.index((i, j))]) for i, j in named
    )


@lru_cache(maxsize=64)
def _compiled_losses(plan: Plan, tnorm: str) -> Any:
    return jax.jit(jax.vmap(partial(rule_losses, plan, tnorm=tnorm)))
