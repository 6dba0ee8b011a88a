"""A JSON record as short statements, one for each field."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from nli_jax.text.segmenting import sentence_spans
from nli_jax.text.sentence import Span

_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?|[][{}]|[^\s,\][{}]+')
_JOINT = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|_")
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\.")
_SAID = {"true": "yes", "false": "no", "null": "unknown"}
_PROSE = 12
"""Words. A longer value is read as sentences."""


class Field(NamedTuple):
    text: str
    name: str | None = None
    """Its own key, in words. None for a sentence of a long value."""
    value: str | None = None


def fields(text: str, start: int, end: int) -> dict[Span, Field]:
    """Those of the object or array in `text[start:end]`, by where each is written. Nothing, if it is not JSON.

    >>> record = '{"cafe": {"OutdoorSeating": false, "stars": 4.5}}'
    >>> {span: field.text for span, field in fields(record, 0, len(record)).items()}
    {(10, 33): 'Cafe Outdoor Seating: no.', (35, 47): 'Cafe stars: 4.5.'}
    """
    found: dict[Span, Field] = {}
    if not _is_record(text[start:end]):
        return found
    path, key, opening = [""], "", None
    for token in _TOKEN.finditer(text, start, end):
        if token[2]:
            key, opening = _JOINT.sub(" ", unescaped(token[1][1:-1])), token.start()
            continue
        if token[0] in "[{":
            path.append(key or path[-1])
        elif token[0] in "]}":
            path.pop()
        elif len(token[0].split(maxsplit=_PROSE)) > _PROSE:
            inside = _ESCAPE.sub(lambda found: " \n" if found[0] == r"\n" else found[0], token[0][1:-1])
            for first, last in sentence_spans(inside):
                span = token.start() + 1 + first, token.start() + 1 + last
                found[span] = Field(" ".join(unescaped(text[slice(*span)]).split()))
        else:
            value = " ".join(unescaped(token[1][1:-1]).split()) if token[1] else _SAID.get(token[0], token[0])
            name = " ".join(filter(None, (path[-1], key)))
            said = f"{name[0].upper()}{name[1:]}: {value}" if name else value
            span = token.start() if opening is None else opening, token.end()
            found[span] = Field(said.removesuffix(".") + ".", key or path[-1], value)
        key, opening = "", None
    return found


def unescaped(text: str) -> str:
    return _ESCAPE.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    with suppress(ValueError):  # a long value may have been cut inside an escape
        return str(json.loads(f'"{escape[0]}"'))
    return escape[0]


def _is_record(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return text.lstrip()[:1] in ("{", "[") and bool(json.loads(text))
    return False
