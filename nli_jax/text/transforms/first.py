"""Plain versions of the transformations."""

import random
import re
from collections.abc import Iterator

from nli_jax.text.segmenting import sentence_spans

_POOL = ("Neon is a noble gas.", "Basalt forms from lava.", "Yeast is a fungus.", "Saturn has rings.")


def pad(text: str, others: tuple[str, ...], before: int, after: int) -> Iterator[str]:
    pool = random.Random(text).sample(_POOL, len(_POOL))
    for shift in range(len(pool)):
        drawn = [pool[(shift + at) % len(pool)] for at in range(before + after)]
        if not any(each.split()[0] in other for each in drawn for other in (text, *others)):
            yield " ".join((*drawn[:before], text, *drawn[before:]))


def sentence(text: str) -> Iterator[str]:
    yield from dict.fromkeys(text[start:end] for start, end in sentence_spans(text))


def join(first: str, second: str) -> Iterator[str]:
    yield f"{first} {second}"


def negate(text: str) -> Iterator[str]:
    if found := re.match(r"The \w+ (is|are|was|were)(?= (?!not))", text):
        yield f"{found[0]} not{text[found.end() :]}"


def recase(text: str) -> Iterator[str]:
    if text.startswith(("A ", "The ")):
        yield text[0].lower() + text[1:]


def repunctuate(text: str) -> Iterator[str]:
    if text.endswith("."):
        yield text[:-1]


def contract(text: str) -> Iterator[str]:
    if " is not " in text:
        yield text.replace(" is not ", " isn't ")


def reorder(text: str) -> Iterator[str]:
    if len(found := list(sentence(text))) == 2:
        yield " ".join(reversed(found))
