"""Proposers that ask a masked language model what could stand in a sentence, about many sentences at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress, zip_longest
from typing import NamedTuple

from nli_jax.models.lm.masked import Gapped, MaskedModel
from nli_jax.models.weights import is_large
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
"""The least probability of a proposed word in its place. Below it, many sentences stop making sense."""
_POSSIBLE = 0.01
"""The same, for a word that there is another reason to try."""
_LIKELY_ADDED, _LIKELY_PREPOSITION = 0.05, 0.15
"""Nothing shows that a word belongs where there was none, so the model must be surer."""
FIRST_GAPS, LATER_GAPS = slice(3), slice(3, 8)
"""Of a sentence's words, in the order of their promise. Each costs a pass of the model."""
TRAINED_GAPS = 4
_PER_GAP = 4
_SHORT = 12
"""The most tokens of a sentence that gains a phrase at its end."""
_BOUND = FUNCTION_WORDS | word_set("same other own front very too also just only well back away ago going used")
_BEFORE_ADJECTIVES = word_set("a an the his her their")
_PLACING = word_set("in on at near during behind with after before")
_UNWANTED = word_set(
    "naked nude topless sex sexual sexy porn rape raped raping rapist molested prostitute prostitutes slave slaves "
    "suicide retarded shit fuck fucking ass bitch"
)
"""A model that has read the web suggests these for harmless sentences."""


class Guess(NamedTuple):
    word: str
    probability: float


class Filler:
    """`words` and `phrases` are `Proposer`s. No gap is put to the model twice. A CPU takes that many `rows` at once."""

    def __init__(self, model: MaskedModel, precision: str = FLOAT32, rows: int = 2) -> None:
        self._rows = buckets.scaled_chunk(rows)
        if precision == AUTO:  # rounding can change which words are proposed, but never makes a result wrong
            precision = (*faster_here(), FLOAT32)[0] if is_large(model.needs) else FLOAT32
        self._model, self._apply = model, computing_in(model.apply_packed, precision)
        self._converted = model.params_in(precision)  # copies of int8 matrices work only while this is kept
        self._params = devices.replicate(self._converted)
        self._known: dict[Gapped, list[Guess]] = {}

    def guesses(self, texts: Sequence[Gapped]) -> list[list[Guess]]:
        """For each text's first gap: whole words, the likeliest first."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            model = self._model
            results = map_packed(self._apply, self._params, model.encode(new), self._rows)
            for text, (ids, logs) in zip(new, results.tolist(), strict=True):
                words = [model.word(int(token), text[0].endswith(" ")) for token in ids]
                self._known[text] = list(compress(map(Guess, words, map(math.exp, logs)), words))
        return [self._known[text] for text in texts]

    def words(self, pairs: Sequence[TextPair], among: slice = slice(None)) -> list[list[str]]:
        """Replaces a word by another in the same inflection. The gaps take turns."""
        by_gap = self._replacements(pairs, among, LIKELY)
        return [[text for turn in list(zip_longest(*gaps))[:_PER_GAP] for text in turn if text] for gaps in by_gap]

    def vetting(self, proposer: Proposer, among: slice = slice(None)) -> Proposer:
        """Keeps those of a proposer's new words that the model can imagine in their place."""

        def vetted(pairs: Sequence[TextPair]) -> list[list[str]]:
            proposed = [list(texts) for texts in proposer(pairs)]
            by_gap = iter(self._replacements(list(compress(pairs, proposed)), among, _POSSIBLE))
            possible = [{text for gap in next(by_gap) for text in gap} if texts else set() for texts in proposed]
            return [list(filter(fits.__contains__, texts)) for texts, fits in zip(proposed, possible, strict=True)]

        return vetted

    def phrases(self, pairs: Sequence[TextPair]) -> list[list[str]]:
        """Adds an adjective to a noun, or a phrase such as "in the rain" to a short sentence."""
        made: dict[str, list[str]] = {text: [] for text, _ in pairs}
        nouns = [(text, start) for text in made for start in _bare_nouns(text)[:2]]
        gaps = [(text[:start], " " + text[start:]) for text, start in nouns]
        for (text, start), guesses in zip(nouns, self.guesses(gaps), strict=True):
            adjectives = [word for word in _usable(guesses, text, _LIKELY_ADDED) if "ADJ" in tags(word)]
            made[text] += [edits.insert_before(text, start, word).apply(text) for word in adjectives[:2]]

        short = [text for text in made if text.endswith(".") and _is_short_statement(text)]
        begun = [
            (text, f"{text[:-1]} {word} the ")
            for text, guesses in zip(
                short, self.guesses([(f"{text[:-1]} ", " the ", ".") for text in short]), strict=True
            )
            for word, probability in guesses[:1]
            if word in _PLACING and probability >= _LIKELY_PREPOSITION and word not in Sentence(text).tokens
        ]
        for (text, start_of_phrase), guesses in zip(begun, self.guesses([(b, ".") for _, b in begun]), strict=True):
            heads = [word for word in _usable(guesses, text, _LIKELY_ADDED) if "NOUN" in tags(word)]
            made[text] += [f"{start_of_phrase}{word}." for word in heads[:2]]
        return [made[text] for text, _ in pairs]

    def _replacements(self, pairs: Sequence[TextPair], among: slice, least: float) -> list[list[list[str]]]:
        """For each sentence and each of its gaps, the sentences with another word there."""
        spans = [_open_words(*pair)[among] for pair in pairs]
        gaps = [(text[:start], text[end:]) for (text, _), own in zip(pairs, spans, strict=True) for start, end in own]
        guesses = iter(self.guesses(gaps))
        return [
            [list(_replaced(text, span, next(guesses), least)) for span in own]
            for (text, _), own in zip(pairs, spans, strict=True)
        ]


