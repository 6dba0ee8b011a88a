"""Reduced precision. Its arithmetic is the same on a processor that has no instructions for it, only slower."""

import gc
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import nli_jax
from nli_jax import InputError
from nli_jax.models.layers import ACTIVATIONS
from nli_jax.runtime import engine, precision
from nli_jax.scoring import automatic
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer
from tests.pretrained import MINILM, save_gpt2
from tests.support import FunctionScorer, arbitrary, random_model

PAIRS = nli_jax.read_pairs("synthetic:test", limit=40)
TEXTS = [pair.texts for pair in PAIRS]
X, W, SLOPE = (
    np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((2, 5, 32), (7, 32), (2, 5, 7))
)


def rounded(array):
    return torch.from_numpy(array).bfloat16().double().numpy()


def test_bfloat16_rounds_the_operands_and_sums_in_float32_forwards_and_backwards():
    y, backward = jax.vjp(jax.vmap(precision.computing_in(precision.dot, "bfloat16"), (0, None)), X, W)
    of_x, of_w = backward(SLOPE)
    assert np.abs(y - X @ W.T).max() > 1e-3
    np.testing.assert_allclose(y, rounded(X) @ rounded(W).T, atol=1e-5)
    np.testing.assert_allclose(of_x, rounded(SLOPE) @ rounded(W), atol=1e-5)
    np.testing.assert_allclose(of_w, np.einsum("bto,bti->oi", rounded(SLOPE), rounded(X)), atol=1e-5)
    assert of_w.dtype == jnp.float32


def test_the_compiler_keeps_bfloat16_for_a_weights_gradient_wherever_it_does_for_the_product():
    def operands(function):
        text = jax.jit(function).lower(np.ones((128, 256), np.float32), np.ones((4, 32, 256), np.float32)).compile()
        names = re.findall(r" dot\(%([\w.]+), %([\w.]+)\)", text.as_text())
        return {re.search(rf"%{name} = (\w+)", text.as_text())[1] for pair in names for name in pair}

    def product(weight, x):
        return precision.computing_in(precision.dot, "bfloat16")(x, weight)

    assert operands(jax.grad(lambda weight, x: jnp.sin(product(weight, x)).sum())) == operands(product) != set()


@pytest.mark.parametrize("by_engine", [False, True])
def test_int8_is_exact_on_its_grid_even_where_sums_of_16_bits_would_overflow(by_engine, monkeypatch):
    monkeypatch.setattr(precision, "uses_engine", lambda: by_engine)
    x, w = np.repeat(X, 20, axis=1), np.vstack([W, np.ones((1, 32)), -np.ones((1, 32))]).astype(np.float32)
    x[0, 0] = [0] + [5] * 31
    least, step = x.min(axis=-1, keepdims=True), np.ptp(x, axis=-1, keepdims=True) / 255
    scale = np.maximum(np.abs(w).max(axis=1), np.abs(w[:, ::2] + w[:, 1::2]).max(axis=1))[:, None] / 127
    expected = (least + np.round((x - least) / step) * step) @ (np.round(w / scale) * scale).T
    for weight in (w, precision.converted(w, "int8")):
        y = jax.jit(jax.vmap(precision.computing_in(precision.dot, "int8"), (0, None)))(x, weight)
        np.testing.assert_allclose(y, expected, atol=1e-3)
    assert weight.values.ndim == (0 if by_engine else 2)


def test_the_engine_gives_a_model_the_predictions_of_xla_and_keeps_its_weights_no_longer(tiny_bert, monkeypatch):
    answers, before = [], set(engine._sessions)
    for by_engine in (False, True):
        monkeypatch.setattr(precision, "uses_engine", lambda by_engine=by_engine: by_engine)
        scorer = ModelScorer(nli_jax.load(tiny_bert), precision="int8")
        answers.append(scorer(TEXTS))
    assert np.median(np.abs(answers[0] - answers[1])) < 1e-5 and set(engine._sessions) - before
    del scorer
    gc.collect()
    assert not set(engine._sessions) - before


def test_the_quick_gelu_is_within_a_thousandth():
    x = np.linspace(-60, 60, 12001, dtype=np.float32)
    quick = precision.computing_in(ACTIVATIONS["gelu"], "bfloat16")(jnp.asarray(x))
    np.testing.assert_allclose(quick, torch.nn.functional.gelu(torch.from_numpy(x)), atol=1.1e-3)


@pytest.mark.parametrize("reduced", ["bfloat16", "int8"])
def test_every_kind_of_network_follows_the_policy(reduced, tiny_bert, tmp_path):
    for model in (nli_jax.load(tiny_bert), random_model(TEXTS[0], "cbilstm")):
        exact, fast = ModelScorer(model), ModelScorer(model, precision=reduced)
        assert 1e-6 < np.abs(fast(TEXTS[:1]) - exact(TEXTS[:1])).max() < 0.1
        np.testing.assert_equal(fast.exact()(TEXTS[:1]), exact(TEXTS[:1]))
    lm = nli_jax.load_lm(save_gpt2(tmp_path))
    ratios = Fluency(lm, precision=reduced).perplexities(TEXTS[0]) / Fluency(lm).perplexities(TEXTS[0])
    assert 1e-6 < np.abs(ratios - 1).max() < 0.05


