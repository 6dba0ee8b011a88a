from collections import Counter
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import jax
import numpy as np
import optax
import pytest
from scipy.special import rel_entr

import nli_jax
from nli_jax.data.pairs import sentences_of
from nli_jax.data.sets import SentenceSet, as_sets
from nli_jax.logic.library import load_rules
from nli_jax.logic.losses import godel
from nli_jax.logic.plan import compile_rules
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.kinds import choose_kinds
from nli_jax.settings.run import Search, Sources
from nli_jax.training.adversary import Adversary, Found
from nli_jax.training.batches import Batches
from nli_jax.training.data import Data, read_data
from nli_jax.training.objective import SetTerm
from nli_jax.training.step import Step
from nli_jax.training.tasks import ClassifierTask, Objective
from tests import one_step
from tests.one_step import PAIRS, SETS, lessons, searched
from tests.support import plain_loss, plain_texts, plainly_taught, python, random_model


@pytest.fixture(scope="module")
def model():
    return random_model(sentences_of(PAIRS), dropout=0.0)


@pytest.fixture(scope="module")
def take_step(model):
    step = Step(model.params, optax.sgd(1.0))
    state = step.init()
    return lambda term, items: step(state, term, term.rows(items, np.random.default_rng(0)))


@pytest.fixture(scope="module")
def answer(model):
    scorer = ModelScorer(model)
    return cache(lambda *pair: scorer([pair])[0])


def test_a_step_on_four_devices_equals_a_step_on_one(tmp_path):
    python("-m", "tests.one_step", 4, tmp_path / "four.npz")
    one, four = one_step.results(), np.load(tmp_path / "four.npz")
    assert (jax.device_count(), four["devices"]) == (1, 4)
    for name, values in one.items():
        np.testing.assert_allclose(four[name], values, atol=2e-5, err_msg=name)


def test_searched_sets_add_equation_6(model, take_step, answer):
    rules = load_rules()
    _, metrics = take_step(SetTerm(model, rules, godel), searched(rules, 0.3))
    assert metrics["loss"] == pytest.approx(0.3 * sum(plain_loss(r, s, answer) for r in rules for s in SETS), rel=1e-4)


@pytest.mark.parametrize(("aggregate", "shares"), [("max", [1]), ("sum", [1] * 3), ("mean", [1 / 3] * 3)])
def test_a_step_takes_the_worst_set_or_the_sum_or_the_mean(model, aggregate, shares):
    rules, found = load_rules(), [Found(-loss, each, 0, 0) for loss, each in zip((3, 2, 1), SETS, strict=False)]
    adversary = Mock(groups=[compile_rules(rules, model.labels)], sets=lambda *_: found)
    adversary.config = Search(aggregate=aggregate)
    taught = lessons_of(model, PAIRS, Objective(rules), adversary=adversary)
    assert [(each.given.sentences, each.share) for each in taught if each.searched] == [
        *zip(SETS, shares, strict=False)
    ]


def test_a_taught_set_adds_its_divergence_from_the_teacher(model, take_step, answer):
    rules = load_rules("R2,R5")
    plan = compile_rules(rules, model.labels)
    assert plan.pairs[0] == (0, 1)
    _, metrics = take_step(SetTerm(model, rules, godel, teach=True), searched(rules, 0.3, targets=0.3))
    owns = [np.array([answer(sentences[i], sentences[j]) for i, j in plan.pairs]) for sentences in SETS]
    divergence = sum(rel_entr(plainly_taught(plan, own, np.ones(2, bool)), own).sum() for own in owns)
    inconsistency = sum(plain_loss(rule, sentences, answer) for rule in rules for sentences in SETS)
    assert divergence > 0.1
    assert metrics["searched_inconsistency"] == pytest.approx(inconsistency, rel=1e-4)
    assert metrics["loss"] == pytest.approx(0.3 * (inconsistency + divergence), rel=1e-4)


