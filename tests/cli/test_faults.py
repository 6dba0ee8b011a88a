"""Bad luck, and text that no parser expects: a clear message, and nothing damaged."""

import contextlib
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nli_jax
from nli_jax import InputError
from nli_jax.data.alignments import WRITERS, read_alignments
from nli_jax.data.vectors import read_vectors
from nli_jax.logic.syntax import parse_rules
from nli_jax.text.alignment import Alignment
from nli_jax.text.sentence import Sentence
from tests.support import ROOT, TINY_CONFIG, python, rule_sets


def with_file_limit(size, *arguments):
    """Runs the command where a write past `size` bytes fails, as on a full disk."""
    program = (
        "import resource, sys; from nli_jax.cli.main import main;"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size})); sys.exit(main(sys.argv[1:]))"
    )
    done = subprocess.run([sys.executable, "-B", "-c", program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


def test_a_full_disk_stops_training_and_loses_nothing(tmp_path, cli):
    settings = {
        "data.limit": 64,
        "rules": "R2",
        "lm.epochs": 0,
        "train.epochs": 2,
        "regularise.epochs": 0,
        "attack.seeds": 0,
    }
    command = ("run", TINY_CONFIG, *(f"--config.{key}={value}" for key, value in settings.items()), "--workdir")
    whole = tmp_path / "whole"
    assert cli(*command, whole).status == 0
    folder = shutil.copytree(whole, tmp_path / "run")
    shutil.rmtree(folder / "checkpoints" / "train")
    (folder / "results.json").unlink()
    (folder / "metrics.jsonl").unlink()
    assert "could not be saved: File too large" in with_file_limit(30_000, *command, folder)
    assert cli(*command, folder).status == 0
    jax.tree.map(np.testing.assert_array_equal, nli_jax.load(folder).params, nli_jax.load(whole).params)


def test_a_full_disk_leaves_an_earlier_result_whole(tmp_path):
    (tmp_path / "set.jsonl").write_text("earlier")
    model = ROOT / "tests" / "stored" / "export-v1"
    command = ("select", "--model", model, "--data", "synthetic:test", "--limit", 20, "-k", 10, "--overwrite")
    assert "set.jsonl could not be written" in with_file_limit(1000, *command, "--out", tmp_path / "set.jsonl")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("set.jsonl", "earlier")]


def test_a_transformers_weights_are_written_as_any_other_file_or_not_at_all(tiny_bert, tmp_path):
    nli_jax.export(tiny_bert, out=tmp_path / "whole")
    weights, config = ((tmp_path / "whole" / name).stat() for name in ("model.safetensors", "config.json"))
    assert weights.st_mode == config.st_mode
    error = with_file_limit(weights.st_size - 1, "export", "--model", tiny_bert, "--out", tmp_path / "cut")
    assert "model.safetensors could not be written" in error and "File too large" in error
    assert not [file for file in (tmp_path / "cut").rglob("*") if file.is_file()]


@pytest.mark.parametrize("name", [pytest.param("run-v1", marks=pytest.mark.long), "export-v1"])
def test_any_truncated_file_of_a_model_is_named_or_harmless(name, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "stored" / name, tmp_path / name)
    whole, refused = nli_jax.load(folder).params, 0
    for file in (file for file in folder.rglob("*") if file.is_file()):
        data = file.read_bytes()
        file.write_bytes(data[: len(data) // 2])
        try:
            jax.tree.map(np.testing.assert_array_equal, nli_jax.load(folder).params, whole)
        except InputError as error:
            refused += "damaged" in str(error)
        file.write_bytes(data)
    assert refused >= 3
    (folder / "networks.json").write_text("{}")
    with pytest.raises(InputError, match=r"networks\.json: the file is damaged"):
        nli_jax.load(folder)


def test_no_network(tmp_path):
    program = (
        "import nli_jax, time\ntime.sleep = lambda seconds: None\n"  # the hub's client waits 23 s between its tries
        "try: nli_jax.load('owner/model')\nexcept nli_jax.InputError as error: print(error)"
    )
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and never listens
        address = f"http://127.0.0.1:{ours.getsockname()[1]}"
        message = python("-c", program, HF_ENDPOINT=address, HF_HOME=str(tmp_path), NO_PROXY="127.0.0.1")
    assert "owner/model is not a folder here" in message
    assert "the network" in message


def pieces(text, *spaces):
    """Mostly the format's own tokens, so that a parser gets past its first check."""
    return st.lists(st.sampled_from([*text.split(), *spaces, " ", " ", "\n"]) | st.text(max_size=2), max_size=30).map(
        "".join
    )


def check_refused_or_read_back(text):
    try:
        rules = parse_rules(text)
    except InputError:
        return
    assert parse_rules(str(rules)) == rules


@settings(max_examples=200)
@given(pieces("ent(X,Y) con( neu( X Y Z , ) -> and not true : R1 # @ [ ] 2.5 1e999 nan * version"))
def test_any_rule_text_gives_rules_or_our_error(text):
    check_refused_or_read_back(text)


@given(rule_sets, st.data())
def test_rules_built_without_the_parser_are_read_back_and_survive_a_typo(rules, data):
    text = str(rules)
    assert parse_rules(text) == rules
    start = data.draw(st.integers(0, len(text)))
    mistyped = text[:start] + data.draw(st.sampled_from(["", *" \n,()#:0X"])) + text[start + 1 :]
    check_refused_or_read_back(mistyped)


@settings(max_examples=200)
@given(pieces("( ( ) ) (S (NP (NN dog) (. .) dog -LRB-"), st.sampled_from(["dog", "dog.", "", "dog dog ("]))
def test_any_tree_gives_tokens(brackets, text):
    assert "".join(Sentence(text, brackets).tokens) == text.replace(" ", "")


_LINKS = st.sets(st.tuples(st.integers(0, 3), st.integers(0, 2)))


@settings(max_examples=200)
@given(_LINKS, st.sampled_from(["msr", "json"]), st.data())
def test_an_alignment_file_reads_back_and_a_typo_gives_links_in_range_or_our_error(tmp_path_factory, links, form, data):
    path, pair = tmp_path_factory.getbasetemp() / "fuzzed", Alignment(("a", "b", "c"), ("d", "e"), frozenset())
    text = WRITERS[form]([replace(pair, links=frozenset(links))])
    path.write_text(text, encoding="utf-8")
    if all(i < 3 and j < 2 for i, j in links):
        assert read_alignments(path)[0].links == links
    elif form == "json" or any(i == 3 and j < 2 for i, j in links):
        with pytest.raises(InputError, match="fuzzed"):
            read_alignments(path)
    start = data.draw(st.integers(0, len(text)))
    path.write_text(text[:start] + data.draw(pieces('({ / }) 1 p2 9 0-0 ||| " , ٣')) + text[start + 1 :], "utf-8")
    with contextlib.suppress(InputError):
        for read in read_alignments(path):
            assert all(0 <= i < len(read.premise) and 0 <= j < len(read.hypothesis) for i, j in read.links)


@settings(max_examples=200)
@given(
    st.sampled_from(
        ["", "premise,hypothesis,label\n", "premise\thypothesis\n", '{"premise": "a", "hypothesis": ', "["]
    ),
    pieces('a , , ; " "b" } { ] [ : null 1 e nan |||', "\t", "\t", "\r"),
)
def test_any_table_or_vector_file_gives_a_result_or_our_error(tmp_path_factory, start, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    path.write_text(start + text, encoding="utf-8")
    with contextlib.suppress(InputError):
        assert all(pair.premise and pair.hypothesis for pair in nli_jax.read_pairs(path))
    with contextlib.suppress(InputError):
        assert np.isfinite(read_vectors(path)[1]).all()
