"""The rule loss, for a training loop of the user's own."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from nli_jax.errors import InputError
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.losses import TNORMS, TNorm, rule_losses
from nli_jax.logic.own_parts import own_part
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.text.labels import LABELS, TWO_LABELS


@dataclass(frozen=True)
class RuleLoss:
    rules: RuleSet
    tnorm: TNorm

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """The ordered pairs of a set's sentences whose logits it takes."""
        return compile_rules(self.rules, LABELS).pairs

    def __call__(self, logits: Float[Array, "*batch pairs labels"]) -> Float[Array, "*batch"]:
        if jnp.shape(logits)[-2:] not in ((len(self.pairs), 3), (len(self.pairs), 2)):
            raise InputError(
                f"the logits must have the shape [..., {len(self.pairs)}, 3 or 2], not {jnp.shape(logits)}"
            )
        plan = compile_rules(self.rules, LABELS if logits.shape[-1] == 3 else TWO_LABELS)
        of_a_set = jnp.vectorize(lambda logs: rule_losses(plan, logs, self.tnorm), signature="(p,l)->(r)")
        return (of_a_set(jax.nn.log_softmax(jnp.asarray(logits, jnp.float32))) * plan.weights).sum(axis=-1)


def rule_loss(rules: Rules = None, *, tnorm: TNorm | str = "godel") -> RuleLoss:
    """The weighted sum over `rules` of max(0, T(body) − T(head)), as a pure function of logits.

    It maps logits of the shape [..., pairs, labels] to [...]. Its `pairs` say which of a set's sentences each row
    is of. The labels are entailment, neutral and contradiction; or entailment and not_entailment.

    >>> loss = rule_loss("R2,R3,R4")
    >>> loss.pairs
    ((0, 1), (1, 0))
    >>> round(float(loss(jnp.log(jnp.array([[0.05, 0.05, 0.9], [0.5, 0.3, 0.2]])))), 2)
    0.7
    """
    rule_set = load_rules(rules)
    if transformed := [rule.name for rule in rule_set if not rule.is_plain]:
        raise InputError(
            f"{transformed[0]} has a transformation, and a loss sees no text. Make that text yourself, and give it a "
            "variable of its own, as in ent(P, H) -> ent(Q, H)"
        )
    return RuleLoss(rule_set, own_part(tnorm, "t-norm", TNORMS, None))
