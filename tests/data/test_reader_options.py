"""Files that fit more than one reading, and the options that settle them."""

import csv
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nli_jax import InputError, Pair, read_pairs
from nli_jax.data.in_memory import as_pairs
from nli_jax.jobs.resuming import differences
from nli_jax.settings.shared import ReaderConfig
from nli_jax.training.config import load_config
from nli_jax.training.data import read_data
from tests.support import write_json_lines

HEADER = "premise\thypothesis\tlabel\n"
NUMBERED = {"premise": 1, "hypothesis": 2, "label": 3}


def save(folder, text, name="a.tsv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def pairs_with(*pieces):
    texts = st.lists(st.sampled_from(["a", " b", '"', '"', ",", *pieces]), max_size=5).map(lambda s: "".join(s) + "z")
    texts |= texts.map(lambda text: text + '"')
    return st.lists(
        st.builds(Pair, texts.map(str.strip), texts.map(str.strip), st.just("neutral")), min_size=1, max_size=4
    )


@settings(max_examples=150)
@given(pairs_with("\t", "\n", "\r "), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), st.sampled_from("\t,"))
def test_what_the_csv_module_writes_is_read_back_or_refused_as_ambiguous(tmp_path_factory, pairs, quoting, separator):
    text = io.StringIO()
    rows = [HEADER.split(), *([*pair.texts, pair.label] for pair in pairs)]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    path = save(tmp_path_factory.getbasetemp(), text.getvalue())
    assert read_pairs(path, quoting="csv") == pairs
    try:
        assert read_pairs(path) == pairs
    except InputError as error:
        assert '`quoting="csv"`' in str(error)
        assert any("\t" in text and "\n" in text for pair in pairs for text in pair.texts)


@settings(max_examples=150)
@given(pairs_with())
def test_no_row_of_a_corpus_with_bare_quotes_is_swallowed(tmp_path_factory, pairs):
    path = save(tmp_path_factory.getbasetemp(), HEADER + "".join("\t".join([*p.texts, "n\n"]) for p in pairs))
    assert read_pairs(path, quoting="none") == pairs
    try:
        assert [pair.label for pair in read_pairs(path)] == ["neutral"] * len(pairs)
    except InputError as error:
        assert '`quoting="none"`' in str(error)


def test_quotes_that_fit_both_readings(tmp_path):
    rows = 'a\t"b\te\nc\td"\tn\n'
    path = save(tmp_path, HEADER + rows)
    with pytest.raises(InputError, match=r'a\.tsv:2: .*`quoting="csv"`.*`quoting="none"`'):
        read_pairs(path)
    assert read_pairs(path, quoting="csv") == [Pair("a", "b\te\nc\td", "neutral")]
    assert read_pairs(path, quoting="none") == [Pair("a", '"b', "entailment"), Pair("c", 'd"', "neutral")]
    assert len(read_pairs(save(tmp_path, HEADER + '5" long\tshort\tc\n' + rows))) == 3
    with pytest.raises(InputError, match="`quoting` should be"):
        read_pairs(path, quoting="yes")


def test_lines_are_counted_through_line_breaks_and_bare_crs(tmp_path):
    with pytest.raises(InputError, match=r"a\.tsv:5: unknown label"):
        read_pairs(save(tmp_path, HEADER + 'a\t"b\nc"\te\nd\re\tf\tn\ng\th\tmaybe\n'))
    assert read_pairs(save(tmp_path, "premise,hypothesis\r\na\rb,c\r\n")) == [Pair("a\rb", "c")]


@pytest.mark.parametrize(
    "text",
    [
        "a, b\t2\tentails\n1\t3\tneutral\n",
        "a, b;2;e\n1;3;n\n",
        '"a, b",2,e\n1,3,n\n',
        HEADER + "a, b\t2\te\n1\t3\tn\n",
        "\t1\t2\t3\n0\ta, b\t2\te\n1\t1\t3\tn\n",
    ],
)
def test_columns_by_number(tmp_path, text):
    assert read_pairs(save(tmp_path, text), columns=NUMBERED) == [
        Pair("a, b", "2", "entailment"),
        Pair("1", "3", "neutral"),
    ]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("a\tb\te\n", {}, '`premise_column="1"` `hypothesis_column="2"` `label_column="3"`'),
        ("a\tb\n", NUMBERED, "do not have the columns"),
        ("a\tb\n", {"premise": 0, "hypothesis": 1}, "counting from 1"),
        ("a,b;c\n", {"premise": 1, "hypothesis": 2}, "could be the separator"),
        ("a,b\nc,d\nYes, it is,e\n", {"premise": 1, "hypothesis": 2}, ":3: 3 cells"),
    ],
)
def test_a_table_without_a_header_that_cannot_be_read(tmp_path, text, columns, message):
    with pytest.raises(InputError, match=message):
        read_pairs(save(tmp_path, text), columns=columns)


