"""Does search pay? A small DAM is taught without edits, with random ones and with searched ones, in about equal time.

nli-jax study search --config.data.root=$DATA --config.data.limit=50000

Each row's steps are set so that it trains about as long as the others on a CPU. The control takes the default's.
"""

from nli_jax.studies.spec import FreshAttack, Row, Run, Study, Violations
from nli_jax.training.config import settings_of

TEST = "snli/snli_1.0_test.jsonl.gz"
WAYS = {
    "λ = 0": {"regularise.steps": 300, "search.weight": 0.0, "in_batch.weight": 0.0},
    "no edits": {"regularise.steps": 250, "search.weight": 0.0},
    "random edits": {"regularise.steps": 300},
    "worst of 8 edits": {"regularise.steps": 215, "search.edits_per_seed": 8},
}


def get_study() -> Study:
    start = Run("dam", settings_of("snli_dam") | {"train.epochs": 6, "lm.epochs": 1, "dev_pairs": 1000})
    common = settings_of("snli_dam_regularised") | {"init_from": start, "data.dev": "", "data.dev_from_train": 200}
    measures = [Violations(TEST), FreshAttack(TEST, 50, 10_000)]
    rows = [
        Row({"edits": way}, Run(way.replace(" ", "-"), common | changes, is_control=way == "λ = 0"), measures)
        for way, changes in WAYS.items()
    ]
    return Study(f"Does search pay? On {TEST}", rows, seeds=(0, 1, 2))
