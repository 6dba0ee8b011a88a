"""Scoring whole substitution sets against a plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from nli_jax.data.predictions import prediction_row
from nli_jax.logic.grounding import Grounding
from nli_jax.logic.losses import TNorm, godel, rule_losses
from nli_jax.logic.plan import Plan
from nli_jax.scoring.scorer import Scorer, answered
from nli_jax.scoring.violation import Violation
from nli_jax.text.encoding import TextPair

_LOSS_CHUNK = 1024
_SMALLEST = np.finfo(np.float32).tiny


@dataclass(frozen=True)
class SetScores:
    grounding: Grounding
    probabilities: Float[np.ndarray, "sets pairs labels"]
    """Zeros for a pair that is not needed, or not answered."""
    judged: Bool[np.ndarray, "sets rules"]
    """Whether the rule applies and has all its answers. If not, its body does not hold and its loss is zero."""
    losses: Float[np.ndarray, "sets rules"]
    """Unweighted."""
    total: Float[np.ndarray, " sets"]
    """J(S): the weighted sum of the rules' losses."""
    body: Bool[np.ndarray, "sets rules"]
    violated: Bool[np.ndarray, "sets rules"]
    """Under argmax labels."""
    notes: Callable[[TextPair], dict[str, Any]] = lambda _: {}
    """Those of the scorer that answered."""

    @cached_property
    def confidences(self) -> Float[np.ndarray, "sets rules"]:
        """The probability of the least sure of the answers that a violation rests on."""
        plan = self.grounding.plan
        of_label = self.probabilities[:, plan.pair, plan.label].astype(float)
        truths = np.where(plan.negated, 1 - of_label, of_label)
        return (0.5 + plan.margins(truths - 0.5)).clip(0, 1)

    def case(self, row: int, index: int, labels: Sequence[str]) -> Violation:
        """What a reader needs of one grounding of rule number `index`: its texts, its loss, and the model's answers."""
        plan, texts = self.grounding.plan, self.grounding.texts_of(row)
        rule, at = plan.rules.rules[index], plan.positions[index]
        own = {term: texts[position] or "" for term, position in zip(rule.terms, at, strict=True)}
        answers = {
            (atom.premise, atom.hypothesis): self.probabilities[row, pair]
            for atom, pair in zip(rule.atoms, plan.pair[index], strict=False)
        }
        asked = [((own[premise], own[hypothesis]), answer) for (premise, hypothesis), answer in answers.items()]
        return Violation(
            rule=rule.name,
            sentences=tuple(own[name] for name in rule.variables),
            loss=float(self.losses[row, index]),
            probabilities=tuple(prediction_row(pair, labels, answer) | self.notes(pair) for pair, answer in asked),
            transformed={str(call): own[call] for call in rule.calls},
            confidence=float(self.confidences[row, index]),
        )


def score_sets(scorer: Scorer, grounding: Grounding, tnorm: TNorm = godel) -> SetScores:
    """Scores each distinct pair once, across rules and sets."""
    answers = scorer.among(grounding.texts, grounding.pairs[grounding.needed])
    probabilities = np.zeros((*grounding.needed.shape, len(scorer.labels)), answers.dtype)
    probabilities[grounding.needed] = answers
    return replace(judge(grounding, probabilities, tnorm), notes=scorer.notes)


def judge(
    grounding: Grounding, probabilities: Float[np.ndarray, "sets pairs labels"], tnorm: TNorm = godel
) -> SetScores:
    """The losses and verdicts that follow from the probabilities of each set's pairs."""
    plan, count = grounding.plan, len(probabilities)
    padded = np.zeros((count // _LOSS_CHUNK + 1, _LOSS_CHUNK, *probabilities.shape[1:]), np.float32)
    padded.reshape(-1, *probabilities.shape[1:])[:count] = np.log(probabilities.clip(min=_SMALLEST), dtype=np.float32)
    losses = np.concatenate([_compiled_losses(plan, tnorm)(chunk) for chunk in padded])[:count]
    body, violated = plan.verdicts(probabilities.argmax(axis=-1))
    judged = grounding.applies & ~(~answered(probabilities) @ plan.uses.T)
    losses = np.where(judged, losses, 0)
    total = (losses * plan.weights).sum(axis=-1)
    return SetScores(grounding, probabilities, judged, losses, total, body & judged, violated & judged)


@lru_cache(maxsize=64)
def _compiled_losses(plan: Plan, tnorm: TNorm) -> Any:
    return jax.jit(jax.vmap(partial(rule_losses, plan, tnorm=tnorm)))
