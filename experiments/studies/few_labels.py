"""Few labels, with rules on unlabelled text (Li et al. 2019): an encoder with a new head, at equal steps.

nli-jax study few_labels --config.data.root=$DATA

As in that paper, the encoder first learns the labels alone, and every row goes on from there. The unlabelled pairs are
the rest of the training file. The triples are captions of one image, and those that are measured are of other images.
"""

from nli_jax.studies.spec import Row, Run, Study, Violations, sweep

MEASURES = [Violations("snli/snli_1.0_test.jsonl.gz", "R2,R3,R4", 3000), Violations("mscoco_triples/test.tsv", "R5")]
COMMON = {
    **{"data.train": "snli/snli_1.0_train.jsonl.gz", "data.limit": 20_000, "data.dev_from_train": 50},
    **{"rules": "R2,R3,R4,R5", "lm.epochs": 0, "search.weight": 0.0, "anchor": False, "in_batch.method": "penalty"},
    **{f"{phase}.batch_size": 16 for phase in ("train", "regularise")},
    **{"train.learning_rate": 2e-4, "regularise.learning_rate": 1e-4, "data.labelled_only": True, "model.freeze": 1},
}
EPOCHS = {1000: 3, 10_000: 1}
SYMMETRY = {"in_batch.rules": "R2", "in_batch.weight": 0.2}
RULES = {
    "none": {"in_batch.weight": 0.0},
    "labelled": SYMMETRY,
    "all": {**SYMMETRY, "data.labelled_only": False, "data.unlabelled": "mscoco_triples/train.tsv"},
}


def get_study() -> Study:
    rows = []
    for point in sweep(labels=list(EPOCHS), rules=list(RULES)):
        common = COMMON | {"data.labels": (labels := point["labels"])}
        first = {"init_from": "sentence-transformers/all-MiniLM-L6-v2", "train.epochs": EPOCHS[labels]}
        start = Run(str(labels), common | first | {"regularise.epochs": 0})
        second = {"init_from": start, "train.epochs": 0, "regularise.steps": 80} | RULES[point["rules"]]
        rows.append(Row(point, Run("{labels}-{rules}".format(**point), common | second), MEASURES))
    return Study("Few labels, with rules on the labelled pairs or on all", rows, seeds=(0, 1, 2))
