"""python -m benchmarks.qags mturk_cnndm.jsonl.gz > qags.jsonl: a pair for each claim, labelled by majority."""

import json
import sys
from collections.abc import Iterator

from nli_jax.data.files import read_lines


def claims(path: str) -> Iterator[dict[str, str]]:
    for article in map(json.loads, read_lines(path)):
        for claim in article["summary_sentences"]:
            votes = [vote["response"] == "yes" for vote in claim["responses"]]
            label = "entailment" if 2 * sum(votes) > len(votes) else "not_entailment"
            yield {"premise": article["article"], "hypothesis": claim["sentence"], "label": label}


if __name__ == "__main__":
    print(*map(json.dumps, claims(sys.argv[1])), sep="\n")
