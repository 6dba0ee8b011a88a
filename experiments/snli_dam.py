"""The Decomposable Attention Model and a language model on SNLI, without rules. Sized for two CPU cores.

    nli-jax run snli_dam --config.data.root=$DATA

docs/results.md lists the files that $DATA must hold. It takes 25 to 60 minutes on one core.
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
            "model": {"dropout": 0.03},
            "lm": {"epochs": 2.0, "size": 256, "embedding_size": 128, "words": 5000},
            "train": {"epochs": 8.0, "weight_decay": 0.05},
            "regularise": {"epochs": 0.0},
        }
    )
