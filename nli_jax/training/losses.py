"""The training objective: Eq. 6 of Minervini & Riedel 2018, with an optional distillation term."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nli_jax.logic.losses import TNorm, product, rule_losses
from nli_jax.logic.plan import TrainingPlan
from nli_jax.logic.projection import project
from nli_jax.models.network import Params
from nli_jax.text.labels import is_nli
from nli_jax.training.batch import Batch
from nli_jax.training.model_inputs import ApplyFn
from nli_jax.training.step import Mean, Metrics

LogProbs = Float[Array, "sets pairs labels"]
Teacher: TypeAlias = Callable[[TrainingPlan, Batch, LogProbs, LogProbs | None], LogProbs]
"""A function from the plan, the batch, the model's log-probabilities and those of any reference model to target
probabilities. All three arrays have the shape [sets, pairs, labels]."""
LossTerm: TypeAlias = Callable[[LogProbs, Batch], Float[Array, ""]]
"""A loss term of your own. It takes log-probabilities of the shape [sets, pairs, labels] and a `Batch`, and returns a
scalar, which is summed over the shards."""

LABEL_SHARE = 0.5
"""How far a gold label moves the reference model's distribution for its pair, when the teacher has both."""


def loss_fn(
    params: Params,
    batch: Batch,
    reference: Params | None = None,
    *,
    apply_fn: ApplyFn,
    plan: TrainingPlan,
    tnorm: TNorm = product,
    teacher: Teacher | None = None,
    terms: Mapping[str, LossTerm] | None = None,
) -> tuple[Float[Array, ""], Metrics]:
    """Computes the cross-entropy plus the weighted inconsistency loss (Eq. 6), plus any distillation loss.

    Each term is a weighted sum over the batch's substitution sets. Under the default recipe the cross-entropy's weights
    are zero, because the teacher's targets already include the gold labels.

    Args:
        params: the model's variables.
        batch: one shard of a batch from `collate`. It holds each set's weight for each term.
        reference: the trainable parameters, `params["params"]`, of a frozen copy of the model for the teacher to use.
        apply_fn: the result of `make_apply_fn`.
        plan: the plan that `collate` was given.
        tnorm: the t-norm of the inconsistency loss.
        teacher: the source of the distillation targets, such as `rule_teacher`. Without one there is no such term.
        terms: your own loss terms by name. One named labels, inconsistency or distillation replaces the built-in term.

    Returns:
        The loss, and the metrics that the manual's page on runs defines. Each term is among them as `loss/NAME`.

    For example, `make_train_step(partial(loss_fn, apply_fn=make_apply_fn(model), plan=plan), optax.adam(1e-4))`.
    """
    # The model scores each distinct sentence pair once, and `batch.index` gathers the pairs that each set needs.
    log_probs = jax.nn.log_softmax(apply_fn(params, batch.inputs))[batch.index]  # [sets, pairs, labels]
    cross_entropy = _cross_entropy(log_probs[:, 0], batch)  # [sets]
    by_rule = jax.vmap(lambda one_set: rule_losses(plan, one_set, tnorm))(log_probs)  # [sets, rules], Eq. 4
    inconsistency = (batch.rule_weight * by_rule).sum(axis=1)  # [sets]
    losses = {"labels": batch.label_weight @ cross_entropy, "inconsistency": batch.inconsistency_weight @ inconsistency}

    if teacher:
        reference_log_probs = None
        if reference is not None:  # it shares the frozen layers with the model, and XLA computes those once
            reference_logits = apply_fn(params | {"params": reference}, batch.inputs, dropout=False)
            reference_log_probs = jax.nn.log_softmax(reference_logits)[batch.index]
        targets = teacher(plan, batch, jax.lax.stop_gradient(log_probs), reference_log_probs)
        divergence = (jax.scipy.special.xlogy(targets, targets) - targets * log_probs).sum(axis=-1)  # [sets, pairs]
        losses["distillation"] = batch.distillation_weight @ divergence.sum(axis=1, where=batch.is_scored)

    losses |= {name: term(log_probs, batch) for name, term in (terms or {}).items()}
    metrics = {f"loss/{name}": value for name, value in losses.items()}
    metrics |= _label_metrics(plan, batch, log_probs[:, 0], cross_entropy) | _rule_metrics(plan, batch, by_rule)
    return jnp.asarray(sum(losses.values())), metrics


