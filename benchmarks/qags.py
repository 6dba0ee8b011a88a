"""python -m benchmarks.qags mturk_cnndm.jsonl.gz > qags.jsonl: a pair for each claim, labelled by majority."""

import json
import sys

from nli_jax.data.files import read_lines


def main(path: str) -> None:
    for article in map(json.loads, read_lines(path)):
        for claim in article["summary_sentences"]:
            votes = [vote["response"] == "yes" for vote in claim["responses"]]
            label = "entailment" if 2 * sum(votes) > len(votes) else "not_entailment"
            print(json.dumps({"premise": article["article"], "hypothesis": claim["sentence"], "label": label}))


if __name__ == "__main__":
    main(sys.argv[1])
