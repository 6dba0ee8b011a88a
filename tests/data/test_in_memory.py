"""Pairs as Python programs hold them."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pyarrow
import pytest

from nli_jax import InputError, Pair, read_pairs
from nli_jax.data.in_memory import as_pairs

PAIRS = [Pair("a", "b", "contradiction"), Pair("c", "None")]
DICTS = [{"Sentence 1": "a", "sentence2": "b", "label": "C"}, {"Sentence 1": "c", "sentence2": "None", "label": None}]
Turned = namedtuple("Turned", "claim evidence label")


@pytest.mark.parametrize(
    "data",
    [
        PAIRS,
        iter(PAIRS),
        [("a", "b", "REFUTES"), ["c", "None"]],
        [PAIRS[0], ("c", "None", float("nan"))],
        np.array([["a", "b", "c"], ["c", "None", "-"]]),
        [Turned("b", "a", np.str_("c")), Turned("None", "c", None)],
        DICTS,
        pd.DataFrame(DICTS, index=[7, 3]),
        pd.DataFrame(DICTS).convert_dtypes(),
        pyarrow.Table.from_pylist(DICTS),
    ],
)
def test_each_form_gives_the_same_pairs(data):
    assert as_pairs(data) == PAIRS


def test_a_path_a_name_and_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("premise,hypothesis,label\na,b,c\nc,None,\n")
    assert as_pairs(tmp_path / "a.csv") == as_pairs(str(tmp_path / "a.csv")) == PAIRS
    assert as_pairs("builtin:model-labelled") == read_pairs("builtin:model-labelled")
    assert as_pairs([]) == as_pairs(pd.DataFrame()) == []


@pytest.mark.parametrize("missing", ["", " \n", None, float("nan"), np.float32("nan"), pd.NA])
@pytest.mark.parametrize("form", [Pair, lambda *texts: texts, lambda p, h: {"premise": p, "hypothesis": h}])
def test_a_missing_sentence_names_its_row(form, missing):
    with pytest.raises(InputError, match=r"row 1 .*the hypothesis is empty"):
        as_pairs([form("a", "b"), form("c", missing)])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (("ab", "cd"), r"row 0 .*expected \(premise, hypothesis\)"),
        ([("a", "b"), ("a", "b", "e", "d")], "row 1 .*expected"),
        ([("a", "b", "maybe")], "row 0 .*unknown label 'maybe'"),
        (pd.DataFrame({"premise": ["a", None], "hypothesis": ["b", None]}), "row 1 .*the premise is empty"),
        ([("a", "b", np.int64(2))], '`label_order="contradiction,entailment,neutral"`'),
        (pd.DataFrame({"premise": "a", "claim": "b", "label": [0, None, 2]}), "the labels are numbers"),
        ([{"Context": "a", "evidence": "b", "claim": "c"}], "row 0 .*both Context and evidence"),
        ([{"Premise": "a", "premise": "b", "claim": "c"}], "'Premise' appears more than once"),
        ([{"Source_Text": "a", "claim": "c"}], "among the fields Source_Text, claim"),
        (DICTS[0], "not a dict"),
        (PAIRS[0], "not a Pair"),
    ],
)
def test_what_is_not_pairs(data, message):
    with pytest.raises(InputError, match=message):
        as_pairs(data)
