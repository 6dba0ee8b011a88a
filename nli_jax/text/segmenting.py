"""Sentence segmentation. `sentencex` finds the full stops, and this module handles lines, quotations and citations.

Where it is unclear, two parts stay together: half a sentence can say the opposite of the whole.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from nli_jax.text.sentence import Span
from nli_jax.text.transforms.words import FUNCTION_WORDS, NUMBERS, OBJECTS, SUBJECTS, WORD

CHUNK_BREAK = "\n\x1e\n"
"""The separator of the chunks of one premise. It is ASCII's record separator, and no sentence crosses it."""

_CHUNK = re.compile(r"[^\s](?:[^\x1e]*[^\s])?")
_WINDOW = 4096
"""How many characters are split at a time. The library's time grows with the square of the number of quotations."""
_PASSAGE_SENTENCES, _PASSAGE_WORDS = 3, 60
_NARROWEST = 25
"""A line of at least this many characters, about as wide as the next, may have been wrapped."""

_LINE = re.compile(r"\S(?:.*\S)?")
_ITEM = re.compile(r"(?:[-*+•‣◦▪–]|#{1,6}|\(?(?:\d\d?|[a-z])[.)])\s|[|>{}]|```|[-=_*]{3}|\*\*[^*]{1,80}(?::\*\*|\*\*:)")
"""How a heading, an item of a list, or a row of a table opens."""
_FIELD = re.compile(r"\"?\w+(?: \w+){0,2}\"?:(?:\s|\Z)")
_STOP = re.compile(r"\w\w[.!?][\"'”’)\]]*(?:\s|\Z)")
_LAST_WORD = re.compile(r"(?<![\w'’])[a-z]+\Z")
_DANGLING = FUNCTION_WORDS - NUMBERS - SUBJECTS - OBJECTS

_MARKED = re.compile(
    r"""(?<![^\s(\[{:—–-])(?:
        "(?=\S)[^"]{1,400}(?<=\S)"
        | ['‘`](?!\d\ds?\b|(?i:em|tis|twas|til|till|cause|n)\b)(?=\S)(?:[^'‘’`]|\b['’]\b){1,400}['’]
    )(?!\w)
    | “[^“”]{1,400}” | \([^()]{1,400}(?<![:;])\) | \[[^][]{1,400}\]
    | ["“”‘`«»(){}\[\]] | \B['’] | ['’]\B""",
    re.VERBOSE,
)
"""A short quotation or bracket, or else a mark that has no partner."""
_OPENERS = "\"'“‘`«([{"
_NO_STOP = re.compile(r"[\r\n]|(?:(?<=\b(?:ch|eq))|(?<=\b(?:eqs|ref|vol))|(?<=\bapprox))\.(?=\s[(\[]?\d)", re.I)
_CITED = re.compile(r"(?:[(\[][^()\[\]]{0,40}\d[a-z]?[)\]]\s*){1,8}(?=[a-z,;:.])")
"""Citations that the sentence goes on after, as in "Lee et al. [12] found"."""


def sentence_spans(text: str) -> list[Span]:
    """Returns the characters `start:end` of each sentence, in order. Only white space is left out.

    A line break ends a heading or an item of a list, but not a sentence that was wrapped. A short quotation is not
    split. A sentence of more than 4,096 characters is cut, at a space if it has one.

    >>> sentence_spans("Dr. Lee left. She came back.")
    [(0, 13), (14, 28)]
    """
    readable = text.encode(errors="replace").decode()  # The library refuses half of a surrogate pair.
    spans = []
    for start, stop in (run for chunk in chunk_spans(text) for run in _joined_lines(readable, chunk)):
        for end in _ends(readable, start, stop):
            piece = readable[start:end].lstrip()
            if piece:
                spans.append((end - len(piece), end - len(piece) + len(piece.rstrip())))
            start = end
    return spans


def chunked(chunks: Sequence[str]) -> str:
    """Joins chunks into one premise, in which each keeps its number of characters."""
    return CHUNK_BREAK.join(chunk.replace("\x1e", " ") for chunk in chunks)


def chunk_spans(text: str) -> list[Span]:
    """Returns the spans of the chunks that are not blank.

    >>> chunk_spans(chunked(["It rains", "", "It pours"]))
    [(0, 8), (14, 22)]
    """
    return [match.span() for match in _CHUNK.finditer(text)]