def test_results_record_the_precision(tiny_bert, cli):
    audit = ("audit", "--model", tiny_bert, "--data", "synthetic:test", "--limit", 2, "--json")
    assert [cli(*audit, *flags).rows[0]["precision"] for flags in ((), ("--precision", "int8"))] == ["float32", "int8"]
    assert [row["precision"] for row in cli("score", *audit[1:-1], "--precision", "int8").rows] == ["int8"] * 2
    with pytest.raises(InputError, match="`precision` should be"):
        nli_jax.load(tiny_bert, precision="half")


class Noisy(FunctionScorer):
    precision = "int8"

    def __init__(self):
        super().__init__(lambda p, h: (noisy := arbitrary(p, h) * np.exp(arbitrary(h + "!", p))) / noisy.sum())
        self.float32 = FunctionScorer(arbitrary)

    def exact(self):
        return self.float32


def test_close_calls_alone_are_scored_again():
    noisy, right = Noisy(), np.array([arbitrary(*pair) for pair in TEXTS]).argmax(axis=1)
    assert (noisy(TEXTS).argmax(axis=1) != right).any()
    assert (automatic.NearTieRescorer(noisy, margin=1.0)(TEXTS).argmax(axis=1) == right).all()
    assert 0 < len(noisy.float32.asked) < 0.7 * len(TEXTS)


@pytest.mark.parametrize("wrap", [lambda scorer: scorer, lambda scorer: nli_jax.consistent(scorer, rules="R2")])
def test_a_search_reports_only_what_float32_confirms(wrap):
    options = {"rules": "R1,R2,R3", "preset": "paper", "max_ratio": math.inf, "parser": "none", "budget": 1500}
    fast, exact = (nli_jax.attack(wrap(scorer), PAIRS, **options) for scorer in (Noisy(), FunctionScorer(arbitrary)))
    assert fast.precision == "int8" and fast.finds
    assert [find.sentences for find in fast.already_broken] == [find.sentences for find in exact.already_broken]
    for find in fast.finds:
        again = nli_jax.score(
            wrap(FunctionScorer(arbitrary)), [(r["premise"], r["hypothesis"]) for r in find.probabilities]
        )
        assert list(find.probabilities) == again
        assert nli_jax.audit(wrap(FunctionScorer(arbitrary)), [(find.sentences * 2)[:2]], rules=find.rule).worst


@pytest.mark.parametrize(
    ("faster", "widest", "chosen"),
    [((), 9, "float32"), (("int8", "bfloat16"), 9, "int8"), (("int8", "bfloat16"), 0, "float32")],
)
def test_auto_takes_the_fastest_that_is_near_enough(faster, widest, chosen, tiny_bert, monkeypatch):
    monkeypatch.setattr(automatic, "faster_here", lambda: faster)
    monkeypatch.setattr(automatic, "_WIDEST_MARGIN", widest)
    monkeypatch.setattr("nli_jax.models.hub.classifier.has_large_matrices", lambda specs: True)
    assert as_scorer(nli_jax.load(tiny_bert, precision="auto")).precision == chosen
    unasked = as_scorer(nli_jax.load(tiny_bert))
    assert (unasked.precision, nli_jax.consistent(unasked).quick().precision) == ("float32", chosen)
    assert as_scorer(nli_jax.load(tiny_bert, precision="float32")).quick().precision == "float32"


def test_a_repair_in_bfloat16_keeps_float32_weights_and_counts(tiny_bert, tmp_path, cli):
    data = ("--train", "synthetic:train", "--dev", "synthetic:dev", "--limit", 8, "--steps", 1, "--keep", "last")
    data += ("--search-weight", 0, "--attack-seeds", 0)
    command = ("repair", "--model", tiny_bert, *data, "--json", "--out", tmp_path, "--precision")
    assert "int8 has no gradient" in cli(*command, "int8").error
    (summary,) = cli(*command, "bfloat16").rows
    assert (summary["precision"], summary["audit"]["after"]["precision"]) == ("bfloat16", "float32")
    weight = np.asarray(nli_jax.load(tmp_path).params["params"]["classifier.weight"])
    assert (weight != nli_jax.load(tiny_bert).params["params"]["classifier.weight"]).any()
    assert (weight != rounded(weight.copy())).mean() > 0.9


@pytest.mark.long
def test_auto_keeps_the_labels_of_float32_on_minilm(real_data, full_size):
    texts = [pair.texts for pair in nli_jax.read_pairs(real_data / "snli" / "snli_1.0_test.jsonl.gz", limit=3000)]
    exact, fast = (as_scorer(nli_jax.load(MINILM, precision=name))(texts) for name in ("float32", "auto"))
    assert np.mean(exact.argmax(axis=1) == fast.argmax(axis=1)) >= 0.995
