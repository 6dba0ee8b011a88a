"""Proposers of a word's opposite, or of a broader word, from WordNet and in the inflection of the word that goes."""

from collections.abc import Iterator
from typing import NamedTuple

from nli_jax.data.wordnet import WordNet
from nli_jax.text import edits
from nli_jax.text.sentence import Sentence, Span
from nli_jax.text.transforms.words import BE, DETERMINERS, FUNCTION_WORDS, PREPOSITIONS, SUBJECTS, tags, word_set

_STIFF = word_set(
    "organism creature artifact instrumentality structure device part material substance matter unit act activity "
    "event state condition quality standard measure region area point location body group adult male female "
    "equipment covering"
)
"""True of much, and so said of little."""
_VERB_TAGS = ("VBG", "VBZ", "VBD", "VBN")
_UPOS = {"n": "NOUN", "v": "VERB", "a": "ADJ"}


class _Word(NamedTuple):
    span: Span
    lemma: str
    pos: str
    tag: str


def antonyms(wordnet: WordNet, text: str) -> Iterator[str]:
    for word in _words(text):
        yield from _replaced(text, word, wordnet.opposites(word.lemma, word.pos))


def hypernyms(wordnet: WordNet, text: str) -> Iterator[str]:
    for word in _words(text):
        if word.pos == "n":
            yield from _replaced(
                text, word, [other for other in wordnet.broader(word.lemma) if other not in _STIFF][:1]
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


def _words(text: str) -> Iterator[_Word]:
    """Those whose part of speech is plain from their neighbours. A noun in a compound is left out."""
    from lemminflect import getAllLemmas

    sentence = Sentence(text)
    tokens = ["", *sentence.tokens, ""]
    for at, span in enumerate(sentence.spans):
        previous, token, following = tokens[at].lower(), tokens[at + 1], tokens[at + 2].lower()
        word = token.lower()
        if word in FUNCTION_WORDS or not (token.islower() or at == 0):
            continue
        if found := _part_of_speech(previous, word, following):
            pos, tag = found
            lemmas = (word,) if pos == "a" else getAllLemmas(word, _UPOS[pos]).get(_UPOS[pos], ())
            yield from (_Word(span, lemma, pos, tag) for lemma in lemmas[:1])


def _part_of_speech(previous: str, word: str, following: str) -> tuple[str, str] | None:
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
