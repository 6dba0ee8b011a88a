"""Few labels, with rules on unlabelled text (Li et al. 2019): an encoder with a new head, at equal steps.

nli-jax study few_labels --config.data.root=$DATA --devices 0

The unlabelled pairs are the rest of the training file. A triple is a pair and an edit of its hypothesis.
"""

from nli_jax.studies.spec import Row, Run, Study, Violations, sweep

TEST = "snli/snli_1.0_test.jsonl.gz"
COMMON = {
    **{"init_from": "sentence-transformers/all-MiniLM-L6-v2", "precision": "auto", "dev_pairs": 300},
    **{"data.train": "snli/snli_1.0_train.jsonl.gz", "data.dev": "snli/snli_1.0_dev.jsonl.gz"},
    **{"lm.epochs": 0, "train.epochs": 0, "anchor": False, "in_batch.method": "penalty"},
    **{"regularise.steps": 1000, "regularise.batch_size": 32, "regularise.learning_rate": 1e-4},
}
RULES = {
    "none": {"in_batch.weight": 0.0, "search.weight": 0.0, "data.labelled_only": True},
    "labelled": {"in_batch.weight": 0.1, "search.weight": 0.0, "data.labelled_only": True},
    "all": {"in_batch.weight": 0.1, "search.weight": 0.1},
}


def get_study() -> Study:
    rows = []
    for point in sweep(labels=[1000, 10_000], rules=list(RULES)):
        settings = COMMON | RULES[point["rules"]] | {"data.labels": point["labels"]}
        rows.append(Row(point, Run("{labels}-{rules}".format(**point), settings), [Violations(TEST)]))
    return Study(f"Few labels, with rules on the labelled pairs or on all, on {TEST}", rows, seeds=(0, 1, 2))
