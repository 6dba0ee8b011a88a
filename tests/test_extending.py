"""The examples of docs/extending.md, run from outside the package, and what the page says of them."""

import runpy
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest
import transformers
from jax.flatten_util import ravel_pytree

import nli_jax
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.scoring.fluency import Fluency
from nli_jax.training.config import load_config
from tests.pretrained import our_probabilities, save_masked, their_probabilities
from tests.support import ROOT, read_json_lines
from tests.test_docs import blocks

PARTS, SWEEP, _, PURE = blocks(ROOT / "docs" / "extending.md", "python")
EXAMPLES = "adversarial_examples.jsonl"
PAIRS = nli_jax.read_pairs("synthetic:dev", limit=16)


@pytest.fixture
def outside(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PARTS)
    (tmp_path / "sweep.py").write_text(SWEEP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    return tmp_path


def test_each_part_works_by_name_in_a_study_and_as_a_function_in_a_run_that_resumes(outside, cli, monkeypatch):
    assert "Each row minus its control" in cli("study", "sweep.py").out
    product, custom = (outside / f"runs/sweep/runs/tnorm={name}/seed-0" for name in ("product", "aczel_alsina"))
    logged = [read_json_lines(folder / "metrics.jsonl")[-1] for folder in (product, custom)]
    assert logged[0]["searched_inconsistency"] != logged[1]["searched_inconsistency"] > 0
    terms = {name: value for name, value in logged[0].items() if name.startswith("loss/")}
    assert terms["loss/confidence"] < 0 and sum(terms.values()) == pytest.approx(logged[0]["loss"], rel=1e-5)

    namespace, config = runpy.run_path("mine.py"), runpy.run_path("sweep.py")["CONFIG"]
    model = nli_jax.load(custom, transforms="mine.py")
    assert logged[1]["dev_neutrality"] == pytest.approx(
        namespace["neutrality"](model, nli_jax.read_pairs("synthetic:dev", limit=64))
    )
    assert "no architecture 'Bag'" in cli("audit", "--model", custom).error
    assert cli("export", "--model", custom, "--transforms", "mine.py", "--out", "export").status == 0
    assert cli("audit", "--model", "export", "--transforms", "mine.py", "--limit", 2).status == 0

    overrides = {
        "model.architecture": namespace["Bag"],
        "tnorm": namespace["aczel_alsina"],
        "metrics": [namespace["neutrality"]],
        "transforms": None,
    }
    overrides |= {"search.edits": [], "search.proposers": [namespace["today"]], "checkpoint_every": 2}
    overrides |= {"regularise.optimizer": namespace["lion"], "loss_terms": [namespace["confidence"]]}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        write = MetricsLog.write
        patch.setattr(
            MetricsLog, "write", lambda *row: write(*row) if row[2] < 4 else (_ for _ in ()).throw(KeyboardInterrupt)
        )
        nli_jax.run(config, overrides, workdir="python")
    with pytest.raises(nli_jax.InputError, match="tnorm was '<aczel_alsina "):
        nli_jax.run(config, overrides | {"tnorm": lambda atoms: atoms.max(axis=-1)}, workdir="python")
    nli_jax.run(config, overrides, workdir="python")
    again = nli_jax.load("python", transforms={"Bag": namespace["Bag"]})
    jax.tree.map(np.testing.assert_array_equal, again.params, model.params)

    (outside / "mine.py").write_text(PARTS.replace("today.", "now."))
    assert "transforms_sha256 was" in cli("study", "sweep.py").error


def test_an_adversary_and_an_optimiser_of_ones_own_do_the_training(outside, tiny_run):
    config = {"transforms": "mine.py", "init_from": tiny_run, "search.adversary": "crossed"}
    config |= {"data": {"train": "synthetic:train", "dev": "synthetic:dev", "limit": 16}, "lm.epochs": 0}
    one_step = {"steps": 1, "optimizer": "lion", "schedule": "constant", "learning_rate": 0.01}
    nli_jax.run(config, {"train.epochs": 0, "regularise": one_step}, workdir="run")
    pairs, examples = nli_jax.read_pairs("synthetic:train", limit=16), read_json_lines(outside / "run" / EXAMPLES)
    crossed = {(first.premise, second.hypothesis) for first in pairs for second in pairs}
    assert len(examples) == 4 and {tuple(example["sentences"]) for example in examples} <= crossed
    before, after = (nli_jax.load(folder).params["params"]["classify"]["bias"] for folder in (tiny_run, "run"))
    np.testing.assert_allclose(np.abs(after - before), 0.01, rtol=0.01)  # Lion moves each weight by its rate


def test_a_users_own_jit_gives_the_numbers_of_score_and_a_true_gradient(outside, tiny_run):
    shutil.copytree(tiny_run, outside / "runs" / "quickstart")
    exec(PURE.replace("limit=4000", "limit=200"), namespace := {})
    model, rows = namespace["model"], [{"sentences": sentences} for sentences in namespace["sets"]]
    np.testing.assert_allclose(
        namespace["losses"], [row["loss"] for row in nli_jax.score(model, rows, rules="R2,R3,R4")], atol=1e-5
    )
    slope = float(np.sum(ravel_pytree(namespace["gradient"])[0] ** 2))
    lower = jax.tree.map(
        lambda weight, rise: weight - 1e-4 / slope * rise, model.params["params"], namespace["gradient"]
    )
    fall = (
        namespace["losses"].mean() - namespace["of_sets"](model.params | {"params": lower}, namespace["batch"]).mean()
    )
    assert fall == pytest.approx(1e-4, rel=0.2)

    texts = [pair.premise for pair in PAIRS]
    losses, tokens = jax.jit(model.lm.apply)(model.lm.params, model.lm.encode(texts))
    np.testing.assert_allclose(np.exp(losses / tokens), Fluency(model.lm).perplexities(texts), rtol=1e-4)


def test_a_transformer_is_pure_too_and_refuses_what_it_would_cut(tiny_bert):
    model = nli_jax.load(tiny_bert)
    ours = jax.nn.softmax(jax.jit(model.apply)(model.params, model.encode(PAIRS)))
    np.testing.assert_allclose(ours, their_probabilities(tiny_bert, PAIRS), atol=1e-4)
    with pytest.raises(nli_jax.InputError, match="longer than the model reads"):
        model.encode([("dog " * 100, "A dog.")])


@pytest.mark.parametrize("bare", [False, True])
def test_an_encoder_gets_a_seeded_head_and_dropout_and_then_loads_in_transformers(bare, tmp_path, cli):
    encoder = save_masked(tmp_path / "encoder", "bert" if bare else "roberta")
    if bare:
        transformers.AutoModel.from_pretrained(encoder).save_pretrained(encoder)
    assert "an encoder with no head" in cli("audit", "--model", encoder).error
    config = {"init_from": encoder, "data": {"train": "synthetic:train", "dev": "synthetic:dev", "limit": 16}}
    config = load_config(config | {"regularise.epochs": 0, "train.steps": 1, "rules": "R2"})

    def trained(name, **keys):
        nli_jax.export(nli_jax.run(config, keys, workdir=tmp_path / name).folder, out=tmp_path / f"{name}-out")
        return tmp_path / f"{name}-out"

    with pytest.raises(nli_jax.InputError, match="no head"):  # it would be anchored to random answers
        trained("anchored", train={"steps": None, "epochs": 0}, regularise={"steps": 1})
    with_defaults = trained("usual")
    before, after = (
        transformers.AutoModel.from_pretrained(folder).encoder.state_dict() for folder in (encoder, with_defaults)
    )
    furthest = max((after[name] - before[name]).abs().max().item() for name in before)
    assert furthest == pytest.approx(5e-5, rel=0.02)  # Adam's first step is as long as its rate
    np.testing.assert_allclose(
        ours := our_probabilities(nli_jax.load(with_defaults), PAIRS),
        their_probabilities(with_defaults, PAIRS),
        atol=1e-4,
    )
    _, report = transformers.AutoModelForSequenceClassification.from_pretrained(with_defaults, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    other = trained("other", **({"seed": 1} if bare else {"model.hidden_dropout": 0}))
    assert np.abs(ours - our_probabilities(nli_jax.load(other), PAIRS)).max() > 1e-5


def test_a_wrapped_network_gets_dropout_in_training_alone_and_loads_again(tmp_path):
    def apply(variables, batch, key=None):
        length = (batch["h"] >= 0).sum(axis=1, keepdims=True) - (batch["p"] >= 0).sum(axis=1, keepdims=True)
        return (
            nn.Dropout(1.0, deterministic=key is None).apply({}, length * variables["params"]["w"], rng=key)
            + variables["params"]["b"]
        )

    def tokenise(premise, hypothesis):
        return {"p": premise.encode(), "h": hypothesis.encode()}

    start = {"w": np.array([0.0, 0.0, 0.1], np.float32), "b": np.zeros(3, np.float32)}
    quick = {"steps": 2, "search_weight": 0, "attack_seeds": 0, "keep": "last", "rules": "R2", "out": tmp_path}
    nli_jax.repair(nli_jax.wrap(apply, {"params": start}, tokenise), [p.texts for p in PAIRS], **quick)
    again = nli_jax.wrap(apply, tmp_path, tokenise)
    assert (again.params["params"]["w"] == start["w"]).all() and again.params["params"]["b"].any()  # all was dropped
    assert np.ptp(our_probabilities(again, PAIRS)[:, 2]) > 0.1
