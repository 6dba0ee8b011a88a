"""Unrelated sentences around a text.

Those of `padding.txt` are true, name no person or animal that a pronoun could mean, and share no word of content.
"""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import islice

from nli_jax.text.transforms.passages import opens_with
from nli_jax.text.transforms.words import ended, shuffled, topics, word_set

_CAPTURED = word_set("it its this that such")
"""What could be read as pointing at a sentence of the pool, whose subjects are all singular things."""


@cache
def pool() -> dict[str, frozenset[str]]:
    """Each sentence, with its topics."""
    lines = files(__package__).joinpath("padding.txt").read_text(encoding="utf-8").splitlines()
    return {line: frozenset(topics(line)) for line in lines}


@cache
def _lines() -> tuple[str, ...]:
    return tuple(pool())


def pad(text: str, others: tuple[str, ...], before: int, after: int) -> Iterator[str]:
    """No output has a sentence that shares a word of content with `text` or `others`, or one of an earlier output."""
    middle = ended(text) if after else text
    if not middle or not middle.strip() or (before and opens_with(text, _CAPTURED)):
        return
    if any(opens_with(other, _CAPTURED) for other in others if other != text):
        return
    about, lines = pool(), _lines()
    own, claimed = topics(text), topics(" ".join(others))
    unrelated = (lines[at] for at in shuffled(len(lines), text) if own.isdisjoint(about[lines[at]]))
    while len(drawn := list(islice(unrelated, before + after))) == before + after:
        if all(claimed.isdisjoint(about[line]) for line in drawn):
            yield " ".join((*drawn[:before], middle, *drawn[before:]))
