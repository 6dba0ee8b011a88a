"""Fine-tunes the run of `snli_dam` on cross-entropy, the searched term of Eq. 6 and the in-batch term.

    nli-jax run snli_dam_regularised --config.data.root=$DATA --config.init_from=runs/snli_dam

It takes 20 to 45 minutes on one core. The weights were chosen on SNLI dev. On SNLI test, from one random seed and a
quarter of SNLI's training set, beside --config.search.weight=0 --config.in_batch.weight=0:

                                    λ = 0           Regularised
    Accuracy                        82.90%          82.77%
    R1, of 20,000                   141             16
    R2                              805 of 3,074    87 of 3,037
    R3                              217 of 3,505    26 of 3,516
    R4                              710 of 3,421    118 of 3,447
    R5                              241 of 1,682    189 of 1,447
    Accuracy on dam_1000_test       58.94%          76.98%
    Seeds broken by `random`        467 of 500      245 of 500

These runs had no parser, so the search in training made word edits almost only. The attack had 50,000 queries.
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
            "search": {"weight": 0.1, "aggregate": "mean", "sets": 4, "seeds": 8, "edits_per_seed": 6},
            "in_batch": {"weight": 0.5, "rules": "R2,R3,R4"},
        }
    )
    return config
