"""The run that stored/run-v1 holds. It takes five steps, for tests that need a folder and not a good model."""

import nli_jax
from nli_jax.text.vocabulary import TOKEN
from tests.support import ROOT, write_json_lines

STORED = ROOT / "tests" / "stored"
SMALL_CONFIG = ROOT / "tests" / "small_config.py"


def get_config():
    return {
        "preset": "paper",
        "rules": "R2",
        "data": {"train": "synthetic:train", "dev": "synthetic:dev", "limit": 64},
        "model": {"size": 8, "random_dimensions": 8},
        "lm": {"size": 4, "embedding_size": 4},
        "train": {"epochs": 3},
        "regularise": {"epochs": 0},
    }


def short_pairs(folder):
    """Settings for data whose sentences all fit the narrowest bucket, so that each program compiles once."""
    for split, count in (("train", 640), ("dev", 300)):
        pairs = nli_jax.read_pairs(f"synthetic:{split}", limit=2 * count)
        short = [pair for pair in pairs if all(len(TOKEN.findall(text)) < 12 for text in pair.texts)][:count]
        rows = [
            {"premise": p.premise, "hypothesis": p.hypothesis, "label": p.label}
            | {"sentence1_parse": p.premise_parse, "sentence2_parse": p.hypothesis_parse}
            for p in short
        ]
        write_json_lines(folder / f"{split}.jsonl", rows)
    return f"data.root={folder}", "data.train=train.jsonl", "data.dev=dev.jsonl", "search.edits=word,remove"


def flags(*settings):
    return [f"--config.{setting}" for setting in settings]
