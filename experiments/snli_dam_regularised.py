"""Fine-tunes the run of `snli_dam` by the default recipe: a teacher, and the rules on each pair and an edit of it.

    nli-jax run snli_dam_regularised --config.data.root=$DATA --config.init_from=runs/snli_dam

docs/results.md has its figures.
"""

from ml_collections import ConfigDict
from nli_jax.experiments import snli_dam


def get_config() -> ConfigDict:
    config = snli_dam.get_config()
    config.update(
        {
            "init_from": "runs/snli_dam",
            "lm": {"epochs": 0.0},
            "train": {"epochs": 0.0},
            "regularise": {"epochs": 4.0, "learning_rate": 7e-4, "weight_decay": 0.05},
        }
    )
    return config
