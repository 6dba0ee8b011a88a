"""python -m benchmarks.evidence CASE --data DATA: the figures of docs/evidence.md.

Settings were chosen on WiCE dev and the first 350 claims of QAGS, which `--tuning` measures in place of the rest.
"""

import argparse
import json
import math
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

import nli_jax
from benchmarks.qags import claims as qags_claims
from nli_jax.align.aligner import unaligned
from nli_jax.align.words import stem
from nli_jax.base.statistics import auc, balanced_accuracy
from nli_jax.checkpoints.aligners import load_aligner
from nli_jax.checkpoints.names import load_stored
from nli_jax.data.files import read_lines
from nli_jax.data.in_memory import as_pairs
from nli_jax.data.pairs import Pair
from nli_jax.data.rows import MAX_CHARACTERS
from nli_jax.evidence.scorer import EvidenceScorer
from nli_jax.evidence.selection import MOST_SENTENCES, Claim, Passage, greedy_cover, term_weights
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.scorer import Probabilities, Scorer, Wrapper
from nli_jax.scoring.served.cache import ReplyCache
from nli_jax.text.encoding import TextPair
from nli_jax.text.segmenting import is_passage, sentence_spans
from nli_jax.text.sentence import Sentence, Span
from nli_jax.text.transforms.words import FUNCTION_WORDS, words

MINILM = "cross-encoder/nli-MiniLM2-L6-H768"
QAGS_TUNING = 350
RESAMPLES = 2000
SHORTLIST = 8
"""The sentences that the aligner is run on."""

Scores = Float[np.ndarray, " claims"]
Truths = Bool[np.ndarray, " claims"]


class DiskCachedScorer(Wrapper):
    """A scorer that keeps its predictions on disk, and counts its queries."""

    def __init__(self, arguments: argparse.Namespace, cuts: bool = False) -> None:
        """With `cuts`, a long pair is truncated as `transformers` would truncate it. That is the control."""
        precision = getattr(arguments, "precision", None)
        whole = replace(load_stored(arguments.model).model(), origin={"model": arguments.model}, precision=precision)
        cutting = replace(whole, tokenise=lambda pairs: whole.tokenise(pairs)._replace(truncated=frozenset()))
        super().__init__(as_scorer(cutting if cuts else whole))
        self._name = " ".join(filter(None, (arguments.model, precision, "cut" if cuts else "")))
        self._cache, self.queries = ReplyCache(arguments.cache), 0

    def around(self, inner: Scorer) -> Scorer:
        return self

    def __call__(self, pairs: Sequence[TextPair]) -> Probabilities:
        self.queries += len(pairs)
        return super().__call__(pairs)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        questions = {pair: (self._name, *pair) for pair in pairs}
        known = {
            pair: probabilities for pair, probabilities in self._cache.read(questions).items() if any(probabilities)
        }
        new = sorted(set(pairs) - set(known), key=lambda pair: (len("".join(pair)), pair))
        for block in (new[start : start + 256] for start in range(0, len(new), 256)):
            known |= zip(block, self.inner(block).tolist(), strict=True)
            self._cache.write([(questions[pair], known[pair]) for pair in block])
        return np.array([known[pair] for pair in pairs])


class ModelAlone(EvidenceScorer):
    """The same selections, at the model's own highest probability of entailment."""

    def _support(self, predictions: Probabilities, coverages: Scores, entailed: bool) -> float:
        return float(predictions[:, self._entailment].max())


def greedy_overlap(premise: str, claim: str) -> list[Span]:
    """Up to three sentences, picked to cover the claim's rare words."""
    spans = sentence_spans(premise)
    bags = [set(words(premise[start:end])) for start, end in spans]
    counts = Counter(word for bag in bags for word in bag)
    wanted = {
        word: math.log(1 + len(bags) / counts[word]) for word in set(words(claim)) - FUNCTION_WORDS if counts[word]
    }
    picked: list[int] = []
    while len(picked) < MOST_SENTENCES and (wanted or not picked):
        picked.append(int(np.argmax([math.fsum(wanted[word] for word in bag & wanted.keys()) for bag in bags])))
        wanted = {word: weight for word, weight in wanted.items() if word not in bags[picked[-1]]}
    return [spans[place] for place in sorted(picked)]


def _greedy(model: Scorer, pairs: list[TextPair]) -> Scores:
    return model([(" ".join(p[start:end] for start, end in greedy_overlap(p, h)), h) for p, h in pairs])[:, 0]


