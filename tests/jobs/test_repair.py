import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import nli_jax
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.cli.main import main
from nli_jax.logic.library import load_rules
from nli_jax.scoring.local import ModelScorer
from nli_jax.settings.run import Selecting
from nli_jax.training import adversary
from nli_jax.training.checkpoint_selection import CheckpointSelection
from tests.pretrained import our_probabilities, their_probabilities
from tests.small_config import STORED
from tests.support import random_model, write_json_lines

DEV = nli_jax.read_pairs("synthetic:dev", limit=60)
FLAGS = ["--learning-rate", "3e-3", "--batch-size", "60", "--limit", "60"]  # one batch, so one shape
LABELLED = ["--train", "synthetic:train", "--dev", "synthetic:dev", *FLAGS]
LENIENT = ["--steps", "20", "--max-accuracy-drop", "1"]


@pytest.fixture(scope="module")
def repaired(tiny_bert, tmp_path_factory):
    out = tmp_path_factory.mktemp("repaired")
    assert main(["repair", "--model", str(tiny_bert), *LABELLED, *LENIENT, "--out", str(out)]) == 0
    return out


def weights(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def violations(audit):
    return sum(rule["violations"] for rule in audit["rules"].values())


def test_the_figures_are_those_of_the_model_that_was_written(tiny_bert, repaired):
    audits = json.loads((repaired / "repair.json").read_text())["audit"]
    for when, folder in (("before", tiny_bert), ("after", repaired)):
        again = nli_jax.audit(nli_jax.load(folder), DEV, rules="R2,R3,R4").to_dict()
        assert (again["predicted"], violations(again)) == (audits[when]["predicted"], violations(audits[when]))
    assert violations(audits["after"]) < violations(audits["before"]) / 2
    assert violations(audits["consistent decoding"]) == 0


def test_transformers_and_sentence_transformers_load_the_result(tiny_bert, repaired):
    from sentence_transformers import CrossEncoder

    ours = our_probabilities(nli_jax.load(repaired), DEV)
    assert np.abs(ours - their_probabilities(tiny_bert, DEV)).max() > 0.05
    np.testing.assert_allclose(their_probabilities(repaired, DEV), ours, atol=1e-4)
    theirs = CrossEncoder(str(repaired)).predict([pair.texts for pair in DEV], apply_softmax=True)
    np.testing.assert_allclose(theirs[:, [1, 2, 0]], ours, atol=1e-4)


def test_the_lower_half_is_frozen(tiny_bert, repaired):
    before, after = weights(tiny_bert), weights(repaired)
    assert before.keys() == after.keys()
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert {"classifier.weight", "bert.encoder.layer.1.output.dense.weight"} <= changed
    assert not [name for name in changed if "embeddings" in name or "layer.0" in name]


def test_an_interrupted_repair_resumes_to_the_same_weights(tiny_bert, repaired, tmp_path, cli, monkeypatch):
    consider, steps = CheckpointSelection.consider, []

    def stopping(self, step, params):
        steps.append(step)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return consider(self, step, params)

    monkeypatch.setattr(CheckpointSelection, "consider", stopping)
    command = ("repair", "--model", tiny_bert, *LABELLED, *LENIENT, "--out", tmp_path)
    assert cli(*command).status == 130
    assert "weight was 1.0 and is now 2.0" in cli(*command, "--weight", 2).error
    assert cli(*command).status == 0
    assert steps == [5, 10, 15, 15, 20]
    np.testing.assert_equal(weights(tmp_path), weights(repaired))


def test_without_labels_the_original_anchors_the_answers(tiny_bert, tmp_path, cli):
    rows = [{"premise": pair.premise, "hypothesis": pair.hypothesis} for pair in DEV]
    data = write_json_lines(tmp_path / "pairs.jsonl", rows)
    flags = ("--model", tiny_bert, "--train", data, "--dev", data, *FLAGS, "--steps", 60, "--keep", "last", "--json")
    (free,) = cli("repair", *flags, "--weight", 20, "--out", tmp_path / "free").rows
    (held,) = cli("repair", *flags, "--weight", 0, "--out", tmp_path / "held").rows
    assert held["measure"] == "agreement"
    assert held["candidates"][-1]["accuracy"] > max(0.85, free["candidates"][-1]["accuracy"])
    assert free["candidates"][-1]["violations"] < held["candidates"][-1]["violations"]


def test_the_floor_holds(tiny_bert, tmp_path, cli):
    answers = their_probabilities(tiny_bert, DEV).argmax(axis=1)
    rows = [
        {"premise": p.premise, "hypothesis": p.hypothesis, "label": "enc"[a]} for p, a in zip(DEV, answers, strict=True)
    ]
    flags = (
        "--train",
        "synthetic:train",
        "--dev",
        write_json_lines(tmp_path / "dev.jsonl", rows),
        *FLAGS,
        "--steps",
        20,
    )
    result = cli("repair", "--model", tiny_bert, *flags, "--out", tmp_path / "out")
    assert result.status == 0
    assert "UNCHANGED" in result.err
    np.testing.assert_equal(weights(tmp_path / "out"), weights(tiny_bert))


def test_past_the_floor_it_backs_off_towards_the_original(tmp_path):
    def apply(params, example, key):
        """As `way` grows to 1 the ten reversed pairs become contradictions, and past 0.8 one answer goes wrong."""
        way, gap = params["params"]["way"], (example["premise"] >= 0).sum() - (example["hypothesis"] >= 0).sum()
        contradicts = jnp.where(gap > 0, (gap > 1) | (way < 0.8), -gap < 10 * way + 0.5)
        return jnp.array([0, 1, 2 * contradicts], float)

    model = replace(random_model(["dog"]), apply=apply, apply_both=None, params={"params": {"way": np.zeros(())}})
    dev = [nli_jax.Pair("dog " * count, "dog", "contradiction") for count in range(2, 12)]
    settings = Selecting(keep="best", max_accuracy_drop=0.05)
    choice = CheckpointSelection(RunFolder(tmp_path), model, ModelScorer(model), dev, load_rules("R2"), settings)
    last = {"params": {"way": np.ones(())}}
    choice.consider(40, last)
    assert choice.settle(last)["params"]["way"] == 0.75
    tried = [(c["share"], c["accuracy"]) for c in choice.to_dict()["candidates"]]
    assert tried == [(1, 1), (1, 0.9), (0.5, 1), (0.75, 1), (0.875, 0.9), (0.8125, 0.9)]


def test_a_word_level_model_is_repaired_into_an_export(tmp_path, cli):
    (tmp_path / "mine.py").write_text("def trim(text):\n    return [text[:-1], text[2:]]")
    text = f"{load_rules('R2,R5')}\ntrimmed: con(P, H) <-> con(P, trim(H))"
    flags = (*LABELLED, "--keep", "last", "--search-weight", 1, "--steps", 1, "--json")
    flags += ("--rules", text, "--transforms", tmp_path / "mine.py")
    (summary,) = cli("repair", "--model", STORED / "run-v1", *flags, "--out", tmp_path).rows
    assert summary["audit"]["after"]["rules"]["trimmed"]["groundings"] == len(DEV)
    again = nli_jax.audit(nli_jax.load(tmp_path), DEV, rules="R2")
    assert again.rules["R2"].mean_loss == pytest.approx(summary["audit"]["after"]["rules"]["R2"]["mean_loss"], abs=1e-6)
    assert again.rules["R2"].mean_loss != pytest.approx(
        summary["audit"]["before"]["rules"]["R2"]["mean_loss"], abs=1e-6
    )


def test_one_beam_search_serves_four_steps(monkeypatch):
    searches = Mock(wraps=adversary.beam_search)
    monkeypatch.setattr(adversary, "beam_search", searches)
    settings = {"search": "beam", "search_weight": 1, "weight": 0, "steps": 8, "batch_size": 60, "keep": "last"}
    nli_jax.repair(nli_jax.load(STORED / "run-v1"), DEV, DEV[:4], rules="R2", **settings)
    assert searches.call_count == 2


def test_chains_from_several_files_lessen_broken_transitivity(tiny_bert, tmp_path, cli):
    rows = [{"premise": pair.premise, "hypothesis": pair.hypothesis} for pair in DEV]
    files = [write_json_lines(tmp_path / f"{start}.jsonl", rows[start : start + 30]) for start in (0, 30)]
    flags = ("--model", tiny_bert, "--train", *files, "--dev", "synthetic:dev", *FLAGS)
    flags += ("--rules", "R5", "--search", "chains", "--keep", "last", "--json", "--out", tmp_path / "out")
    assert "add --search-weight" in cli("repair", *flags).error
    result = cli("repair", *flags, "--search-weight", 5, "--steps", 44)
    assert "judging fluency" not in result.err
    before, after = (result.rows[0]["audit"][when]["rules"]["R5"]["mean_loss"] for when in ("before", "after"))
    assert after < 0.7 * before
    assert [candidate["step"] for candidate in result.rows[0]["candidates"]] == [0, 12, 24, 36, 44]  # before searches
    assert f"{len({pair.texts for pair in DEV})} of the dev and test pairs are also training pairs" in result.err


def test_a_language_model_that_is_named_is_read_for_chains_and_said_to_be_idle_without_a_search(tmp_path, cli):
    flags = (
        "--model",
        STORED / "run-v1",
        *LABELLED,
        "--steps",
        1,
        "--lm",
        tmp_path / "absent",
        "--out",
        tmp_path / "out",
    )
    assert "absent" in cli("repair", *flags, "--search", "chains", "--search-weight", 1).error
    assert "the language model is not used" in cli("repair", *flags).err


def test_nothing_is_overwritten_unasked(tiny_bert, repaired, tmp_path, cli):
    own = shutil.copytree(tiny_bert, tmp_path / "own")
    assert "never replaces the original" in cli("repair", "--model", own, *LABELLED, "--out", own, "--overwrite").error
    assert "--overwrite" in cli("repair", "--model", own, *LABELLED, "--out", repaired).error
