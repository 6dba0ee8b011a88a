"""The rule loss as a function of logits, for a training loop in which the user runs the network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from nli_jax.errors import InputError
from nli_jax.logic.grounding import NONE, ground_sets
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.losses import TNORMS, TNorm, rule_losses
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.plugins import Transforms, resolve_plugin
from nli_jax.logic.rules import RuleSet
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import TWO_LABELS


@dataclass(frozen=True)
class RuleLoss:
    """The function that `rule_loss` returns."""

    rules: RuleSet
    tnorm: TNorm

    @property
    def labels(self) -> tuple[str, ...]:
        """The label of each logit, in the order that the rules declare them."""
        return self.rules.label_set.names

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """The pairs whose logits the loss takes, as positions in a set. Transformed texts follow the set's own."""
        return compile_rules(self.rules, self.labels).pairs

    def ground(self, sets: Iterable[Sequence[str]]) -> tuple[list[list[TextPair]], Bool[np.ndarray, "sets rules"]]:
        """Gives the text pairs to score for each set, and which rules apply to it.

        Where a transformation has no output, the set's first sentence stands in, and the rule does not apply.
        """
        grounding = ground_sets(compile_rules(self.rules, self.labels), list(sets))
        first_sentence = grounding.numbers[:, :1, None]
        numbers = np.where(grounding.pairs == NONE, first_sentence, grounding.pairs).tolist()
        return [[(grounding.texts[i], grounding.texts[j]) for i, j in pairs] for pairs in numbers], grounding.applies

    def __call__(
        self, logits: Float[Array, "*batch pairs labels"], applies: Bool[Array, "*batch rules"] | None = None
    ) -> Float[Array, "*batch"]:
        by_count = {len(self.labels): self.labels} | ({2: TWO_LABELS} if self.rules.label_set.is_nli else {})
        if jnp.shape(logits)[-2:] not in [(len(self.pairs), count) for count in by_count]:
            expected = f"[..., {len(self.pairs)}, {' or '.join(map(str, by_count))}]"
            raise InputError(f"the logits must have the shape {expected}, not {jnp.shape(logits)}")
        if applies is None and (transformed := [rule.name for rule in self.rules if not rule.is_plain]):
            raise InputError(
                f"the rule {transformed[0]} has a transformation, which does not apply to every text. Take the pairs "
                "from loss.ground(sets), and pass its second result to the loss beside the logits"
            )
        plan = compile_rules(self.rules, by_count[logits.shape[-1]])
        of_one_set = jnp.vectorize(lambda log_probs: rule_losses(plan, log_probs, self.tnorm), signature="(p,l)->(r)")
        losses = of_one_set(jax.nn.log_softmax(jnp.asarray(logits, jnp.float32)))
        return (losses * plan.weights).sum(axis=-1, where=applies)


def rule_loss(rules: Rules = None, *, tnorm: TNorm | str = "godel", transforms: Transforms = None) -> RuleLoss:
    """Makes the weighted sum over `rules` of max(0, T(body) − T(head)), as a pure function of logits.

    Args:
        rules: built-in names, a rule file or the text of rules. By default R1 to R5.
        tnorm: the t-norm T: godel, product, lukasiewicz, or a function of your own.
        transforms: your own transformations, if the rules name any.

    Returns:
        A function from logits of the shape [..., pairs, labels] to losses of the shape [...]. The labels are
        entailment, neutral and contradiction; or entailment and not_entailment; or those that the rules declare, in
        that order. Its `pairs` say which of a set's sentences each row is of. For rules with transformations,
        `ground(sets)` gives the text pairs of each set, and a mask of the rules that apply, which the function then
        takes as its second argument.

    >>> loss = rule_loss("R2,R3,R4")
    >>> loss.pairs
    ((0, 1), (1, 0))
    >>> round(float(loss(jnp.log(jnp.array([[0.05, 0.05, 0.9], [0.5, 0.3, 0.2]])))), 2)
    0.7
    >>> loss = rule_loss("claims")
    >>> pairs, applies = loss.ground([("A dog is running.", "A pet is moving.")])
    >>> loss(jnp.zeros((1, len(pairs[0]), 3)), applies).shape
    (1,)
    """
    return RuleLoss(load_rules(rules, transforms), resolve_plugin(tnorm, "t-norm", TNORMS, transforms))