def unwrapped(text: str) -> str:
    """Puts a text on one line, as a model should read a sentence."""
    return " ".join(filter(None, map(str.strip, text.splitlines())))


@lru_cache(maxsize=1 << 8)
def is_passage(text: str) -> bool:
    """Tells whether a text is longer than the premises that models of sentences were trained on."""
    is_wordy = len(text.split(maxsplit=_PASSAGE_WORDS)) >= _PASSAGE_WORDS
    return is_wordy or CHUNK_BREAK in text or len(sentence_spans(text)) >= _PASSAGE_SENTENCES


def are_passages(texts: Sequence[str]) -> bool:
    """Tells whether most texts are passages, judging by a hundred of them."""
    some = texts[:: len(texts) // 100 + 1]
    return 2 * sum(map(is_passage, some)) > len(some)


def _joined_lines(text: str, span: Span) -> list[Span]:
    """Returns the spans of the lines, with each wrapped line joined to its continuation."""
    lines = list(_LINE.finditer(text, *span))
    runs = [line.span() for line in lines[:1]]
    for index, (line, following) in enumerate(pairwise(lines), 1):
        is_gap = text.count("\n", line.end(), following.start()) > 1
        if _is_wrapped(line[0], [later[0] for later in lines[index : index + 3]], is_gap, runs[-1] != line.span()):
            runs[-1] = runs[-1][0], following.end()
        else:
            runs.append(following.span())
    return runs


def _is_wrapped(line: str, later: list[str], is_gap: bool, carries_on: bool) -> bool:
    """Tells whether the break after a line is only a space. A full stop before it may still end a sentence."""
    following, last = later[0], _LAST_WORD.search(line[-12:])
    if _ITEM.match(following) or line[0] in "#|":
        return False
    if line[-1] == "," or (last and last[0] in _DANGLING):
        return True
    if is_gap:
        return False
    opening, has_stop = following.split(maxsplit=1)[0], bool(_STOP.search(line))
    is_full = len(line) + len(opening) >= max(_NARROWEST, 0.8 * len(following))
    if is_full and (has_stop or carries_on):
        return True
    if _FIELD.match(following) or (line[-1] == ":" and not opening[0].islower()):
        return False
    if opening[0].islower() or has_stop:
        return True
    is_title = all(not word[0].islower() or word in FUNCTION_WORDS for word in WORD.findall(line))
    is_fresh = opening != "I" and opening.lower() in FUNCTION_WORDS
    return not (is_title or is_fresh or _ITEM.match(line)) and any(map(_STOP.search, later))


def _ends(text: str, start: int, end: int) -> Iterator[int]:
    while start < end:
        window = text[start : min(end, start + _WINDOW)]
        cuts = list(_cuts(window))
        if start + len(window) == end:
            cuts.append(len(window))
        elif not any(cuts):
            cuts = [window.rfind(" ") + 1 or len(window)]
        yield from (start + cut for cut in cuts)
        start += cuts[-1]


def _cuts(text: str) -> Iterator[int]:
    """Yields the start of each sentence after the first. Line breaks and unpaired marks are hidden from the library."""
    from sentencex import get_sentence_boundaries

    plain = _MARKED.sub(_unless_stray, _NO_STOP.sub(" ", text))
    cited = {place for match in _CITED.finditer(text) for place in range(match.start(), match.end() + 1)}
    for boundary in get_sentence_boundaries("en", plain)[1:]:
        cut = boundary["start_index"]
        while cut > 1 and text[cut - 1] in _OPENERS and not text[cut : cut + 1].isspace():
            cut -= 1
        if cut not in cited:
            yield cut


def _unless_stray(match: re.Match[str]) -> str:
    """Blanks a stray mark. Quotes around several sentences count as a pair only if punctuation is beside the second."""
    marked = match[0]
    if len(marked) == 1:
        return " "
    beside = match.string[match.end() - 2 : match.end() + 1]
    is_stray = marked[0] not in "([" and _STOP.search(marked) and set(".,!?…").isdisjoint(beside)
    return f" {marked[1:-1]} " if is_stray else marked
