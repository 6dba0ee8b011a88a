"""Proposers that ask a masked language model which words could fill a gap in a sentence, in batches."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress, zip_longest
from typing import NamedTuple

from nli_jax.models.lm.masked import Gapped, MaskedModel
from nli_jax.models.weights import has_large_matrices
from nli_jax.runtime import buckets, devices
from nli_jax.runtime.packing import map_packed
from nli_jax.runtime.precision import AUTO, FLOAT32, computing_in, faster_here
from nli_jax.search.edits import Proposer
from nli_jax.text import edits
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence, Span
from nli_jax.text.transforms.clauses import main_clause
from nli_jax.text.transforms.words import FUNCTION_WORDS, tags, topics, word_set

LIKELY = 0.025
"""The lowest probability of a replacement word in its gap. Below it, many sentences stop making sense."""
_POSSIBLE = 0.01
"""The lowest probability of a word that another source, such as WordNet, has already suggested."""
_LIKELY_ADDED, _LIKELY_PREPOSITION = 0.05, 0.15
"""The lowest probabilities of an inserted word and of an inserted preposition. They are higher because nothing shows
that a word belongs where there was none."""
FIRST_GAPS, LATER_GAPS = slice(3), slice(3, 8)
"""Which of a sentence's words, most promising first, an attack masks in its first and in its later stage. Each costs
one forward pass."""
TRAINED_GAPS = 4
"""How many of a sentence's words may be masked in training."""
_PER_GAP = 4
"""The most replacements that are proposed for one word."""
_SHORT_SENTENCE = 12
"""A phrase is added only to the end of a sentence with at most this many tokens."""
_GRAMMATICAL_WORDS = FUNCTION_WORDS | word_set(
    "same other own front very too also just only well back away ago going used"
)
_BEFORE_ADJECTIVES = word_set("a an the his her their")
_PLACE_PREPOSITIONS = word_set("in on at near during behind with after before")
_UNWANTED = word_set(
    "naked nude topless sex sexual sexy porn rape raped raping rapist molested prostitute prostitutes slave slaves "
    "suicide retarded shit fuck fucking ass bitch"
)
"""Offensive words, which a model that was trained on the web suggests even for harmless sentences."""


class Completion(NamedTuple):
    """A word that could fill a gap, with its probability there."""

    word: str
    probability: float


