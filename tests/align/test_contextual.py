"""The aligner `contextual`: its encoder against `transformers`, its batches against single grids, and its command."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from nli_jax import InputError, read_pairs
from nli_jax.align import metrics, network
from nli_jax.align.aligner import unaligned
from nli_jax.align.grids import CELLS, DILATIONS, DIRECTIONS, PairGrid, batched, in_batches
from nli_jax.checkpoints.aligners import load_aligner, open_encoder, save_aligner
from nli_jax.data.alignments import WRITERS, read_alignments
from nli_jax.text.alignment import Alignment
from nli_jax.text.sentence import Sentence
from nli_jax.training import contextual_aligner
from tests.pretrained import save_classifier
from tests.small_config import STORED


def split(premise, hypothesis):
    return Alignment(tuple(premise.split()), tuple(hypothesis.split()))


@pytest.fixture(scope="module")
def encoder(tiny_bert):
    return open_encoder(tiny_bert)


@pytest.fixture(scope="module")
def gold():
    """Each hypothesis is a premise with a word made into a phrase, and with a mark that is only possibly its stop."""
    rng, pairs = np.random.default_rng(0), []
    for pair in read_pairs("synthetic:dev", limit=60):
        words = unaligned(*map(Sentence, pair.texts)).premise[:6]
        cut = int(rng.integers(len(words)))
        premise, hypothesis = (*words[:cut], "1", "2", *words[cut:], "."), (*words[:cut], "3", "4", *words[cut:], ";")
        links = {(i, i) for i in range(len(premise) - 1)} | {(cut, cut + 1), (cut + 1, cut)}
        pairs.append(Alignment(premise, hypothesis, frozenset(links), frozenset({(len(premise) - 1,) * 2})))
    return pairs


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(network, "WIDTHS", (8, 8))
    monkeypatch.setattr(contextual_aligner, "MIN_STEPS", 90)
    monkeypatch.setattr(contextual_aligner, "_LEARNING_RATE", 0.1)
    monkeypatch.setattr("nli_jax.align.grids.CELLS", 512)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_readings_are_those_of_transformers(kind, tiny_bert, tmp_path):
    folder = tiny_bert if kind == "bert" else save_classifier(tmp_path, kind, type_vocab_size=1)
    pairs = [split("a man is walking quixotically", "a dog"), split("man", "woman sleeps")]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    theirs = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager").eval()
    readings = dict(open_encoder(folder).read(pairs))
    for number, pair in enumerate(pairs):
        sides = ([f" {word}" for word in side] for side in (pair.premise, pair.hypothesis))
        batch = tokenizer(*sides, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            output = theirs(**batch, output_hidden_states=True, output_attentions=True)
        states, attention = torch.cat(output.hidden_states).numpy(), torch.cat(output.attentions, 1)[0].numpy()
        words = [
            range(*batch.word_to_tokens(0, word, side))
            for side, sentence in enumerate((pair.premise, pair.hypothesis))
            for word in range(len(sentence))
        ]
        by_word = [[attention[:, row][:, :, column].sum(2).mean(1) for column in words] for row in words]
        np.testing.assert_allclose(readings[number].attention, np.moveaxis(by_word, 2, 0), atol=1e-4)
        expected = np.stack([states[:, word].mean(1) for word in words], 1)
        np.testing.assert_allclose(readings[number].states, expected, atol=1e-4)


def test_a_pair_that_the_encoder_cannot_hold_is_refused_first(encoder):
    with pytest.raises(InputError, match=r"reads 64 subwords .* 'man man"):
        next(encoder.read([split("a", "a"), split("man " * 70, "a")]))


def test_a_batch_keeps_its_grids_apart():
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (3, 5), (64, 64), (256, 1), (250, 1), (7, 2)]
    grids = [PairGrid(rng.normal(size=(*size, 1)), rng.normal(size=(sum(size), 1))) for size in sizes]
    assert list(in_batches(grids, range(6))) == [[0, 1], [2], [3, 4], [5]]
    assert [len(batched(some).cells) for some in (grids[:2], grids[2:3])] == [CELLS, 2 * CELLS]
    batch, (cells, words) = batched([grids[5], grids[1], grids[0]]), (array[..., 0] for array in grids[1])
    second_grid, padded = slice(14, 29), np.pad(cells, 2)
    for reach, around in zip(DILATIONS, batch.neighbour_cells, strict=True):
        expected = [padded[2 + reach * down :, 2 + reach * right :][:3, :5].ravel() for down, right in DIRECTIONS]
        np.testing.assert_allclose(batch.cells[around[second_grid], 0].T, expected, atol=1e-6)
    np.testing.assert_allclose(
        batch.words[batch.word_indices[:, second_grid], 0], [words[:3].repeat(5), np.tile(words[3:], 3)], 1e-6
    )
    np.testing.assert_allclose(batch.words[batch.neighbour_words[11:13], 0], [[words[1], 0], [0, words[4]]], atol=1e-6)


def test_it_learns_phrases_and_possible_links_and_is_stored(gold, tiny_bert, brief, tmp_path, cli):
    """The second corpus calls its possible links sure, as MTRef's training set does, and has the more pairs."""
    files = [tmp_path / name for name in ("graded", "loose", "test")]
    for file, pairs in zip(files, (gold[:15], [pair.loosened() for pair in gold[15:45]], gold[45:]), strict=True):
        file.write_text(WRITERS["json"](pairs))
    out, folder = tmp_path / "weights.json", shutil.copytree(tiny_bert, tmp_path / "encoder")
    train = ("align", "train", "--preset", "contextual", "--encoder", folder, "--out", out, "--data", *files[:2])
    assert cli(*train).status == 0
    evaluate = ("align", "evaluate", "--data", files[2], "--json", "--breakdown", "--aligner")
    (ours,), (plain,) = (cli(*evaluate, name).rows for name in (out, "plain"))
    assert ours["exact"] > 0.9 and ours["groups"] > 0.9 > 0.5 > plain["groups"]
    assert cli(*evaluate, out, "--with-possible").rows[0]["other"] > 0.9

    aligner = load_aligner(out)
    together = aligner([*gold[:3], split("a", "\u200b")])
    assert together[:3] == [aligner.align(pair) for pair in gold[:3]]
    assert together[2].score == pytest.approx(aligner.align(gold[2]).score, abs=1e-4)
    settings = json.loads(out.read_text())["settings"]
    assert (settings["preset"], settings["data"]) == ("contextual", list(map(str, files[:2])))
    save_aligner(aligner, tmp_path / "again.json", settings)
    assert (tmp_path / "again.json").read_text() == out.read_text()

    moved = folder.rename(tmp_path / "moved")
    assert "encoder/config.json" in cli(*evaluate, out).error
    assert cli(*evaluate, out, "--encoder", moved).rows == [ours]
    assert "reads no --encoder" in cli(*evaluate, "plain", "--encoder", moved).error


