"""Fine-tunes the run of `snli_dam` with the rules, by the default recipe.

    nli-jax run snli_dam_regularised --config.data.root=$DATA --config.init_from=runs/snli_dam

The recipe applies the rules to each pair in both orders, to a random edit of each pair, and to the triples that a
premise forms with its hypotheses. docs/method.md explains it, and docs/results.md has its results.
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
            # DAM is too small to follow the default weights without losing accuracy. These were chosen on SNLI dev.
            # `each_sentence` is there for cBiLSTM, which shares this recipe and often violates R1.
            "in_batch": {"weight": 0.02, "pool_weight": 75.0, "each_sentence": True},
            "search": {"weight": 0.1},
            "regularise": {
                "epochs": 2.0,
                "optimizer": "muon",
                "learning_rate": 2e-3,
                "batch_size": 256,
                "weight_decay": 0.1,
            },
        }
    )
    return config
