import pytest

import nli_jax
from nli_jax.auditing.adversarial_sets import select
from nli_jax.logic.library import load_rules
from tests.support import FunctionScorer, arbitrary, plain_loss, read_json_lines, write_json_lines

RULES = load_rules("R1,R2,R3,R4")
LABELS = ("entailment", "neutral", "contradiction", None)
PAIRS = [nli_jax.Pair(f"p{n}", f"h{n}", LABELS[n % 4]) for n in range(40)]


def test_the_top_pairs_by_both_directions_loss_with_marked_labels():
    def loss(pair):
        return sum(
            plain_loss(rule, (pair.premise, pair.hypothesis)[::way], arbitrary) for rule in RULES for way in (1, -1)
        )

    worst = sorted(PAIRS, key=loss, reverse=True)[:20]
    rows = select(FunctionScorer(arbitrary), PAIRS + PAIRS, 20, RULES)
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
