"""Rule-based edits that matter in real text: of a negation, a number, a date, a name or a quantifier."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from nli_jax.text import edits
from nli_jax.text.transforms.negation import negate
from nli_jax.text.transforms.words import BE, FUNCTION_WORDS, tags, word_set

Groups = Sequence[Sequence[str]]


def _groups(*listed: str) -> Groups:
    return [group.split() for group in listed]


_COUNTS = _groups(
    "two three four five six seven eight nine ten twelve",
    "fifteen twenty thirty forty fifty sixty seventy eighty ninety",
    "hundreds thousands millions",
    "million billion",
    "third fourth fifth sixth tenth twelfth fifteenth nineteenth",
)
_CALENDAR = _groups(
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "Mondays Tuesdays Wednesdays Thursdays Fridays Saturdays Sundays",
    "January February March April May June July August September October November December",
)
_TIMES = _groups(
    "summer winter", "morning afternoon evening", "noon midnight", "days weeks months years", "minutes hours"
)
_NAMES = _groups(
    "John David Michael James Robert Peter Paul Tom George Richard Henry Jack Sam Tommy Jon Omar Carlos",
    "Mary Sarah Anna Emma Maria Laura Susan Jane Alice Linda Julia Lisa Priya",
    "Smith Jones Johnson Williams Miller Wilson Taylor Lee Patel Garcia Chen Clinton Bush",
    "London Paris Berlin Madrid Rome Lisbon Dublin Vienna Athens Istanbul Moscow Edinburgh Manchester Leeds",
    "Chicago Boston Dallas Seattle Denver Houston Atlanta Toronto Sydney Tokyo Delhi Cairo Jerusalem",
    "France Germany Spain Italy Portugal Greece Ireland Sweden Norway Poland England Britain Russia",
    "Canada Mexico Brazil Japan China India Egypt Australia Kenya Israel America",
    "Europe Asia Africa",
    "Texas California Florida Ohio Oregon Colorado",
    "French German Spanish Italian Greek Russian Japanese Chinese Danish Portuguese",
)
_BEFORE_PLURALS = _groups("all some most many several few no")
_BEFORE_OF = _groups("all some most none")
_QUANTIFIERS = _groups(
    "always never often sometimes rarely usually",
    "everyone someone nobody",
    "everybody somebody nobody",
    "everything something nothing",
)
_ALTERNATIVES = 3
_UNCONTRACTED = {"ca": "can", "wo": "will"}
_BEFORE_NOT = word_set(
    "also still already currently probably now often sometimes usually both all some several many either just quite "
    "rather somewhat pretty fairly almost nearly about got and but or that what if when i you he she it we they there"
)
"""The words that, after an auxiliary, would have to precede "not" or cannot go with it."""

_NEGATIVE = re.compile(r"\b(?:not|no|never|nobody|nothing|none|neither|nor|cannot|hardly)\b|n['’]?t\b(?<!\wnt)", re.I)
_NEEDS_NEGATION = re.compile(r"\b(?:any\w*|ever|even|yet|either|nor|but|until|much|at all|only)\b|\?", re.I)
_NEGATED = re.compile(r"\b(is|are|was|were|has|have|had|will|wo|would|should|could|can|ca)(?: ?not|n['’]t)(?= \w)")
_AUXILIARY = re.compile(r"(?<=\w )(?:is|are|was|were|has|have|had|will|would|should|could|can)(?= ([a-z]+))")
_EXISTENCE = re.compile(r"\b(?:there|here|to) \Z", re.I)

_WORD = re.compile(r"(?<![\w'’-])[A-Za-z]+(?![\w-]|['’]t)")
_DIGITS = re.compile(
    r"(?<![\w.,:/-])\d{1,3}(?:,\d{3}){0,3}(?:\.\d{1,6})?(?![\w:/-]|[.,]\d)|(?<![\w.,:/-])\d{4,9}\b(?![.,:/-]\d)"
)
_YEAR = re.compile(r"1[0-9]\d\d|20\d\d")
_HOUR = re.compile(r"(?<![\w.,:])\d\d?(?=:[0-5]\d\b| ?[ap]\.?m\b| o['’]clock)")
_DATED = re.compile(r"(?:\d|\b(?:in|of|on|by|since|until|from|last|next|early|late)) \Z", re.I)
_MONTH_BEFORE, _MONTH_AFTER = (re.compile(f.format("|".join(_CALENDAR[2]))) for f in (r"(?:{}) \Z", r" (?:{})\b"))
_DEGREE = re.compile(
    r"\b(?:a|the|so|too|very|how|as|at|not|of|for|quite|after|his|her|its|their|almost|nearly) \Z", re.I
)


def negations(text: str) -> Iterator[str]:
    """Adds or drops a "not", in any clause. Unlike `negate`, it need not make a sentence that contradicts this one.

    >>> list(negations("A man is sitting while his dog sleeps.")), list(negations("She can't swim."))
    (['A man is not sitting while his dog sleeps.'], ['She can swim.'])
    """
    denials = [denial for denial in negate(text) if not denial.lower().startswith(("no ", "it is not true"))]
    yield from dict.fromkeys([*_at_auxiliaries(text), *denials])


def _at_auxiliaries(text: str) -> Iterator[str]:
    if _NEGATIVE.search(text) and not _NEEDS_NEGATION.search(text):
        for match in _NEGATED.finditer(text):
            yield from _spliced(text, match, [_UNCONTRACTED.get(match[1].lower(), match[1].lower())])
    elif not _NEGATIVE.search(text) and "?" not in text:
        for match in _AUXILIARY.finditer(text):
            verb, following = match[0], match[1]
            if _takes_not(verb, following) and not _EXISTENCE.search(text, 0, match.start()):
                yield from _spliced(text, match, ["cannot" if verb == "can" else f"{verb} not"])


def _takes_not(verb: str, following: str) -> bool:
    if following in _BEFORE_NOT or not (following in FUNCTION_WORDS or tags(following)):
        return False
    if verb in ("has", "have", "had"):
        return following == "been" or ("VBN" in tags(following) and tags(following).isdisjoint({"NOUN", "ADJ"}))
    return verb in BE or following == "be" or (following not in FUNCTION_WORDS and "VB" in tags(following))


def numbers(text: str) -> Iterator[str]:
    """Yields the text with other amounts, in digits or words. It never changes to or from one, so verbs still agree.

    >>> list(numbers("It costs $1,200."))
    ['It costs $2,400.', 'It costs $600.', 'It costs $1,300.']
    """
    for match in _DIGITS.finditer(text):
        if not (_YEAR.fullmatch(match[0]) or _HOUR.match(text, match.start()) or _is_day(text, match)):
            yield from _spliced(text, match, _amounts(match[0], text[match.end() :].lstrip().startswith(("%", "per"))))
    yield from _swaps(text, _WORD.finditer(text), _COUNTS)


def dates(text: str) -> Iterator[str]:
    """Yields the text with other years, months, days and times.

    >>> list(dates("It may open in May."))
    ['It may open in June.', 'It may open in April.', 'It may open in July.']
    """
    for match in _DIGITS.finditer(text):
        if _YEAR.fullmatch(match[0]):
            yield from _spliced(text, match, (str(int(match[0]) + step) for step in (1, -1, -10)))
        elif _is_day(text, match):
            yield from _spliced(text, match, (str((int(match[0]) + step) % 28 + 1) for step in (0, 6)))
    for match in _HOUR.finditer(text):
        hours = 12 if int(match[0]) <= 12 else 23
        yield from _spliced(text, match, (str((int(match[0]) + step) % hours + 1) for step in (0, -3)))
    words = list(_WORD.finditer(text))
    named = [word for word in words if word[0] not in ("May", "March") or _DATED.search(text, 0, word.start())]
    yield from _swaps(text, named, _CALENDAR)
    yield from _swaps(text, words, _TIMES)


def names(text: str) -> Iterator[str]:
    """Yields the text with other common names of the same sort. A part of a longer name is not changed.

    >>> next(names("Anna left New Mexico."))
    'Emma left New Mexico.'
    """
    words = list(_WORD.finditer(text))
    capitals = [word for word in words if word[0].istitle() and word[0].lower() not in FUNCTION_WORDS]
    starts, ends = {word.start() for word in capitals}, {word.end() for word in capitals}
    yield from _swaps(text, (w for w in capitals if w.start() - 1 not in ends and w.end() + 1 not in starts), _NAMES)


def quantifiers(text: str) -> Iterator[str]:
    """Yields the text with another quantifier such as "all", "some" or "never", where its neighbours allow it.

    >>> list(quantifiers("All of us ran, after all."))
    ['Some of us ran, after all.', 'Most of us ran, after all.', 'None of us ran, after all.']
    """
    words = list(_WORD.finditer(text))
    for word, following in pairwise(words):
        if text[word.end() : following.start()] == " " and not _DEGREE.search(text, 0, word.start()):
            if following[0] == "of":
                yield from _swaps(text, [word], _BEFORE_OF)
            elif following[0] not in FUNCTION_WORDS and "PLURAL" in tags(following[0]):
                yield from _swaps(text, [word], _BEFORE_PLURALS, count=5)
    if not re.search(r"\bnot\b|n['’]t\b", text):
        yield from _swaps(text, words, _QUANTIFIERS)


def _amounts(written: str, is_share: bool) -> Iterator[str]:
    """Yields twice the amount, half of it, and one more in its last digit that is not zero."""
    value, decimals = float(written.replace(",", "")), len(written.partition(".")[2])
    digits = written.replace(",", "")
    step = 10**-decimals if decimals else 10 ** (len(digits) - len(digits.rstrip("0") or "0"))
    for other in () if value == 1 else (2 * value, round(value / 2, decimals), value + step):
        if other not in (0, 1, value) and not (is_share and value <= 100 < other):
            yield f"{other:{',' if ',' in written else ''}.{decimals}f}"


def _is_day(text: str, match: re.Match[str]) -> bool:
    beside_month = _MONTH_BEFORE.search(text, 0, match.start()) or _MONTH_AFTER.match(text, match.end())
    return bool(beside_month) and match[0].isdecimal() and int(match[0]) <= 31


def _swaps(text: str, words: Iterable[re.Match[str]], groups: Groups, count: int = _ALTERNATIVES) -> Iterator[str]:
    """Replaces each word by its nearest neighbours in its group."""
    for match in words:
        for group in groups:
            if (word := match[0] if group[0].istitle() else match[0].lower()) in group:
                index = group.index(word)
                nearest = sorted(range(len(group)), key=lambda other: (abs(other - index), -other))
                yield from _spliced(text, match, (group[other] for other in nearest[1 : count + 1]))


def _spliced(text: str, match: re.Match[str], others: Iterable[str]) -> Iterator[str]:
    return (edits.replace(text, *match.span(), other).apply(text) for other in dict.fromkeys(others))
