"""Transformations that imitate generators and retrievers, and others that take a claim's support away."""

import re
import textwrap
from collections.abc import Iterator

from nli_jax.text.segmenting import CHUNK_BREAK, chunk_spans, sentence_spans
from nli_jax.text.sentence import Span
from nli_jax.text.transforms.words import FUNCTION_WORDS, shuffled, words

_LEAD_INS = "Sure! ", "Here is what I found:\n\n", "Based on the provided passages:\n", "Great question. "
_CITATIONS = " [1]", " (Passage 1)", "[2][3]", " [Source 2]"
_MARK_UPS = "**{}**", "- {}", "### Answer\n{}", "1. {}", "> {}"
_WIDTHS = 60, 80, 45
_LAST_STOP = re.compile(r"(?<=[\w%])[.!]\Z")
_KEY = re.compile(
    r"(?<![\w.,:/-])(?:\d{2,}(?:[.,]\d+)*|\d(?:[.,]\d+)+)(?![\w:/-]|[.,]\d)"
    r"|(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*(?![\w'’-])"
)
"""A number of several digits, or a name that does not open a sentence."""
_DATES = re.compile(
    r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)days?|(?:Jan|Febr)uary|\w+[mo]ber|March|April|May|June|July|August"
)
_HEDGED = re.compile(r"\b(?:about|around|over|under|than|nearly|almost|least|most|to|approximately|roughly|not?)\W+\Z")


def introduce(text: str) -> Iterator[str]:
    """Yields the text after a lead-in such as "Sure!".

    >>> sorted(introduce("It rains."))[-1]
    'Sure! It rains.'
    """
    return (_LEAD_INS[index] + text for index in shuffled(len(_LEAD_INS), text))


def cite(text: str) -> Iterator[str]:
    """Yields the text with a citation before its last full stop.

    >>> sorted(cite("It rains."))[0]
    'It rains (Passage 1).'
    """
    if stop := _LAST_STOP.search(text):
        yield from (text[: stop.start()] + _CITATIONS[index] + stop[0] for index in shuffled(len(_CITATIONS), text))


def mark_up(text: str) -> Iterator[str]:
    """Yields the text with its last line in Markdown, if that line is plain.

    >>> sorted(mark_up("It rains."))[1]
    '**It rains.**'
    """
    before, gap, line = text.strip().rpartition("\n")
    if line[:1].isalpha() and "*" not in line:
        yield from (before + 2 * gap + _MARK_UPS[index].format(line) for index in shuffled(len(_MARK_UPS), text))


def wrap(text: str) -> Iterator[str]:
    """Yields the text with its lines broken at a fixed width, as in a PDF. A JSON record is left as it is.

    >>> len(next(wrap("It rains all day. " * 5)).splitlines()) > 1
    True
    """
    for width in _WIDTHS:
        lines = (
            textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
            if len(line) > width and not _is_record(line)
            else line
            for line in text.split("\n")
        )
        if (wrapped := "\n".join(lines)).count("\n") > text.count("\n"):
            yield wrapped


def shuffle(text: str) -> Iterator[str]:
    """Yields the text with its chunks in another order.

    >>> next(shuffle(CHUNK_BREAK.join("ab"))).split()
    ['b', 'a']
    """
    chunks = [text[start:end] for start, end in chunk_spans(text)]
    turned = (CHUNK_BREAK.join(chunks[index:] + chunks[:index]) for index in range(1, len(chunks)))
    return iter(dict.fromkeys(rotated for rotated in turned if rotated != text))


def withhold(text: str, claim: str) -> Iterator[str]:
    """Yields `text` without the only sentence that has some name or number of the claim.

    >>> list(withhold("The bridge opened in 1932. Tolls ended in 2005.", "It opened in 1932."))
    ['Tolls ended in 2005.']
    """
    spans, removed = _prose(text), set[Span]()
    for key in _keys(claim):
        holders = _holders(key[0], text, spans)
        if len(holders) == 1 < len(spans) and _is_proper(key[0], text) and not holders <= removed:
            removed |= holders
            ((start, end),) = holders
            yield (text[:start] + text[end:].lstrip(" ")).strip()


def swap(claim: str, text: str) -> Iterator[str]:
    """Yields the claim with a name, year or number replaced by another from `text`, where no sentence has both.

    >>> list(swap("It opened in 1932.", "The bridge opened in 1932. Tolls ended in 2005."))
    ['It opened in 2005.']
    """
    spans, claim_words = _prose(text), set(words(claim))
    others = list(dict.fromkeys(key[0] for key in _keys(text))) if spans else []
    for key in _keys(claim):
        holders = _holders(key[0], text, spans)
        if not holders or _HEDGED.search(claim, 0, key.start()) or not _is_proper(key[0], text):
            continue
        for other in (others[index] for index in shuffled(len(others), claim)):
            is_like = _kind(other) == _kind(key[0]) and claim_words.isdisjoint(words(other)) and _is_proper(other, text)
            if is_like and holders.isdisjoint(_holders(other, text, spans)):
                yield claim[: key.start()] + other + claim[key.end() :]


def _is_record(text: str) -> bool:
    return text.lstrip().startswith(("{", '"', "[{", '["')) and '":' in text


def _prose(text: str) -> list[Span]:
    """Returns a text's sentences, or none if it holds a JSON record, which an edit would break."""
    return [] if any(_is_record(text[start:end]) for start, end in chunk_spans(text)) else sentence_spans(text)


def _keys(text: str) -> Iterator[re.Match[str]]:
    """Yields the names and numbers of a text, apart from those of citations."""
    for key in _KEY.finditer(text):
        before = text[max(key.start() - 9, 0) : key.start()].lower()
        is_cited = before.endswith(("[", "passage ")) or key[0].startswith("Passage")
        if not is_cited and words(key[0])[0] not in FUNCTION_WORDS:
            yield key


def _holders(key: str, text: str, spans: list[Span]) -> set[Span]:
    """Returns the sentences that contain a number, or any word of a name."""
    pattern = re.compile(rf"(?<![\w.,])(?:{'|'.join(map(re.escape, key.split()))})(?!\d|[.,]\d)", re.I)
    return {span for span in spans if pattern.search(text, *span)}


def _is_proper(key: str, text: str) -> bool:
    """Tells whether a key is a number or a proper name, and not a common word that a title capitalised."""
    return key[0].isdigit() or not re.search(rf"\b{key.lower()}\b", text)


def _kind(key: str) -> str:
    """Classifies a key, so that it is swapped only for another of its kind."""
    if key[0].isdigit():
        return "year" if re.fullmatch(r"(?:1[5-9]|20)\d\d", key) else "number"
    if _DATES.fullmatch(key):
        return "weekday" if "day" in key else "month"
    return "full name" if len(key.split()) > 1 else "single name"
