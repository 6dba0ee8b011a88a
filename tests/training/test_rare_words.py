"""No stored model lists a word that only one of its training sentences has."""

import json
import shutil

import numpy as np
import pytest

import nli_jax
from nli_jax.checkpoints.networks import WordNetworks
from nli_jax.scoring.fluency import Fluency
from nli_jax.training.data import RunData
from nli_jax.training.preparation import initial_model
from tests.small_config import STORED, get_config
from tests.support import write_json_lines

SECRET = "Zorblax paid Zorblax 48213 crowns."
PAIRS = nli_jax.read_pairs("synthetic:train", limit=64)
"""Those of stored/run-v1."""
RARE = {"sad", "tired"}


def words(networks):
    return set(networks.classifier.vocabulary.words), set(networks.lm.vocabulary.words)


@pytest.mark.parametrize("vectors", [False, True])
def test_new_networks_keep_only_the_rare_words_that_the_vectors_have(vectors, tmp_path):
    (file := tmp_path / "vectors.txt").write_text("a 1 0\nman 1 1\ncrowns 0 1\n")
    premises = SECRET, SECRET, SECRET.upper(), f"{PAIRS[0].premise} {SECRET}"
    train = PAIRS + [nli_jax.Pair(text, pair.hypothesis) for text, pair in zip(premises, PAIRS, strict=False)]
    settings = nli_jax.RunSettings(**get_config()).changed({"data.vectors": file if vectors else ""})
    classifier, lm = words(initial_model(settings, RunData(train, [], [])))
    watched = {"zorblax", "48213", "crowns", "man"}
    assert (classifier & watched, lm & watched) == ({"man", "crowns"} if vectors else {"man"}, {"man"})


def with_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture
def old_run(tmp_path):
    """The stored run, as if its pairs had come from a file with numbered labels."""
    numbers = {"entailment": 0, "neutral": 1, "contradiction": 2}
    rows = [{"premise": p.premise, "hypothesis": p.hypothesis, "label": numbers[p.label]} for p in PAIRS]
    file = write_json_lines(tmp_path / "train.jsonl", rows)
    folder = shutil.copytree(STORED / "run-v1", tmp_path / "run")
    with_config(folder, lambda config: config["data"].update(train=str(file), dev="gone.jsonl"))
    return folder


def exported(folder, out):
    nli_jax.export(folder, out=out, format="safetensors")
    return WordNetworks.from_export(out)


def test_an_export_of_an_old_run_loses_its_rare_words_and_nothing_else(old_run, tmp_path):
    before, after = nli_jax.load(old_run), exported(old_run, tmp_path / "out")
    assert [old - new for old, new in zip(words(before.stored), words(after), strict=True)] == [RARE, RARE]
    assert not after.unscreened
    others = [pair for pair in PAIRS if not any(word in " ".join(pair.texts) for word in RARE)][:8]
    assert list(nli_jax.score(after.model(), others)) == list(nli_jax.score(before, others))
    texts = [pair.premise for pair in others]
    np.testing.assert_allclose(*(Fluency(m.lm).corpus_perplexity(texts) for m in (before, after.model())), rtol=0.01)


def test_the_words_of_a_run_that_began_from_another_are_found_in_that_ones_data(old_run, tmp_path):
    later = shutil.copytree(STORED / "run-v1", tmp_path / "later")
    with_config(later, lambda config: config.update(init_from=str(old_run)))
    assert not RARE & set.union(*words(exported(later, tmp_path / "out")))


def test_a_repair_of_an_old_run_loses_them_too(old_run):
    repaired = nli_jax.repair(old_run, PAIRS[:2], PAIRS[2:4], rules="R2", steps=1)
    assert not RARE & set.union(*words(repaired.model.stored))


def test_without_the_very_training_file_they_stay_with_a_warning(old_run, tmp_path, caplog):
    file = tmp_path / "train.jsonl"
    file.write_text(file.read_text().replace("A ", "One "))
    kept = exported(old_run, tmp_path / "out")
    assert kept.unscreened and words(kept)[0] > RARE
    assert "single training sentences" in caplog.text and "train.jsonl has changed" in caplog.text
