"""Trains the Decomposable Attention Model (DAM, Parikh et al. 2016) on SNLI's labels, without rules.

    nli-jax run snli_dam --config.data.root=$DATA

It also trains a small language model, with which a later search judges whether a sentence is fluent.
docs/results.md lists the files that $DATA must hold, and gives the accuracy and the training time.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "data": {
                "root": "data",
                "train": "snli/snli_1.0_train.jsonl.gz",
                "dev": "snli/snli_1.0_dev.jsonl.gz",
                "vectors": "vectors/glove.cc.300d.txt.gz",
            },
            "model": {"dropout": 0.08},
            "lm": {"epochs": 1.0, "size": 128, "embedding_size": 64, "words": 4000, "batch_size": 256},
            "train": {
                "epochs": 9.0,
                "optimizer": "muon",
                "learning_rate": 3e-3,
                "batch_size": 256,
                "weight_decay": 0.1,
            },
            "regularise": {"epochs": 0.0},
        }
    )
