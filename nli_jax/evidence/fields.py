"""Rewrites a JSON record as short statements, one for each value, which say what the value belongs to."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from nli_jax.text.segmenting import sentence_spans
from nli_jax.text.sentence import Span

_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?|[][{}]|[^\s,\][{}]+')
_WORD_BOUNDARY_IN_KEY = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|_")
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\.")
_LITERAL_WORDS = {"true": "yes", "false": "no", "null": "unknown"}
_MOST_VALUE_WORDS = 12
"""A value with more words than this is read as sentences."""
_MOST_LABEL_VALUES = 2
_MOST_PATH_PARTS = 5


class Field(NamedTuple):
    """One value of a JSON record or one cell of a table, as a statement that a model can read."""

    text: str
    name: str | None = None
    """The field's key, in words. It is None for a sentence of a long value, and empty for a table's cell."""
    value: str | None = None
    record: str = ""
    """The name of its row or record, where there are several."""
    table: int = -1
    """Where its table starts. The records of all JSON chunks count as one table."""


class _Value(NamedTuple):
    span: Span
    key: str
    text: str
    owners: tuple["_Container", ...]


class _Container:
    """An object or an array."""

    def __init__(self, key: str, is_array: bool, is_one_of_several: bool) -> None:
        self.key, self.is_array, self.is_one_of_several = key, is_array, is_one_of_several
        self.values: list[_Value] = []
        self.label: Sequence[_Value] = ()
        """The values that tell this record from the others."""

    def close(self) -> None:
        if self.is_one_of_several and not self.is_array:
            texts = [v for v in self.values if v.text[:1].isalpha() and v.text.lower() not in _LITERAL_WORDS.values()]
            names = [value for value in texts if re.search(r"(?:name|title)\Z", value.key, re.I)]
            self.label = (names or texts)[:_MOST_LABEL_VALUES] or self.values[:1]


def fields(text: str, start: int, end: int, is_one_of_several: bool = False) -> dict[Span, Field]:
    """Reads the JSON object or array in `text[start:end]`.

    Args:
        text: the contexts.
        start: where the chunk starts.
        end: where it ends.
        is_one_of_several: whether there are other chunks, so that each field must say which record it is of.

    Returns:
        The fields, by where each is written. There are none if the chunk is not JSON.

    >>> record = '{"cafe": {"OutdoorSeating": false}, "menu": [{"dish": "Soup", "price": 4.5}]}'
    >>> [field.text for field in fields(record, 0, len(record)).values()]
    ['Cafe Outdoor Seating: no.', 'Menu dish: Soup.', 'Menu Soup price: 4.5.']
    """
    if not _is_record(text[start:end]):
        return {}
    by_span: dict[Span, Field | _Value] = {}
    stack: list[_Container] = []
    key, opening = "", None
    for token in _TOKEN.finditer(text, start, end):
        if token[2]:
            key, opening = _WORD_BOUNDARY_IN_KEY.sub(" ", unescaped(token[1][1:-1])), token.start()
            continue
        if token[0] in "[{":
            stack.append(_Container(key, token[0] == "[", stack[-1].is_array if stack else is_one_of_several))
        elif token[0] in "]}":
            stack.pop().close()
        elif len(token[0].split(maxsplit=_MOST_VALUE_WORDS)) > _MOST_VALUE_WORDS:
            inside = _ESCAPE.sub(lambda escape: " \n" if escape[0] == r"\n" else escape[0], token[0][1:-1])
            for first, last in sentence_spans(inside):
                span = token.start() + 1 + first, token.start() + 1 + last
                by_span[span] = Field(" ".join(unescaped(text[slice(*span)]).split()))
        else:
            value_text = (
                " ".join(unescaped(token[1][1:-1]).split()) if token[1] else _LITERAL_WORDS.get(token[0], token[0])
            )
            span = token.start() if opening is None else opening, token.end()
            by_span[span] = value = _Value(span, key, value_text, tuple(stack[-_MOST_PATH_PARTS:]))
            stack[-1].values.append(value)
        key, opening = "", None
    return {span: _field(value) if isinstance(value, _Value) else value for span, value in by_span.items()}


def unescaped(text: str) -> str:
    return _ESCAPE.sub(_character, text)


def _field(value: _Value) -> Field:
    parts = []
    for owner in value.owners:
        label = [other for other in owner.label if other is not value]
        parts += [
            owner.key,
            *(other.text if other.text[:1].isalpha() else f"{other.key} {other.text}" for other in label),
        ]
    name = " ".join(filter(None, (*parts, value.key)))
    statement = f"{name[0].upper()}{name[1:]}: {value.text}" if name else value.text
    record = next((owner.label[0].text for owner in value.owners if owner.label), "")
    return Field(statement.removesuffix(".") + ".", value.key or value.owners[-1].key, value.text, record)


def _character(escape: re.Match[str]) -> str:
    with suppress(ValueError):  # a long value may have been cut inside an escape
        return str(json.loads(f'"{escape[0]}"'))
    return escape[0]


def _is_record(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return text.lstrip()[:1] in ("{", "[") and bool(json.loads(text))
    return False
