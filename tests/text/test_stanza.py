"""A real stanza tagger and parser, trained here, since stanza's English model cannot be downloaded everywhere."""

import math

import pytest

import nli_jax
from nli_jax.cli.main import main
from nli_jax.data.pairs import sentences_of
from nli_jax.text.parser import Parser, find_parser
from nli_jax.text.parser_training import PARSER_FILES, bracket_f1
from nli_jax.text.sentence import Sentence
from nli_jax.training.parser_run import run_parser
from tests.support import FunctionScorer, arbitrary

UNSEEN = nli_jax.read_pairs("synthetic:test", limit=90)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("stanza")
    data = ["--train", "synthetic:train", "--test", "synthetic:dev", "--limit", "400"]
    assert main(["train-parser", *data, "--out", str(path), "--size", "48", "--epochs", "6"]) == 0
    return path


def test_it_parses_unseen_sentences_and_then_answers_from_disk(folder, monkeypatch):
    gold = list(sentences_of(UNSEEN).values())
    parsed = find_parser(folder).parse([sentence.text for sentence in gold])
    assert bracket_f1(zip(gold, parsed, strict=True)) > 0.9
    monkeypatch.delattr(Parser, "_run")
    assert find_parser(folder).parse([sentence.text for sentence in gold]) == parsed


def test_brackets_quotes_and_clitics_stay_as_written(folder):
    marked, empty = find_parser(folder).parse(['A dog (old) isn’t "eating" :-)', ""])
    assert marked.tree and empty.tree is None
    assert marked.tokens == ["A", "dog", "(", "old", ")", "is", "n’t", '"', "eating", '"', ":", "-", ")"]


def test_an_attack_on_plain_text_gets_subtree_edits_from_the_default_model(folder, monkeypatch, caplog):
    monkeypatch.setattr("stanza.resources.common.DEFAULT_MODEL_DIR", str(folder))
    plain = [nli_jax.Pair(pair.premise, pair.hypothesis) for pair in UNSEEN]
    result = nli_jax.attack(FunctionScorer(arbitrary), plain, rules="R2", preset="paper", max_ratio=math.inf)
    assert set(result.to_dict()["edits"]) == {"word", "remove", "insert"}
    assert "only word edits" not in caplog.text


def test_bracket_f1_on_a_worked_example():
    gold = Sentence("a b c d.", "(ROOT (S (NP (DT a) (NN b)) (VP (VB c) (NP (NN d))) (. .)))")
    predicted = Sentence("a b c d.", "(ROOT (S (NP (DT a) (NN b)) (VP (VB c) (NN d) (. .))))")
    assert bracket_f1([(gold, predicted)]) == pytest.approx(2 * 3 / (4 + 3))


def test_a_trained_parser_lists_no_word_of_one_sentence(tmp_path):
    secret = "(ROOT (S (NP (NNP Zorblax)) (VP (VBD paid) (NP (NNP Zorblax)) (NP (CD 48213))) (. .)))"
    train = [nli_jax.Pair("Zorblax paid Zorblax 48213.", pair.hypothesis, None, secret) for pair in UNSEEN[:2]]
    run_parser(train + UNSEEN[:24], UNSEEN[24:], "", tmp_path, 8, 1)
    for name in PARSER_FILES[1:]:
        stored = (tmp_path / name).read_bytes().lower()
        assert b"zorblax" not in stored and b"48213" not in stored
        assert (b"sleeping" in stored) == ("pos" not in name)
