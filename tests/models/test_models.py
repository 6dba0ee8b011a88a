"""The contract that every architecture meets."""

import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nli_jax
from benchmarks.peers import classifier, lstm_weights
from benchmarks.workload import networks
from nli_jax.data.pairs import sentences_of
from nli_jax.models.word.architectures import ARCHITECTURES
from nli_jax.models.word.classifier import WordClassifier
from nli_jax.models.word.layers import BiLSTM
from nli_jax.runtime import buckets, devices
from nli_jax.scoring.local import ModelScorer
from nli_jax.text.vocabulary import Vocabulary, tokenise
from tests.support import TINY_CONFIG, random_model

DATA = nli_jax.read_pairs("synthetic:dev", limit=30)
PAIRS = [pair.texts for pair in DATA[:9]] + [("A dog " * 12, "Quux?"), ("Ünknown.", "Ünknown.")]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model(request):
    return random_model(sentences_of(DATA), request.param)


def alone(model, pair, key=None):
    """One pair with no padding, batch, chunk or device mapping."""
    example = {name: ids[0][ids[0] >= 0] for name, ids in model.tokenise([pair]).batch.items()}
    return jax.nn.softmax(jax.jit(model.apply_one)(model.params, example, key))


def test_padding_and_neighbours_change_no_score(model):
    scores = ModelScorer(model)(PAIRS)
    assert scores.shape == (len(PAIRS), 3)
    assert scores.std(axis=0).min() > 1e-3
    for row in (0, -2, -1):
        np.testing.assert_allclose(scores[row], alone(model, PAIRS[row]), atol=1e-6)


def test_order_and_chunk_size_change_no_score(model):
    order = np.random.default_rng(0).permutation(len(PAIRS))
    shuffled = ModelScorer(model, chunk_size=5)([PAIRS[index] for index in order])
    np.testing.assert_allclose(shuffled, ModelScorer(model)(PAIRS)[order], atol=1e-6)


@pytest.mark.parametrize("model", ["dam", "esim"], indirect=True)
def test_the_shortcut_for_reverse_pairs_changes_no_score(model):
    assert model.apply_both
    both_ways = PAIRS + [pair[::-1] for pair in PAIRS]
    plain = ModelScorer(dataclasses.replace(model, apply_both=None))(both_ways)
    np.testing.assert_allclose(ModelScorer(model)(both_ways), plain, atol=1e-6)
    assert not np.allclose(plain[0], plain[len(PAIRS)], atol=1e-4)


@pytest.mark.parametrize("model", ["dam", "esim"], indirect=True)
def test_the_table_of_words_changes_no_score(model, monkeypatch):
    assert model.word_stages
    awkward = [*PAIRS, ("", "A dog."), ("", "")]
    both_ways = awkward + [pair[::-1] for pair in awkward]
    plain = ModelScorer(model)(both_ways)
    monkeypatch.setattr("nli_jax.scoring.word_table.MIN_PAIRS", 1)
    np.testing.assert_allclose(ModelScorer(model)(both_ways), plain, atol=1e-6)


def test_cbilstm_is_two_pytorch_lstms_and_the_second_starts_where_the_first_ended():
    model, state = random_model(sentences_of(DATA), "cbilstm"), None
    params, table = model.params["params"], torch.tensor(model.params["frozen"]["embeddings"])
    for side, (ids,) in model.tokenise(PAIRS[:1]).batch.items():
        ways = {"": "forward", "_reverse": "backward"}
        weights = {end: lstm_weights(params[side][way], params[side][f"{way}_recurrent"]) for end, way in ways.items()}
        lstm = torch.nn.LSTM(table.shape[1], 16, bidirectional=True)
        lstm.load_state_dict({name + end: weight for end in ways for name, weight in weights[end].items()})
        _, state = lstm(table[ids[ids >= 0]], state)
    hidden = np.maximum(
        state[0].detach().numpy().ravel() @ params["aggregate"]["kernel"] + params["aggregate"]["bias"], 0
    )
    expected = jax.nn.softmax(hidden @ params["classify"]["kernel"] + params["classify"]["bias"])
    np.testing.assert_allclose(ModelScorer(model)(PAIRS)[0], expected, atol=1e-5)


def test_dropout_is_on_only_with_a_key(model):
    assert not np.allclose(alone(model, PAIRS[0]), alone(model, PAIRS[0], jax.random.key(1)), atol=1e-4)


def test_every_parameter_gets_a_finite_gradient(model):
    example = {name: ids[0] for name, ids in buckets.take(model.tokenise(PAIRS), np.array([1])).items()}
    grads = jax.jit(jax.grad(lambda params: model.apply_one(params, example, None)[0]))(model.params)["params"]
    assert all(np.isfinite(leaf).all() and np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(grads))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_learns_a_small_set_and_survives_saving_and_export(cli, tmp_path, architecture):
    settings = (f"model.architecture={architecture}", "data.dev=synthetic:train", "data.limit=24", "attack.seeds=0")
    settings += (
        "lm.epochs=0",
        "regularise.epochs=0",
        "train.epochs=60",
        "train.learning_rate=0.015",
        "model.dropout=0",
    )
    settings += ("train.batch_size=24", "rules=R2")
    command = ("run", TINY_CONFIG, "--workdir", tmp_path / "run", "--json", *(f"--config.{s}" for s in settings))
    assert cli(*command).rows[0]["audit"]["after"]["accuracy"] == 1
    assert cli("export", "--model", tmp_path / "run", "--out", tmp_path / "out").status == 0

    run, exported = nli_jax.load(tmp_path / "run"), nli_jax.load(tmp_path / "out")
    assert nli_jax.audit(run, nli_jax.read_pairs("synthetic:train", limit=24), rules="R2").accuracy == 1
    jax.tree.map(np.testing.assert_array_equal, run.params, exported.params)
    compiled = jax.export.deserialize(bytearray((tmp_path / "out" / "model.jaxexport").read_bytes()))
    np.testing.assert_allclose(
        compiled.call(*run.tokenise(PAIRS[:3]).batch.values()), ModelScorer(run)(PAIRS[:3]), atol=1e-5
    )


