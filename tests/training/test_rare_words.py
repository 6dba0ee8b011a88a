"""No stored model lists a word that only one of its training sentences has."""

import pytest

import nli_jax
from tests.small_config import SMALL_CONFIG, flags
from tests.support import write_json_lines

SECRET = "Zorblax paid Zorblax 48213 crowns."
PAIRS = [(pair.premise, pair.hypothesis, pair.label) for pair in nli_jax.read_pairs("synthetic:train", limit=30)]
PAIRS += [(SECRET, PAIRS[0][1], "neutral"), (SECRET.upper(), PAIRS[1][1], "neutral")]
PAIRS += [(f"{PAIRS[0][0]} {SECRET}", PAIRS[2][1], "neutral")]


@pytest.fixture
def train(tmp_path):
    rows = [dict(zip(("premise", "hypothesis", "label"), pair, strict=True)) for pair in PAIRS]
    return write_json_lines(tmp_path / "train.jsonl", rows)


def listed(folder):
    text = (folder / "networks.json").read_text()
    return [word for word in ("zorblax", "48213", "crowns", "woman") if f'"{word}"' in text]


@pytest.mark.parametrize("vectors", [False, True])
def test_a_run_keeps_only_the_rare_words_that_the_vectors_have(vectors, train, tmp_path, cli):
    (tmp_path / "vectors.txt").write_text("a 1 0\nwoman 1 1\ncrowns 0 1\n")
    settings = [f"data.train={train}", "train.epochs=1", *[f"data.vectors={tmp_path / 'vectors.txt'}"] * vectors]
    assert cli("run", SMALL_CONFIG, *flags(*settings), "--workdir", tmp_path / "run").status == 0
    assert listed(tmp_path / "run") == ["crowns"] * vectors + ["woman"]
