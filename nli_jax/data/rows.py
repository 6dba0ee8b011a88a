"""One row of a user's table, in any format, under normalised column names."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from nli_jax.data.documents import document_text, listed_documents, message_text, split_at_pipes
from nli_jax.data.files import FileName
from nli_jax.errors import InputError
from nli_jax.text.contexts import in_same_context

MAX_CHARACTERS = 131_072
"""The most characters in a sentence. It is the csv module's limit on a cell, so that all formats agree."""
_GENERAL = ("context", "evidence", "text", "passage", "document", "doc", "phrase", "answer")
"""Column names that are vaguer than `premise` or `sentence`. Beside one of those, such a column is ignored."""


@dataclass(frozen=True)
class Unreadable:
    """A cell that is not empty, and has no value to give. It is an error only if it is asked for."""

    reason: str


@dataclass(frozen=True)
class TableRow:
    path: FileName
    line: int
    cells: dict[str, Any]
    written: Mapping[str, str]
    """The columns' names as the user wrote them, for messages."""

    def error(self, message: str) -> InputError:
        return InputError.at(self.path, self.line, message)

    def lacks(self, name: object, advice: str = "") -> InputError:
        """Makes the error for a missing column."""
        return self.error(f"no {name} among the fields {', '.join(self.written.values())[:200]}{advice}")

    def ambiguous(self, first: str, second: str, role: str, how: str = "") -> InputError:
        """Makes the error for two columns that could both have a role."""
        first, second = self.written[first], self.written[second]
        choices = f'`{role}_column="{first}"` or `{role}_column="{second}"`'
        return self.error(f"both {first} and {second} could be the {role}{how}; choose with {choices}")

    def column(self, names: Sequence[str], role: str) -> str | None:
        """Returns the one of `names` that has text in this row, or else the first that exists. It refuses two texts."""
        present = [name for name in names if name in self.cells]
        if len(present) > 1:
            alternatives = [name for name in present[1:] if present[0] != role or name not in _GENERAL]
            texts = [(name, text) for name in (present[0], *alternatives) if (text := as_one_text(self.cells[name]))]
            if others := [name for name, text in texts if text != texts[0][1]]:
                raise self.ambiguous(texts[0][0], others[0], role)
            present = [name for name, _ in texts] or present
        return present[0] if present else None

    def text(self, name: str) -> str:
        if name not in self.cells:
            raise self.lacks(name)
        return self.sentence(self.cells[name], self.written.get(name, name))

    def sentence(self, value: object, role: str) -> str:
        if self.readable(value, role) is not None and not isinstance(value, str):
            raise self.error(f"the {role} must be text, not {json.dumps(value, default=repr)[:40]}")
        if not isinstance(value, str) or not value.strip():
            raise self.error(f"the {role} is empty")
        if len(value) > MAX_CHARACTERS:
            raise self.error(f"the {role} has {len(value):,} characters; the limit is {MAX_CHARACTERS:,}")
        return in_same_context(value.strip(), value)

    def listed(self, name: str) -> Sequence[Any] | None:
        """Returns a cell that holds a list or the text of one. It is None if the cell is absent or empty."""
        if (value := self.readable(self.cells.get(name), name)) in (None, ""):
            return None
        with suppress(ValueError, SyntaxError, RecursionError, TypeError):
            value = ast.literal_eval(value.strip()) if isinstance(value, str) else value
        if not isinstance(value, list | tuple):
            raise self.error(f"{self.written[name]} must be a list, not {value!r:.40}")
        return value

    def message(self, name: str) -> object:
        """Returns the text of a cell that holds a chat model's message, and any other cell as it is."""
        text = self._parsed(name, message_text)
        return self.cells[name] if text is None else text

    def chunks(self, name: str) -> list[str]:
        """Returns the texts of a cell of retrieved texts, documents or records. A record becomes its JSON."""
        value = self.readable(self.cells[name], self.written.get(name, name))
        if isinstance(value, str):
            listed = self._parsed(name, listed_documents)
            is_from_deepeval = name in ("retrievalcontext", "context") and "actualoutput" in self.cells
            value = listed if listed is not None else split_at_pipes(value) if is_from_deepeval else value
        return [self._chunk(item) for item in (value if isinstance(value, list | tuple) else [value])]

    def _parsed(self, name: str, parse: Callable[[Any], Any]) -> Any:
        """Applies a parser to a cell, and reports its failure with the file, the line and the column."""
        try:
            return parse(self.cells[name])
        except ValueError as error:
            raise self.error(f"{self.written[name]} cannot be read: {error}") from None

    def _chunk(self, value: object) -> str:
        if (text := document_text(value)) is not None:
            return text
        if isinstance(value, Mapping):
            with suppress(TypeError, ValueError, RecursionError):
                return json.dumps(dict(value), ensure_ascii=False, default=str)
        if value is not None:
            raise self.error(f"a context is a text, a record or a document with page_content, not {value!r:.40}")
        return ""

    def readable(self, value: object, role: str) -> object:
        if isinstance(value, Unreadable):
            raise self.error(f"the {role} is {value.reason}")
        return value


def as_one_text(value: object) -> str | None:
    """Returns a text, or joins a list of its sentences. It returns None for anything else."""
    if isinstance(value, list | tuple) and all(isinstance(part, str) for part in value):
        return " ".join(filter(None, map(str.strip, value)))
    return in_same_context(value.strip(), value) if isinstance(value, str) else None


@lru_cache(maxsize=1024)
def normalise(name: str) -> str:
    """Removes letter case, spaces and punctuation, so that `Gold Label` and `gold_label` are the same column."""
    return re.sub(r"[\W_]", "", name.lower())
