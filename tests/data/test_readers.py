import gzip

import numpy as np
import pytest

from nli_jax import InputError, Pair, read_pairs
from nli_jax.data.pairs import sentences_of
from nli_jax.data.sets import as_sets
from nli_jax.data.vectors import read_vectors
from nli_jax.scoring.scorer import Predictions

PAIRS = [Pair("A crêpe, folded.", 'It is "food".', "entailment"), Pair("007", "n/a")]
CSV = 'premise,hypothesis,label\n"A crêpe, folded.","It is ""food"".",entailment\n007,n/a,\n'


def save(tmp_path, name, content):
    data = content.encode() if isinstance(content, str) else content
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", CSV),
        ("zipped.csv.gz", CSV),
        ("windows.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("old mac.csv", CSV.replace("\n", "\r")),
        ("titled.csv", "My checks, week 3,\n,,\n" + CSV.replace("\n", "\n,,\n\n")),
        (
            "semicolons.csv",
            ' Premise ;HYPOTHESIS;Gold Label;\nA crêpe, folded.; "It is ""food"".";Entailment ;\n007;n/a;-;',
        ),
        ("reordered.txt", 'label\tsentence2\tsentence1\nent\tIt is "food".\tA crêpe, folded.\n-1\tn/a\t007\n'),
        ("spreadsheet.tsv", 'premise\thypothesis\tlabel\nA crêpe, folded.\t"It is ""food""."\tE\n007\tn/a\n'),
        (
            "snli.jsonl.gz",
            '{"sentence1": "A crêpe, folded.", "sentence2": "It is \\"food\\".", "gold_label": "entailment"}\n\n'
            '{"sentence1": "007", "sentence2": "n/a", "gold_label": "-"}',
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert read_pairs(save(tmp_path, name, content)) == PAIRS


def test_labels_as_programs_and_people_write_them(tmp_path):
    path = save(tmp_path, "a.csv", "premise,hypothesis,label\na,b,2.00\na,b,0.000e+00\na,b,-1.0\na,b,Neutral.\n")
    labels = [pair.label for pair in read_pairs(path, label_order=["e", "n", "c"])]
    assert labels == ["contradiction", "entailment", None, "neutral"]


def test_a_lone_quote_in_a_tsv_swallows_nothing(tmp_path):
    path = save(tmp_path, "a.tsv", 'premise\thypothesis\n"Stop, he said.\tHe spoke.\nIt is 3"\t"Short"\n')
    assert read_pairs(path) == [Pair('"Stop, he said.', "He spoke."), Pair('It is 3"', '"Short"')]


def test_numbered_labels_need_an_order(tmp_path):
    path = save(tmp_path, "a.csv", "premise,hypothesis,label\na,b,0\nc,d,2\n")
    for label_map in ({}, {"0": "neutral"}):
        with pytest.raises(InputError, match=r'"entailment,neutral,contradiction".*"contradiction,entailment,neutral"'):
            read_pairs(path, label_map=label_map)
    order = ["contradiction", "entailment", "neutral"]
    assert [pair.label for pair in read_pairs(path, label_order=order)] == ["contradiction", "neutral"]
    with pytest.raises(InputError, match="must name each"):
        read_pairs(path, label_order=["neutral"] * 3)


@pytest.mark.parametrize(
    ("name", "content", "line", "message"),
    [
        ("a.jsonl", '{"premise": "a", "hypothesis": "b"}\n\n{"premise": "a",\n', 3, "not valid JSON"),
        ("a.jsonl", "[1, 2]\n", 1, "one JSON object"),
        ("a.jsonl", '{"premise": "a", "My_Text": "b"}\n', 1, "no hypothesis among the fields premise, My_Text;"),
        ("a.jsonl", '{"premise": ["a", 7], "hypothesis": "b"}\n', 1, "must be text"),
        ("a.jsonl", '{"premise": "a", "hypothesis": "b", "label": 3}\n', 1, "unknown label '3'"),
        ("a.jsonl", '{"premise": "a", "hypothesis": "b", "sentence1_parse": "(S (NP"}\n', 1, "balanced brackets"),
        ("a.csv", 'premise,hypothesis\n"two\nlines",b\nc, \n', 4, "the hypothesis is empty"),
        ("a.csv", "premise,hypothesis\nYes, it is,b\n", 2, "3 cells under a header of 2"),
        ("a.csv", 'premise,hypothesis\na,b\n"open,b\nc,d\n', 3, "cannot read this row"),
        ("a.csv", "premise,hypothesis,label\na,b,maybe\n", 2, "unknown label 'maybe'"),
        ("a.csv", "premise,hypothesis,Premise\na,b,c\n", 1, "more than once"),
        ("a.csv", "a,b\nc,d\n", 1, "no header row"),
        ("a.csv", "premise,hypothesis\ncafé,b\n".encode("cp1252"), 2, "not UTF-8"),
        ("a.csv", "premise,hypothesis\n".encode("utf-16"), 1, "not UTF-8"),
    ],
)
def test_bad_input_gets_one_line_with_file_and_line(tmp_path, name, content, line, message):
    path = save(tmp_path, name, content)
    with pytest.raises(InputError, match=message) as raised:
        read_pairs(path)
    assert str(raised.value).startswith(f"{path}:{line}: ")
    assert "\n" not in str(raised.value)


def test_files_with_nothing_to_read(tmp_path):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(CSV.encode())[:-12])
    cases = {
        tmp_path / "absent.csv": "No such file",
        tmp_path / "cut.csv.gz": "cut short",
        save(tmp_path, "empty.csv", "\n"): "empty",
        save(tmp_path, "header.csv", "premise,hypothesis\n"): "no pairs",
    }
    for path, message in cases.items():
        with pytest.raises(InputError, match=message):
            read_pairs(path)


@pytest.mark.parametrize(
    ("name", "labels", "text"),
    [
        ("no_consensus.jsonl", ["entailment", None, "contradiction"], None),
        ("missing_lookalikes.tsv", ["neutral", "neutral", "entailment"], "null"),
        ("lone_quote.tsv", ["entailment", "neutral", "contradiction"], None),
        ("glue_ragged.tsv", ["entailment", "contradiction"], None),
        ("spreadsheet.csv", ["entailment", "contradiction"], None),
        ("quoted_newline.tsv", ["entailment", "entailment", "contradiction"], None),
        ("quoted_tab.tsv", [None], None),
        ("lone_cr.tsv", ["entailment", "contradiction"], None),
        ("evidence_list.jsonl", ["entailment"], None),
        ("late_unknown.csv", ["contradiction", "neutral"], None),
    ],
)
def test_awkward_files_from_other_tools(real_data, name, labels, text):
    pairs = read_pairs(real_data.parent / "inputs" / name, label_order=["e", "n", "c"])
    assert [pair.label for pair in pairs] == labels
    assert text is None or pairs[-1].premise == text


def test_snli_test_has_its_published_size_and_usable_trees(real_data):
    pairs = read_pairs(real_data / "snli" / "snli_1.0_test.jsonl.gz")
    assert (len(pairs), sum(pair.label is not None for pair in pairs)) == (10_000, 9_824)
    sentences = sentences_of(pairs[:1500]).values()
    assert sum(sentence.tree is not None for sentence in sentences) > 0.998 * len(sentences)


def test_wice_has_its_published_labels(real_data):
    labels = [pair.label for pair in read_pairs(real_data / "wice" / "test.jsonl.gz")]
    assert (labels.count("entailment"), labels.count("not_entailment")) == (111, 358 - 111)


def test_synthetic_splits_share_no_premise_and_have_trees():
    train, dev, test = (
        {pair.premise for pair in read_pairs(f"synthetic:{split}")} for split in ("train", "dev", "test")
    )
    assert not train & dev and not train & test and not dev & test
    assert all(sentence.tree for sentence in sentences_of(read_pairs("synthetic:dev")).values())


def test_vectors_with_spaces_cases_and_a_word2vec_header(tmp_path):
    path = save(tmp_path, "v.txt", "5 2\nParis 1 2\n. . . 3 4\nparis 5 6 \n\n42 7 8\nPARIS 0 0\nrare 9 9\n")
    words, vectors = read_vectors(path)
    assert words == ["paris", ". . .", "42", "rare"]
    np.testing.assert_array_equal(vectors, [[5, 6], [3, 4], [7, 8], [9, 9]])
    assert read_vectors(path, wanted={"rare"}, first=1)[0] == ["paris", "rare"]


@pytest.mark.parametrize("bad", ["b 1", "b 1 2 3", "b 1 x", "b 1 nan"])
def test_a_bad_vector_gets_its_line(tmp_path, bad):
    with pytest.raises(InputError, match=r"v\.txt:2: "):
        read_vectors(save(tmp_path, "v.txt", f"a 1 2\n{bad}\n"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("c,d,2.1,-1,0.3", "apply softmax"),
        ("c,d,0.9,0.9,0.1", "sum to 1.9"),
        ("a,b,0,0,1", "line 2 gives"),
        ("c,d,1,,0", "not a number"),
    ],
)
def test_predictions_must_be_probabilities(tmp_path, row, message):
    with pytest.raises(InputError, match=f"p.csv:3: .*{message}"):
        Predictions(save(tmp_path, "p.csv", f"premise,hypothesis,entailment,neutral,contradiction\na,b,1,0,0\n{row}\n"))


def test_predictions_are_read_by_name(tmp_path):
    path = save(tmp_path, "p.csv", "Contradiction;premise;hypothesis;Neutral;Entailment\n0,7;a;b;0,2;0,1\n")
    assert Predictions(path)([("a", "b")]).tolist() == [[0.1, 0.2, 0.7]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"sentences": ["a", "b", "c"]}\n{"premise": "d", "hypothesis": "e"}\n'),
        ("a.csv", "X,Y,Z\na,b,c\nd,e,\n"),
        ("a.tsv", "sentence1\tsentence2\tsentence3\na\tb\tc\nd\te\n"),
    ],
)
def test_substitution_sets(tmp_path, name, content):
    assert [example.sentences for example in as_sets(save(tmp_path, name, content))] == [("a", "b", "c"), ("d", "e")]


def test_the_sentence_of_a_group_is_in_the_one_filled_column():
    rows = [{"group": None, "group_id": 1, "text": None, "answer": answer} for answer in "ab"]
    assert [example.sentences for example in as_sets(rows)] == [("a", "b")]
    with pytest.raises(InputError, match=r"both text and answer .*`sentence_column="):
        as_sets([rows[0] | {"text": "Why?"}])


def test_a_stray_line_is_not_a_substitution_set(tmp_path):
    with pytest.raises(InputError, match=r"a\.csv:3: the y is empty"):
        as_sets(save(tmp_path, "a.csv", "x,y\na,b\nend of table\n"))
