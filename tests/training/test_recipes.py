"""Which examples and adversarial examples a config's recipe gives to each step."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import nli_jax
from nli_jax import functional as F
from nli_jax.data.pairs import sentences_of
from nli_jax.data.sets import SentenceSet, as_sets
from nli_jax.settings.run import DataConfig
from nli_jax.training import adversaries, recipes
from nli_jax.training.data import RunData, read_data
from nli_jax.training.sampling import epoch_sampler, row_widths
from tests.one_step import PAIRS, SETS
from tests.support import random_model


@pytest.fixture(scope="module")
def model():
    return random_model(sentences_of(PAIRS), dropout=0.0)


def recipe_for(model, pairs, sets=(), **keys):
    config = nli_jax.RunSettings(**{"regularise.batch_size": 4, **keys})
    edits = recipes.training_edits(model, pairs, config)
    return recipes.regularising_recipe(model, [*map(SentenceSet.of, pairs), *sets], config, edits, [0])


@pytest.mark.parametrize(("aggregate", "weights"), [("max", [2]), ("sum", [2] * 3), ("mean", [2 / 3] * 3)])
def test_a_step_takes_the_worst_set_or_the_sum_or_the_mean(aggregate, weights):
    adversary = adversaries.weighted(lambda *_: [F.WeightedSet(texts) for texts in SETS[:3]], 2, aggregate, 0, False)
    weighted = [(one.sentences, one.inconsistency_weight) for one in adversary({}, [], 1)]
    assert weighted == [*zip(SETS, weights, strict=False)]


def test_an_attacks_example_is_held_to_its_own_rule_on_its_own_texts(model):
    rows = [{"rule": "R1", "sentences": ["A dog."]}]
    rows += [{"rule": "padding", "sentences": ["A dog.", "A pet."], "transformed": {"pad(P)": "A dog. As found."}}]
    data = RunData.of(as_sets(rows), [], [])
    rules = data.with_rules_of_examples(F.load_rules("R2"), None)
    seen = []
    watched = replace(model, tokenise=lambda pairs: seen.extend(pairs) or model.tokenise(pairs))
    recipe = recipe_for(watched, [], data.sets, rules=rules, **{"search.weight": 0, "in_batch.method": "penalty"})
    scored = {}
    for example in recipe.sampler.examples(1):
        seen.clear()
        recipe.collate([example], 1, shapes=F.ShapeCache())
        scored[len(example.sentences)] = set(seen)
    assert scored[1] == {("A dog.", "A dog.")}
    assert scored[2] == {("A dog.", "A pet."), ("A dog. As found.", "A pet.")}
    with pytest.raises(nli_jax.InputError, match="an adversarial example breaks the rule mine; give its text"):
        RunData.of(as_sets([{"rule": "mine", "sentences": ["A dog."]}]), [], []).with_rules_of_examples(rules, None)


def test_unlabelled_pairs_triples_and_groups_come_beside_the_labels_for_the_rules_alone(model):
    pairs = PAIRS[:4] + [replace(pair, label=None) for pair in PAIRS[4:]]
    sets = [SentenceSet(SETS[0]), SentenceSet(("a", "b", "c", "d"), is_group=True)]
    keys = {"rules": "R2,R5", "anchor": False, "search.weight": 0, "in_batch.method": "penalty"}
    sampler = recipe_for(model, pairs, sets, **keys).sampler
    steps = [examples for _, examples in sampler.batches(1, 40)]
    assert all({one.sentences for one in step if one.label} == {pair.texts for pair in PAIRS[:4]} for step in steps)
    unlabelled = [one for step in steps for one in step if not one.label]
    kinds = {(len(one.sentences), *(rule.name for rule in one.rules)) for one in unlabelled}
    assert kinds == {(2, "R2"), (3, "R2", "R5")}
    assert not any(one.label_weight or one.distillation_weight for one in unlabelled)
    assert len({one.sentences for one in unlabelled if "a" in one.sentences}) > 1


def test_prefetched_edits_give_each_rule_its_share_and_do_not_depend_on_where_a_run_resumes(model):
    def more(pairs):
        return [[f"{text} Twice."] for text, _ in pairs]

    pairs, keys = nli_jax.read_pairs("synthetic:dev", limit=60), {"sets": 10, "edits": [], "proposers": [more]}
    unbroken, resumed = (recipe_for(model, pairs, search=keys).adversary for _ in range(2))
    steps = [unbroken(None, [], step) for step in range(1, 31)]
    assert resumed(None, [], 28) == steps[27] != steps[26]
    sets = [one.sentences for step in steps for one in step]
    assert Counter(map(len, sets)) == {1: 60, 2: 180, 3: 60}
    assert all(sum(text.endswith("Twice.") for text in sentences) == 1 for sentences in sets)
    entailed = {pair.texts for pair in pairs if pair.label == "entailment"}
    triples = [sentences for sentences in sets if len(sentences) == 3]
    assert all(z == f"{y} Twice." for _, y, z in triples) and sum(triple[:2] in entailed for triple in triples) > 50


def test_a_small_model_gets_the_papers_edits_even_without_a_language_model(model):
    """The default masked model cannot be loaded in the tests, so asking for it would be an error."""
    recipe = recipe_for(model, PAIRS)
    assert model.lm is None
    edited = {text for one in recipe.adversary(None, recipe.sampler.examples(1), 1) for text in one.sentences}
    assert edited - set(sentences_of(PAIRS))


def test_a_seed_keeps_some_labels_and_leaves_dev_alone():
    def kept(labels, seed=0):
        data = read_data(DataConfig(train="synthetic:train", dev="synthetic:dev", limit=40, labels=labels), seed)
        assert len(data.train) == 40 and all(pair.label for pair in data.dev)
        return {number for number, pair in enumerate(data.train) if pair.label}

    assert len(kept(10)) == 10 and kept(0.25) == kept(10) < kept(20) and kept(10) != kept(10, seed=1)
    with pytest.raises(nli_jax.InputError, match="up to the 40"):
        kept(41)


def test_an_epoch_uses_every_example_once_whichever_step_is_asked_first(model):
    widths, _ = row_widths([("dog " * (number % 30 + 1), "dog") for number in range(103)], model.tokenise)
    sampler, resumed = (epoch_sampler(range(103), 10, [0], widths) for _ in range(2))
    epochs = [np.concatenate([sampler.examples(11 * epoch + step) for step in range(1, 12)]) for epoch in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(103))
    assert epochs[0].tolist() != epochs[1].tolist()
    assert resumed.examples(15) == sampler.examples(15)
