"""Against the probabilities and losses that Minervini & Riedel published with their adversarial sets."""

import gzip
import json

import numpy as np
import pytest

from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.scoring.scorer import Predictions
from nli_jax.scoring.sets import score_sets
from nli_jax.text.labels import LABELS
from tests.support import write_json_lines


def published(real_data, tmp_path, model):
    data = real_data / "published" / f"snli_genadv_{model}_100_test.jsonl.gz"
    with gzip.open(data) as file:
        rows = [json.loads(line) for line in file]
    saved = ({"premise": row["sentence1"], "hypothesis": row["sentence2"], **row[model]} for row in rows)
    return data, rows, write_json_lines(tmp_path / "predictions.jsonl", saved)


def test_the_stored_dam_probabilities_score_as_in_table_5(real_data, tmp_path, cli):
    data, _, predictions = published(real_data, tmp_path, "dam")
    (result,) = cli("audit", "--predictions", predictions, "--data", data, "--rules", "R2,R3,R4", "--json").rows
    assert (result["pairs"], result["labelled"], round(100 * result["accuracy"], 2)) == (200, 192, 47.40)


@pytest.mark.parametrize("model", ["dam", "esim", "cbilstm"])
def test_the_stored_loss_is_our_r2_loss(real_data, tmp_path, model):
    _, rows, predictions = published(real_data, tmp_path, model)
    scorer = Predictions(predictions)
    sets = [(row["sentence1"].strip(), row["sentence2"].strip()) for row in rows]
    losses = score_sets(scorer, ground_sets(compile_rules(load_rules("R2"), LABELS), sets)).total
    assert losses.max() > 0.9
    np.testing.assert_allclose(losses, [float(row[f"c_loss_{model}"]) for row in rows], atol=1e-5)
