"""Trains DistilBERT on few labels, with rules of three variables on unlabelled captions (Li et al. 2019).

    nli-jax study few_labels --config.data.root=$DATA

It follows the published DistilBERT run of the Pylon library (Ahmed et al. 2022). The encoder first learns 5,500 labels
for one epoch. It then takes a second epoch, mixed with 5,000 triples of COCO captions to which R5 to R8 are applied
with the product t-norm and no teacher, but with a larger λ than that run has. The control takes the same steps without
the rules. The triples that are measured describe other images. docs/results.md says how to make the two files of
triples.
"""

from nli_jax.studies.spec import CONTROL_LABEL, NO_RULES, Accuracy, Row, Run, Study, Violations

RULES = "R5,R6,R7,R8"
MEASURES = [Accuracy("accuracy", "snli/snli_1.0_test.jsonl.gz"), Violations("mscoco_triples/test.tsv", RULES)]
SHARED = {
    "data.train": "snli/snli_1.0_train.jsonl.gz",
    "data.labels": 5500,
    "data.labelled_only": True,
    "data.dev_from_train": 100,
    "rules": RULES,
    "precision": "auto",
}
ON_LABELS = {
    "init_from": "distilbert/distilbert-base-uncased",
    "train.epochs": 1,
    "train.batch_size": 8,
    "train.learning_rate": 5e-5,
    "regularise.epochs": 0,
}
WITH_RULES = {
    "data.unlabelled": "mscoco_triples/train.tsv",
    "train.epochs": 0,
    "regularise.epochs": 1,
    "regularise.batch_size": 8,
    "regularise.learning_rate": 2e-5,
    "anchor": False,
    "in_batch.method": "penalty",
    "in_batch.weight": 16.0,  # few triples violate a rule, so at the published λ of 1 their loss is 1% of the whole
    "in_batch.pool_weight": 0.0,
    "search.weight": 0.0,
}


def get_study() -> Study:
    start = Run("distilbert", SHARED | ON_LABELS)
    second_epoch = SHARED | WITH_RULES | {"init_from": start}
    runs = {
        CONTROL_LABEL: Run("distilbert-control", second_epoch | NO_RULES, is_control=True),
        "R5 to R8": Run("distilbert-rules", second_epoch),
    }
    rows = [Row({"rules": name}, run, MEASURES) for name, run in runs.items()]
    columns = ["accuracy", "global rate", "conditional rate", "R5", "R6", "R7", "R8", "predicted entailment"]
    title = "DistilBERT with 5,500 labels, and rules on unlabelled triples"
    # With seed 2, our first epoch stayed at chance, before any rule was applied.
    return Study(title, rows, seeds=(0, 1, 3), columns=columns, precision="auto")
