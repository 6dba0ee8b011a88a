"""The same pairs in every format and under every usual name, and what users' tools do to them."""

import datetime
import gzip
import json
import re
import shutil
import zipfile

import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from nli_jax import InputError, Pair, read_pairs
from tests.support import write_json_lines

PAIRS = [Pair("007", "n/a", "entailment"), Pair('Zoë said, "no".', "=1+1 <b>&", "contradiction"), Pair("None", "TRUE")]
ROWS = [{"premise": p.premise, "hypothesis": p.hypothesis, "label": p.label} for p in PAIRS]
TABLE = [["Premise ", "HYPOTHESIS", "Gold Label"], *([*p.texts, p.label] for p in PAIRS)]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(path)
    return path


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["pairs.json", "PAIRS.JSON.GZ", "pairs.txt"])
def test_a_json_array(tmp_path, name, indent):
    data = ("\ufeff\n" + json.dumps(ROWS, indent=indent).replace("\n", "\r\n")).encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("GZ") else data)
    assert read_pairs(tmp_path / name) == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps([*ROWS, {"premise": "a"}], indent=0), r"json:17: no hypothesis"),
        (json.dumps(ROWS, indent=0)[:-20], r"json:12: not valid JSON"),
        (json.dumps(ROWS)[:-1], "not valid JSON"),
        (json.dumps(ROWS) * 2, "more follows the array"),
        ("[]", "no pairs"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(6),
)
def test_a_fault_in_a_json_array_has_its_line(tmp_path, text, message):
    (tmp_path / "pairs.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path / "pairs.json")


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "pairs.parquet")
    assert read_pairs(tmp_path / "pairs.parquet") == PAIRS


def test_nan_is_a_missing_value(tmp_path):
    columns = {"context": [float("nan")] * 2, "text": ["a", "c"], "claim": ["b", "d"], "label": [float("nan"), 0.0]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    write_json_lines(tmp_path / "a.jsonl", pyarrow.table(columns).to_pylist())
    for name in ("a.parquet", "a.jsonl"):
        assert read_pairs(tmp_path / name, label_order=["c", "e", "n"]) == [
            Pair("a", "b"),
            Pair("c", "d", "contradiction"),
        ]


def test_a_folder_of_parquet_parts(tmp_path):
    (spark := tmp_path / "out").mkdir()
    for number, row in zip((2, 9, 10), ROWS, strict=True):
        pd.DataFrame([row]).to_parquet(spark / f"part-{number}-c000.snappy.parquet")
    for name in ("_SUCCESS", ".part-2-c000.snappy.parquet.crc"):
        (spark / name).touch()
    shutil.copytree(spark, spark / "_temporary")
    assert read_pairs(spark) == PAIRS
    pd.DataFrame(ROWS).to_parquet(tmp_path / "by_label.parquet", partition_cols=["label"])
    assert set(read_pairs(tmp_path / "by_label.parquet")) == set(PAIRS)
    pd.DataFrame(ROWS).to_parquet(spark / "test-00000-of-00001.parquet")
    for folder in (spark, tmp_path):
        with pytest.raises(InputError, match="not the parts of one Parquet table; name a file, such as"):
            read_pairs(folder)


def test_parquet_from_the_hub_names_its_own_labels(tmp_path, caplog):
    features = {"label": {"_type": "ClassLabel", "names": ["contradiction", "neutral", "entailment"]}}
    rows = [row | {"label": number} for row, number in zip(ROWS, (2, 0, -1), strict=True)]
    table = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, tmp_path / "pairs.parquet")
    assert read_pairs(tmp_path / "pairs.parquet") == PAIRS
    assert not caplog.text