def test_fields_inside_others(tmp_path):
    path = write_json_lines(tmp_path / "a.jsonl", [{"majority_label": "n", "item": {"p": "P", "More": {"h": "H"}}}])
    with pytest.raises(InputError, match=r"as in example\.premise"):
        read_pairs(path)
    assert read_pairs(path, columns={"premise": "item.p", "hypothesis": "item.more.h"}) == [Pair("P", "H", "neutral")]


@pytest.mark.parametrize("label", ["neutral", "", 1])
def test_label_columns_that_disagree(tmp_path, label):
    path = write_json_lines(tmp_path / "a.jsonl", [{"premise": "P", "hypothesis": "H", "label": label, "gold": "e"}])
    with pytest.raises(InputError, match=r"a\.jsonl:1: both label and gold .*`label_column="):
        read_pairs(path, label_order=["e", "n", "c"])
    assert read_pairs(path, columns={"label": "gold"})[0].label == "entailment"


def test_only_zeros_and_ones(tmp_path):
    text = HEADER + "a\tb\t0\nc\td\t1\n"
    with pytest.raises(InputError, match=r'two classes.*"entailment,not_entailment".*RTE.*"not_entailment,entailment"'):
        read_pairs(path := save(tmp_path, text))
    assert read_pairs(path, label_order=["not_entailment", "entailment"])[1].label == "entailment"
    assert as_pairs(path, ReaderConfig()) == [Pair("a", "b"), Pair("c", "d")]
    with pytest.raises(InputError, match="the labels are numbers"):
        read_pairs(save(tmp_path, text + "e\tf\t2\n"), limit=2)
    named = read_pairs(save(tmp_path, text.replace("label", "supported")))
    assert [pair.label for pair in named] == ["not_entailment", "entailment"]


@pytest.mark.parametrize("limit", [1, None])
@pytest.mark.parametrize(("later", "label"), [("Unknown.", "contradiction"), ("yes", "not_entailment")])
def test_a_limit_does_not_change_what_no_means(tmp_path, limit, later, label):
    assert read_pairs(save(tmp_path, f"{HEADER}a\tb\tNo\nc\td\t{later}\n"), limit=limit)[0].label == label


def test_the_command_offers_flags_that_can_be_pasted(tmp_path, cli):
    answer = {"premise": "a", "hypothesis": "a", "entailment": 1, "neutral": 0, "contradiction": 0}
    command = ["audit", "--predictions", write_json_lines(tmp_path / "answers.jsonl", [answer]), "--rules", "R1"]
    command += ["--json", "--data", save(tmp_path, HEADER + "a\ta\t0\na\ta\t2\na\ta\t0\na\ta\t0\n")]
    offers = re.findall(r"--label-order \S+", cli(*command).error)
    assert [cli(*command, *offer.split()).rows[0]["accuracy"] for offer in offers] == [0.75, 0]


def test_flags_configs_and_python_take_the_same_options(tmp_path, cli):
    path = save(tmp_path, 'agree\t"H"\tP\n1\tI\tQ\n')
    options = {"premise_column": 3, "hypothesis_column": 2, "quoting": "csv"}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    assert {"premise": "P", "hypothesis": "H"} in cli("pairs", "--data", path, "--rules", "R2", *flags).rows
    options |= {"label_column": 1, "label_order": "n, c, e", "label_map": "agree=e", "train": path, "dev": path}
    configured = read_data((load_config({f"data.{key}": value for key, value in options.items()})).data).train
    columns = {"premise": 3, "hypothesis": 2, "label": 1}
    called = read_pairs(path, columns=columns, label_order=["n", "c", "e"], label_map={"agree": "e"}, quoting="csv")
    assert configured == called == [Pair("P", "H", "entailment"), Pair("Q", "I", "contradiction")]


def test_a_run_whose_numbered_labels_were_guessed_goes_on_with_that_order_alone():
    old_config = {"data": {"label_order": None}}
    assert not differences(old_config, {"data": {"label_order": ["entailment", "neutral", "contradiction"]}})
    assert differences(old_config, {"data": {"label_order": ["contradiction", "entailment", "neutral"]}})
