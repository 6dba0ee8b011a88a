"""Scores substitution sets: the model's predictions on their pairs, and each rule's loss and verdict."""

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
from nli_jax.text.contexts import context_of
from nli_jax.text.encoding import TextPair

_LOSS_CHUNK = 1024
"""The losses are computed for this many sets at a time, so that one compiled program serves any number."""
_SMALLEST = np.finfo(np.float32).tiny


@dataclass(frozen=True)
class SetScores:
    """The predictions, losses and verdicts of a number of substitution sets."""

    grounding: Grounding
    probabilities: Float[np.ndarray, "sets pairs labels"]
    """The model's predictions. They are zeros for a pair that is not needed or has no prediction."""
    judged: Bool[np.ndarray, "sets rules"]
    """Whether the rule applies and all its pairs have predictions. If not, its body is false and its loss zero."""
    losses: Float[np.ndarray, "sets rules"]
    """Each rule's inconsistency loss, without the rule's weight."""
    total: Float[np.ndarray, " sets"]
    """J(S): the weighted sum of the rules' losses."""
    body: Bool[np.ndarray, "sets rules"]
    """Whether the rule's body holds under the most probable labels."""
    violated: Bool[np.ndarray, "sets rules"]
    """Whether the rule is violated under the most probable labels."""
    notes: Callable[[TextPair], dict[str, Any]] = lambda _: {}
    """The `notes` method of the scorer that made the predictions."""

    @cached_property
    def confidences(self) -> Float[np.ndarray, "sets rules"]:
        """The probability of the least confident of the predictions that a violation rests on."""
        plan = self.grounding.plan
        of_label = self.probabilities[:, plan.pair, plan.label].astype(float)
        truths = np.where(plan.negated, 1 - of_label, of_label)
        return (0.5 + plan.margins(truths - 0.5)).clip(0, 1)

    def violation(self, row: int, index: int, labels: Sequence[str]) -> Violation:
        """Describes the rule at `index` on the set at `row`, with its texts, its loss and the predictions."""
        plan, texts = self.grounding.plan, self.grounding.texts_of(row)
        rule, positions = plan.rules.rules[index], plan.positions[index]
        text_of = {term: texts[position] or "" for term, position in zip(rule.terms, positions, strict=True)}
        predictions = {
            (atom.premise, atom.hypothesis): self.probabilities[row, pair]
            for atom, pair in zip(rule.atoms, plan.pair[index], strict=False)
        }
        scored = [
            ((text_of[premise], text_of[hypothesis]), prediction)
            for (premise, hypothesis), prediction in predictions.items()
        ]
        return Violation(
            rule=rule.name,
            sentences=tuple(str(text_of[name]) for name in rule.variables),
            loss=float(self.losses[row, index]),
            probabilities=tuple(
                prediction_row(pair, labels, prediction) | self.notes(pair) for pair, prediction in scored
            ),
            transformed={str(call): str(text_of[call]) for call in rule.calls},
            context=context_of(texts),
            confidence=float(self.confidences[row, index]),
        )


def score_sets(scorer: Scorer, grounding: Grounding, tnorm: TNorm = godel) -> SetScores:
    """Runs the model on the pairs that the sets need, once for each distinct pair, and evaluates the rules."""
    predictions = scorer.among(grounding.texts, grounding.pairs[grounding.needed])
    probabilities = np.zeros((*grounding.needed.shape, len(scorer.labels)), predictions.dtype)
    probabilities[grounding.needed] = predictions
    return replace(evaluate_rules(grounding, probabilities, tnorm), notes=scorer.notes)


def evaluate_rules(
    grounding: Grounding, probabilities: Float[np.ndarray, "sets pairs labels"], tnorm: TNorm = godel
) -> SetScores:
    """Computes the losses and verdicts that follow from the probabilities of each set's pairs."""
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
