import dataclasses
import math
from collections import Counter

import jax
import numpy as np
import pytest
import torch

import nli_jax
from benchmarks.peers import lstm_weights
from nli_jax.models.lm.lstm import WordLanguageModel, frequent_vocabulary
from nli_jax.scoring.fluency import CachedFluency, Fluency


@pytest.fixture(scope="module")
def fluency(tiny_run):
    return Fluency(nli_jax.load_lm(tiny_run))


def test_perplexity_equals_pytorchs_lstm():
    vocabulary, unknown = frequent_vocabulary(Counter({"a": 9, "dog": 8, "runs": 7, "x": 1, "y": 1}), 3)
    lm = WordLanguageModel(vocabulary, unknown, size=8, embedding_size=4)
    params = lm.init(jax.random.key(0))
    p = jax.tree.map(lambda array: torch.tensor(np.asarray(array)), params["params"])
    reference = torch.nn.LSTM(4, 8)
    reference.load_state_dict(lstm_weights(p["gates"], p["recurrent"]))
    ids, table = torch.tensor([0, 2, 1, 4, 0]), p["embed"]["embedding"]  # "a", an unknown word, "runs"
    hidden, _ = reference(2 * table[ids[:-1]])
    logits = (hidden @ p["project"]["kernel"] + p["project"]["bias"]) @ table.T + p["bias"]
    loss = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum").item() + math.log(3)
    assert Fluency(lm.with_params(params)).perplexities(["A zebra runs"]) == pytest.approx(
        [math.exp(loss / 4)], rel=1e-5
    )


def test_a_trained_model_prefers_grammar(fluency):
    good, scrambled, unknown = fluency.perplexities(
        ["A dog is running in the park.", "Park the is dog a in running.", "A dog is running in the zzz."]
    )
    assert 1 < good < 4
    assert scrambled > 5 * good
    assert unknown > good


def test_padding_and_chunk_size_change_no_perplexity(tiny_run, fluency):
    texts = ["A dog is running.", "A boy is eating " * 6, "A dog is running."]
    one_by_one = Fluency(nli_jax.load_lm(tiny_run), chunk_size=1).perplexities(texts)
    np.testing.assert_allclose(fluency.perplexities(texts), one_by_one, rtol=1e-5)


def test_a_text_too_long_to_read_has_no_perplexity(fluency):
    assert np.isnan(fluency.perplexities(["dog " * 300, "dog"])).tolist() == [True, False]


def test_samples_are_seeded_varied_and_fluent(fluency):
    samples = fluency.sample(40, seed=1)
    assert samples == fluency.sample(40, seed=1) != fluency.sample(40, seed=2)
    assert len(set(samples)) > 30
    assert sum(text.startswith("A") and text.endswith(".") and " is " in text for text in samples) > 30


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_text_is_read_once_at_each_precision_until_it_is_forgotten(tiny_run, precision):
    lm, read = nli_jax.load_lm(tiny_run), []
    watched = dataclasses.replace(lm, tokenise=lambda texts: read.extend(texts) or lm.tokenise(texts))
    fluency = CachedFluency(watched, precision=precision)
    judges = {fluency, fluency.exact}
    for rounds in 1, 2:
        for judge in [*judges, *judges]:
            judge.losses(["A dog runs."])
        assert len(read) == rounds * len(judges)
        fluency.clear_cache()