def test_parquet_columns_that_are_not_used_cannot_break_it(tmp_path, caplog):
    others = {
        "seen": pyarrow.array([1, 2, 3], pyarrow.timestamp("ns")),
        "due": pyarrow.array([2**30] * 3, pyarrow.date32()),
        "meta": pyarrow.array([{"names": "a", "due": 2**30}] * 3, pyarrow.struct({"names": "str", "due": "date32"})),
        "raw": pyarrow.array([b"\xff"] * 3).view(pyarrow.string()),
        "id": [1, 2, 3],
        "_id": [4, 5, 6],
    }
    features = {"meta": {"names": {"dtype": "string", "_type": "Value"}}, "id": [{"dtype": "int64"}]}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table(pyarrow.Table.from_pylist(ROWS).to_pydict() | others, metadata=metadata)
    pyarrow.parquet.write_table(table, tmp_path / "pairs.parquet")
    assert read_pairs(tmp_path / "pairs.parquet") == PAIRS
    assert read_pairs(tmp_path / "pairs.parquet", columns={"premise": "meta.names"})[0].premise == "a"
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read_pairs(tmp_path / "pairs.parquet", columns={"premise": "due"})


def test_parquet_names_the_columns_that_it_did_not_read(tmp_path, caplog):
    rows = [{"source": "P", "summary": "H", "verdict": "neutral"}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "pairs.parquet")
    with pytest.raises(InputError, match="no premise among the fields source, summary, verdict"):
        read_pairs(tmp_path / "pairs.parquet")
    read_pairs(tmp_path / "pairs.parquet", columns={"premise": "source", "hypothesis": "summary"})
    assert '`label_column="verdict"`' in caplog.text


def edited_workbook(path, rows, merged=()):
    """Here, text that starts with = is a formula, which openpyxl saves without a result."""
    book = openpyxl.Workbook()
    for row in (["premise", "hypothesis", "label", "note"], *rows):
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("row", "merged", "message"),
    [
        (["#REF!"] * 3, [], "the label is the error #REF!"),
        (["#REF!", "d"], [], "the premise is the error #REF!"),
        (["c", "d", "#N/A"], [], "the label is the error #N/A"),
        (["c", "d", "=C2"], [], "the label is a formula with no saved result"),
        (["=A2", "=B2"], [], "the premise is a formula with no saved result"),
        (["c", "d"], ["B3:C3"], "the label is merged with the cell to its left"),
    ],
)
def test_a_cell_that_only_looks_empty(tmp_path, row, merged, message):
    with pytest.raises(InputError, match=f":3: {message}"):
        read_pairs(edited_workbook(tmp_path / "a.xlsx", [["a", "b", "e", "#DIV/0!"], row], merged))


def test_cells_merged_downwards_share_their_value(tmp_path):
    rows = [["a", "b", "neutral"], [None, "c"], [], ["d", "e"]]
    path = edited_workbook(tmp_path / "a.xlsx", rows, ["A2:A4", "C2:C3"])
    assert read_pairs(path) == [Pair("a", "b", "neutral"), Pair("a", "c", "neutral"), Pair("d", "e")]


def test_a_formula_gives_its_saved_result_even_an_empty_one(tmp_path):
    unsaved = edited_workbook(tmp_path / "unsaved.xlsx", [["a", "b", "=E1"], ["c", "d", "=E2"]])
    with zipfile.ZipFile(unsaved) as source, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as saved:
        for name in source.namelist():
            data = re.sub(rb"><f>E1</f>.*?</c>", b' t="str"><f>E1</f><v>neutral</v></c>', source.read(name))
            saved.writestr(name, re.sub(rb"><f>E2</f>.*?</c>", b' t="str"><f>E2</f><v></v></c>', data))
    assert read_pairs(tmp_path / "saved.xlsx") == [Pair("a", "b", "neutral"), Pair("c", "d")]


def test_a_format_that_hides_its_errors_says_so(tmp_path, caplog):
    path = edited_workbook(tmp_path / "a.xls", [["a", "b", "#N/A"]])  # openpyxl goes by the name, calamine by the bytes
    assert read_pairs(path) == [Pair("a", "b")]
    assert "errors such as #N/A read as empty cells" in caplog.text


