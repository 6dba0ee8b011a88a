"""The contract of every family of transformers, against `transformers`: scored, attacked, trained and written back."""

import dataclasses
import math

import jax
import numpy as np
import optax
import pytest
import torch
import transformers
from jax.flatten_util import ravel_pytree

import nli_jax
from nli_jax import Pair
from nli_jax.checkpoints.names import load_stored
from nli_jax.models.hub.families import FAMILIES
from nli_jax.runtime.memory import rematerialising
from tests.one_step import examples, take_step
from tests.pretrained import MINILM, our_probabilities, save_classifier, their_probabilities

SHORT = [
    Pair("A man walks.", "Someone is moving.", "entailment"),
    Pair("Zoë’s café — 早", "a", "neutral"),
    Pair("A dog runs.", "A cat sleeps.", "contradiction"),
]
CUT = [
    Pair("Two dogs run. " * 30, "A cat sleeps."),
    Pair("A woman is reading in the park. " * 9, "The children are playing near a lake. " * 9),
]
SEEDS = nli_jax.read_pairs("synthetic:test", limit=12)

_RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_biased_input": False}
_V3 = _RELATIVE | {"position_buckets": 8, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
USUAL = {
    "albert": {"embedding_size": 8, "num_hidden_layers": 3, "num_hidden_groups": 2},
    "bart": {},
    "bert": {},
    "deberta": _RELATIVE | {"max_relative_positions": 12},
    "deberta-v2": _V3,
    "distilbert": {},
    "llama": {"num_key_value_heads": 1},
    "modernbert": {"local_attention": 8, "classifier_pooling": "mean"},
    "roberta": {"type_vocab_size": 1},
    "t5": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "relative_attention_max_distance": 20},
    "xlm-roberta": {"type_vocab_size": 1},
}
UNUSUAL = [
    ("albert", {"embedding_size": 8, "inner_group_num": 2}),
    ("bart", {"scale_embedding": True, "tie_word_embeddings": False, "activation_function": "relu"}),
    ("bert", {"hidden_act": "relu", "layer_norm_eps": 1e-2}),
    ("deberta", {"relative_attention": True, "pos_att_type": "c2p", "type_vocab_size": 2}),
    ("deberta-v2", _V3 | {"conv_kernel_size": 3, "conv_act": "gelu"}),
    ("deberta-v2", _V3 | {"share_att_key": False, "position_buckets": -1}),
    ("deberta-v2", {"type_vocab_size": 2}),
    ("modernbert", dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True)),
    ("t5", {"num_decoder_layers": 1}),
]
PUBLISHED = [MINILM, "cross-encoder/nli-deberta-v3-xsmall", "facebook/bart-large-mnli", "google/flan-t5-small"]
WITHOUT_AN_NLI_HEAD = ["albert/albert-base-v2", "answerdotai/ModernBERT-base", "distilbert/distilbert-base-uncased"]


@pytest.fixture(scope="module", params=USUAL)
def tiny(request, tmp_path_factory):
    folder = save_classifier(tmp_path_factory.mktemp("family"), request.param, **USUAL[request.param])
    return folder, load_stored(folder), request.param


def assert_as_in_transformers(name, model, pairs):
    theirs = their_probabilities(name, pairs)
    assert np.ptp(theirs, axis=0).max() > 1e-2
    np.testing.assert_allclose(our_probabilities(model, pairs), theirs, atol=1e-4)


def train_and_save(stored, frozen_layers, pairs, folder, rate):
    """One step, on the labels. Returns the trained model."""
    model = stored.model(frozen_layers)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(rate))
    state, _ = take_step(model, examples(0, pairs), optimizer=optimizer)
    stored.with_params(state.params).save(folder)
    assert sorted(file.name for file in folder.iterdir()) == sorted(stored.file_names())
    return dataclasses.replace(model, params=state.params)


def their_weights(folder, kind):
    auto = transformers.AutoModelForSeq2SeqLM if kind == "t5" else transformers.AutoModelForSequenceClassification
    network, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return network.state_dict()


def test_rematerialising_keeps_fewer_activations_and_gives_the_same_gradient(tiny):
    model = tiny[1].model()
    batch, results = model.encode(nli_jax.read_pairs("synthetic:dev", limit=2)), []
    for is_on in (False, True):
        with rematerialising(is_on):
            logits, backward = jax.vjp(jax.jit(lambda params: model.apply(params, batch)), model.params)
        kept = sum(leaf.size for leaf in jax.tree.leaves(backward) if leaf.ndim > 2)
        results.append((kept, ravel_pytree(backward(logits))[0]))
    (all_kept, expected), (fewer, gradient) = results
    assert fewer < all_kept / 2
    np.testing.assert_allclose(gradient, expected, atol=1e-4 * np.abs(expected).max())


def test_every_family_is_held_to_the_contract():
    """Mistral and Qwen share Llama's class, and test_decoders.py covers their differences."""
    assert USUAL.keys() | {"mistral", "qwen2", "qwen3"} == FAMILIES.keys()


