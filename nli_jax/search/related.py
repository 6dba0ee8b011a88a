"""Proposers that replace a word by its antonym or its hypernym from WordNet, with the same inflection."""

from collections.abc import Iterator
from typing import NamedTuple

from nli_jax.data.wordnet import WordNet
from nli_jax.text import edits
from nli_jax.text.sentence import Sentence, Span
from nli_jax.text.transforms.words import BE, DETERMINERS, FUNCTION_WORDS, PREPOSITIONS, SUBJECTS, tags, word_set

_TOO_GENERAL = word_set(
    "organism creature artifact instrumentality structure device part material substance matter unit act activity "
    "event state condition quality standard measure region area point location body group adult male female "
    "equipment covering"
)
"""Hypernyms that are true of so many things that nobody would use them in a sentence."""
_VERB_TAGS = ("VBG", "VBZ", "VBD", "VBN")
_UPOS = {"n": "NOUN", "v": "VERB", "a": "ADJ"}


class _Word(NamedTuple):
    span: Span
    lemma: str
    pos: str
    tag: str


def antonyms(wordnet: WordNet, text: str) -> Iterator[str]:
    """Yields the text with one word at a time replaced by its opposite."""
    for word in _tagged_words(text):
        yield from _replaced(text, word, wordnet.opposites(word.lemma, word.pos))


def hypernyms(wordnet: WordNet, text: str) -> Iterator[str]:
    """Yields the text with one noun at a time replaced by a broader noun."""
    for word in _tagged_words(text):
        if word.pos == "n":
            yield from _replaced(
                text, word, [other for other in wordnet.broader(word.lemma) if other not in _TOO_GENERAL][:1]
            )


def _replaced(text: str, word: _Word, lemmas: list[str]) -> Iterator[str]:
    from lemminflect import getAllInflections

    present = {token.lower() for token in Sentence(text).tokens}
    for lemma in lemmas:
        forms = getAllInflections(lemma, _UPOS[word.pos])
        forms = {"VBN": forms.get("VBD", ()), **forms}
        for form in ("people",) if (lemma, word.tag) == ("person", "NNS") else forms.get(word.tag, ())[:1]:
            if form not in present:
                yield edits.replace(text, *word.span, form).apply(text)


def _tagged_words(text: str) -> Iterator[_Word]:
    """Yields the words whose part of speech is clear from their neighbours. A noun within a compound is left out."""
    from lemminflect import getAllLemmas

    sentence = Sentence(text)
    tokens = ["", *sentence.tokens, ""]
    for index, span in enumerate(sentence.spans):
        previous, token, following = tokens[index].lower(), tokens[index + 1], tokens[index + 2].lower()
        word = token.lower()
        if word in FUNCTION_WORDS or not (token.islower() or index == 0):
            continue
        if tagging := _part_of_speech(previous, word, following):
            pos, tag = tagging
            lemmas = (word,) if pos == "a" else getAllLemmas(word, _UPOS[pos]).get(_UPOS[pos], ())
            yield from (_Word(span, lemma, pos, tag) for lemma in lemmas[:1])


def _part_of_speech(previous: str, word: str, following: str) -> tuple[str, str] | None:
    """Guesses a word's WordNet part of speech and its Penn Treebank tag, or returns None if they are unclear."""
    can_be = tags(word)
    before, after = (frozenset() if other in FUNCTION_WORDS else tags(other) for other in (previous, following))
    in_phrase = not previous or previous in DETERMINERS or previous in PREPOSITIONS - {"to"} or "ADJ" in before
    before_noun = "NOUN" in after and not after & set(_VERB_TAGS) - ({"VBZ"} if "ADJ" in can_be else set())
    if "ADJ" in can_be and ((in_phrase and before_noun) or (previous in BE and not after)):
        return "a", "JJ"
    if "NOUN" in can_be and in_phrase and not before_noun and following != "of":
        return "n", "NNS" if "PLURAL" in can_be else "NN"
    is_verb = previous in BE or previous in SUBJECTS or ("NOUN" in before and "NOUN" not in can_be)
    tag = next((tag for tag in _VERB_TAGS if tag in can_be), None)
    return ("v", "VBN" if tag == "VBD" and previous in BE else tag) if is_verb and tag else None