@pytest.mark.parametrize("anchored", [True, False])
def test_without_an_anchor_the_teacher_takes_the_label_and_the_current_answers(model, answer, anchored):
    rules, pair = load_rules("R2,R3,R4"), PAIRS[0]
    moved = model.with_params(model.params | {"params": jax.tree.map(lambda w: 1.5 * w, model.params["params"])})
    term, step = SetTerm(model, rules, anchored=anchored, teach=True), Step(moved.params, optax.sgd(1.0))
    _, metrics = step(step.init(), term, term.rows(lessons(rules, 0.0, [pair]), np.random.default_rng(0)))
    both, label = [pair.texts, pair.texts[::-1]], np.eye(3)[model.labels.index(pair.label)]
    now, before = ModelScorer(moved)(both), [answer(*texts) for texts in both]
    own = np.array([(label + before[0]) / 2, before[1]] if anchored else [label, now[1]])
    targets = plainly_taught(compile_rules(rules, model.labels), own, np.ones(3, bool))
    assert metrics["loss"] == pytest.approx(rel_entr(targets, now).sum(), rel=1e-4)


@pytest.mark.parametrize("kind", ["word-level", "packed"])
def test_pairs_add_cross_entropy_and_rules_both_ways(kind, model, tiny_bert):
    model, rules = model if kind == "word-level" else nli_jax.load(tiny_bert), load_rules("R1,R2,R3,R4")
    scorer, step, term = ModelScorer(model), Step(model.params, optax.sgd(1.0)), SetTerm(model, rules)
    answer, odds = cache(lambda *pair: scorer([pair])[0]), dict(zip(model.labels, (0.5, 0.3, 0.2), strict=True))
    pairs = [replace(PAIRS[0], probabilities=odds), *PAIRS[1:]]
    _, metrics = step(step.init(), term, term.rows(lessons(rules, 0.7, pairs), np.random.default_rng(0)))
    entropies = [-np.log(answer(*pair.texts)[model.labels.index(pair.label)]) for pair in PAIRS[1:]]
    entropy = np.mean([-np.log(answer(*PAIRS[0].texts)) @ [0.5, 0.3, 0.2], *entropies])
    sets = [pair.texts[::way] for pair in PAIRS for way in (1, -1)]
    inconsistency = np.mean([sum(plain_loss(rule, each, answer, "product") for rule in rules) for each in sets])
    assert metrics["cross_entropy"] == pytest.approx(entropy, rel=1e-4)
    assert metrics["loss"] == pytest.approx(entropy + 0.7 * inconsistency, rel=1e-4)


def test_a_transformed_rule_is_trained_forwards_and_only_where_it_applies(model, take_step, answer):
    transforms = {"vary": lambda text: [f"{text} A dog", f"{text} A man"] if len(text) % 2 else None}
    reflexive, varied = rules = load_rules(["R1", "v [2]: neu(P, H) <-> neu(P, vary(H))"], transforms)
    term, sets = SetTerm(model, rules, godel), [pair.texts for pair in PAIRS]
    applying = [each for each in sets if plain_texts(varied, each)]
    assert 0 < len(applying) < len(sets)
    premises, hypotheses = (sum(plain_loss(reflexive, each[side:], answer) for each in sets) for side in (0, 1))
    first, second = (2 * sum(plain_loss(varied, each, answer, variant=n) for each in applying) for n in (0, 1))

    _, metrics = take_step(term, lessons(rules, 1.0))
    assert metrics["in_batch_inconsistency"] == pytest.approx(((premises + hypotheses) / 2 + first) / 10, rel=1e-4)
    _, metrics = take_step(term, searched(rules, 1.0, sets, variant=1))
    assert metrics["loss"] == pytest.approx(premises + second, rel=1e-4) != premises + first


def lessons_of(model, pairs, objective, step=1, **options):
    task = ClassifierTask("any", model, pairs, objective, **options)
    task.term.rows = lambda lessons, rng: lessons
    return task.rows(step, model.params, np.arange(min(4, len(task.inputs))), np.random.default_rng(step))


