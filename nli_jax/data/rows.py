"""A row of a user's table, whatever its format, under normalised column names."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from nli_jax.data.files import FileName
from nli_jax.errors import InputError

MAX_CHARACTERS = 131_072
"""In a sentence. It is the csv module's limit on a cell, so that every format takes the same sentences."""


@dataclass(frozen=True)
class Unreadable:
    """A cell that is not empty, and has no value to give. It is an error only if it is asked for."""

    reason: str


@dataclass(frozen=True)
class Row:
    path: FileName
    line: int
    cells: dict[str, Any]

    def error(self, message: str) -> InputError:
        return InputError.at(self.path, self.line, message)

    def column(self, names: Sequence[str]) -> str | None:
        """The first of `names` that this row has."""
        return next((name for name in names if name in self.cells), None)

    def text(self, names: Sequence[str], advice: str = "") -> str:
        """The sentence in the first of the columns `names` that this row has."""
        name = self.column(names)
        if name is None:
            raise self.error(f"no {names[0]} among the fields {', '.join(self.cells)[:200]}{advice}")
        return self.sentence(self.cells[name], names[0])

    def sentence(self, value: object, role: str) -> str:
        if self.readable(value, role) is not None and not isinstance(value, str):
            raise self.error(f"the {role} must be text, not {json.dumps(value, default=repr)[:40]}")
        if not isinstance(value, str) or not value.strip():
            raise self.error(f"the {role} is empty")
        if len(value) > MAX_CHARACTERS:
            raise self.error(f"the {role} has {len(value):,} characters; the limit is {MAX_CHARACTERS:,}")
        return value.strip()

    def readable(self, value: object, role: str) -> object:
        if isinstance(value, Unreadable):
            raise self.error(f"the {role} is {value.reason}")
        return value


@lru_cache(maxsize=1024)
def normalise(name: str) -> str:
    """A name without its letter case, spaces and marks: `Gold Label` and `gold_label` are the same column."""
    return re.sub(r"[\W_]", "", name.lower())