def _each_sentence(model: Scorer, pairs: list[TextPair]) -> Scores:
    queries = [[(p[start:end], h) for start, end in sentence_spans(p)] for p, h in pairs]
    predictions = model([query for of_pair in queries for query in of_pair])[:, 0]
    return np.maximum.reduceat(predictions, [0, *accumulate(map(len, queries[:-1]))])


def _coverage(_: Scorer, pairs: list[TextPair]) -> Scores:
    return np.array([np.mean([selection.coverage for selection in Passage(p).select(Claim(h))]) for p, h in pairs])


METHODS: dict[str, Callable[[Scorer, list[TextPair]], Scores]] = {
    "select": lambda model, pairs: EvidenceScorer(model, "select")(pairs)[:, 0],
    "model-alone": lambda model, pairs: ModelAlone(model, "select")(pairs)[:, 0],
    "coverage-alone": _coverage,
    "greedy": _greedy,
    "cut": lambda model, pairs: model(pairs)[:, 0],
    "each": _each_sentence,
    "windows": lambda model, pairs: EvidenceScorer(model, "windows")(pairs)[:, 0],
}


def corpus(data: Path, name: str, tuning: bool) -> list[Pair]:
    if name == "wice":
        return nli_jax.read_pairs(str(data / f"wice/{'dev' if tuning else 'test'}.jsonl.gz"))
    if name == "snli":
        return nli_jax.read_pairs(str(data / f"snli/snli_1.0_{'dev' if tuning else 'test'}.jsonl.gz"), limit=500)
    pairs = list(as_pairs(list(qags_claims(str(data / "qags/mturk_cnndm.jsonl.gz")))))
    return pairs[:QAGS_TUNING] if tuning else pairs[QAGS_TUNING:]


def claims(arguments: argparse.Namespace) -> None:
    """Reports each method's AUC, its lead over the first method, its balanced accuracy and its queries for a claim."""
    for name in arguments.sets or ("wice", "qags"):
        tuning = corpus(arguments.data, name, True)[:: arguments.tune_every] if arguments.tune_every else []
        pairs = corpus(arguments.data, name, arguments.tuning)[:: arguments.every]
        truths, first = _truths(pairs), None
        print(f"{name}: {len(pairs)} claims, {truths.sum()} supported; thresholds from {len(tuning)}")
        for method in arguments.methods:
            model = DiskCachedScorer(arguments, cuts=method in ("cut", "each", "greedy"))
            scores = METHODS[method](model, _texts(pairs))
            first = scores if first is None else first
            figures = [
                f"  {method:15} AUC {_estimate(auc, pairs, truths, scores)}",
                f"less the first's {_estimate(_lead, pairs, truths, scores, first)}",
                f"queries {model.queries / len(pairs):.1f}",
            ]
            if tuning:
                cut = _threshold(METHODS[method](model, _texts(tuning)), _truths(tuning))
                figures.append(f"balanced {_estimate(balanced_accuracy, pairs, truths, scores > cut)} above {cut:.3g}")
            if method == "select":
                figures.append(f"by its label {balanced_accuracy(truths, scores > 0.5):.3f}")
            print(*figures, sep="; ", flush=True)


