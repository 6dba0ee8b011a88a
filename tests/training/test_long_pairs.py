"""Training sees of a long pair what scoring would."""

import logging
from functools import partial
from itertools import product

import jax
import numpy as np
import pytest

import nli_jax
from nli_jax import functional as F
from nli_jax.data.sets import SentenceSet
from nli_jax.logic.rules import RuleSet
from nli_jax.training.examples import Weighting, example_sampler
from nli_jax.training.long_pairs import combined_logits, parts_of, parts_table
from tests.one_step import take_step

SENTENCES = list(dict.fromkeys(pair.premise for pair in nli_jax.read_pairs("synthetic:dev", limit=200)))
DOCUMENT = " ".join(SENTENCES[:30])
PAIRS = [(DOCUMENT, SENTENCES[start]) for start in range(18, 36)]


@pytest.fixture(scope="module")
def model(tiny_bert):
    return nli_jax.load(tiny_bert)


def test_evidence_at_the_end_of_a_long_premise_is_shown(model):
    assert model.tokenise(PAIRS).truncated == set(PAIRS)
    short, (queries,) = parts_of(model, [("It rains.", "It is wet."), (DOCUMENT, SENTENCES[29])], None)
    assert short == [[("It rains.", "It is wet.")]] and queries[0] == (SENTENCES[29], SENTENCES[29])


@pytest.mark.parametrize("microbatches", [1, 2])
def test_a_batch_predicts_the_labels_that_scoring_does(model, microbatches):
    pairs, plan = [*PAIRS, (SENTENCES[0], SENTENCES[1])], F.training_plan(RuleSet(()), model.labels)
    sets = [F.WeightedSet(pair, "neutral", 1.0) for pair in pairs]
    batch = F.collate(sets, 1, model=model, plan=plan, shapes=F.ShapeCache(), microbatches=microbatches)
    expected = [max(model.labels, key=row.get) for row in nli_jax.score(model, pairs)]
    assert len(set(expected)) > 1
    for number in range(microbatches):
        shard = jax.tree.map(partial(np.take, indices=number, axis=0), batch)
        logits = F.make_apply_fn(model)(model.params, shard.inputs)[shard.index[shard.is_scored]]
        assert [model.labels[label] for label in logits.argmax(axis=1)] == expected[number::microbatches]


def test_a_pairs_probabilities_are_those_of_trying_every_labelling_of_its_sentences():
    probabilities = np.array([[0.9, 0.05, 0.05], [0.1, 0.1, 0.8], [0.6, 0.3, 0.1], [0.3, 0.6, 0.1], [0.35, 0.25, 0.4]])
    by_pair, best_selections = [[[0, 1], [2], [4]], [[3], [4]], [[3, 1]], [[0]]], [[0, 2, 4], [3, 4], [1], [0]]
    table = parts_table(by_pair, np.array([row for parts in by_pair for sentence in parts for row in sentence]))
    padded = np.pad(table, ((0, 2), (0, 0)), "edge")
    logits = combined_logits(jax.numpy.log(probabilities), padded, ("entailment", "neutral", "contradiction"))
    for rows, actual in zip(best_selections, logits, strict=False):
        expected = np.zeros(3)
        for labelling in product(range(3), repeat=len(rows)):
            expected[max(labelling)] += probabilities[rows, labelling].prod()
        np.testing.assert_allclose(np.exp(actual), expected, rtol=1e-5)


def test_what_cannot_be_read_is_counted_and_left_out_and_never_cut(model, caplog):
    pairs, rules = [PAIRS[0], (DOCUMENT, "dog " * 100)], F.load_rules("R2")
    with caplog.at_level(logging.INFO):
        example_sampler(model, [SentenceSet(pair, "neutral") for pair in pairs], [], Weighting(), 2, [0])
    assert "2 training pairs are longer" in caplog.text and "1 training pairs are left out" in caplog.text
    sets = [F.WeightedSet(pair, "neutral", 1.0, 1.0) for pair in pairs]
    (_, both), (_, first) = take_step(model, sets, rules), take_step(model, sets[:1], rules)
    assert both["loss"] == pytest.approx(first["loss"]) and first["loss/labels"] > 0
    assert first["loss/inconsistency"] == 0  # the reverse would take a query for each sentence of the document
