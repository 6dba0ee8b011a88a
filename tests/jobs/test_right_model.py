"""A job uses the weights that it is given, and never mixes in or repeats the work of other inputs."""

import json
import shutil

import jax
import numpy as np
import pytest

import nli_jax
from nli_jax import functional as F
from nli_jax.checkpoints.metrics import MetricsLog
from tests.pretrained import our_probabilities, save_masked, their_probabilities
from tests.small_config import STORED
from tests.support import read_json_lines, write_json_lines

PAIRS = nli_jax.read_pairs("synthetic:dev", limit=16)
TEXTS = [pair.texts for pair in PAIRS]
REPAIR = {"steps": 3, "search_weight": 0, "attack_seeds": 0, "keep": "last", "rules": "R2"}
TUNING = {"lm.epochs": 0, "train.epochs": 0, "regularise.steps": 2, "search.weight": 0, "rules": "R2"}
DATA = {"train": "synthetic:train", "dev": "synthetic:dev", "limit": 16}


def moved(model):
    """Every collection changes, the frozen one too."""
    return model.with_params(jax.tree.map(lambda weights: 1.3 * weights + 0.01, model.params))


def assert_same_predictions(first, second):
    np.testing.assert_allclose(our_probabilities(first, PAIRS), our_probabilities(second, PAIRS), atol=1e-4)


def assert_other_predictions(first, second):
    assert np.abs(our_probabilities(first, PAIRS) - our_probabilities(second, PAIRS)).max() > 1e-3


@pytest.mark.parametrize("kind", ["word-level", "transformer", "adapters"])
def test_export_writes_the_parameters_that_the_model_holds(kind, tiny_run, tiny_bert, tmp_path):
    original = nli_jax.load(tiny_run if kind == "word-level" else tiny_bert)
    changed = moved(F.for_fine_tuning(original, freeze=1, rank=2) if kind == "adapters" else original)
    nli_jax.export(changed, out=tmp_path, format="safetensors")
    assert_other_predictions(changed, original)
    assert_same_predictions(nli_jax.load(tmp_path), changed)


def test_a_repair_and_a_run_start_from_the_parameters_that_the_model_holds(tiny_run, tmp_path):
    changed = moved(nli_jax.load(tiny_run))
    repaired = nli_jax.repair(changed, TEXTS, PAIRS, learning_rate=1e-9, **REPAIR)
    assert repaired.before.log_loss == pytest.approx(nli_jax.audit(changed, PAIRS).log_loss, rel=1e-4)
    assert_same_predictions(repaired.model, changed)
    nli_jax.run(TUNING, {"init_from": changed, "data": DATA}, workdir=tmp_path)
    assert_same_predictions(nli_jax.load(tmp_path / "checkpoints" / "initial"), changed)
    with pytest.raises(nli_jax.InputError, match="takes all collections"):
        changed.with_params(changed.params["params"])


def test_a_stopped_repair_refuses_another_model_in_the_same_folder(tiny_run, tmp_path, monkeypatch):
    nli_jax.export(tiny_run, out=(model := tmp_path / "model"), format="safetensors")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MetricsLog, "write", lambda *row: row[2] < 2 or (_ for _ in ()).throw(KeyboardInterrupt))
        nli_jax.repair(model, TEXTS, out=tmp_path / "out", **REPAIR)
    nli_jax.export(moved(nli_jax.load(tiny_run)), out=model, format="safetensors", overwrite=True)
    with pytest.raises(nli_jax.InputError, match="the model has changed"):
        nli_jax.repair(model, TEXTS, out=tmp_path / "out", **REPAIR)
    again = nli_jax.repair(model, TEXTS, out=tmp_path / "out", overwrite=True, **REPAIR)
    assert_same_predictions(again.model, nli_jax.repair(model, TEXTS, **REPAIR).model)


def test_a_stopped_attack_refuses_a_model_with_other_weights(tiny_run, tmp_path):
    def stop(find):
        raise KeyboardInterrupt

    model = nli_jax.load(tiny_run)
    with pytest.raises(KeyboardInterrupt):
        nli_jax.attack(model, PAIRS, preset="paper", parser="none", out=tmp_path, on_find=stop)
    nearly = model.with_params(jax.tree.map(lambda weights: weights * (1 + 1e-6), model.params))
    with pytest.raises(nli_jax.InputError, match="the model has changed"):
        nli_jax.attack(nearly, PAIRS, preset="paper", parser="none", out=tmp_path)


