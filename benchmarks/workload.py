"""The pairs and networks that are timed. Weights are random: they change no speed, and the peers get the same."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from random import Random

import jax
import numpy as np

from nli_jax.checkpoints.networks import WordNetworks
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.models.lm.lstm import WordLanguageModel, frequent_vocabulary
from nli_jax.models.word.classifier import UNKNOWN_IDS, WordClassifier, embedding_table
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import Probabilities, Scorer
from nli_jax.search.bound import fluency_bound
from nli_jax.search.candidates import Candidate, make_seed, propose
from nli_jax.search.editor import Seed, make_editor
from nli_jax.search.edits import Edits
from nli_jax.search.reranking import perturb_seeds, rerank
from nli_jax.text.edits import KINDS
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import LABELS
from nli_jax.text.vocabulary import Vocabulary, count_tokens

SIZES = {"dam": 200, "esim": 300, "cbilstm": 300}
SEEDS, DRAWS = 32, 512


class FreeScorer(Scorer):
    """A scorer that costs next to nothing: it predicts from the lengths of the texts."""

    labels = LABELS

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        probabilities = np.full((3, 3), 0.1, np.float32) + 0.7 * np.eye(3, dtype=np.float32)
        return probabilities[[(len(premise) + 2 * len(hypothesis)) % 3 for premise, hypothesis in pairs]]


def networks(pairs: Sequence[Pair], architecture: str = "dam", size: int | None = None) -> WordNetworks:
    """The paper's classifier, and the language model of `snli_dam`; or both with layers of that `size`."""
    counts, rng = count_tokens(sentences_of(pairs)), np.random.default_rng(0)
    vocabulary = Vocabulary(sorted(counts), UNKNOWN_IDS)
    table = embedding_table(vocabulary, rng.standard_normal((len(counts), size or 300), np.float32), 8.0, rng)
    classifier = WordClassifier(vocabulary, architecture, size or SIZES[architecture], 0.1)
    lm = WordLanguageModel(*frequent_vocabulary(counts, 5000), size or 256, size or 128)
    return WordNetworks(classifier, classifier.init(jax.random.key(0), table), lm, lm.init(jax.random.key(1)))


def editor_and_seeds(pairs: Sequence[Pair], built: WordNetworks) -> tuple[Edits, list[Seed]]:
    sentences = sentences_of(pairs)
    seeds = [make_seed(pair.texts, sentences, 3) for pair in pairs[:: len(pairs) // SEEDS][:SEEDS]]
    return Edits([], make_editor(built.model().lm, sentences, KINDS)), seeds


def candidates(editor: Edits, seeds: Sequence[Seed], draws: int = DRAWS) -> list[Candidate]:
    return [new for number, seed in enumerate(seeds) for new in propose(editor, seed, draws, Random(number), set())]


def our_search(
    pairs: Sequence[Pair], built: WordNetworks, draws: int = DRAWS, fresh: bool = False
) -> Callable[[], tuple[int, list[float]]]:
    """Algorithm 2, as training runs it. It returns how many sets it ranked, and the loss of each seed's worst.

    With `fresh`, each call takes the next seeds, whose sites have yet to be found.
    """
    model, (edits, seeds), plan = built.model(), editor_and_seeds(pairs, built), compile_rules(load_rules(), LABELS)
    assert model.lm
    scorer, bound, sentences = ModelScorer(model), fluency_bound(model.lm), sentences_of(pairs)
    shuffled = cycle(Random(0).sample(list(pairs), len(pairs)))

    def search() -> tuple[int, list[float]]:
        chosen = [make_seed(pair.texts, sentences, 3) for pair in islice(shuffled, SEEDS)] if fresh else seeds
        drawn = perturb_seeds(edits, plan, chosen, [Random(number) for number in range(len(chosen))], draws)
        return len(drawn), [example.loss for example in rerank(scorer, plan.rules, drawn, len(chosen), bound).examples]

    return search


def distinct_pairs(pairs: Sequence[Pair], count: int) -> list[Pair]:
    """The data over and over, each pass with its own number on every sentence, so that no prediction can be reused."""
    numbered = ((n // len(pairs), pairs[n % len(pairs)]) for n in range(count))
    return [Pair(f"{pair.premise} {n}", f"{pair.hypothesis} {n}", pair.label) for n, pair in numbered]
