"""The run that stored/tiny-run holds, less its tensorboard folder: every phase, and both rule terms."""


def get_config():
    return {
        "preset": "paper",
        "log_every": 10,
        "checkpoint_every": 400,
        "data": {"train": "synthetic:train", "dev": "synthetic:dev", "limit": 1280},
        "model": {"size": 32, "random_dimensions": 32, "dropout": 0.02},
        "lm": {"epochs": 4, "size": 32, "embedding_size": 16, "learning_rate": 2e-2},
        "train": {"epochs": 40, "learning_rate": 5e-3},
        "regularise": {"epochs": 5, "learning_rate": 3e-3},
        "search": {"weight": 0.2, "sets": 4, "seeds": 8, "edits_per_seed": 4, "parser": "none"},
        "in_batch": {"weight": 0.5, "rules": "R2,R3,R4"},
        "attack": {"seeds": 20},
    }
