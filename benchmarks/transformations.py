"""python -m benchmarks.transformations: how often each transformation applies, how fast, and outputs to read."""

import argparse
import gzip
import json
import random
import time
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path
from typing import Any

from nli_jax.base.formatting import table
from nli_jax.text.segmenting import sentence_spans
from nli_jax.text.transforms.library import built_in

Pair = tuple[str, str]
SAMPLED_FROM = {
    "pad": ("snli", "multinli", "qags"),
    "sentence": ("qags", "wice"),
    "join": ("snli", "multinli"),
    "negate": ("snli", "multinli"),
    "recase": ("snli", "multinli"),
    "repunctuate": ("snli", "multinli"),
    "contract": ("snli", "multinli"),
    "reorder": ("qags", "wice"),
}
NAMES = tuple(SAMPLED_FROM)
OF_PREMISES = ("pad", "sentence", "reorder")


def corpora(data: Path, split: str) -> dict[str, list[Pair]]:
    """MultiNLI's dev set and QAGS have no test split, so their second halves serve as one."""

    def rows(name: str, halved: bool = False) -> list[dict[str, Any]]:
        with gzip.open(data / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
            records = [json.loads(line) for line in lines]
        middle = len(records) // 2
        return records if not halved else records[:middle] if split == "dev" else records[middle:]

    multinli, qags = rows("multinli/multinli_1.0_dev_matched", halved=True), rows("qags/mturk_cnndm", halved=True)
    return {
        "snli": [(row["sentence1"], row["sentence2"]) for row in rows(f"snli/snli_1.0_{split}")],
        "multinli": [(row["sentence1"], row["sentence2"]) for row in multinli],
        "qags": [(row["article"], claim["sentence"]) for row in qags for claim in row["summary_sentences"]],
        "wice": [("\n".join(row["evidence"]), row["claim"]) for row in rows(f"wice/{split}")],
    }


def applied(name: str, pairs: list[Pair], most: int | None = 1) -> list[tuple[Pair, str]]:
    """As rules use them: `pad(P)`, `sentence(P)`, `reorder(P)`, `join(H, sentence(P))`, and the rest of H."""
    outputs, sentence = built_in(name, {}).outputs, built_in("sentence", {}).outputs
    results = []
    for premise, claim in pairs:
        texts: tuple[str, ...] = (premise,) if name in OF_PREMISES else (claim,)
        if name == "join":
            texts = (claim, next(sentence((premise,), ()), ""))
        others = (claim,) if name in OF_PREMISES else (premise,)
        results += [((premise, claim), output) for output in islice(outputs(texts, others), most)]
    return results


def shown(name: str, pair: Pair, output: str) -> str:
    """What a reader needs to judge an output."""
    premise, claim = pair
    if name == "pad":
        return f"{output.replace(premise.strip(), f'[{premise[:120]}]')} || {claim}"
    if name == "reorder":
        old, new = ([text[start:end] for start, end in sentence_spans(text)] for text in (premise, output))
        at = next(at for at, (one, two) in enumerate(zip(old, new, strict=False)) if one != two)
        before, after = " ".join(old[:at])[-100:], " ".join(old[at + 2 :])[:100]
        return f"{before} [1] {old[at]} [2] {old[at + 1]} [end] {after}"
    if name in ("sentence", "join"):
        return output
    old, new = claim.split(), output.split()
    return " ".join(
        " ".join(old[a:b]) if kind == "equal" else f"[{' '.join(old[a:b])} > {' '.join(new[c:d])}]"
        for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with snli, multinli, qags and wice")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--read", nargs="+", choices=NAMES, help="print samples of these in place of the table")
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    pairs = corpora(args.data, args.split)
    for name in args.read or ():
        rng, left = random.Random(f"{args.seed} {name}"), args.size
        for done, corpus in enumerate(SAMPLED_FROM[name]):
            most = None if name in ("sentence", "reorder") else 1  # There are too few passages to take one of each.
            distinct = list({output: pair for pair, output in applied(name, pairs[corpus], most)}.items())
            drawn = rng.sample(distinct, min(len(distinct), left // (len(SAMPLED_FROM[name]) - done)))
            left -= len(drawn)
            print(f"# {name}, {corpus}: {len(drawn)} of {len(distinct)}")
            print(*(shown(name, pair, output) for output, pair in drawn), sep="\n")
    if not args.read:
        rows = []
        for name in NAMES:
            shares = [f"{len(applied(name, corpus_pairs)) / len(corpus_pairs):.0%}" for corpus_pairs in pairs.values()]
            start = time.process_time()
            applied(name, pairs["snli"])
            rows.append([name, *shares, f"{(time.process_time() - start) / len(pairs['snli']) * 1e6:.0f}"])
        print(table([["applies to", *pairs, "µs on snli"], *rows]))


if __name__ == "__main__":
    main()
