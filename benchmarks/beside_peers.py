"""Benchmarks that time nli-jax and another library on the same work, and check that their results agree."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from benchmarks import peers, workload
from benchmarks.host import waiting
from benchmarks.timing import Timing, time_in_turn
from nli_jax.checkpoints.networks import WordNetworks
from nli_jax.data.pairs import Pair
from nli_jax.logic.library import load_rules
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.candidates import Candidate
from nli_jax.settings.search import PAPERS_MAX_RATIO
from nli_jax.text.labels import LABELS


def search(pairs: Sequence[Pair], repeats: int) -> None:
    """Times Algorithm 2: draw edits, bound their perplexity, score R1 to R5, and keep each seed's worst."""
    networks = workload.networks(pairs)
    ours = workload.our_search(pairs, networks)
    timings = time_in_turn({"nli-jax": lambda: ours()[1], "PyTorch": torch_search(pairs, networks)}, repeats)
    print(f"  {ours()[0] / timings['nli-jax'].median:,.0f} sets a second; the device waits {waiting(ours):.0%}")
    agree = np.isclose(*(timing.result for timing in timings.values()), atol=1e-4)  # type: ignore[call-overload]
    print(
        f"  {timings['PyTorch'].median / timings['nli-jax'].median:.1f}× PyTorch; {agree.sum()} of {agree.size} agree"
    )


def torch_search(
    pairs: Sequence[Pair], networks: WordNetworks, draws: int = workload.DRAWS
) -> Callable[[], list[float]]:
    rules, (editor, seeds) = load_rules(), workload.editor_and_seeds(pairs, networks)
    classify, perplexities = peers.classifier(networks), peers.language_model(networks)

    def search_in_torch() -> list[float]:
        drawn = workload.candidates(editor, seeds, draws)
        texts = list({text for candidate in drawn for text in (*candidate.seed, *candidate.sentences)})
        perplexity_of = dict(zip(texts, perplexities(texts), strict=True))

        def fluent(candidate: Candidate) -> bool:
            return all(
                perplexity_of[b] <= PAPERS_MAX_RATIO * perplexity_of[a]
                for a, b in zip(candidate.seed, candidate.sentences, strict=True)
            )

        kept = list(filter(fluent, drawn))
        losses = np.zeros(len(kept))
        for rule in rules:
            truths = []
            for atom, (i, j) in zip(rule.atoms, rule.pairs, strict=True):
                p = classify([(candidate.sentences[i], candidate.sentences[j]) for candidate in kept])[
                    :, LABELS.index(atom.label)
                ]
                truths.append(1 - p if atom.negated else p)
            losses += np.maximum(np.min([np.ones(len(kept)), *truths[:-1]], axis=0) - truths[-1], 0)
        worst = {kept[row].seed: losses[row] for row in np.argsort(losses)}
        return sorted(worst.values(), reverse=True)

    return search_in_torch


def word_model(architecture: str, pairs: Sequence[Pair], repeats: int) -> None:
    networks = workload.networks(pairs, architecture)
    texts = [pair.texts for pair in pairs[:10_000]]
    ours, theirs = partial(ModelScorer(networks.model()), texts), partial(peers.classifier(networks), texts)
    _compare(time_in_turn({"nli-jax": ours, "PyTorch": theirs}, repeats), len(texts))


def _compare(timings: dict[str, Timing], pairs: int) -> None:
    ours = timings.pop("nli-jax")
    print(f"  {pairs / ours.median:,.0f} pairs a second")
    for name, theirs in timings.items():
        np.testing.assert_allclose(ours.result, theirs.result, atol=1e-4)
        difference = np.abs(np.subtract(ours.result, theirs.result)).max()
        print(f"  {theirs.median / ours.median:.2f}× the speed of {name}; probabilities within {difference:.0e}")
