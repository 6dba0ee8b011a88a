"""Teaches MiniLM which of two phrases entails the other, with rules that declare four labels of their own.

    nli-jax study directional --config.data.root=$DATA

The NLI model gets a new output layer, and is fine-tuned on PhrasIS in three ways: on the labels alone, with half of the
pairs reversed and relabelled, and with the rules that relate a pair to its reverse.
"""

from collections.abc import Sequence

import numpy as np

from nli_jax.data.pairs import Pair
from nli_jax.logic.library import load_rules
from nli_jax.logic.reversal import labels_of_reverses
from nli_jax.models.model import Model
from nli_jax.scoring.callables import as_scorer
from nli_jax.studies.spec import CONTROL_LABEL, NO_RULES, Measured, Row, Run, Study

RULES = load_rules("directional").with_arity([2])
CONFIG = {
    "init_from": "cross-encoder/nli-MiniLM2-L6-H768",
    "rules": str(RULES),
    "data.train": "phrasis/train.jsonl",
    "data.dev_from_train": 300,
    "precision": "auto",
    "anchor": False,
    "model.freeze": 3,
    "model.hidden_dropout": 0.0,
    "train.epochs": 0,
    "regularise.epochs": 4,
    "regularise.batch_size": 32,
    "search.weight": 0.0,
}


def in_both_directions(model: Model, pairs: Sequence[Pair]) -> dict[str, float]:
    """Measures the predictions on each pair and on its reverse, whose label the rules imply.

    "direction right" tells whether the model has learnt direction at all. Of the pairs that are both labelled and
    predicted as forward or backward, it is the share with the right one of the two. Guessing gives one half.
    """
    scorer, reverse_of = as_scorer(model), np.vectorize(labels_of_reverses(RULES).__getitem__)
    gold, labels = np.array([pair.label for pair in pairs]), np.array(scorer.labels)
    given = labels[scorer([pair.texts for pair in pairs]).argmax(axis=1)]
    swapped = labels[scorer([pair.texts[::-1] for pair in pairs]).argmax(axis=1)]
    is_directed = np.isin([gold, given], ["forward", "backward"]).all(axis=0)
    return {
        "accuracy": float(np.mean(given == gold)),
        "direction right": float((given == gold)[is_directed].sum() / max(is_directed.sum(), 1)),
        "both directions right": float(np.mean((given == gold) & (swapped == reverse_of(gold)))),
        "directions disagree": int(np.sum(swapped != reverse_of(given))),
        **{f"predicted {label}": float(np.mean(given == label)) for label in scorer.labels},
    }


def get_study() -> Study:
    runs = {
        CONTROL_LABEL: Run("phrasis-control", CONFIG | NO_RULES, is_control=True),
        "reversed pairs": Run("phrasis-reversed", CONFIG | NO_RULES | {"swap": 0.5}, is_control=True),
        "rules": Run("phrasis-rules", CONFIG),
    }
    measures = [Measured("phrasis/test.jsonl", in_both_directions)]
    rows = [Row({"training": name}, run, measures) for name, run in runs.items()]
    return Study("Directional entailment between phrases, on PhrasIS test", rows, seeds=(0, 1, 2))
