"""Training rules of three variables on a premise and its hypotheses."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest

import nli_jax
from nli_jax import functional as F
from nli_jax.data.pairs import sentences_of
from nli_jax.data.sets import SentenceSet
from nli_jax.scoring.local import ModelScorer
from nli_jax.training import recipes
from nli_jax.training.pools import number_pools, pool_triples
from nli_jax.training.sampling import epoch_sampler
from tests.one_step import take_step
from tests.support import random_model

PAIRS = nli_jax.read_pairs("synthetic:dev", limit=12)
PREMISES = [f"A {animal} runs." for animal in ("dog", "cat", "horse", "man")]
POOLED = [nli_jax.Pair(PREMISES[number % 4], pair.hypothesis, pair.label) for number, pair in enumerate(PAIRS)]
R5 = F.load_rules("R5")


def as_pool_members(pairs):
    return [F.WeightedSet(pair.texts, pair.label, label_weight=0.1, pool=pair.premise) for pair in pairs]


def test_an_epoch_takes_each_example_once_and_keeps_a_pool_in_one_batch():
    sampler = epoch_sampler(POOLED, 6, [0], pools=number_pools([pair.premise for pair in POOLED]))
    batches = [sampler.examples(step) for step in (1, 2)]
    assert Counter(pair.texts for batch in batches for pair in batch) == Counter(pair.texts for pair in POOLED)
    assert [sorted(Counter(pair.premise for pair in batch).values()) for batch in batches] == [[3, 3], [3, 3]]


def test_a_large_pool_is_split_so_that_its_triples_grow_linearly():
    pairs = [nli_jax.Pair("A dog runs.", f"Hypothesis {number}.") for number in range(30)]
    assert len(pool_triples(as_pool_members(pairs), R5, 1.0)) == 10 * 24


def test_the_loss_of_a_pools_triples_equals_a_plain_loop():
    model, members = random_model(sentences_of(POOLED), dropout=0.0), as_pool_members(POOLED)
    _, metrics = take_step(model, members + pool_triples(members, R5, 0.5), R5, tnorm=lambda atoms: atoms.min(axis=-1))

    expected = 0.0
    for premise in PREMISES:
        sentences = dict.fromkeys([premise, *(pair.hypothesis for pair in POOLED if pair.premise == premise)])
        for x, y, z in permutations(sentences, 3):
            entails = np.log(ModelScorer(model)([(x, y), (y, z), (x, z)])[:, model.labels.index("entailment")])
            expected += 0.5 * max(min(entails[:2]) - entails[2], 0)
    assert expected > 0
    assert metrics["loss/inconsistency"] == pytest.approx(expected, rel=1e-3)


def test_dropout_and_microbatches_do_not_change_a_step_on_pools():
    model, members = random_model(sentences_of(POOLED)), as_pool_members(POOLED)
    sets = members + pool_triples(members, R5, 0.5)
    whole, in_parts = (take_step(model, sets, R5, microbatches=count)[1] for count in (1, 3))
    assert in_parts == pytest.approx(whole, abs=1e-5, nan_ok=True)


def test_a_control_takes_the_same_batches_and_only_the_rules_add_triples():
    model, examples = random_model(sentences_of(POOLED)), [*map(SentenceSet.of, POOLED)]
    batches, triples = {}, {}
    for weight in (0.0, 1.0):
        config = nli_jax.RunSettings(**{"regularise.batch_size": 6, "search.weight": 0, "in_batch.weight": weight})
        recipe = recipes.regularising_recipe(model, examples, config, None, [0])
        sets = recipe.sampler.examples(1)
        batches[weight] = [weighted_set.sentences for weighted_set in sets]
        batch = recipe.collate(sets, 1, shapes=F.ShapeCache())
        triples[weight] = int(((batch.inconsistency_weight > 0) & (batch.distillation_weight == 0)).sum())
    assert batches[0.0] == batches[1.0]
    assert triples == {0.0: 0, 1.0: 2 * 24}
