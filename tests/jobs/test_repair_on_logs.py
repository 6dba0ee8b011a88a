import json
from collections import Counter

import jax.numpy as jnp
import numpy as np
import pytest

import nli_jax
from nli_jax.data.logs import as_logs
from nli_jax.training.claims import read_claims
from tests.support import write_json_lines

QUICK = {"steps": 15, "learning_rate": 0.4, "batch_size": 8, "rules": "swapping,citation"}


def logs(count, labelled=True):
    """Every fourth answer ends with a claim that is unsupported, and only its "!" shows that."""
    rows = []
    for n in range(count):
        contexts = [f"Rain fell on day {n + 10}. The ferry left in {1900 + n}.", "Tolls ended in 2005. Nobody minded."]
        answer = f"Sure! The ferry left in {1900 + n} [1]. Nobody minded{'.' if n % 4 else '!'}"
        spans = {"unsupported_spans": [] if n % 4 else [[len(answer) - 3, len(answer)]]}
        rows.append({"contexts": contexts, "answer": answer} | (spans if labelled else {}))
    return rows


def wrapped(seen):
    """Its logits depend on whether the claim ends with "!", and on whether the evidence has the claim's words."""

    def encode(premise, hypothesis):
        seen.append((premise, hypothesis))
        return {"kind": [2 * hypothesis.endswith("!") + (hypothesis[:-1] in premise)]}

    def apply(variables, batch):
        return variables["params"]["logits"][batch["kind"][:, 0]]

    return nli_jax.wrap(apply, {"params": {"logits": jnp.tile(jnp.array([2.0, 0, 0]), (4, 1))}}, encode)


def test_labels_train_what_the_checker_shows_and_the_calibration_follows():
    model, rows = wrapped(seen := []), logs(200)
    repaired = nli_jax.repair(model, rows, **QUICK)
    assert seen and not any("Sure" in claim or "[1]" in claim for _, claim in seen)
    nli_jax.check(wrapped(checked := []), rows)
    assert len({query for query in checked if query[1].endswith("!")} & set(seen)) == 50
    assert (repaired.training["measure"], repaired.before.auc) == ("AUC", 0.5) and repaired.after.auc > 0.99
    assert "the highest AUC" in str(repaired)
    before, after = (nli_jax.check(checker, rows).summary for checker in (model, repaired.model))
    assert after["labels"]["answers"]["f1"] == 1 > before["labels"]["answers"]["f1"]
    assert after["calibration"]["weights"]["model_log_odds"] > before["calibration"]["weights"]["model_log_odds"]


def test_labels_of_whole_answers_teach_which_claim_is_unsupported_and_whole_answers_are_evaluated():
    rows = [row | {"supported": bool(n % 4)} for n, row in enumerate(logs(200, labelled=False))]
    claims = read_claims(as_logs(rows), None, ())
    assert len(claims.sets) == Counter(pair.label for pair in claims.train)["entailment"] > 100
    assert not {pair.premise for pair in claims.dev} & {example.sentences[0] for example in claims.sets}
    assert {pair.hypothesis for pair in claims.dev} <= {row["answer"] for row in rows} and len(claims.dev) == 40

    repaired = nli_jax.repair(wrapped([]), rows, **QUICK)
    assert (repaired.training["measure"], repaired.before.auc, repaired.after.auc) == ("AUC", 0.5, 1)
    (answer,) = nli_jax.check(repaired.model, rows[:1])
    assert [sentence["verdict"] for sentence in answer["sentences"]] == ["no_claim", "supported", "unsupported"]


def test_without_labels_the_rules_teach_that_a_swapped_number_is_unsupported():
    repaired = nli_jax.repair(wrapped([]), logs(40, labelled=False), **QUICK)
    assert (
        repaired.changed and repaired.before.rules["swapping"].rate == 1 and not repaired.after.rules["swapping"].rate
    )
    assert not nli_jax.repair(wrapped([]), logs(40, labelled=False), weight=0, **QUICK).changed


def test_logs_change_the_defaults_and_not_what_is_given():
    taught, led = (nli_jax.RepairSettings(weight=2).for_claims(labels_lead) for labels_lead in (False, True))
    assert (taught.rules, taught.method, led.method, led.weight) == ("answers", "teach", "penalty", 2)


def test_the_rare_label_is_made_as_common_and_dev_has_other_contexts():
    claims = read_claims(as_logs(logs(200)), None, (), most_dev=16)
    counts = Counter(pair.label for pair in claims.train)
    assert counts["entailment"] == counts["not_entailment"] > 100
    assert not {pair.premise for pair in claims.train} & {pair.premise for pair in claims.dev}
    assert np.sum([claims.stands_for[pair.label] for pair in claims.dev]) == pytest.approx(80)
    unlabelled = read_claims(as_logs(logs(200, labelled=False)), None, (), most_dev=16)
    assert len({pair.premise for pair in unlabelled.dev}) > len(unlabelled.dev) / 2  # not all the claims of a few


def test_the_command_stores_the_calibration_where_check_and_export_find_it(tiny_bert, tmp_path, cli):
    write_json_lines(file := tmp_path / "logs.jsonl", [*logs(200), {"contexts": ["a"], "answer": ""}])
    flags = ("--steps", 1, "--keep", "last", "--rules", "swapping", "--dev-pairs", 8)
    result = cli("repair", "--model", tiny_bert, "--train", file, *flags, "--out", out := tmp_path / "out")
    assert result.status == 0 and "1 answers cannot be checked" in result.err
    stored = json.loads((out / "calibration.json").read_text())
    nli_jax.export(out, out=tmp_path / "export")
    for folder in (out, tmp_path / "export"):
        assert nli_jax.check(folder, logs(1)).summary["calibration"] == stored
