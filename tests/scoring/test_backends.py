"""Running a model in torch, and writing one for ONNX Runtime."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import transformers

import nli_jax
from nli_jax import InputError, Pair
from tests.models.test_families import SEEDS, SHORT, USUAL
from tests.pretrained import edit_json, our_probabilities, save_classifier, their_probabilities


@pytest.fixture(scope="module")
def electra(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("electra"), "electra", embedding_size=8)


def test_torch_audits_and_attacks_what_jax_refuses(electra, cli):
    audit = ("audit", "--model", electra, "--data", "synthetic:test", "--limit", 9, "--json")
    assert "can audit and attack it" in cli(*audit).error
    assert cli(*audit, "--backend", "transformers").rows[0]["pairs"] == 9
    model = nli_jax.load(electra, backend="transformers")
    np.testing.assert_allclose(our_probabilities(model, SHORT), their_probabilities(electra, SHORT), atol=1e-4)
    assert nli_jax.attack(
        model, SEEDS, rules="R2,R3,R4", preset="paper", max_ratio=math.inf, parser="none", budget=200
    ).finds


def test_pickled_weights_need_torch_and_give_the_same_predictions(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(safetensors.torch.load_file(tiny_bert / "model.safetensors"), folder / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"never opened here\. `backend"):
        nli_jax.load(folder)
    pairs = [*SHORT, Pair("a [SEP] b", "[CLS]")]
    ours = our_probabilities(nli_jax.load(tiny_bert), pairs)
    np.testing.assert_allclose(our_probabilities(nli_jax.load(folder, backend="transformers"), pairs), ours, atol=1e-4)
    rounded = nli_jax.load(folder, backend="transformers", precision="bfloat16")
    assert np.abs(our_probabilities(rounded, pairs) - ours).max() > 1e-4
    np.testing.assert_allclose(our_probabilities(rounded.exact(), pairs), ours, atol=1e-4)


def test_a_repositorys_code_is_never_run(electra, tmp_path):
    folder = shutil.copytree(electra, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(InputError, match="needs code from its repository"):
        nli_jax.load(folder, backend="transformers")
    assert not (tmp_path / "ran").exists()


def test_torch_does_not_make_up_a_head(electra, tmp_path):
    folder = shutil.copytree(electra, tmp_path / "model")
    transformers.AutoModel.from_pretrained(electra).save_pretrained(folder)
    with pytest.raises(InputError, match="has no weights named classifier"):
        nli_jax.load(folder, backend="transformers")


@pytest.mark.parametrize("kind", [k if k == "bert" else pytest.param(k, marks=pytest.mark.long) for k in USUAL])
def test_onnx_runtime_runs_an_export_as_transformers_runs_the_model(kind, tmp_path, cli):
    folder, out = save_classifier(tmp_path / "model", kind, **USUAL[kind]), tmp_path / "onnx"
    result = cli("export", "--model", folder, "--out", out, "--format", "onnx")
    assert result.status == 0 and "within" in result.err, result.err
    for folder_here in (Path(torch.__file__).parent, Path(nli_jax.__file__).parent, tmp_path):
        assert str(folder_here).encode() not in (out / "model.onnx").read_bytes()
    config, tokenizer = json.loads((out / "config.json").read_text()), transformers.AutoTokenizer.from_pretrained(out)
    if judge := config.get("nli_jax_judge"):
        texts, labels = (
            [[judge["prompt"].format(premise=pair.premise, hypothesis=pair.hypothesis) for pair in SHORT]],
            list(judge["answers"].values()),
        )
    else:
        texts, labels = map(list, zip(*(pair.texts for pair in SHORT), strict=True)), list(config["id2label"].values())
    batch = tokenizer(*texts, padding=True, return_tensors="np")
    (logits,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, dict(batch))
    order = [labels.index(label) for label in ("entailment", "neutral", "contradiction")]
    np.testing.assert_allclose(
        torch.tensor(logits[:, order]).softmax(-1), their_probabilities(folder, SHORT), atol=1e-4
    )


def test_an_export_that_disagrees_is_not_kept(tiny_bert, tmp_path, cli, monkeypatch):
    class Wrong:
        def __init__(self, *_, **__):
            pass

        def run(self, _, batch):
            return [np.zeros((len(batch["input_ids"]), 3))]

    monkeypatch.setattr("nli_jax.checkpoints.hub.onnx_file._export", lambda *_: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Wrong)
    assert "from ours" in cli("export", "--model", tiny_bert, "--out", tmp_path / "out", "--format", "onnx").error
    assert not list(tmp_path.rglob("*.json"))
