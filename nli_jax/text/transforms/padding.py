"""The transformation `pad`, which puts unrelated sentences around a text.

Those of `padding.txt` are true, name no person or animal that a pronoun could mean, and share no word of content.
"""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import islice

from nli_jax.text.transforms.passages import opens_with
from nli_jax.text.transforms.words import ended, shuffled, topics, word_set

_CAPTURED = word_set("it its this that such")
"""The words that could be read as referring to a padding sentence, whose subjects are all singular things."""


@cache
def pool() -> dict[str, frozenset[str]]:
    """Returns each padding sentence with its topics."""
    lines = files(__package__).joinpath("padding.txt").read_text(encoding="utf-8").splitlines()
    return {line: frozenset(topics(line)) for line in lines}


@cache
def _lines() -> tuple[str, ...]:
    return tuple(pool())


def pad(text: str, others: tuple[str, ...], before: int, after: int) -> Iterator[str]:
    """Yields the text with sentences around it that share no content word with it or with `others`. None is reused."""
    middle = ended(text) if after else text
    if not middle or not middle.strip() or (before and opens_with(text, _CAPTURED)):
        return
    if any(opens_with(other, _CAPTURED) for other in others if other != text):
        return
    about, lines = pool(), _lines()
    text_topics, claimed = topics(text), topics(" ".join(others))
    unrelated = (lines[index] for index in shuffled(len(lines), text) if text_topics.isdisjoint(about[lines[index]]))
    while len(drawn := list(islice(unrelated, before + after))) == before + after:
        if all(claimed.isdisjoint(about[line]) for line in drawn):
            yield " ".join((*drawn[:before], middle, *drawn[before:]))
