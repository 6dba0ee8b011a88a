"""Unlabelled claims with passages, to repair a model on: for each claim of WiCE, the part of its page most like it.

python -m benchmarks.passages $DATA/wice/dev.jsonl.gz $DATA/wice/test.jsonl.gz > passages.jsonl
"""

import json
import sys
from bisect import bisect_right
from itertools import accumulate, cycle

from nli_jax.data.files import read_lines
from nli_jax.text.transforms.words import topics

WORDS = 80, 160, 240, 320
"""The lengths of the passages, in turn."""


def passage(page: list[str], claim: str, words: int) -> str:
    """Menus and headings are left out."""
    prose = [line for line in page if line.endswith(".") and 6 <= len(line.split()) <= 60]
    before = [0, *accumulate(len(line.split()) for line in prose)]
    runs = (" ".join(prose[start : bisect_right(before, before[start] + words) - 1]) for start in range(len(prose)))
    return max(runs, key=lambda run: len(set(topics(run)) & set(topics(claim))), default="")


if __name__ == "__main__":
    for file in sys.argv[1:]:
        for row, words in zip(map(json.loads, read_lines(file)), cycle(WORDS)):
            if premise := passage(row["evidence"], row["claim"], words):
                print(json.dumps({"premise": premise, "hypothesis": row["claim"]}))
