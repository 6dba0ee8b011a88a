"""Transformations that take, join and move whole sentences."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from nli_jax.text.segmenting import sentence_spans
from nli_jax.text.sentence import Span
from nli_jax.text.transforms.clauses import LONGEST, Clause, main_clause
from nli_jax.text.transforms.words import (
    FUNCTION_WORDS,
    WORD,
    ended,
    shuffled,
    tags,
    topics,
    word_set,
    words,
)

_MOST_WORDS = 40
_THIRD_PERSON = word_set("he him his she her hers it its they them their theirs this these those")
_CONTEXT_WORDS = _THIRD_PERSON | word_set(
    "here such other others another same both either neither former latter also too "
    "however instead then later earlier again therefore thus hence meanwhile moreover furthermore nevertheless "
    "otherwise finally additionally similarly likewise consequently subsequently afterwards previously eventually "
    "else following below above rest further though added adds continued replied ones "
    "additional nearby elsewhere similar previous subsequent aforementioned"
)
"""The words that need another sentence to be understood."""
_SPEAKERS = word_set("i me my we us our ours you your yours mine myself yourself ourselves")
_CONTEXT_OPENERS = word_set(
    "that one two three some many most all each none several few more now still yet next first second third last "
    "even only just so well yes soon plus"
)
_POINTING = re.compile(
    r"\b(?:that|there|so|one|did|does|do|was|is|has|had|will)[.,]|\b(?:at|by|in|of|on|for|with|to|from) that\b"
)
_COMPARISON = re.compile(r"\b(?:is|are|was|were) (?:much |far )?(?:(?:more|less) \w+|\w+er|worse|different)\.")
_ELLIPTIC = re.compile(
    r"\bthat (?:much|many)\b|\b[Tt]he (?:\w+ )?one\b|\b[Tt]he (?:two|three)\b"
    r"|\b(?:(?:dis)?agree[ds]?|refused|declined|accepted|followed|responded)[.,]"
)
_AFTER_THAT = re.compile(r"\bthat (?!(?:a|an|the|will|can|may|is|was|has)\b)([a-z]+)")
_PROSE = re.compile(r"[A-Z](?:[^\W_]|[ ,%$£€&-]|(?<=\w)['’](?=\w)|(?<=s)['’] |(?<=\d)[.:](?=\d))*(?<=[\w%])\.")
_ABBREVIATED = re.compile(r"\b(?:\w|Mrs?|Ms|Dr|St|Jr|Sr|No|Inc|Co|Lt|Gen|Rev|vs)\.\Z", re.I)
_OPENING_PHRASE = re.compile(r"(?:In|On|At|Since|During) [^,]{0,30}\d[^,]{0,20}, ")
_QUOTE = re.compile(r"[“”\"`‘]|(?<!\w)['’]|s?['’](?!\w)")
_WRAPPED = re.compile(r"[\w,] *\r?\n *\Z")
_SPLIT_NUMBER = re.compile(r"\d\. \d|\w\. (?:[Cc]om|[Oo]rg|[Cc]o)\b")
_KNOWN = re.compile(r"\bthe \w+(?: \w+)?|\b[A-Z]\w+|\A\w+ \w+")
_REMEMBERED = 2000
"""A mention within this many preceding characters counts as having introduced a name."""
_STATES = word_set("is are has have can contains includes consists offers provides")
"""Verbs of a state in the present, which has no place in the order of a story."""


def opens_with(text: str, pronouns: frozenset[str]) -> bool:
    """Whether one of `pronouns` comes before any noun that it could stand for."""
    for match in islice(WORD.finditer(text), 12):
        word = match[0].lower()
        if word in pronouns:
            return True
        if word not in FUNCTION_WORDS and ("NOUN" in tags(word) or not tags(word)):
            break
    return False


def sentence(text: str) -> Iterator[str]:
    """Yields the sentences of `text` that state something by themselves. One short statement yields itself.

    >>> list(sentence("Ferry times. The ferry leaves at noon. It is often late."))
    ['The ferry leaves at noon.']
    """
    spans = sentence_spans(text)
    if len(spans) == 1:
        whole = text.strip()
        if main_clause(whole) and len(whole.split()) <= _MOST_WORDS:
            yield whole
        return
    fixed = _is_entangled(text, spans)
    seen = set()
    for index in shuffled(len(spans), text):
        candidate = text[slice(*spans[index])]
        if candidate not in seen and not fixed[index] and _standalone_clause(candidate) and _is_explicit(candidate):
            seen.add(candidate)
            yield candidate


def join(first: str, second: str) -> Iterator[str]:
    """Yields two texts one after the other, in each order in which no pronoun could come to mean the other text.

    >>> next(join("A dog runs", "A cat sleeps."))
    'A dog runs. A cat sleeps.'
    """
    one, two = ended(first.lstrip()), ended(second.lstrip())
    if not one or not two or one.lower() == two.lower() or "?" in one[-3:] + two[-3:]:
        return
    for start, rest in ((one, two), (two, one)):
        if not opens_with(rest, _THIRD_PERSON) and start.count('"') % 2 == 0 and start.count("“") == start.count("”"):
            yield f"{start} {rest}"


def reorder(text: str) -> Iterator[str]:
    """Yields the text with two adjacent sentences swapped, where they tell no story and depend on no context.

    >>> list(reorder("Oslo is in Norway. Lima is in Peru."))
    ['Lima is in Peru. Oslo is in Norway.']
    """
    if not re.search(r"\.\s", text):
        return
    spans = sentence_spans(text)
    fixed = _is_entangled(text, spans)
    sentences = [text[start:end] for start, end in spans]
    for index in shuffled(len(spans) - 1, text):
        one, two = sentences[index : index + 2]
        if (
            one == two
            or fixed[index]
            or fixed[index + 1]
            or not (first := _standalone_clause(one))
            or not (second := _standalone_clause(two))
        ):
            continue
        if not _is_state(first) and not _is_state(second):
            continue
        if any(_depends_on_context(following[:60]) for following in sentences[index + 2 : index + 3]):
            continue
        if _points_back(two, second) or _introduces(
            one, two, text[max(0, spans[index][0] - _REMEMBERED) : spans[index][0]]
        ):
            continue
        (start, middle), (resume, end) = spans[index : index + 2]
        yield text[:start] + two + text[middle:resume] + one + text[end:]


@lru_cache(maxsize=1 << 10)
def _standalone_clause(text: str) -> Clause | None:
    """Returns the main clause of a sentence, if it is plain prose that needs no context."""
    if _COMPARISON.search(text[-40:]):
        return None
    if len(text) > LONGEST or not _PROSE.fullmatch(text) or _ABBREVIATED.search(text) or _depends_on_context(text):
        return None
    if not 4 <= len(text.split()) <= _MOST_WORDS or _POINTING.search(text):
        return None
    opening = _OPENING_PHRASE.match(text)
    return main_clause(text[opening.end() :] if opening else text)


def _depends_on_context(text: str) -> bool:
    text_words = words(text)
    return (
        not text_words
        or text_words[0] in _CONTEXT_OPENERS
        or text_words[0] in ("and", "but")
        or not _CONTEXT_WORDS.isdisjoint(text_words)
    )


def _is_explicit(text: str) -> bool:
    """Whether it says what it means, with no speaker, "that year" or "the big one" for the passage to supply."""
    if not _SPEAKERS.isdisjoint(words(text)) or _ELLIPTIC.search(text):
        return False
    return not any(tags(word) & {"NOUN", "PLURAL"} == {"NOUN"} for word in _AFTER_THAT.findall(text))


def _is_state(clause: Clause) -> bool:
    """Tells whether a clause describes a state, unlike "is moved" and "has gone", which are events."""
    verb, following = clause.words[clause.verb : clause.verb + 2]
    is_event = following in ("been", "being") or (following not in FUNCTION_WORDS and tags(following) & {"VBN", "VBG"})
    return verb in _STATES and (not is_event or following in ("located", "based", "known", "situated"))


def _points_back(text: str, clause: Clause) -> bool:
    """Whether the subject is like "the site", which means whichever was last spoken of."""
    return clause.words[0] == "the" and not re.match(r"The (?:[A-Z]\S* )+(?:of|is|are|has|have|was|were) ", text)


def _introduces(one: str, two: str, earlier: str) -> bool:
    """Whether `one` is the first to mention a name, or a thing with "the", that `two` takes as known."""
    shared = topics(one) & topics(" ".join(_KNOWN.findall(two)))
    return not shared <= topics(earlier) if shared else False


def _is_entangled(text: str, spans: list[Span]) -> list[bool]:
    """Marks the sentences that are inside a quotation, or that a line break or "22. 5" may have cut in half."""
    inside = False
    marks = []
    for start, end in spans:
        wrapped = _WRAPPED.search(text, max(0, start - 8), start)
        marks.append(inside or bool(wrapped or _SPLIT_NUMBER.match(text, max(0, end - 2))))
        for mark in _QUOTE.findall(text, start, end):
            inside = mark in ("“", "`", "‘") or (mark in ('"', "'") and not inside)
    return marks
