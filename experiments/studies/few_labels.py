"""Few labels, with rules on unlabelled text (Li et al. 2019): an encoder with a new head, at equal steps.

nli-jax study few_labels --config.data.root=$DATA

As in that paper, the encoder first learns the labels alone, and every row goes on from there. It is then its own
teacher, with no anchor. The unlabelled pairs are the rest of the training file. The triples are captions of one image,
and those that are measured are of other images.
"""

from nli_jax.studies.spec import Row, Run, Study, Violations, sweep

RULES = "R2,R3,R4,R5"
MEASURES = [Violations("snli/snli_1.0_test.jsonl.gz", RULES, 2000), Violations("mscoco_triples/test.tsv", "R5")]
COMMON = {
    **{"data.train": "snli/snli_1.0_train.jsonl.gz", "data.limit": 20_000, "data.dev_from_train": 50},
    **{"rules": RULES, "search.weight": 0.0, "anchor": False, "data.labelled_only": True},
    **{f"{phase}.batch_size": 16 for phase in ("train", "regularise")},
    **{"train.learning_rate": 1e-4, "regularise.learning_rate": 1e-4, "model.freeze": 1},
}
EPOCHS = {1000: 4, 10_000: 1}
TAUGHT = {"train.epochs": 0, "regularise.steps": 100, "model.hidden_dropout": 0.0, "in_batch.weight": 0.01}
"""The teacher does the work. A larger weight on the rules' own loss makes so weak a model say contradiction less."""
WAYS = {
    "none": {"in_batch.weight": 0.0},
    "labelled": {},
    "all": {"data.labelled_only": False, "data.unlabelled": "mscoco_triples/train.tsv"},
}


def get_study() -> Study:
    rows = []
    for point in sweep(labels=list(EPOCHS), rules=list(WAYS)):
        common = COMMON | {"data.labels": (labels := point["labels"])}
        first = {"init_from": "sentence-transformers/all-MiniLM-L6-v2", "train.epochs": EPOCHS[labels]}
        start = Run(str(labels), common | first | {"regularise.epochs": 0})
        second = {"init_from": start} | TAUGHT | WAYS[point["rules"]]
        run = Run("{labels}-{rules}".format(**point), common | second, is_control=point["rules"] == "none")
        rows.append(Row(point, run, MEASURES))
    return Study("Few labels, with rules on the labelled pairs or on all", rows, seeds=(0, 1, 2))