def rule_teacher(
    plan: TrainingPlan, batch: Batch, log_probs: LogProbs, reference_log_probs: LogProbs | None
) -> Float[Array, "sets pairs labels"]:
    """Gives every pair the nearest target that obeys the rules. This is the teacher of the default recipe.

    The inconsistency loss alone is cheapest to lower by predicting a label less often, so that no rule's body holds.
    These targets prevent that. They start from the reference model's predictions, with each set's first pair moved
    halfway to its gold label. Without a reference model they start from the gold label itself and from the model's
    current predictions (Hu et al. 2016). Either way, `project` then makes them obey the rules.

    It trusts a set's first pair if that has a gold label, or if the task is NLI, whose models were trained on the
    data's own order. In another task that order is arbitrary, so without a label all of a set's pairs count alike.

    Args:
        plan: the compiled rules.
        batch: one shard of a batch.
        log_probs: the model's current predictions, of the shape [sets, pairs, labels].
        reference_log_probs: the reference model's, or None.

    Returns:
        Probabilities of the same shape.

    For example, `partial(loss_fn, apply_fn=apply_fn, plan=plan, teacher=rule_teacher)`.
    """
    start = log_probs if reference_log_probs is None else reference_log_probs
    has_soft_label = jnp.any(batch.soft_labels, axis=1, keepdims=True)
    first = jnp.where(has_soft_label, jnp.log(batch.soft_labels), jax.nn.log_softmax(start[:, 0], where=batch.labels))
    if reference_log_probs is not None:
        first = jnp.logaddexp(start[:, 0] + np.log1p(-LABEL_SHARE), first + np.log(LABEL_SHARE))
    trust_first = has_soft_label[:, 0] | ~batch.labels.all(axis=1) | is_nli(plan.labels)
    active = jnp.asarray(batch.rule_weight > 0)
    return jax.vmap(project, (None, 0, 0, 0))(plan, start.at[:, 0].set(first), active, jnp.asarray(trust_first))


def reference_teacher(
    plan: TrainingPlan, batch: Batch, log_probs: LogProbs, reference_log_probs: LogProbs | None
) -> Float[Array, "sets pairs labels"]:
    """Holds each set's first pair to the reference model's prediction. It stands in for a missing gold label.

    Every other pair's target is the model's current prediction, which gives no loss and no gradient.
    """
    assert reference_log_probs is not None
    return jnp.exp(log_probs.at[:, 0].set(reference_log_probs[:, 0]))


def _cross_entropy(log_probs: Float[Array, "sets labels"], batch: Batch) -> Float[Array, " sets"]:
    # `batch.labels` is a mask of the labels that count as right: one for a gold label, and all for an unlabelled pair.
    with_hard_label = -jax.nn.logsumexp(log_probs, axis=-1, where=batch.labels)
    return jnp.where(batch.soft_labels.any(axis=1), -(batch.soft_labels * log_probs).sum(axis=1), with_hard_label)


def _label_metrics(
    plan: TrainingPlan, batch: Batch, log_probs: Float[Array, "sets labels"], cross_entropy: Float[Array, " sets"]
) -> Metrics:
    has_target = (batch.label_weight > 0) | (batch.distillation_weight > 0)
    is_example = batch.is_scored[:, 0] & has_target & ~batch.is_adversarial
    has_label = is_example & ~batch.labels.all(axis=1)
    predicted = jax.nn.one_hot(log_probs.argmax(axis=1), len(plan.labels))
    return {
        "cross_entropy": Mean.of(cross_entropy, has_label),
        "accuracy": Mean.of((predicted * batch.labels).sum(axis=1), has_label),
        **{f"predicted_{label}": Mean.of(predicted[:, column], is_example) for column, label in enumerate(plan.labels)},
    }


def _rule_metrics(plan: TrainingPlan, batch: Batch, by_rule: Float[Array, "sets rules"]) -> Metrics:
    if not plan.rules:
        return {}
    applies, inconsistency = batch.rule_weight > 0, (batch.rule_weight * by_rule).sum(axis=1)
    names = np.array([rule.name for rule in plan.rules])
    return {
        "in_batch_inconsistency": Mean.of(inconsistency, applies.any(axis=1) & ~batch.is_adversarial),
        "searched_inconsistency": Mean.of(inconsistency, applies.any(axis=1) & batch.is_adversarial),
        **{f"rule_loss/{name}": Mean.of(by_rule, applies & (names == name)) for name in dict.fromkeys(names.tolist())},
    }
