import pytest

import nli_jax
from nli_jax.auditing.adversarial_sets import hardest
from nli_jax.logic.library import load_rules
from tests.support import FunctionScorer, arbitrary, certain, plain_loss, read_json_lines, write_json_lines

RULES = load_rules("R1,R2,R3,R4")
LABELS = ("entailment", "neutral", "contradiction", None)
PAIRS = [nli_jax.Pair(f"p{n}", f"h{n}", LABELS[n % 4]) for n in range(40)]


def test_the_top_pairs_by_both_directions_loss_with_marked_labels():
    def loss(pair):
        return sum(
            plain_loss(rule, (pair.premise, pair.hypothesis)[::way], arbitrary) for rule in RULES for way in (1, -1)
        )

    worst = sorted(PAIRS, key=loss, reverse=True)[:20]
    rows = hardest(FunctionScorer(arbitrary), PAIRS + PAIRS, 20, RULES)
    assert [(row["premise"], row["hypothesis"]) for row in rows] == [
        (p.premise, p.hypothesis)[::way] for p in worst for way in (1, -1)
    ]
    assert [row["loss"] for row in rows[::2]] == pytest.approx([loss(pair) for pair in worst], abs=1e-5)
    assert {(a["label"], b["label"], b["label_source"]) for a, b in zip(rows[::2], rows[1::2], strict=True)} == {
        ("entailment", "neutral", "heuristic"),
        ("neutral", "neutral", "heuristic"),
        ("contradiction", "contradiction", "implied"),
        (None, None, None),
    }


def test_a_set_reads_back_and_takes_corrected_labels(cli, tiny_run, tmp_path):
    out = tmp_path / "set.jsonl"
    command = ("select", "--model", tiny_run, "--data", "synthetic:test", "-k", 10, "--out", out, "--json")
    assert cli(*command).rows[0]["rows"] == len(nli_jax.read_pairs(out)) == 20
    corrected = write_json_lines(tmp_path / "mine.jsonl", [read_json_lines(out)[1] | {"label": "entailment"}])
    assert cli(*command, "--labels", corrected, "--overwrite").rows[0]["label_sources"]["provided"] == 1
    assert nli_jax.read_pairs(out)[1].label == "entailment"
    assert "cannot select 10 pairs out of 3" in cli(*command, "--overwrite", "--limit", 3).error


def test_the_users_labels_win_and_no_pair_is_written_twice():
    both = [("a", "b", "entailment"), ("b", "a", "entailment"), ("c", "c", "entailment"), ("d", "e", None)]
    rows = nli_jax.select(FunctionScorer(arbitrary), [*both, ("e", "d", "contradiction")], k=3).rows
    assert sorted((row["premise"], row["hypothesis"], row["label"]) for row in rows if row["label"]) == [
        *both[:3],
        ("e", "d", "contradiction"),
    ]
    assert len(rows) == 5 and "heuristic" not in {row["label_source"] for row in rows}
    with pytest.raises(nli_jax.InputError, match="labelled both entailment and neutral"):
        nli_jax.select(FunctionScorer(arbitrary), [*both, ("a", "b", "neutral")], k=1)


def test_an_audit_keeps_guessed_labels_apart_from_gold_ones(tmp_path):
    pairs = [(f"p{n}", f"h{n}", "entailment") for n in range(5)]
    model = FunctionScorer(lambda *_: certain("entailment"))
    nli_jax.select(model, pairs, k=5, out=tmp_path / "set.jsonl")
    assert read_json_lines(tmp_path / "set.jsonl")[0]["made_by"]["settings"]["k"] == 5
    result = nli_jax.audit(model, tmp_path / "set.jsonl")
    assert (result.accuracy, result.labelled, result.heuristic) == (1, 5, (5, 0))
    assert "0.00% on 5 guessed labels" in str(result)
