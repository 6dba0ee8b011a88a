"""Each recipe's loss over 20 steps, against the values that release 0.2.0 logged for the same settings.

`python -m tests.training.test_recorded_losses` prints the values of the installed code, in the format of the file.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import nli_jax
from tests.small_config import STORED, short_pairs
from tests.support import read_json_lines

COMMON = {
    "init_from": STORED / "export-v1",
    "data": {"train": "train.jsonl", "dev": "dev.jsonl", "limit": 96},
    "lm": {"epochs": 0},
    "train": {"epochs": 0},
    "regularise": {"steps": 20, "batch_size": 16, "learning_rate": 3e-3},
    "model.dropout": 0.0,
    "search.parser": "none",
    "log_every": 1,
    "dev_pairs": 8,
}
RECIPES = {
    "paper": {"preset": "paper", "search.aggregate": "max"},
    "default without edits": {"search.weight": 0.0, "in_batch.pool_weight": 0.0},
    "chains": {
        **{"rules": "R5", "in_batch.pool_weight": 0.0},
        **{"search.strategy": "chains", "search.edits_per_seed": 2, "search.sets": 4},
    },
    "claims": {"rules": "claims", "search.weight": 0.0, "regularise.batch_size": 4},
}


def losses(recipe, folder):
    folder.mkdir(exist_ok=True)
    short_pairs(folder)
    nli_jax.run(COMMON, RECIPES[recipe] | {"data.root": folder}, workdir=folder / "run")
    return [row["loss"] for row in read_json_lines(folder / "run" / "metrics.jsonl")]


@pytest.mark.parametrize("recipe", RECIPES)
def test_twenty_steps_have_the_recorded_losses(recipe, tmp_path):
    recorded = json.loads((STORED / "losses-0.2.0.json").read_text())[recipe]
    np.testing.assert_allclose(losses(recipe, tmp_path), recorded, rtol=1e-4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({recipe: losses(recipe, Path(scratch, recipe)) for recipe in RECIPES}, indent=1))
