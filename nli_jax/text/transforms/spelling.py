"""Other ways to write the same words: capitals, punctuation and contractions."""

import re
from collections.abc import Iterator

from nli_jax.text.segmenting import sentence_spans
from nli_jax.text.transforms.words import (
    AUXILIARIES,
    FUNCTION_WORDS,
    PEOPLE,
    QUESTION_WORDS,
    tags,
    word_set,
    words,
)

_NEVER_NAMES = (FUNCTION_WORDS | PEOPLE | word_set("people men women children boys girls kids dogs nobody")) - word_set(
    "i may will guy"
)
_ACRONYMS = word_set("us it who am aids led sat act la un")
_FIRST_WORD = re.compile(r"([A-Za-z][a-z]*)(?:['’][a-z]+)?,? (\S)")
_FINAL_STOP = re.compile(r"(?<![\w.])(?!(?:etc|inc|ltd|corp|mrs|jr|sr|st|co|dr|mr)\.)\w{2,}\.\Z", re.I)
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")

_NEGATED = "is are was were has have had do does did would should could".split()  # noqa: SIM905
_SHORT = {
    **{f"{verb} not": f"{verb}n't" for verb in _NEGATED},
    "will not": "won't",
    "cannot": "can't",
    "i am": "i'm",
    **{f"{subject} is": f"{subject}'s" for subject in ("he", "she", "it", "there", "that")},
    **{f"{subject} are": f"{subject}'re" for subject in ("we", "you", "they")},
    **{f"{subject} will": f"{subject}'ll" for subject in ("i", "he", "she", "we", "you", "they")},
    **{f"{subject} have": f"{subject}'ve" for subject in ("i", "we", "you", "they")},
}
_LONG = {short: long for long, short in _SHORT.items()}
_CONTRACTED = re.compile(r"(?<![\w'’-])(\w[a-z]{0,6}['’][a-z]{1,2})(?= ([\w-]+))")
_SPELT_OUT = re.compile(r"(?<![\w'’-])(?=(cannot|\w[a-z]{0,5} (?:not|is|are|am|will|have)) ([\w-]+))")
_CLAUSE_START = re.compile(r"(?:\A\s*|[.!?,:;\"“`] *|\b(?:that|but|because|if|when|while|said|says|think) )\Z")
_INVERTED = word_set("i you he she it we they there")
_NOT_AFTER_A_CONTRACTION = word_set("only just and or but too as either")


def recase(text: str) -> Iterator[str]:
    """Changes the first letter of each sentence, where it is no name's; then puts plain words all in capitals.

    >>> list(recase("The dog runs."))
    ['the dog runs.', 'THE DOG RUNS.']
    """
    pieces, done = [], 0
    for start, _ in sentence_spans(text):
        match = _FIRST_WORD.match(text, start)
        if match and match[1].lower() in _NEVER_NAMES and not (match[1][0].isupper() and match[2].isupper()):
            pieces += [text[done:start], text[start].swapcase()]
            done = start + 1
    if pieces:
        yield "".join(pieces) + text[done:]
    plain = text.isascii() and text[1:].islower() and not any(map(str.isdigit, text))
    if plain and all((word in FUNCTION_WORDS or tags(word)) and word not in _ACRONYMS for word in words(text)):
        yield text.upper()


def repunctuate(text: str) -> Iterator[str]:
    """Drops or adds the last full stop; then changes the shape of apostrophes.

    >>> list(repunctuate("Lee's dog runs."))
    ["Lee's dog runs", 'Lee’s dog runs.']
    """
    body = text.rstrip()
    if _FINAL_STOP.search(body, max(0, len(body) - 40)):
        yield body[:-1] + text[len(body) :]
    elif body[-1:].isalnum():
        opening = words(body[sentence_spans(body)[-1][0] :])[0]
        if opening not in AUXILIARIES and opening not in QUESTION_WORDS:
            yield f"{body}.{text[len(body) :]}"
    if apostrophe := _APOSTROPHE.search(text):
        yield _APOSTROPHE.sub("’" if apostrophe[0] == "'" else "'", text)


def contract(text: str) -> Iterator[str]:
    """Spells out the contractions that have one reading; then, from the same text, makes those that can be made.

    >>> list(contract("It's a dog, but it does not bark."))
    ['It is a dog, but it does not bark.', "It's a dog, but it doesn't bark."]
    """
    for pattern, change in ((_CONTRACTED, _spell_out), (_SPELT_OUT, _shorten)):
        pieces, done = [], 0
        for match in pattern.finditer(text):
            start, old = match.start(), match[1]
            before = text[max(0, start - 12) : start]
            new = start >= done and change(old.lower().replace("’", "'"), before, match[2].lower())
            if new and not match[2][0].isupper():
                pieces += [text[done:start], old[0] + new[1:]]
                done = start + len(old)
        if pieces:
            yield "".join(pieces) + text[done:]


def _spell_out(short: str, before: str, following: str) -> str | None:
    if short.endswith("n't"):
        # "Isn't the dog here?" and "why don't we" would need their words moved.
        after_subject = before[-2:-1].isalnum() and QUESTION_WORDS.isdisjoint(
            set(words(before)[-1:]) - {"who", "which"}
        )
        return _LONG.get(short) if after_subject and following not in _INVERTED else None
    if short.endswith("'s") and following not in ("a", "an", "the", "not", "no") and "VBG" not in tags(following):
        return None  # It may be "has".
    return _LONG.get(short)


def _shorten(long: str, before: str, following: str) -> str | None:
    if following in _NOT_AFTER_A_CONTRACTION:
        return None
    if long.endswith("not"):
        return _SHORT.get(long) if following != "to" else None
    if long.endswith("have") and following != "been":
        return None
    # The pronoun must be the whole subject, unlike in "half of it is".
    return _SHORT.get(long) if _CLAUSE_START.search(before) else None
