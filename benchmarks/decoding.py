"""Measures the cost and the effect of consistent decoding: python -m benchmarks.decoding {pairs FILE | groups
FOLDER}.
"""

import argparse
import csv
import time
from collections.abc import Sequence
from itertools import combinations, groupby
from pathlib import Path
from random import Random

import numpy as np

import nli_jax
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.scorer import CachedScorer, Scorer
from nli_jax.search.budget import BudgetedScorer

POOL, ORDERS = 12, 20
Links = set[frozenset[str]]


def pairs(model: Scorer, path: Path) -> None:
    """Reports accuracy, violations and queries for each method. The queries do not count the audit's reversed pairs."""
    data = nli_jax.read_pairs(path)
    for method in ("none", "joint", "longer"):
        counted = BudgetedScorer(model)
        decoded = counted if method == "none" else nli_jax.consistent(counted, method=method)
        nli_jax.score(decoded, data)
        queries, result = counted.queries, nli_jax.audit(decoded, data, rules="R2,R3,R4")
        violations = sum(rule.violations for rule in result.rules.values())
        print(f"{method}: accuracy {result.accuracy:.2%}, {queries / len(data):.2f} queries, {violations} violations")


def groups(model: Scorer, folder: Path) -> None:
    """Clusters Opinosis's sentences of equal meaning. Neighbouring groups, which share a topic, are mixed first."""
    phrases = (folder / "phrases.txt").read_text(encoding="utf-8").splitlines()
    with (folder / "phrase_groups.csv").open() as file:
        rows = sorted((int(group), phrases[int(line)].strip()) for line, group in list(csv.reader(file))[1:])
    pools: list[list[list[str]]] = [[]]
    for _, members in groupby(rows, lambda row: row[0]):
        group = list(dict.fromkeys(text for _, text in members))[:POOL]
        if sum(map(len, pools[-1])) + len(group) > POOL:
            pools.append([])
        pools[-1].append(group)

    counts: dict[str, list[np.ndarray]] = {"greedy": [], "decoded": []}
    unstable, slowest, changed = dict.fromkeys(counts, 0), 0.0, 0
    for pool in pools:
        texts, right = list(dict.fromkeys(text for group in pool for text in group)), _links(pool)
        model([(premise, hypothesis) for premise in texts for hypothesis in texts])
        links_by_order: dict[str, list[Links]] = {name: [] for name in counts}
        for order in (Random(seed).sample(texts, len(texts)) for seed in range(ORDERS)):
            start, decoded = time.process_time(), nli_jax.decode_group(model, order)
            slowest = max(slowest, time.process_time() - start)
            links_by_order["decoded"].append(
                _links([[order[place] for place in members] for members in decoded.classes])
            )
            links_by_order["greedy"].append(_links(_greedy(model, order)))
        changed += decoded.changed
        for name, results in links_by_order.items():
            counts[name] += [np.array([len(links & right), len(links), len(right)]) for links in results]
            unstable[name] += any(links != results[0] for links in results)
    print(f"{len(pools)} pools, {ORDERS} orders each; {changed} labels changed; slowest decoding {slowest:.2f} s")
    for name, per_order in counts.items():
        hits, linked, wanted = np.sum(per_order, axis=0)
        figures = f"precision {hits / linked:.1%}, recall {hits / wanted:.1%}, F1 {2 * hits / (linked + wanted):.1%}"
        print(f"{name}: {figures}; {unstable[name]} pools depend on the order")


def _greedy(model: Scorer, texts: Sequence[str]) -> list[list[str]]:
    """Puts each text into the first class whose first member it entails in both directions."""
    classes: list[list[str]] = []
    for text in texts:
        for members in classes:
            predicted = model([(text, members[0]), (members[0], text)]).argmax(axis=1)
            if (predicted == model.labels.index("entailment")).all():
                members.append(text)
                break
        else:
            classes.append([text])
    return classes


def _links(classes: Sequence[Sequence[str]]) -> Links:
    return {frozenset(link) for members in classes for link in combinations(members, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("pairs", "groups"))
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="cross-encoder/nli-MiniLM2-L6-H768")
    arguments = parser.parse_args()
    model = CachedScorer(as_scorer(nli_jax.load(arguments.model)))
    {"pairs": pairs, "groups": groups}[arguments.case](model, arguments.data)


if __name__ == "__main__":
    main()
