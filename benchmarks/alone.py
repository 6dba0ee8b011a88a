"""The benchmarks that need no other library to compare with."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import jax

import nli_jax
from benchmarks import workload
from benchmarks.timing import Implementations, time_in_turn
from nli_jax.data.pairs import Pair
from nli_jax.scoring.local import ModelScorer
from nli_jax.text.encoding import PAD


def arithmetic(pairs: Sequence[Pair], repeats: int) -> None:
    """Compares the rate of useful multiply-adds, those of unpadded tokens, with that of a large matrix product."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    square = jax.random.normal(jax.random.key(0), (side, side))
    multiply = jax.jit(partial(jax.numpy.matmul, precision="highest"))
    implementations: Implementations = {
        "matrix product": lambda: [multiply(square, square).block_until_ready() for _ in range(4)]
    }
    useful = {"matrix product": 4.0 * side**3}
    texts = list(dict.fromkeys(pair.texts for pair in pairs[:10_000]))
    for name in ("dam", "esim"):
        model, size = workload.networks(pairs, name).model(), workload.SIZES[name]
        batch = model.tokenise(texts).batch
        m, n = ((ids != PAD).sum(axis=1) for ids in batch.values())
        words = len(set(chain.from_iterable(ids[ids != PAD].tolist() for ids in batch.values())))
        if name == "dam":
            per_pair = (m + n) * size**2 + 3 * m * n * size + 3 * size**2
            useful[name] = per_pair.sum() + words * (300 * size + 4 * size**2)
        else:
            per_pair = (m + n) * 30 * size**2 + 6 * m * n * size + 8 * size**2
            useful[name] = per_pair.sum() + words * 8 * 300 * size
        implementations[name] = partial(ModelScorer(model), texts)
    rates = {
        name: 2 * useful[name] / timing.median / 1e9 for name, timing in time_in_turn(implementations, repeats).items()
    }
    for name, rate in rates.items():
        print(f"  {name}: {rate:.0f} GFLOP/s, {rate / rates['matrix product']:.0%} of the matrix product's")


def audit(pairs: Sequence[Pair], repeats: int) -> None:
    model = workload.networks(pairs).model()
    implementations = {
        f"{n:,} pairs": partial(nli_jax.audit, model, workload.distinct_pairs(pairs, n)) for n in (10**4, 10**5)
    }
    small, large = time_in_turn(implementations, repeats).values()
    print(f"  {large.median / small.median:.1f}× the time")


def grounding(pairs: Sequence[Pair], repeats: int) -> None:
    """Times whole audits of 100,000 pairs, with a model that costs next to nothing."""
    many = workload.distinct_pairs(pairs, 10**5)
    implementations = {
        name: partial(nli_jax.audit, workload.FreeScorer(), many, rules=name) for name in ("default", "claims")
    }
    for name, timing in time_in_turn(implementations, repeats).items():
        print(f"  {name}: {sum(rule.groundings for rule in timing.result.rules.values()):,} groundings")


def align(name: str, count: int, pairs: Sequence[Pair], repeats: int) -> None:
    """Times a shipped aligner. The first call of `default`, shown as compiling, looks each word up in WordNet."""
    from nli_jax.align.aligner import unaligned
    from nli_jax.checkpoints.aligners import load_aligner
    from nli_jax.text.sentence import Sentence

    tokens = [unaligned(*map(Sentence, pair.texts)) for pair in pairs[:count]]
    (timing,) = time_in_turn({"aligner": partial(load_aligner(name), tokens)}, repeats).values()
    print(
        f"  {len(tokens) / timing.median:,.0f} pairs a second, and {len(tokens) / timing.first:,.0f} in the first call"
    )
