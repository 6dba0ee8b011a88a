"""The whole loop, offline, on the built-in synthetic captions. It shows the tool; its figures say nothing of real text.

    nli-jax run quickstart

About two minutes on two cores. It ends in a table of violations before and after regularising, beside a control
that takes the same steps without rules, and a few finds.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "log_every": 50,
            "checkpoint_every": 500,
            "data": {"train": "synthetic:train", "dev": "synthetic:dev", "test": "synthetic:test"},
            # With longer vectors or more dropout, training stalls near 80%, and a search breaks every seed either way.
            "model": {"size": 64, "random_dimensions": 64, "vector_norm": 4.0, "dropout": 0.02},
            "lm": {"epochs": 4.0, "size": 64, "embedding_size": 32, "learning_rate": 1e-2},
            "train": {"epochs": 10.0, "learning_rate": 3e-3},
            "regularise": {"epochs": 3.0, "learning_rate": 2e-3},
            "control": "no_rules",
            "attack": {"seeds": 100, "budget": 5000},
        }
    )
