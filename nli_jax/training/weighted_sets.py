"""The unit of training data: a substitution set, with the weight of each loss term on it."""

from collections.abc import Mapping
from typing import NamedTuple

from nli_jax.logic.rules import RuleSet
from nli_jax.text.encoding import TextPair


class WeightedSet(NamedTuple):
    """A substitution set, and how much it adds to each term of a step's loss.

    The loss is a weighted sum over sets, not a mean. For a mean over a batch of 32, give each set a weight of 1/32.

    Attributes:
        sentences: one sentence for each variable of the rules. For a pair, the premise and then the hypothesis.
        label: the gold label of the first two sentences, if they have one.
        label_weight: the weight of the cross-entropy with that label.
        inconsistency_weight: the weight of the inconsistency loss, which includes the paper's λ.
        distillation_weight: the weight of the Kullback-Leibler divergence from the teacher, on every pair scored.
        rules: the rules that it is held to. By default these are all that it has enough sentences for.
        both_orders: whether a rule of one or two variables takes the mean over both orders of the sentences.
        is_adversarial: whether an adversary made it. This changes only the metrics that it is counted in.
        variant: which output the rules' transformations take, where they have several.
        probabilities: a soft label, as a probability for each label. It replaces `label` in the cross-entropy.
        transformed: texts to use in place of the outputs of transformations, by the term as a rule writes it.
        pool: a name for sets that have sentences in common, such as their premise. The sets of one pool share their
            dropout masks, so the model scores each of their distinct pairs only once.

    >>> WeightedSet(("A dog is running.", "A pet is moving."), "entailment", label_weight=1 / 32).pair
    ('A dog is running.', 'A pet is moving.')
    """

    sentences: tuple[str, ...]
    label: str | None = None
    label_weight: float = 0.0
    inconsistency_weight: float = 0.0
    distillation_weight: float = 0.0
    rules: RuleSet | None = None
    both_orders: bool = True
    is_adversarial: bool = False
    variant: int = 0
    probabilities: Mapping[str, float] | None = None
    transformed: Mapping[str, str] | None = None
    pool: str | None = None

    @property
    def pair(self) -> TextPair:
        """The first two sentences. A single sentence is paired with itself."""
        return self.sentences[0], self.sentences[:2][-1]
