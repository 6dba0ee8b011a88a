import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.library import load_rules
from nli_jax.logic.losses import TNORMS, rule_losses
from nli_jax.logic.plan import compile_rules
from nli_jax.scoring.sets import score_sets
from nli_jax.text.labels import LABELS
from tests.support import FunctionScorer, arbitrary, plain_loss, plain_verdict, rule_sets

SETS = [tuple(row) for row in np.random.default_rng(0).choice(list("abcdef"), size=(40, 4)).tolist()]


@pytest.mark.parametrize("tnorm", TNORMS)
@settings(max_examples=20)
@given(rules=rule_sets)
def test_vectorised_losses_equal_a_plain_loop(tnorm, rules):
    scores = score_sets(FunctionScorer(arbitrary), ground_sets(compile_rules(rules, LABELS), SETS), TNORMS[tnorm])
    losses = np.array([[plain_loss(rule, sentences, arbitrary, tnorm) for rule in rules] for sentences in SETS])
    verdicts = np.array([[plain_verdict(rule, sentences, arbitrary) for rule in rules] for sentences in SETS])
    np.testing.assert_allclose(scores.losses, losses, atol=1e-5)
    np.testing.assert_allclose(scores.total, losses @ [rule.weight for rule in rules], atol=1e-4)
    np.testing.assert_array_equal(np.stack([scores.body, scores.violated], axis=-1), verdicts)


def test_labels_are_matched_by_name_not_position():
    shuffled = FunctionScorer(lambda *pair: arbitrary(*pair)[::-1], LABELS[::-1])
    first, second = (
        score_sets(scorer, ground_sets(compile_rules(load_rules(), scorer.labels), SETS)).losses
        for scorer in (FunctionScorer(arbitrary), shuffled)
    )
    np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize("name", ["R2", "R3"])
def test_only_the_product_loss_has_a_gradient_on_a_saturated_model(name):
    plan = compile_rules(load_rules(name), LABELS)
    logits = 200.0 * jnp.eye(3)[jnp.array([2, 0] if name == "R2" else [0, 2])]

    def gradient(tnorm):
        return jax.grad(lambda x: rule_losses(plan, jax.nn.log_softmax(x), TNORMS[tnorm]).sum())(logits)

    assert np.abs(gradient("godel")).max() == 0
    assert np.abs(gradient("product")).max() == pytest.approx(1)


def test_each_distinct_pair_is_scored_once_across_thousands_of_sets():
    scorer = FunctionScorer(arbitrary)
    scores = score_sets(scorer, ground_sets(compile_rules(load_rules(), LABELS), SETS * 100))
    assert len(scorer.asked) == len(set(scorer.asked)) <= 36
    np.testing.assert_array_equal(scores.losses[-len(SETS) :], scores.losses[: len(SETS)])