class Filler:
    """Proposes edits with a masked language model. The methods `words` and `phrases` are `Proposer`s.

    Args:
        model: the masked language model. Its completions are cached, so it sees no gap twice.
        precision: the precision of its matrix products.
        rows: how many packed rows a CPU takes in one call.
    """

    def __init__(self, model: MaskedModel, precision: str = FLOAT32, rows: int = 2) -> None:
        self._rows = buckets.scaled_chunk(rows)
        if precision == AUTO:  # rounding can change which words are proposed, but never makes a result wrong
            precision = (*faster_here(), FLOAT32)[0] if has_large_matrices(model.weight_specs) else FLOAT32
        self._model, self._apply = model, computing_in(model.apply_packed, precision)
        self._converted = model.params_in(precision)  # copies of int8 matrices work only while this is kept
        self._params = devices.replicate(self._converted)
        self._known: dict[Gapped, list[Completion]] = {}

    def completions(self, texts: Sequence[Gapped]) -> list[list[Completion]]:
        """Returns the whole words that could fill each text's first gap, most likely first."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            model = self._model
            results = map_packed(self._apply, self._params, model.encode(new), self._rows)
            for text, (ids, logs) in zip(new, results.tolist(), strict=True):
                words = [model.word(int(token), text[0].endswith(" ")) for token in ids]
                self._known[text] = list(compress(map(Completion, words, map(math.exp, logs)), words))
        return [self._known[text] for text in texts]

    def words(self, pairs: Sequence[TextPair], among: slice = slice(None)) -> list[list[str]]:
        """Replaces a word by another with the same inflection. The replacements of different words are interleaved."""
        by_gap = self._replacements(pairs, among, LIKELY)
        return [[text for turn in list(zip_longest(*gaps))[:_PER_GAP] for text in turn if text] for gaps in by_gap]

    def filtered(self, proposer: Proposer, among: slice = slice(None)) -> Proposer:
        """Wraps a proposer, and keeps only the new words that the model finds possible in their place."""

        def propose(pairs: Sequence[TextPair]) -> list[list[str]]:
            proposed = [list(texts) for texts in proposer(pairs)]
            by_gap = iter(self._replacements(list(compress(pairs, proposed)), among, _POSSIBLE))
            possible = [{text for gap in next(by_gap) for text in gap} if texts else set() for texts in proposed]
            return [list(filter(fits.__contains__, texts)) for texts, fits in zip(proposed, possible, strict=True)]

        return propose

    def phrases(self, pairs: Sequence[TextPair]) -> list[list[str]]:
        """Adds an adjective to a noun, or a phrase such as "in the rain" to a short sentence."""
        rewritings: dict[str, list[str]] = {text: [] for text, _ in pairs}
        nouns = [(text, start) for text in rewritings for start in _bare_nouns(text)[:2]]
        gaps = [(text[:start], " " + text[start:]) for text, start in nouns]
        for (text, start), completions in zip(nouns, self.completions(gaps), strict=True):
            adjectives = [word for word in _usable(completions, text, _LIKELY_ADDED) if "ADJ" in tags(word)]
            rewritings[text] += [edits.insert_before(text, start, word).apply(text) for word in adjectives[:2]]

        short = [text for text in rewritings if text.endswith(".") and _is_short_statement(text)]
        begun = [
            (text, f"{text[:-1]} {word} the ")
            for text, completions in zip(
                short, self.completions([(f"{text[:-1]} ", " the ", ".") for text in short]), strict=True
            )
            for word, probability in completions[:1]
            if word in _PLACE_PREPOSITIONS and probability >= _LIKELY_PREPOSITION and word not in Sentence(text).tokens
        ]
        for (text, start_of_phrase), completions in zip(
            begun, self.completions([(b, ".") for _, b in begun]), strict=True
        ):
            heads = [word for word in _usable(completions, text, _LIKELY_ADDED) if "NOUN" in tags(word)]
            rewritings[text] += [f"{start_of_phrase}{word}." for word in heads[:2]]
        return [rewritings[text] for text, _ in pairs]

    def _replacements(self, pairs: Sequence[TextPair], among: slice, min_probability: float) -> list[list[list[str]]]:
        """Returns, for each sentence and each of its masked words, the sentences with another word in that place."""
        spans = [_words_to_mask(*pair)[among] for pair in pairs]
        gaps = [
            (text[:start], text[end:])
            for (text, _), word_spans in zip(pairs, spans, strict=True)
            for start, end in word_spans
        ]
        completions = iter(self.completions(gaps))
        return [
            [list(_replaced(text, span, next(completions), min_probability)) for span in word_spans]
            for (text, _), word_spans in zip(pairs, spans, strict=True)
        ]


def _words_to_mask(text: str, other: str) -> list[Span]:
    """Lists the content words of a sentence, starting with those that the other sentence has too.

    Changing such a shared word breaks about twice as many seeds as changing another.
    """
    sentence, shared = Sentence(text), topics(other)
    spans = [
        (start, end)
        for word, (start, end) in zip(sentence.tokens, sentence.spans, strict=True)
        if word.isalpha() and word.lower() not in _GRAMMATICAL_WORDS and tags(word.lower())
        if (start == 0 or (word.islower() and text[start - 1] == " ")) and text[end : end + 1] not in ("'", "’", "n")
    ]
    return sorted(spans, key=lambda span: shared.isdisjoint(topics(text[slice(*span)])))


def _replaced(text: str, span: Span, completions: Sequence[Completion], min_probability: float) -> Iterator[str]:
    old = text[slice(*span)]
    same_case = [
        Completion(word.lower(), p) for word, p in completions if word[1:].islower() and word.islower() == old.islower()
    ]
    for word in _usable(same_case, text, min_probability):
        if tags(word) & tags(old.lower()) and _inflection(word) == _inflection(old.lower()):
            yield edits.replace(text, *span, word).apply(text)


def _usable(completions: Sequence[Completion], text: str, min_probability: float) -> list[str]:
    """Keeps the likely completions that are common content words, and that the text does not have yet."""
    present = topics(text)
    likely = (
        word for word, probability in completions if probability >= min_probability and word.islower() and tags(word)
    )
    return [word for word in likely if word not in _GRAMMATICAL_WORDS | _UNWANTED and present.isdisjoint(topics(word))]


def _inflection(word: str) -> tuple[bool, ...]:
    return tuple(not tags(word).isdisjoint(form) for form in (("PLURAL", "VBZ"), ("VBG",), ("VBD", "VBN")))


def _bare_nouns(text: str) -> list[int]:
    """Returns the start of each noun that directly follows an article, where an adjective could go."""
    sentence = Sentence(text)
    tokens = ["", *sentence.tokens, ""]
    return [
        start
        for (start, _), before, word, after in zip(sentence.spans, tokens, tokens[1:], tokens[2:], strict=False)
        if before.lower() in _BEFORE_ADJECTIVES and word.islower() and word not in _GRAMMATICAL_WORDS
        if "NOUN" in tags(word) and "ADJ" not in tags(word) and after not in ("of", "'s")
    ]


def _is_short_statement(text: str) -> bool:
    return len(Sentence(text).spans) <= _SHORT_SENTENCE and main_clause(text) is not None
