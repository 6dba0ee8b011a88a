"""Finds numbers, amounts, dates and times in English text, and compares them by value, sign and unit."""

import calendar
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from nli_jax.text.sentence import Span
from nli_jax.text.transforms.words import FUNCTION_WORDS

_UP_TO_NINETEEN = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
_UP_TO_NINETEEN += "sixteen seventeen eighteen nineteen"
_ORDINALS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELT = {word: value for words in (_UP_TO_NINETEEN, _ORDINALS) for value, word in enumerate(words.split())}
_SPELT |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_SHORT_SCALES = {"k": 1e3, "m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}
"""The scales of an amount such as $4m. Without a currency, they would be metres and bytes."""
_SYMBOLS = {
    spelling: symbol
    for symbol, spellings in {
        "$": "$ usd dollar dollars",
        "€": "€ eur euro euros",
        "£": "£ gbp",
        "¥": "¥ jpy yen",
        "₹": "₹ inr rupee rupees",
        "%": "% percent pct",
    }.items()
    for spelling in spellings.split()
}
_MONTHS = {name[:3].lower(): number for number, name in enumerate(calendar.month_name) if name}
_MONTH = rf"(?-i:{'|'.join([*filter(None, calendar.month_name), 'Sept', *filter(None, calendar.month_abbr)])})\b\.?"
_DAY = r"(?:3[01]|[012]?\d)"
_MENTION = re.compile(
    rf"""(?<![\w.])(?:
        (?P<iso>\d{{4}}[-/](?:0\d|1[012])[-/]{_DAY})(?!\d)
      | (?P<slashed>{_DAY}[/.]{_DAY}[/.]\d{{4}})\b
      | (?:(?P<day_before>{_DAY})(?:st|nd|rd|th)?\ (?:of\ )?)?(?P<month>{_MONTH})
        (?(day_before)|(?:\ (?P<day>{_DAY})(?:st|nd|rd|th)?\b(?![:,.]\d))?)(?:,?\ (?P<year>\d{{4}})\b)?
      | (?P<hour>2[0-4]|[01]?\d)(?=:\d|(?:\.\d\d)?\ ?[ap]\.?m\b)(?:[:.](?P<minute>[0-5]?\d)(?::\d\d)?)?
        (?:\ ?(?P<half>[ap])(?:m\b|\.m\b\.?))?(?!\d)
      | (?P<sign>(?<![^\s(:=])(?<![\dm%]\ )[-−–]|minus\ |negative\ )?(?P<currency>[$€£¥₹]\ ?|(?:USD|EUR|GBP)\ ?)?
        (?:(?P<digits>-?(?:\d{{1,3}}(?:,\d{{3}}){{1,9}}(?!\d)|\d{{1,30}})(?:\.\d{{1,12}})?|\.\d{{1,12}})(?:st|nd|rd|th)?
          | (?P<spelt>(?:{_TENS.replace(" ", "|")})[- ](?:{"|".join(_UP_TO_NINETEEN.split()[1:10])})
                      |{"|".join(_SPELT)}|an?(?=\ (?:{"|".join(_SCALES)})))\b)
        (?P<scale>(?:[ -]?(?:{"|".join(_SCALES)})\b){{1,2}}|(?(currency)\ ?(?:bn|mn|[kmb])|k)\b)?
        (?=(?P<unit>[ -]?(?:[%$€£]|per\ cent\b|(?:°\ ?|degrees?\ )(?:[CF]|Celsius|Fahrenheit)\b|[a-zµμ]{{1,20}}\b))?)
    )""",
    re.I | re.X,
)
_HEDGE = re.compile(r"(?:\b(?:about|around|roughly|approximately|nearly|almost|some|over|under|than|least) |~)\Z", re.I)
_HEDGE_TOLERANCE = 0.2
"""How far an amount may be from one that is given as "about" or "over" it, as a share of that."""
_CONVERSION_TOLERANCE = 0.02
"""The same for an amount that was converted to another unit and rounded."""


class Quantity(NamedTuple):
    span: Span
    """Its characters, including its currency and its unit."""
    kind: Literal["amount", "date", "time"]
    readings: tuple[tuple[float | None, ...], ...]
    """What it may mean: (value,), (year, month, day) with None for what is left out, or (hour, minute)."""
    unit: str | None = None
    """As written, or a currency's symbol. None if the next word is not a unit."""
    is_spelt: bool = False
    is_approximate: bool = False


class QuantityComparison(NamedTuple):
    claim: str
    """The claim, with each quantity that the evidence has in another form written as the evidence writes it."""
    missing: list[Quantity]
    """The claim's quantities that the evidence does not have."""
    conflicting: list[Quantity]
    """Those of them that it has with another sign or another unit."""


def compare_quantities(claim: str, evidence: str) -> QuantityComparison:
    """Finds each quantity of a claim in its evidence.

    NLI models cannot convert units or date formats, so they are shown the claim in the evidence's own notation.

    >>> compare_quantities("It lasts 2 hours, from March 7, 2019.", "From 2019-03-07 it lasts 120 minutes.").claim
    'It lasts 120 minutes, from 2019-03-07.'
    >>> len(compare_quantities("Take 50 mcg at 20 °C.", "Take 50 mg at -20 °C.").conflicting)
    2
    """
    in_evidence, missing, conflicting = quantities(evidence), [], []
    numbers = {number for quantity in in_evidence for number in _numbers_in(quantity)}
    for quantity in reversed(quantities(claim)):
        if quantity.is_spelt and not quantity.unit:  # As in "one of", and in counts that the evidence leaves implicit.
            continue
        if equal := [other for other in in_evidence if _are_equal(quantity, other)]:
            written = evidence[slice(*notation.span)] if (notation := _notation(quantity, equal)) else ""
            is_24_hour_time = quantity.kind == "time" and "m" not in written.lower()  # models read "9 pm" better
            if written and not is_24_hour_time:
                claim = claim[: quantity.span[0]] + written + claim[quantity.span[1] :]
        elif not _is_implied(quantity, in_evidence, numbers):
            missing.append(quantity)
            if any(_have_same_digits(quantity, other) for other in in_evidence):
                conflicting.append(quantity)
    return QuantityComparison(claim, missing, conflicting)


@lru_cache(maxsize=256)
def quantities(text: str) -> tuple[Quantity, ...]:
    """Finds the quantities in a text, in order.

    >>> [(quantity.readings, quantity.unit) for quantity in quantities("$4.2m, or -3.5%, by 5 pm")]
    [(((4200000.0,),), '$'), (((-3.5,),), '%'), (((17, 0),), None)]
    """
    with_plain_spaces = re.sub(r"[^\S\n]", " ", text)  # A number and its unit often have a no-break space between them.
    return tuple(quantity for match in _MENTION.finditer(with_plain_spaces) for quantity in _parsed(match))


def _parsed(match: re.Match[str]) -> Iterator[Quantity]:
    if match["iso"]:
        yield Quantity(match.span(), "date", (tuple(map(int, re.split("[-/]", match["iso"]))),))
    elif match["slashed"]:
        first, second, year = map(int, re.split("[/.]", match["slashed"]))
        yield Quantity(match.span(), "date", ((year, first, second), (year, second, first)))
    elif match["month"]:
        day = match["day"] or match["day_before"]
        if day or match["year"]:
            date = match["year"] and int(match["year"]), _MONTHS[match["month"][:3].lower()], day and int(day)
            yield Quantity(match.span(), "date", (date,))  # type: ignore[arg-type]
    elif match["hour"]:
        hour, minute, half = int(match["hour"]), int(match["minute"] or 0), (match["half"] or "").lower()
        if half:
            hours = [hour % 12 + (12 if half == "p" else 0)]
        else:
            hours = [hour, hour + 12] if 0 < hour < 12 else [hour % 24]
        yield Quantity(match.span(), "time", tuple((hour, minute) for hour in hours))
    else:
        yield _amount(match)


def _amount(match: re.Match[str]) -> Quantity:
    spelt = re.split("[- ]", (match["spelt"] or "").casefold())
    value = float(match["digits"].replace(",", "")) if match["digits"] else sum(_SPELT.get(word, 1) for word in spelt)
    for word in re.findall(r"\w+", (match["scale"] or "").casefold()):
        value *= (_SCALES | _SHORT_SCALES).get(word, 1)
    currency = _SYMBOLS.get((match["currency"] or "").strip().lower())
    unit = currency or _unit((match["unit"] or "").lstrip(" -"))
    span = match.start(), match.end("unit") if unit and not currency else match.end()
    is_hedged = bool(_HEDGE.search(match.string, max(match.start() - 15, 0), match.start()))
    value = float(f"{-value if match['sign'] else value:.15g}")
    return Quantity(span, "amount", ((value,),), unit, bool(match["spelt"]), is_hedged)


@lru_cache(maxsize=1 << 12)
def _unit(word: str) -> str | None:
    if symbol := _SYMBOLS.get(word.lower().replace("per cent", "percent")):
        return symbol
    if scale := re.fullmatch(r"(?:° ?|degrees? )([cf])\w*", word, re.I):
        return f"deg{scale[1].upper()}"
    may_be_unit = word and word.lower() not in {*FUNCTION_WORDS, "as", "degree", "degrees", "x"}
    return word if may_be_unit and _registry().parse_unit_name(word) else None


@cache
def _registry() -> Any:
    from pint import UnitRegistry

    return UnitRegistry()


@lru_cache(maxsize=1 << 12)
def _converted(value: float, unit: str | None, to: str | None) -> float | None:
    """Converts a value, or returns None if the units are of different kinds. A value with no unit matches any."""
    from pint import PintError

    if not unit or not to or unit == to or {unit.rstrip("s"), to.rstrip("s")} == {"£", "pound"}:
        return value
    if unit in _SYMBOLS or to in _SYMBOLS:
        return None
    try:
        return float(_registry().Quantity(value, unit).to(to).magnitude)
    except (PintError, ValueError, OverflowError):
        return None


def _value_as(quantity: Quantity, other: Quantity) -> float | None:
    """Returns the value of `other` in the unit of `quantity`."""
    are_amounts = quantity.kind == other.kind == "amount"
    return _converted(other.readings[0][0], other.unit, quantity.unit) if are_amounts else None


def _are_equal(claimed: Quantity, other: Quantity) -> bool:
    """Tells whether two quantities are the same. A claimed date may omit parts that the other has."""
    if claimed.kind != "amount":
        pairs = ((first, second) for first in claimed.readings for second in other.readings)
        return claimed.kind == other.kind and any(all(a in (None, b) for a, b in zip(*p, strict=True)) for p in pairs)
    if (value := _value_as(claimed, other)) is None:
        return False
    tolerance = 1e-12 if value == other.readings[0][0] else _CONVERSION_TOLERANCE
    return math.isclose(value, claimed.readings[0][0] or 0, rel_tol=tolerance)


def _notation(claimed: Quantity, equal: Sequence[Quantity]) -> Quantity | None:
    """Returns the evidence's way of writing a quantity, if that says no more and no less."""

    def parts(quantity: Quantity) -> list[bool]:
        return [len(quantity.readings) == 1, bool(quantity.unit), *(part is None for part in quantity.readings[0])]

    alike = [other for other in equal if parts(other) == parts(claimed) and (other.unit or not other.is_spelt)]
    return min(alike, key=lambda other: other.unit != claimed.unit, default=None)


def _numbers_in(quantity: Quantity) -> set[float | None]:
    """Returns the years, days and hours in a quantity that a claim may state by themselves."""
    if quantity.kind == "time":
        return {number for hour, _ in quantity.readings for number in (hour, (hour or 0) % 12 or 12)}
    return {reading[part] for reading in quantity.readings for part in (0, -1)} if not quantity.unit else set()


def _is_implied(claimed: Quantity, in_evidence: Sequence[Quantity], numbers: set[float | None]) -> bool:
    """Tells whether the evidence has a quantity in parts, as with a year given elsewhere, or has nearly that amount."""
    first, *rest = claimed.readings[0]
    if claimed.kind == "date":
        yearless = (other for other in in_evidence if other.kind == "date" and other.readings[0][0] is None)
        return first in numbers and any(_are_equal(claimed._replace(readings=((None, *rest),)), o) for o in yearless)
    if claimed.kind == "time":  # As in "9 to 5".
        bare = {other.readings[0][0] for other in in_evidence if other.kind == "amount" and not other.unit}
        return rest == [0] and not bare.isdisjoint(_numbers_in(claimed))
    values = (_value_as(claimed, other) for other in in_evidence) if claimed.is_approximate else ()
    is_near = any(value and math.isclose(value, first or 0, rel_tol=_HEDGE_TOLERANCE) for value in values)
    return is_near or (not claimed.unit and first in numbers)


def _have_same_digits(claimed: Quantity, other: Quantity) -> bool:
    """Tells whether two amounts differ only in their sign, or in units of the same kind."""
    are_currencies = all(quantity.unit in _SYMBOLS and quantity.unit != "%" for quantity in (claimed, other))
    is_comparable = are_currencies or _value_as(claimed, other) is not None
    return is_comparable and abs(claimed.readings[0][0] or 0) == abs(other.readings[0][0] or 0)
