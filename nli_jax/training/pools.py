"""Training rules of three variables, such as transitivity, on the pools of a batch.

A pool is a premise with its hypotheses. The body of R5 almost never holds for three unrelated sentences, but it often
does within a pool. The batch scores each of a pool's pairs in both orders anyway, so its triples cost only the pairs of
two hypotheses.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from jaxtyping import Int

from nli_jax.logic.rules import RuleSet
from nli_jax.training.weighted_sets import WeightedSet

MAX_HYPOTHESES = 3
"""The most hypotheses that form triples together. Three give 24 triples, and a larger pool is split."""


def number_pools(premises: Sequence[str]) -> Int[np.ndarray, " examples"]:
    """Gives one number to examples with the same premise, so that a sampler can put them into the same batch.

    A premise with many hypotheses gets several numbers. Otherwise it would fill whole batches on its own.

    Args:
        premises: the premise of each example.

    Returns:
        The number of each example's pool, counting from zero.

    >>> number_pools(["A", "B", "A", "A", "A"]).tolist()
    [0, 1, 0, 0, 2]
    """
    numbers: dict[tuple[str, int], int] = {}
    times_seen: Counter[str] = Counter()
    pools = []
    for premise in premises:
        part = times_seen[premise] // MAX_HYPOTHESES
        pools.append(numbers.setdefault((premise, part), len(numbers)))
        times_seen[premise] += 1
    return np.array(pools, np.int64)


def pool_triples(sets: Sequence[WeightedSet], rules: RuleSet, weight: float) -> list[WeightedSet]:
    """Makes a substitution set of every ordered triple of sentences in each pool of a batch.

    Args:
        sets: a step's sets. Those with the same `pool` are pairs with the same premise.
        rules: the rules of three variables to apply to the triples.
        weight: the weight of each triple's inconsistency loss.

    Returns:
        The triples, to pass to `collate` together with `sets`.

    >>> from nli_jax.logic.library import load_rules
    >>> pairs = [WeightedSet(("A dog runs.", hypothesis), pool="dog") for hypothesis in ("A pet runs.", "It sits.")]
    >>> len(pool_triples(pairs, load_rules("R5"), weight=0.1))
    6
    """
    pairs_by_pool = defaultdict(list)
    for weighted_set in sets:
        if weighted_set.pool is not None:
            pairs_by_pool[weighted_set.pool].append(weighted_set.sentences)

    triples = []
    for pool, pairs in pairs_by_pool.items():
        for start in range(0, len(pairs), MAX_HYPOTHESES):
            sentences = dict.fromkeys(sentence for pair in pairs[start : start + MAX_HYPOTHESES] for sentence in pair)
            triples += [
                WeightedSet(triple, inconsistency_weight=weight, rules=rules, pool=pool)
                for triple in permutations(sentences, 3)
            ]
    return triples