@given(st.lists(st.text(" \t\nab'nt.é", max_size=20), max_size=5))
def test_ids_are_those_of_the_whole_texts_tokens(texts):
    vocabulary = Vocabulary(["a", "n't", "."], 1)
    table, cut = vocabulary.table(texts)
    expected = [[0, *({"a": 2, "n't": 3, ".": 4}.get(token, 1) for token in tokenise(text))] for text in texts]
    assert [row[row >= 0].tolist() for row in table] == expected
    assert not cut


def test_products_are_in_full_float32_unless_the_user_says_otherwise():
    seen = []

    def apply(params, example, key):
        seen.append(jax.default_matmul_precision.value)
        return jax.numpy.zeros(3)

    scorer = ModelScorer(dataclasses.replace(random_model(["a dog"]), apply_one=apply, apply_both=None))
    scorer(PAIRS[:1])
    with jax.default_matmul_precision("bfloat16"):
        scorer(PAIRS[:1])
    assert seen == ["highest", "bfloat16"]


def test_compilations_are_bounded_by_buckets_not_lengths():
    model, traced = random_model(["a dog"], size=72), []

    def apply(params, example, key):
        traced.append(tuple(ids.shape for ids in example.values()))
        return model.apply_one(params, example, key)

    counting = dataclasses.replace(model, apply_one=apply, apply_both=None)
    for length in range(1, 23):  # in several chunks at once
        ModelScorer(counting, 1)([("dog " * length, "dog " * count) for count in range(1, 4 + length % 5)])
    assert len(traced) == len(set(traced)) == (3 if jax.default_backend() == "cpu" else 1)


def test_threads_that_first_call_a_function_together_compile_it_once():
    traced, interval = [], sys.getswitchinterval()
    rows = np.ones((jax.local_device_count(), 1), np.float32)
    sys.setswitchinterval(1e-6)  # or they would seldom meet
    try:
        for trial in range(30):
            mapped = devices.map_rows(lambda scale, row, trial=trial: traced.append(trial) or scale * row)
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(mapped, [np.float32(2)] * 4, [rows] * 4))
    finally:
        sys.setswitchinterval(interval)
    assert traced == list(range(30))


@pytest.mark.parametrize(
    ("architecture", "size", "count"), [("dam", 200, 381_803), ("esim", 300, 4_326_303), ("cbilstm", 300, 3_066_003)]
)
def test_as_many_parameters_as_the_published_model(architecture, size, count):
    classifier = WordClassifier(Vocabulary([], 1), architecture, size, 0.0)
    shapes = jax.eval_shape(classifier.init, jax.random.key(0), np.zeros((2, 300), np.float32))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == count


def test_dam_equals_the_papers_equations_written_as_loops():
    model = random_model(sentences_of(DATA))
    p = jax.tree.map(np.asarray, model.params["params"])

    def network(name, x):
        for layer in p[name].values():
            x = np.maximum(x @ layer["kernel"] + layer["bias"], 0)
        return x

    def compare(words, others):
        for word in words:
            weights = np.exp([network("attend", word) @ network("attend", other) for other in others])
            yield network("compare", np.concatenate([word, weights @ others / weights.sum()]))

    table = model.params["frozen"]["embeddings"]
    a, b = (table[ids[0][ids[0] >= 0]] @ p["project"]["kernel"] for ids in model.tokenise(PAIRS[:1]).batch.values())
    hidden = network("aggregate", np.concatenate([sum(compare(a, b)), sum(compare(b, a))]))
    odds = np.exp(hidden @ p["classify"]["kernel"] + p["classify"]["bias"])
    np.testing.assert_allclose(ModelScorer(model)(PAIRS[:1])[0], odds / odds.sum(), atol=1e-5)


def test_the_padded_bilstm_equals_pytorchs_without_padding():
    x = np.random.default_rng(0).standard_normal((7, 5), np.float32)
    mask = np.arange(7) < 4
    params = BiLSTM(3).init(jax.random.key(0), x, mask)
    states, outputs = BiLSTM(3).apply(params, x, mask)

    p, reference = params["params"], torch.nn.LSTM(5, 3, bidirectional=True)
    forward, backward = (lstm_weights(p[way], p[f"{way}_recurrent"]) for way in ("forward", "backward"))
    reference.load_state_dict(forward | {f"{name}_reverse": value for name, value in backward.items()})
    with torch.no_grad():
        expected, (last, cells) = reference(torch.tensor(x[:4]))
    np.testing.assert_allclose(outputs[:4], expected, atol=1e-6)
    np.testing.assert_allclose(np.array(states), torch.stack([cells, last], dim=1), atol=1e-6)


@pytest.mark.parametrize("count", [20, 600])
@pytest.mark.parametrize("architecture", ["dam", "esim"])
def test_scores_equal_those_of_the_same_network_in_pytorch(architecture, count):
    """Many pairs take the shortcut through a table of words, and few do not."""
    pairs = nli_jax.read_pairs("synthetic:train", limit=count)
    built, texts = networks(pairs[:10], architecture), [pair.texts for pair in pairs]
    np.testing.assert_allclose(ModelScorer(built.model())(texts), classifier(built)(texts), atol=1e-5)