def recall(arguments: argparse.Namespace) -> None:
    """Reports the recall of WiCE's best-matched supporting sentences. One counts if half of its characters are
    selected.
    """
    aligner = load_aligner("default")

    def by_aligner(premise: str, hypothesis: str) -> list[Span]:
        """A claim's word counts for a sentence only if the aligner links it there, to any word."""
        passage, claim, sentence = Passage(premise), Claim(hypothesis), Sentence(hypothesis)
        matches = passage.matches(claim)
        weights, linked = term_weights(claim, matches), np.zeros_like(matches)
        picked = greedy_cover(claim, matches, weights)
        for place in list(dict.fromkeys([*picked, *np.argsort(-(matches @ weights), kind="stable")]))[:SHORTLIST]:
            pair = aligner.align(unaligned(Sentence(passage.read([passage.spans[place]])[:600]), sentence))
            stems_at = {j: [stem(word) for word in words(pair.hypothesis[j])] for _, j in pair.links}
            runs = {
                (stems_at[j][-1], stems_at[j + 1][0])
                for i, j in pair.links
                if (i + 1, j + 1) in pair.links and stems_at[j] and stems_at[j + 1]
            }
            linked_terms = {*runs, *(term for stems in stems_at.values() for term in (*stems, *pairwise(stems)))}
            linked[place] = [term in linked_terms for term in claim.terms]
        return [passage.spans[place] for place in greedy_cover(claim, linked, weights)]

    def without_context(premise: str, hypothesis: str) -> list[Span]:
        passage, claim = Passage(premise), Claim(hypothesis)
        matches = passage.matches(claim)
        return [passage.spans[place] for place in greedy_cover(claim, matches, term_weights(claim, matches))]

    path = arguments.data / f"wice/{'dev' if arguments.tuning else 'test'}.jsonl.gz"
    rows = zip(corpus(arguments.data, "wice", arguments.tuning), map(json.loads, read_lines(path)), strict=True)
    kept = [(pair, row) for pair, row in rows if row["label"] != "not_supported" and any(row["supporting_sentences"])]
    pairs = [pair for pair, _ in kept]
    print(f"{len(kept)} claims that are supported, wholly or in part")
    for name, select in {
        "greedy overlap": greedy_overlap,
        "select, no context": without_context,
        "the same by aligner": by_aligner,
        "select": lambda premise, hypothesis: Passage(premise).select(Claim(hypothesis))[-1].spans,
    }.items():
        start = time.process_time()
        selections = [select(*pair.texts) for pair in pairs]
        seconds = time.process_time() - start
        recalls = np.array(
            [_recall(pair.premise, row, selected) for (pair, row), selected in zip(kept, selections, strict=True)]
        )
        sizes = [
            sum(len(p.premise[a:b].split()) for a, b in selected) for p, selected in zip(pairs, selections, strict=True)
        ]
        print(
            f"  {name:20} recall {_estimate(np.mean, pairs, recalls)}; a whole set {np.mean(recalls == 1):.3f};",
            f"{np.mean(sizes):.0f} words; {1000 * seconds / len(pairs):.1f} ms",
        )


def padding(arguments: argparse.Namespace) -> None:
    for name in arguments.sets or ("snli", "qags", "wice"):
        pairs = corpus(arguments.data, name, arguments.tuning)[:: arguments.every]
        for how in ("select", "cut"):
            scorer = _reading(arguments, how)
            is_entailed = scorer(_texts(pairs)).argmax(axis=1) == 0
            entailed = [
                pair for pair, body in zip(pairs, is_entailed, strict=True) if body
            ]  # no others can break the rule
            counts = nli_jax.audit(scorer, entailed, rules="padding").rules["padding"]
            print(f"{name}, {how}: {counts.violations} of {counts.body}, {np.round(counts.ci95 or (), 3)}", flush=True)


