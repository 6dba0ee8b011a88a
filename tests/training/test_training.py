from functools import cache

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import rel_entr

from nli_jax.data.pairs import sentences_of
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.scoring.local import ModelScorer
from nli_jax.training.batches import Batches
from nli_jax.training.objective import DataTerm, SearchedTerm
from nli_jax.training.step import Step
from tests import one_step
from tests.one_step import PAIRS, SETS, as_candidates
from tests.support import plain_loss, plain_texts, plainly_taught, python, random_model


@pytest.fixture(scope="module")
def model():
    return random_model(sentences_of(PAIRS), dropout=0.0)


@pytest.fixture(scope="module")
def take_step(model):
    step = Step(model.params, optax.sgd(1.0))
    state = step.init()
    return lambda term, items: step(state, [(term, term.rows(items, np.random.default_rng(0)))])


@pytest.fixture(scope="module")
def answer(model):
    scorer = ModelScorer(model)
    return cache(lambda *pair: scorer([pair])[0])


@pytest.fixture(scope="module")
def searched(model):
    """The term of each aggregate, which compiles once."""
    return cache(lambda aggregate: SearchedTerm(model, 9, compile_rules(load_rules(), model.labels), 0.3, aggregate))


def test_a_step_on_four_devices_equals_a_step_on_one(tmp_path):
    python("-m", "tests.one_step", 4, tmp_path / "four.npz")
    one, four = one_step.results(), np.load(tmp_path / "four.npz")
    assert (jax.device_count(), four["devices"]) == (1, 4)
    for name, values in one.items():
        np.testing.assert_allclose(four[name], values, atol=2e-5, err_msg=name)
    assert np.abs(one["max"] - one["mean"]).max() > 0.01


@pytest.mark.parametrize(("aggregate", "combine"), [("max", np.max), ("sum", np.sum), ("mean", np.mean)])
def test_the_searched_term_is_equation_6(take_step, searched, answer, aggregate, combine):
    rules = load_rules()
    _, metrics = take_step(searched(aggregate), as_candidates(SETS))
    losses = [sum(plain_loss(rule, sentences, answer) for rule in rules) for sentences in SETS]
    assert metrics["loss"] == pytest.approx(0.3 * combine(losses), rel=1e-4)


def test_a_taught_set_adds_its_divergence_from_the_teacher(model, take_step, answer):
    rules = load_rules("R2,R5")
    plan = compile_rules(rules, model.labels)
    assert plan.pairs[0] == (0, 1)
    _, metrics = take_step(SearchedTerm(model, 9, plan, 0.3, "sum", teach=True), as_candidates(SETS))
    owns = [np.array([answer(sentences[i], sentences[j]) for i, j in plan.pairs]) for sentences in SETS]
    divergence = sum(rel_entr(plainly_taught(plan, own, np.ones(2, bool)), own).sum() for own in owns)
    inconsistency = sum(plain_loss(rule, sentences, answer) for rule in rules for sentences in SETS)
    assert divergence > 0.1
    assert metrics["searched_inconsistency"] == pytest.approx(inconsistency, rel=1e-4)
    assert metrics["loss"] == pytest.approx(0.3 * (inconsistency + divergence), rel=1e-4)


def test_the_max_takes_its_gradient_from_the_worst_set_alone(model, take_step, searched, answer):
    rules = load_rules()
    worst = max(SETS, key=lambda sentences: sum(plain_loss(rule, sentences, answer) for rule in rules))
    by_max, _ = take_step(searched("max"), as_candidates(SETS))
    by_one, _ = take_step(searched("sum"), as_candidates([worst]))
    after_max, after_one, before = (ravel_pytree(p)[0] for p in (by_max.params, by_one.params, model.params["params"]))
    np.testing.assert_allclose(after_max, after_one, atol=1e-6)
    assert np.abs(after_max - before).max() > 1e-3


def test_the_data_term_is_cross_entropy_plus_rules_both_ways(model, take_step, answer):
    rules = load_rules("R1,R2,R3,R4")
    _, metrics = take_step(DataTerm(model, 16, compile_rules(rules, model.labels), 0.7, "product"), PAIRS)
    entropy = np.mean(
        [-np.log(answer(pair.premise, pair.hypothesis)[model.labels.index(pair.label)]) for pair in PAIRS]
    )
    sets = [(pair.premise, pair.hypothesis)[::way] for pair in PAIRS for way in (1, -1)]
    inconsistency = np.mean(
        [sum(plain_loss(rule, sentences, answer, "product") for rule in rules) for sentences in sets]
    )
    assert metrics["cross_entropy"] == pytest.approx(entropy, rel=1e-4)
    assert metrics["loss"] == pytest.approx(entropy + 0.7 * inconsistency, rel=1e-4)


def test_a_transformed_rule_is_trained_forwards_and_only_where_it_applies(model, take_step, answer):
    transforms = {"vary": lambda text: [f"{text} A dog", f"{text} A man"] if len(text) % 2 else None}
    reflexive, varied = rules = load_rules(["R1", "v [2]: neu(P, H) <-> neu(P, vary(H))"], transforms)
    plan, sets = compile_rules(rules, model.labels), [pair.texts for pair in PAIRS]
    applying = [each for each in sets if plain_texts(varied, each)]
    assert 0 < len(applying) < len(sets)
    premises, hypotheses = (sum(plain_loss(reflexive, each[side:], answer) for each in sets) for side in (0, 1))
    first, second = (2 * sum(plain_loss(varied, each, answer, variant=n) for each in applying) for n in (0, 1))

    _, metrics = take_step(DataTerm(model, 16, plan, 1.0), PAIRS)
    assert metrics["in_batch_inconsistency"] == pytest.approx(
        ((premises + hypotheses) / 2 + first) / len(sets), rel=1e-5
    )
    _, metrics = take_step(SearchedTerm(model, 10, plan, 1.0, "sum"), as_candidates(sets, variant=1))
    assert metrics["loss"] == pytest.approx(premises + second, rel=1e-5) != premises + first


def test_an_epoch_uses_every_example_once_whichever_step_is_asked_first(model):
    inputs = [("dog " * (number % 30 + 1), "dog") for number in range(103)]
    batches, resumed = (Batches(inputs, model.encode, 10, [0]) for _ in range(2))
    epochs = [np.concatenate([batches[11 * epoch + step] for step in range(11)]) for epoch in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(103))
    assert epochs[0].tolist() != epochs[1].tolist()
    assert resumed[15].tolist() == batches[15].tolist()