def test_it_predicts_as_in_transformers(tiny):
    folder, stored, kind = tiny
    assert_as_in_transformers(folder, stored.model(), SHORT + CUT * (kind != "t5"))


def test_transformers_confirms_an_attack(tiny):
    folder, stored, _ = tiny
    result = nli_jax.attack(
        stored.model(), SEEDS, rules="R2,R3,R4", preset="paper", max_ratio=math.inf, parser="none", budget=400
    )
    assert result.finds
    rows = [row for find in result.finds for row in find.probabilities]
    theirs = their_probabilities(folder, [Pair(row["premise"], row["hypothesis"]) for row in rows])
    np.testing.assert_allclose([[row[label] for label in stored.model().labels] for row in rows], theirs, atol=1e-4)


def test_its_upper_half_trains_and_transformers_loads_the_result(tiny, tmp_path):
    folder, stored, kind = tiny
    trained = train_and_save(stored, stored.layers // 2, SHORT, tmp_path, 0.003)
    assert_as_in_transformers(tmp_path, trained, SHORT)
    gold = np.arange(3), np.arange(3)
    assert (
        np.log(their_probabilities(tmp_path, SHORT)[gold]).sum()
        > np.log(their_probabilities(folder, SHORT)[gold]).sum()
    )

    before, after = their_weights(folder, kind), their_weights(tmp_path, kind)
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    upper = {"bart": "decoder.layers.", "t5": "decoder.block.", "albert": "groups.1.", "modernbert": "layers.1."}
    lower = {"bart": "model.encoder.", "t5": "encoder.block.", "albert": "groups.0.", "modernbert": "layers.0."}
    upper["llama"], lower["llama"] = "layers.1.", "layers.0."
    assert sum(upper.get(kind, "layer.1.") in name for name in changed) >= 4
    assert list(before)[-1] in changed
    assert not [
        name for name in changed if lower.get(kind, "layer.0.") in name or "embeddings" in name or "shared" in name
    ]


@pytest.mark.parametrize(("kind", "settings"), UNUSUAL)
def test_unusual_settings_predict_as_in_transformers(kind, settings, tmp_path):
    save_classifier(tmp_path, kind, **settings)
    assert_as_in_transformers(tmp_path, nli_jax.load(tmp_path), SHORT)


def test_long_texts_predict_as_in_transformers(tmp_path):
    """Their attention takes another path, and they are not cut at 512 tokens if the model reads more."""
    save_classifier(tmp_path, "deberta-v2", **_V3, max_position_embeddings=600)
    transformers.AutoTokenizer.from_pretrained(tmp_path, model_max_length=600).save_pretrained(tmp_path)
    assert_as_in_transformers(
        tmp_path, nli_jax.load(tmp_path), [Pair(p * 200, "No.") for p in ("Two dogs run. ", "A man is. ")]
    )


@pytest.mark.parametrize(
    ("name", "count"), [(MINILM, 6), *(pytest.param(name, 200, marks=pytest.mark.long) for name in PUBLISHED)]
)
def test_a_published_model_predicts_as_in_transformers(name, count, real_data, full_size):
    pairs = nli_jax.read_pairs(real_data / "snli" / "snli_1.0_dev.jsonl.gz", limit=count)
    assert_as_in_transformers(name, nli_jax.load(name), pairs)


@pytest.mark.long
@pytest.mark.parametrize("name", PUBLISHED + WITHOUT_AN_NLI_HEAD)
def test_published_weights_go_both_ways(name, tmp_path, full_size):
    passage = Pair(" ".join(pair.premise for pair in SEEDS * 2), "A dog runs.")
    if name in WITHOUT_AN_NLI_HEAD:
        torch.manual_seed(0)
        labels = dict(enumerate(("entailment", "neutral", "contradiction")))
        transformers.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path / "in")
        transformers.AutoModelForSequenceClassification.from_pretrained(name, id2label=labels).save_pretrained(
            tmp_path / "in"
        )
        name = tmp_path / "in"
    stored, pairs = load_stored(name), [*SHORT, passage]
    assert_as_in_transformers(name, stored.model(), pairs)
    (tmp_path / "out").mkdir()
    trained = train_and_save(stored, stored.layers - 1, SHORT, tmp_path / "out", 0.01)
    assert np.abs(our_probabilities(trained, pairs) - our_probabilities(stored.model(), pairs)).max() > 1e-4
    assert_as_in_transformers(tmp_path / "out", trained, pairs)


@pytest.mark.long
def test_the_minilm_audit_has_the_counts_that_transformers_gives(real_data, full_size):
    pairs = [pair for pair in nli_jax.read_pairs(real_data / "snli" / "snli_1.0_test.jsonl.gz") if pair.label]
    result = nli_jax.audit(nli_jax.load(MINILM), pairs[:1000], rules="R2,R3,R4")
    assert result.accuracy == pytest.approx(0.916)
    assert [(rule.violations, rule.body) for rule in result.rules.values()] == [(49, 335), (11, 349), (36, 316)]