def test_cross_validation_learns_from_the_other_folds_alone(gold, encoder, brief):
    """Odd pairs lack their phrase, so each fold's network gives what the other fold has."""
    bare = [replace(p, links=frozenset((i, j) for i, j in p.links if not p.premise[i].isdigit())) for p in gold[:20]]
    mixed = [pair if number % 2 else gold[number] for number, pair in enumerate(bare)]
    predicted = contextual_aligner.cross_validate(encoder, 6, mixed, 0, 2)
    assert metrics.recall_by_kind(predicted[::2], gold[:20:2])["groups"] < 0.1
    assert metrics.recall_by_kind(predicted[1::2], gold[1:20:2])["groups"] > 0.9


def test_stored_weights_give_the_links_that_they_gave():
    folder = STORED / "aligner-v2"
    stored = read_alignments(folder / "links.json")
    now = load_aligner(folder / "weights.json", encoder=folder / "encoder")(stored)
    assert now == stored
    scores = [record["score"] for record in json.loads((folder / "links.json").read_text())]
    assert [pair.score for pair in now] == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(weights=stored["weights"][:-400]), "damaged"),
        (lambda stored: stored.update(weights={}), "damaged"),
        (lambda stored: stored.update(max_phrase=7), "damaged"),
        (lambda stored: stored["needs"].pop("layers"), "damaged"),
        (lambda stored: stored["needs"].update(layers=9), "reads 9 layers"),
        (lambda stored: stored["needs"].update(sha256="0" * 64), "trained with other weights"),
    ],
)
def test_damaged_weights_and_another_encoder_are_refused(change, message, tmp_path):
    stored = json.loads((STORED / "aligner-v2" / "weights.json").read_text())
    change(stored)
    (tmp_path / "weights.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match=message):
        load_aligner(tmp_path / "weights.json", encoder=STORED / "aligner-v2" / "encoder")


def test_the_shipped_weights_find_paraphrases(real_data, full_size):
    dev = read_alignments(real_data / "alignment" / "mtref" / "mtref-dev.tsv.gz")
    short = [pair for pair in dev if len(pair.premise + pair.hypothesis) <= 20][:20]
    ours, plain = (load_aligner(name)(short) for name in ("contextual", "plain"))
    assert metrics.link_scores(ours, short)["f1"] > metrics.link_scores(plain, short)["f1"] + 0.04
    assert metrics.recall_by_kind(ours, short)["other"] > 2 * metrics.recall_by_kind(plain, short)["other"]