def test_a_finished_run_notices_each_changed_input_but_does_not_need_its_starting_model(tiny_run, tmp_path):
    def write(name, pairs):
        write_json_lines(tmp_path / name, [{"premise": p.premise, "hypothesis": p.hypothesis} for p in pairs])

    def run():
        data = {"root": tmp_path, **{split: f"{split}.jsonl" for split in ("train", "dev", "test")}}
        return nli_jax.run(TUNING, {"init_from": tmp_path / "start", "data": data}, workdir=tmp_path / "run")

    nli_jax.export(tiny_run, out=tmp_path / "start", format="safetensors")
    for split in ("train", "dev", "test"):
        write(f"{split}.jsonl", PAIRS)
    first = run()
    for split, name in (("train", "training"), ("dev", "dev"), ("test", "test")):
        write(f"{split}.jsonl", PAIRS[1:])
        with pytest.raises(nli_jax.InputError, match=f"the {name} pairs have changed"):
            run()
        write(f"{split}.jsonl", PAIRS)
    nli_jax.export(moved(nli_jax.load(tiny_run)), out=tmp_path / "start", format="safetensors", overwrite=True)
    with pytest.raises(nli_jax.InputError, match="the starting model has changed"):
        run()
    shutil.rmtree(tmp_path / "start")
    assert str(run()) == str(first)


def test_a_repair_keeps_the_models_calibration(tiny_bert, tmp_path):
    model = shutil.copytree(tiny_bert, tmp_path / "model")
    calibration = json.loads((STORED / "calibration-v1.json").read_text()) | {"threshold": 0.123}
    (model / "calibration.json").write_text(json.dumps(calibration))
    repaired = nli_jax.repair(model, TEXTS, out=tmp_path / "out", **REPAIR | {"steps": 1})
    repaired.save(tmp_path / "saved")
    for checker in (repaired.model, tmp_path / "out", tmp_path / "saved"):
        assert nli_jax.check(checker, TEXTS[:1]).summary["calibration"] == calibration


def test_the_control_and_each_kept_checkpoint_load_and_export(tiny_run, tmp_path, cli):
    keys = {"control": "no_rules", "checkpoint_every": 1, "keep_checkpoints": 2, "regularise.learning_rate": 0.01}
    result = nli_jax.run(TUNING, {"init_from": tiny_run, "data": DATA, **keys}, workdir=tmp_path / "run")
    checkpoints = tmp_path / "run" / "checkpoints"
    assert cli("export", "--model", checkpoints / "control", "--out", tmp_path / "control").status == 0
    control = nli_jax.audit(tmp_path / "control", PAIRS).log_loss
    assert control == pytest.approx(result.audits["control"].log_loss, rel=1e-4) != result.audits["after"].log_loss
    assert_same_predictions(nli_jax.load(checkpoints / "regularise" / "2"), nli_jax.load(tmp_path / "run"))
    assert_other_predictions(nli_jax.load(checkpoints / "regularise" / "1"), nli_jax.load(tmp_path / "run"))
    assert "it has initial/0, control/1, control/2" in cli("audit", "--model", checkpoints / "control" / "7").error


def test_the_key_that_a_run_suggests_names_a_transformers_outputs(tiny_bert, tmp_path, cli):
    model = shutil.copytree(tiny_bert, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    labels = ",".join(config["id2label"][str(number)] for number in range(3))
    (model / "config.json").write_text(json.dumps(config | {"id2label": {n: f"LABEL_{n}" for n in range(3)}}))
    (tmp_path / "tune.py").write_text(f"def get_config(): return {TUNING | {'init_from': str(model), 'data': DATA}}")
    command = "run", tmp_path / "tune.py", "--workdir", tmp_path / "run"
    assert "--config.model.labels" in cli(*command).error
    assert cli(*command, f"--config.model.labels={labels}").status == 0
    start = nli_jax.load(tmp_path / "run" / "checkpoints" / "initial")
    np.testing.assert_allclose(our_probabilities(start, PAIRS), their_probabilities(tiny_bert, PAIRS), atol=1e-4)


def test_a_transformer_trains_on_the_edits_of_a_masked_model(tiny_bert, tmp_path, monkeypatch):
    """This is the recipe of the README's repair. The random masked model is sure of nothing, so any word will do."""
    monkeypatch.setattr("nli_jax.search.filling.LIKELY", 0.0)
    search = {"weight": 1, "mlm": save_masked(tmp_path / "masked", "roberta"), "edits": "fill"}
    keys = {"init_from": tiny_bert, "data": DATA, "search": search, "log_every": 1, "regularise.steps": 4}
    nli_jax.run(TUNING, keys, workdir=tmp_path / "run")
    originals = {text for pair in nli_jax.read_pairs("synthetic:train", limit=16) for text in pair.texts}
    examples = read_json_lines(tmp_path / "run" / "adversarial_examples.jsonl")
    edited = {text for example in examples for text in example["sentences"]} - originals
    assert len(edited) > 4
    for words in map(str.split, edited):  # a word has changed, and with it at most its article
        alike = [text.split() for text in originals if len(text.split()) == len(words)]
        assert min(sum(map(str.__ne__, words, original)) for original in alike) <= 2
    assert all(row["searched_inconsistency"] > 0 for row in read_json_lines(tmp_path / "run" / "metrics.jsonl"))