def buried(arguments: argparse.Namespace) -> None:
    """Reports each label's recall when a premise of MultiNLI is hidden among eleven others from the same file."""
    model, rng = DiskCachedScorer(arguments), random.Random(0)
    everything = nli_jax.read_pairs(str(arguments.data / "multinli/multinli_1.0_dev_matched.jsonl.gz"))
    half = everything[: len(everything) // 2] if arguments.tuning else everything[len(everything) // 2 :]
    half = [pair for pair in half if pair.premise.endswith(".") and pair.premise[0].isupper()]
    pairs, hidden = rng.sample(half, 240), []
    for pair in pairs:
        premises = [other.premise for other in rng.sample(half, 11)]
        premises.insert(rng.randrange(12), pair.premise)
        hidden.append((" ".join(premises), pair.hypothesis))
    gold = np.array([model.labels.index(pair.label or "") for pair in pairs])
    print(dict(Counter(pair.label for pair in pairs)))
    for how in ("unburied", *(name for name in ("select", "cut", "windows") if name in arguments.methods)):
        predictions = model(_texts(pairs)) if how == "unburied" else _reading(arguments, how)(hidden)
        right = predictions.argmax(axis=1) == gold
        recalls = (f"{label} {right[gold == number].mean():.3f}" for number, label in enumerate(model.labels))
        print(f"  {how:9} accuracy {_estimate(np.mean, pairs, right)}", *recalls, sep="; ", flush=True)


def rte(arguments: argparse.Namespace) -> None:
    """Accuracy on RTE2 test, by the likeliest label."""
    pairs = nli_jax.read_pairs(str(arguments.data / "alignment/msr-rte2/RTE2_test.xml"))
    truths, is_long = _truths(pairs), np.array([is_passage(pair.premise) for pair in pairs])
    for how in ("cut", "select"):
        right = (_reading(arguments, how)(_texts(pairs)).argmax(axis=1) == 0) == truths
        print(f"{how}: {_estimate(np.mean, pairs, right)}; {right[is_long].sum()} of the {is_long.sum()} passages")


def speed(arguments: argparse.Namespace) -> None:
    """Times splitting, indexing and selecting for one claim, as the median over ten texts cut from WiCE."""
    pairs = corpus(arguments.data, "wice", False)
    text = " ".join(pair.premise for pair in pairs)
    places = [word.start() for word in re.finditer(r"\S+", text)]
    Passage(pairs[0].premise).select(Claim(pairs[0].hypothesis))
    for size in (1000, 4000, 16_000, None):
        starts = range(0, 400_000, 40_000)
        texts = [text[places[at] : places[at + size] if size else places[at] + MAX_CHARACTERS] for at in starts]
        new: list[float] = []
        known: list[float] = []
        for passage, pair in zip(texts, pairs, strict=False):
            stem.cache_clear()
            for times in (new, known):
                start = time.process_time()
                Passage(passage).select(Claim(pair.hypothesis))
                times.append(1000 * (time.process_time() - start))
        name = f"{size:,} words" if size else f"{MAX_CHARACTERS:,} characters"
        print(f"{name}: {np.median(new):.1f} ms if every word is new, {np.median(known):.1f} ms if none is")


def _reading(arguments: argparse.Namespace, how: str) -> Scorer:
    return DiskCachedScorer(arguments, cuts=True) if how == "cut" else EvidenceScorer(DiskCachedScorer(arguments), how)


def _recall(premise: str, row: dict, selected: Sequence[Span]) -> float:
    is_selected, shares, position = np.zeros(len(premise), bool), [], 0
    for start, end in selected:
        is_selected[start:end] = True
    for sentence in map(str.strip, row["evidence"]):
        start = premise.index(sentence, position)
        position = start + len(sentence)
        shares.append(is_selected[start:position].mean() if sentence else 0)
    return max(float(np.mean([shares[int(at)] >= 0.5 for at in gold])) for gold in row["supporting_sentences"] if gold)


def _texts(pairs: Sequence[Pair]) -> list[TextPair]:
    return [pair.texts for pair in pairs]


def _truths(pairs: Sequence[Pair]) -> Truths:
    return np.array([pair.label == "entailment" for pair in pairs])


def _lead(truths: Truths, scores: Scores, others: Scores) -> float:
    return (auc(truths, scores) or 0) - (auc(truths, others) or 0)


def _threshold(scores: Scores, truths: Truths) -> float:
    distinct = np.unique(scores)
    return float(max((distinct[1:] + distinct[:-1]) / 2, key=lambda cut: balanced_accuracy(truths, scores > cut) or 0))


def _estimate(figure: Callable[..., object], pairs: Sequence[Pair], *columns: np.ndarray) -> str:
    """Formats a metric with its 95% interval, from a bootstrap over premises."""
    rows: dict[str, list[int]] = {}
    for row, pair in enumerate(pairs):
        rows.setdefault(pair.premise, []).append(row)
    groups, rng = list(rows.values()), random.Random(0)
    samples = ([row for group in rng.choices(groups, k=len(groups)) for row in group] for _ in range(RESAMPLES))
    figures = np.array([figure(*(column[sample] for column in columns)) for sample in samples], float)
    low, high = np.nanpercentile(figures, [2.5, 97.5])
    return f"{figure(*columns):.3f} ({low:.3f} to {high:.3f})"


CASES = {case.__name__: case for case in (claims, recall, padding, buried, rte, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("case", choices=CASES)
    add("--data", type=Path, required=True, help="the folder of docs/results.md")
    add("--model", default=MINILM)
    add("--cache", type=Path, default=Path("runs/evidence"), help="a folder for the model's predictions")
    add("--sets", nargs="+", choices=("wice", "qags", "snli"))
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    add("--every", type=int, default=1, metavar="N", help="measure every Nth claim")
    add("--tune-every", type=int, default=1, metavar="N", help="thresholds from every Nth tuning claim; 0 for none")
    add("--tuning", action="store_true")
    parsed = parser.parse_args()
    CASES[parsed.case](parsed)