def test_a_find_is_held_to_its_own_rule_on_its_own_texts(model):
    rows = [{"rule": "R1", "sentences": ["A dog."]}]
    rows += [{"rule": "padding", "sentences": ["A dog.", "A pet."], "transformed": {"pad(P)": "A dog. As found."}}]
    data = Data.of(as_sets(rows), [], [])
    rules = data.with_rules_of_finds(load_rules("R2"), None)
    term, asked = SetTerm(model, rules), []
    term.runs.rows = lambda wanted, *_, **__: asked.extend({*each} - {None} for each in wanted)
    term.rows(lessons_of(model, [], Objective(rules, in_batch_weight=1), sets=data.sets), np.random.default_rng(0))
    assert asked == [{("A dog.", "A dog.")}, {("A dog.", "A pet."), ("A dog. As found.", "A pet.")}]
    with pytest.raises(nli_jax.InputError, match="a find breaks the rule mine; give its text"):
        Data.of(as_sets([{"rule": "mine", "sentences": ["A dog."]}]), [], []).with_rules_of_finds(rules, None)


def test_unlabelled_pairs_triples_and_groups_come_beside_the_labels_for_the_rules_alone(model):
    rules, bare = load_rules("R2,R5"), [replace(pair, label=None) for pair in PAIRS[4:]]
    sets = [SentenceSet(SETS[0]), SentenceSet(("a", "b", "c", "d"), is_group=True)]
    objective = Objective(rules, in_batch=load_rules("R2"), in_batch_weight=1)
    steps = [lessons_of(model, PAIRS[:4] + bare, objective, step, sets=sets) for step in range(40)]
    assert all([each.given.label for each in step[:4]] == [pair.label for pair in PAIRS[:4]] for step in steps)
    beside = {(len(e.given.sentences), e.targets, *(rule.name for rule in e.rules)) for s in steps for e in s[4:]}
    assert beside == {(2, 0, "R2"), (3, 0, "R2", "R5")}
    assert len({each.given.sentences for step in steps for each in step if "a" in each.given.sentences}) > 1


def test_edits_made_ahead_give_each_rule_its_share_and_do_not_depend_on_where_a_run_resumes(model):
    def more(pairs):
        return [[f"{text} Twice."] for text, _ in pairs]

    plan, pairs = compile_rules(load_rules(), model.labels), nli_jax.read_pairs("synthetic:dev", limit=60)
    unbroken, resumed = (
        Adversary(model, plan, pairs, Search(sets=10), choose_kinds([], [more], None, None)) for _ in "ab"
    )
    steps = [unbroken.sets(step, None, [], None) for step in range(1, 31)]
    assert resumed.sets(28, None, [], None) == steps[27] != steps[26]
    found = [each.sentences for step in steps for each in step]
    assert Counter(map(len, found)) == {1: 60, 2: 180, 3: 60}
    assert all(sum(text.endswith("Twice.") for text in each) == 1 for each in found)
    entailed = {pair.texts for pair in pairs if pair.label == "entailment"}
    triples = [each for each in found if len(each) == 3]
    assert all(z == f"{y} Twice." for _, y, z in triples) and sum(each[:2] in entailed for each in triples) > 50


def test_a_seed_keeps_some_labels_and_leaves_dev_alone():
    def kept(labels, seed=0):
        data = read_data(Sources(train="synthetic:train", dev="synthetic:dev", limit=40, labels=labels), seed)
        assert len(data.train) == 40 and all(pair.label for pair in data.dev)
        return {number for number, pair in enumerate(data.train) if pair.label}

    assert len(kept(10)) == 10 and kept(0.25) == kept(10) < kept(20) and kept(10) != kept(10, seed=1)
    with pytest.raises(nli_jax.InputError, match="up to the 40"):
        kept(41)


def test_an_epoch_uses_every_example_once_whichever_step_is_asked_first(model):
    inputs = [("dog " * (number % 30 + 1), "dog") for number in range(103)]
    batches, resumed = (Batches(inputs, model.tokenise, 10, [0]) for _ in range(2))
    epochs = [np.concatenate([batches[11 * epoch + step] for step in range(11)]) for epoch in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(103))
    assert epochs[0].tolist() != epochs[1].tolist()
    assert resumed[15].tolist() == batches[15].tolist()