def test_a_workbook_with_a_title_a_margin_and_other_sheets(tmp_path):
    rows = [
        ["Pairs, March"],
        [],
        *([None, *row] for row in TABLE[:2]),
        [],
        *([None, *row, "note"] for row in TABLE[2:]),
    ]
    assert read_pairs(workbook(tmp_path / "Pairs.XLSX", notes=[["read me"]], empty=[], data=rows)) == PAIRS


def test_a_workbook_with_pairs_on_two_sheets_needs_a_choice(tmp_path):
    path = workbook(tmp_path / "pairs.xlsx", train=TABLE[:2], test=TABLE)
    with pytest.raises(InputError, match=r'train, test all have such rows; .*`sheet="train"`'):
        read_pairs(path)
    with pytest.raises(InputError, match="has no sheet 'dev'"):
        read_pairs(path, sheet="dev")
    assert read_pairs(path, sheet="Test") == PAIRS


@pytest.mark.parametrize("place", ["CQ1048576", "XFD1048576"])
def test_a_stray_cell_in_a_far_corner_is_refused_and_another_sheet_still_reads(tmp_path, place):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", notes=[["read me"]], data=TABLE))
    book["notes"][place] = book["data"]["Z5000"] = "x"
    book.save(path)
    with pytest.raises(InputError, match=r"too large to read.*stray cell.*`sheet`"):
        read_pairs(path)
    assert read_pairs(path, sheet="data") == PAIRS


def test_cells_that_a_spreadsheet_retyped(tmp_path):
    path = workbook(tmp_path / "pairs.xlsx", data=[TABLE[0], [1984, True, "e"], ["a", datetime.date(2020, 3, 4), "n"]])
    assert read_pairs(path, limit=1) == [Pair("1984", "TRUE", "entailment")]
    with pytest.raises(InputError, match=r"xlsx\[data\]:3: the hypothesis must be text, not .*date"):
        read_pairs(path)