def _open_words(text: str, other: str) -> list[Span]:
    """The words worth a pass of the model. Changing one that the `other` sentence has too breaks twice as many."""
    sentence, shared = Sentence(text), topics(other)
    spans = [
        (start, end)
        for word, (start, end) in zip(sentence.tokens, sentence.spans, strict=True)
        if word.isalpha() and word.lower() not in _BOUND and tags(word.lower())
        if (start == 0 or (word.islower() and text[start - 1] == " ")) and text[end : end + 1] not in ("'", "’", "n")
    ]
    return sorted(spans, key=lambda span: shared.isdisjoint(topics(text[slice(*span)])))


def _replaced(text: str, span: Span, guesses: Sequence[Guess], least: float) -> Iterator[str]:
    old = text[slice(*span)]
    same_case = [
        Guess(word.lower(), p) for word, p in guesses if word[1:].islower() and word.islower() == old.islower()
    ]
    for word in _usable(same_case, text, least):
        if tags(word) & tags(old.lower()) and _inflection(word) == _inflection(old.lower()):
            yield edits.replace(text, *span, word).apply(text)


def _usable(guesses: Sequence[Guess], text: str, least: float) -> list[str]:
    """Common words with a meaning of their own, which the text does not have yet."""
    present = topics(text)
    likely = (word for word, probability in guesses if probability >= least and word.islower() and tags(word))
    return [word for word in likely if word not in _BOUND | _UNWANTED and present.isdisjoint(topics(word))]


def _inflection(word: str) -> tuple[bool, ...]:
    return tuple(not tags(word).isdisjoint(form) for form in (("PLURAL", "VBZ"), ("VBG",), ("VBD", "VBN")))


def _bare_nouns(text: str) -> list[int]:
    """Where each noun begins that stands alone after an article."""
    sentence = Sentence(text)
    tokens = ["", *sentence.tokens, ""]
    return [
        start
        for (start, _), before, word, after in zip(sentence.spans, tokens, tokens[1:], tokens[2:], strict=False)
        if before.lower() in _BEFORE_ADJECTIVES and word.islower() and word not in _BOUND
        if "NOUN" in tags(word) and "ADJ" not in tags(word) and after not in ("of", "'s")
    ]


def _is_short_statement(text: str) -> bool:
    return len(Sentence(text).spans) <= _SHORT and main_clause(text) is not None
