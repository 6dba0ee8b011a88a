"""`collate`, `loss_fn` and the training step, against plain versions of the arithmetic."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import optax
import pytest
from jax.test_util import check_grads
from scipy.special import rel_entr

import nli_jax
from benchmarks import workload
from nli_jax import functional as F
from nli_jax.data.pairs import sentences_of
from nli_jax.logic.plan import compile_rules
from nli_jax.models.recurrence import lstm
from nli_jax.scoring.local import ModelScorer
from tests import one_step
from tests.one_step import PAIRS, SETS, adversarial, examples, take_step
from tests.support import plain_loss, plain_texts, plainly_taught, python, random_model


@pytest.fixture(scope="module")
def model():
    return random_model(sentences_of(PAIRS), dropout=0.0)


def predictor(model):
    scorer = ModelScorer(model)
    return cache(lambda *pair: scorer([pair])[0])


@pytest.fixture(scope="module")
def predict(model):
    return predictor(model)


def test_a_step_on_four_devices_or_in_three_microbatches_equals_a_step_on_one(tmp_path):
    python("-m", "tests.one_step", 4, tmp_path / "four.npz")
    one, four, accumulated = one_step.results(), np.load(tmp_path / "four.npz"), one_step.results(microbatches=3)
    assert (jax.device_count(), four["devices"]) == (1, 4)
    for name, values in one.items():
        np.testing.assert_allclose(four[name], values, atol=2e-5, err_msg=name)
        np.testing.assert_allclose(accumulated[name], values, atol=2e-5, err_msg=name)


def test_adversarial_sets_add_line_8_of_algorithm_1_and_each_rules_loss_is_logged(model, predict):
    rules = F.load_rules()
    _, metrics = take_step(model, adversarial(0.3), rules, tnorm=F.godel)
    by_rule = {rule.name: [plain_loss(rule, sentences, predict) for sentences in SETS] for rule in rules}
    assert metrics["loss"] == pytest.approx(0.3 * np.sum([*by_rule.values()]), rel=1e-4)
    for name, losses in by_rule.items():
        assert metrics[f"rule_loss/{name}"] == pytest.approx(np.mean(losses), abs=1e-5)
    assert np.isnan([metrics["cross_entropy"], metrics["accuracy"], metrics["in_batch_inconsistency"]]).all()


def test_a_distilled_set_adds_its_divergence_from_the_teacher(model, predict):
    rules = F.load_rules("R2,R5")
    plan = compile_rules(rules, model.labels)
    assert plan.pairs[0] == (0, 1)
    _, metrics = take_step(
        model, adversarial(0.3, distillation_weight=0.3), rules, tnorm=F.godel, teacher=F.rule_teacher
    )
    predictions = [np.array([predict(sentences[i], sentences[j]) for i, j in plan.pairs]) for sentences in SETS]
    divergence = sum(rel_entr(plainly_taught(plan, of_set, np.ones(2, bool)), of_set).sum() for of_set in predictions)
    inconsistency = sum(plain_loss(rule, sentences, predict) for rule in rules for sentences in SETS)
    assert divergence > 0.1
    assert metrics["searched_inconsistency"] == pytest.approx(inconsistency / len(SETS), rel=1e-4)
    assert metrics["loss/distillation"] == pytest.approx(0.3 * divergence, rel=1e-4)
    assert metrics["loss"] == pytest.approx(0.3 * (inconsistency + divergence), rel=1e-4)


@pytest.mark.parametrize("has_reference", [True, False])
def test_the_teacher_starts_from_the_reference_model_or_else_from_the_current_one(model, predict, has_reference):
    rules, pair, reference = F.load_rules("R2,R3,R4"), PAIRS[0], model.params["params"]
    moved = model.with_params(model.params | {"params": jax.tree.map(lambda weight: 1.5 * weight, reference)})
    teaching = {"teacher": F.rule_teacher, "reference": reference if has_reference else None}
    _, metrics = take_step(moved, examples(0.0, [pair], distilled=True), rules, **teaching)
    both, label = [pair.texts, pair.texts[::-1]], np.eye(3)[model.labels.index(pair.label)]
    now, before = ModelScorer(moved)(both), [predict(*texts) for texts in both]
    start = np.array([(label + before[0]) / 2, before[1]] if has_reference else [label, now[1]])
    targets = plainly_taught(compile_rules(rules, model.labels), start, np.ones(3, bool))
    assert metrics["loss"] == pytest.approx(rel_entr(targets, now).sum(), rel=1e-4)
    assert metrics["cross_entropy"] == pytest.approx(-np.log(now[0] @ label), rel=1e-4) != metrics["loss"]


@pytest.mark.parametrize("kind", ["dam", "esim", "cbilstm", "transformer"])
def test_pairs_add_cross_entropy_and_the_rules_in_both_orders(kind, tiny_bert):
    model = nli_jax.load(tiny_bert) if kind == "transformer" else random_model(sentences_of(PAIRS), kind, dropout=0.0)
    rules, predict, soft_label = F.load_rules("R1,R2,R3,R4"), predictor(model), (0.5, 0.3, 0.2)
    pairs = [replace(PAIRS[0], probabilities=dict(zip(model.labels, soft_label, strict=True))), *PAIRS[1:]]
    _, metrics = take_step(model, examples(0.7, pairs), rules)
    entropies = [-np.log(predict(*pair.texts)[model.labels.index(pair.label)]) for pair in PAIRS[1:]]
    entropy = np.mean([-np.log(predict(*PAIRS[0].texts)) @ soft_label, *entropies])
    sets = [pair.texts[::order] for pair in PAIRS for order in (1, -1)]
    inconsistency = np.mean([sum(plain_loss(rule, texts, predict, "product") for rule in rules) for texts in sets])
    assert metrics["cross_entropy"] == pytest.approx(entropy, rel=1e-4)
    assert metrics["loss"] == pytest.approx(entropy + 0.7 * inconsistency, rel=1e-4)


@pytest.mark.parametrize(("kind", "head"), [("dam", "plain"), ("esim", "plain"), ("dam", "symmetric")])
def test_packed_rows_give_the_gradient_of_one_pair_in_each_row(kind, head):
    networks = workload.networks(PAIRS, kind, size=8)
    packed = replace(networks.classifier, dropout=0.0, head=head).with_params(networks.params)
    sets, rules = examples(0.7) + adversarial(0.3), F.load_rules()
    first, second = (
        take_step(variant, sets, rules)[0].params for variant in (packed, replace(packed, word_stages=None))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), first, second)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_gradient_of_the_lstm_matches_finite_differences(reverse):
    rng, flags = np.random.default_rng(0), np.array([[1, 1, 1, 1, 0], [1, 1, 0, 1, 1]], bool)
    inputs, recurrent, *state = (rng.standard_normal(shape, np.float32) for shape in [(5, 12), (3, 12), 3, 3])

    def run(inputs, recurrent, state):
        return lstm(inputs, recurrent, state, flags[0], reverse, flags[1])

    check_grads(jax.jit(run), (inputs, recurrent, tuple(state)), order=1, modes=["rev"], eps=1e-2)


def test_accuracy_counts_only_the_pairs_that_have_a_label(model, predict):
    pairs = [*PAIRS[:6], *(replace(pair, label=None) for pair in PAIRS[6:])]
    _, metrics = take_step(model, examples(1.0, pairs), F.load_rules("R2"))
    predicted = [model.labels[predict(*pair.texts).argmax()] for pair in pairs]
    assert metrics["accuracy"] == pytest.approx(np.mean([predicted[row] == pairs[row].label for row in range(6)]))
    assert metrics["predicted_neutral"] == pytest.approx(predicted.count("neutral") / 10)


def test_a_transformed_rule_is_trained_forwards_and_only_where_it_applies(model, predict):
    transforms = {"vary": lambda text: [f"{text} A dog", f"{text} A man"] if len(text) % 2 else None}
    reflexive, varied = rules = F.load_rules(["R1", "v [2]: neu(P, H) <-> neu(P, vary(H))"], transforms)
    sets = [pair.texts for pair in PAIRS]
    applying = [texts for texts in sets if plain_texts(varied, texts)]
    assert 0 < len(applying) < len(sets)
    premises, hypotheses = (sum(plain_loss(reflexive, texts[side:], predict) for texts in sets) for side in (0, 1))
    first, second = (2 * sum(plain_loss(varied, texts, predict, variant=n) for texts in applying) for n in (0, 1))

    _, metrics = take_step(model, examples(1.0), rules, tnorm=F.godel)
    assert metrics["in_batch_inconsistency"] == pytest.approx(((premises + hypotheses) / 2 + first) / 10, rel=1e-4)
    _, metrics = take_step(model, adversarial(1.0, sets, variant=1), rules, tnorm=F.godel)
    assert metrics["loss"] == pytest.approx(premises + second, rel=1e-4) != premises + first


def test_a_term_of_ones_own_is_added_or_replaces_the_one_of_its_name(model):
    _, baseline = take_step(model, examples(1.0), rules := F.load_rules("R2"))
    terms = {"inconsistency": lambda log_probs, batch: 0.0, "extra": lambda log_probs, batch: batch.label_weight.sum()}
    _, changed = take_step(model, examples(1.0), rules, terms=terms)
    assert baseline["loss/inconsistency"] > 0 and changed["loss"] == pytest.approx(baseline["loss/labels"] + 1)


def test_a_step_leaves_the_model_usable_and_reuses_the_memory_of_its_state(model):
    optimizer, before = optax.adam(0.1), jax.tree.map(np.array, model.params)
    step = F.make_train_step(lambda params, batch: (optax.tree.norm(params["params"]), {}), optimizer)
    first = F.init_state(model.params, optimizer)
    second, _ = step(first, np.zeros((1, 1)))
    step(second, np.zeros((1, 1)))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves((second.params["params"], second.opt_state)))
    jax.tree.map(np.testing.assert_array_equal, model.params, before)


def test_sixty_batches_of_real_pairs_have_few_shapes_and_little_padding(real_data):
    pairs = nli_jax.read_pairs(real_data / "snli" / "snli_1.0_dev.jsonl.gz", limit=2000)
    model, shapes = random_model(sentences_of(pairs)), F.ShapeCache()
    plan = F.training_plan(F.load_rules("R2,R3,R4"), model.labels)
    for step, sets in F.shuffled_batches(examples(1.0, pairs), 32, 60):
        F.collate(sets, step, model=model, plan=plan, shapes=shapes)
    assert len(shapes.shapes) <= 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": "yes"}, "unknown label 'yes'"),
        ({"rules": F.load_rules("R3")}, "the rule R3, which the plan does not"),
    ],
)
def test_collate_names_a_set_that_does_not_fit(model, fields, message):
    with pytest.raises(nli_jax.InputError, match=message):
        take_step(model, [F.WeightedSet(PAIRS[0].texts, inconsistency_weight=1.0, **fields)], F.load_rules("R2"))