@pytest.mark.parametrize("name", ["pairs.xlsx", "pairs.xls", "pairs.parquet", "pairs.xml"])
@pytest.mark.parametrize("content", [None, b"", b"premise,hypothesis\na,b\n"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_pairs(tmp_path / name)


@pytest.mark.parametrize(
    ("answers", "labels"),
    [("YES NO", ["entailment", "not_entailment"]), ("NO UNKNOWN", ["contradiction", "neutral"])],
)
def test_the_xml_of_the_rte_challenges(tmp_path, answers, labels):
    pairs = "".join(f'<pair entailment="{a}">\n<t>A &amp; B</t> <h>C</h></pair>\n' for a in answers.split())
    (tmp_path / "rte.xml").write_text(f'<!DOCTYPE corpus SYSTEM "absent.dtd">\n<corpus>{pairs}</corpus>')
    assert read_pairs(tmp_path / "rte.xml") == [Pair("A & B", "C", label) for label in labels]


def test_xml_entities_are_not_expanded(tmp_path):
    (tmp_path / "rte.xml").write_text('<!DOCTYPE c [<!ENTITY a "b">]><c><pair><t>&a;</t><h>C</h></pair></c>')
    with pytest.raises(InputError, match="entities"):
        read_pairs(tmp_path / "rte.xml")


@pytest.mark.parametrize(
    "row",
    [
        {"uid": "1", "context": "P", "hypothesis": "H", "model_label": "n", "label": "c", "reason": ""},
        {"evidence": "P", "claim": "H", "label": "REFUTES"},
        {"text1": "P", "text2": "H", "label": "Contradicts"},
        {"text": "P", "text_pair": "H", "gold": "contradiction"},
        {"passage": "P", "claim": "H", "label": "c", "gold": "Contradiction", "labels": ["e", "c"]},
        {"document": ["", " P "], "claim": "H", "gold_label": "c", "label": 0},
        {"doc": "P", "claim": "H", "label": "refuted", "supported": False},
        {"context": "Other", "premise": "P", "hypothesis": "H", "label": 0, "label_text": "contradiction"},
        {"context": None, "evidence": "P", "text": " ", "doc": 17, "hypothesis": "", "claim": "H", "label": "c"},
        {"context": [], "passage": "P", "document": ["P"], "claim": "H", "label": "c"},
    ],
)
def test_usual_names(tmp_path, row):
    assert read_pairs(write_json_lines(tmp_path / "pairs.jsonl", [row])) == [Pair("P", "H", "contradiction")]


def test_each_thing_that_cannot_be_told_names_its_flag(tmp_path, cli):
    path = tmp_path / "pairs.csv"
    path.write_text("Source;Summary;Verdict\nP;H;Agree\nQ;I;skip\n")
    answers = [{"premise": p, "hypothesis": p, "entailment": 1, "neutral": 0, "contradiction": 0} for p in "PHQI"]
    answers += [answer | {"hypothesis": h} for answer, h in zip(answers[::2], "HI", strict=True)]
    command = ["audit", "--predictions", write_json_lines(tmp_path / "answers.jsonl", answers), "--rules", "R1"]
    command += ["--data", path, "--json"]
    assert "--premise-column" in cli(*command).error
    command += ["--premise-column", "source", "--hypothesis-column", "summary"]
    assert "no mark among the fields" in cli(*command, "--label-column", "mark").error
    command += ["--label-column", "verdict"]
    assert "pairs.csv:2: unknown label 'Agree'" in cli(*command).error
    (result,) = cli(*command, "--label-map", "agree=entailment, skip=-").rows
    assert (result["pairs"], result["labelled"], result["accuracy"]) == (2, 1, 1.0)


@pytest.mark.parametrize(
    ("role", "first", "second", "other"),
    [
        ("premise", "premise", "Sentence_1", "hypothesis"),
        ("premise", "Context", "evidence", "claim"),
        ("premise", "sentence1", "doc", "claim"),
        ("hypothesis", "hypothesis", "Claim", "premise"),
    ],
)
def test_two_columns_for_one_sentence_are_ambiguous(tmp_path, role, first, second, other):
    (path := tmp_path / "a.csv").write_text(f"{second},{first},{other}\nQ,P,H\n")
    with pytest.raises(InputError, match=f'a.csv:2: both {first} and {second} .*`{role}_column="{second}"`'):
        read_pairs(path)
    assert getattr(read_pairs(path, columns={role: second})[0], role) == "Q"


def test_a_note_never_stands_in_for_an_empty_premise(tmp_path):
    (tmp_path / "a.csv").write_text("context,premise,hypothesis\nnote,,H\n")
    with pytest.raises(InputError, match="the premise is empty"):
        read_pairs(tmp_path / "a.csv")


def test_labels_under_another_name_are_pointed_out(tmp_path, caplog):
    row = {"premise": "P", "hypothesis": "H", "Their_Answer": "Neutral"}
    read_pairs(write_json_lines(tmp_path / "pairs.jsonl", [row]))
    assert '`label_column="Their_Answer"`' in caplog.text


def test_a_command_that_needs_no_labels_reads_none(tmp_path, cli):
    path = write_json_lines(tmp_path / "pairs.jsonl", [{"premise": "P", "hypothesis": "H", "label": "mostly"}])
    assert len(cli("pairs", "--data", path, "--rules", "R2").rows) == 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"premise": "a" * 131_073}, "the limit is 131,072"),
        ({"premise_parse": "(S " * 1001 + "(N P)" + ")" * 1001}, "the limit is 1,000 levels"),
    ],
)
def test_past_a_limit(tmp_path, row, message):
    with pytest.raises(InputError, match=f"pairs.jsonl:1: .*{message}"):
        read_pairs(write_json_lines(tmp_path / "pairs.jsonl", [{"premise": "P", "hypothesis": "H"} | row]))
