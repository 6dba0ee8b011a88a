"""Pairs as a Python program holds them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from itertools import zip_longest
from os import PathLike
from typing import Any, TypeAlias

from nli_jax.data.files import FileName
from nli_jax.data.layout import Layout
from nli_jax.data.pair_files import pairs_in_find, pairs_of
from nli_jax.data.pairs import Pair
from nli_jax.data.rows import Row, normalise
from nli_jax.data.sources import read_source
from nli_jax.errors import InputError
from nli_jax.settings.shared import ReaderConfig

Pairs: TypeAlias = Iterable[Pair | Sequence[Any] | Mapping[str, Any]] | FileName
"""`Pair`s; tuples of a premise, a hypothesis and perhaps a label; dicts; a DataFrame; finds; or a file's name."""

_ROLES = ("premise", "hypothesis", "label")
SOURCE = "the pairs"


class _GivenRow(Row):
    def error(self, message: str) -> InputError:
        return _error(self.line, message)


def as_pairs(given: Pairs, settings: ReaderConfig | None = None) -> list[Pair]:
    """Dicts and DataFrames take the column names of files. They, and tuples, take the files' spellings of labels.

    Work whose `settings` say nothing of labels reads none, and so cannot fail on one.

    >>> as_pairs([("It rains.", "It is wet."), {"evidence": "It rains.", "claim": "It is dry.", "label": "REFUTES"}])[1]
    Pair(premise='It rains.', hypothesis='It is dry.', label='contradiction')
    """
    layout, limit = (Layout.of(settings), settings.limit) if settings else (Layout(), None)
    if isinstance(given, str | PathLike):
        return read_source(given, limit, layout)
    items = [each for item in list_of(given) for each in (pairs_in_find(item.sentences) if _is_find(item) else [item])]
    return with_rows_read(items, lambda rows: pairs_of(rows, layout, SOURCE))[:limit]


def with_rows_read(given: Any, read: Callable[[list[Row]], list[Any]]) -> list[Any]:
    """The whole `Pair`s as they are, and in place of the other items what `read` makes of them, which may be fewer."""
    items = list_of(given)
    rows = [_row(number, item) for number, item in enumerate(items) if not _is_whole(item)]
    for row, made in zip_longest(rows, read(rows)):
        items[row.line] = made
    return [item for item in items if item is not None]


def list_of(given: Any) -> list[Any]:
    if hasattr(given, "to_dicts"):  # polars
        return given.to_dicts()
    if hasattr(given, "to_pylist"):  # pyarrow
        return given.to_pylist()
    if hasattr(given, "itertuples"):  # pandas
        return given.to_dict("records")
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise InputError(f"expected a list of pairs, a DataFrame or a path, not a {type(given).__name__}")
    return list(given)


def _is_whole(item: object) -> bool:
    """Whether it is a `Pair` with text on both sides, which is then taken as it is."""
    return isinstance(item, Pair) and _is_text(item.premise) and _is_text(item.hypothesis)


def _is_find(item: object) -> bool:
    return is_dataclass(item) and hasattr(item, "rule") and hasattr(item, "sentences")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _row(number: int, item: Any) -> Row:
    if isinstance(item, Pair):
        item = item.texts
    elif _is_find(item):
        item = item.to_dict()
    elif hasattr(item, "_asdict") and Layout().has_pair([normalise(name) for name in item._fields]):
        item = item._asdict()
    elif hasattr(item, "source_nodes") or hasattr(item, "actual_output"):  # LlamaIndex's response, deepeval's test case
        item = vars(item)
    if not isinstance(item, Mapping):
        values = list(item) if isinstance(item, Iterable) and not isinstance(item, str | bytes | set) else []
        if len(values) not in (2, 3):
            raise _error(number, f"expected (premise, hypothesis), with or without a label, not {repr(item)[:60]}")
        item = dict(zip(_ROLES, values, strict=False))
    written: dict[str, str] = {}
    for name in map(str, item):
        if (first := written.setdefault(normalise(name), name)) != name and Layout().may_use(normalise(name)):
            raise _error(number, f"the column {first!r} appears more than once, again as {name!r}")
    return _GivenRow(SOURCE, number, {normalise(str(name)): _plain(value) for name, value in item.items()}, written)


def _plain(value: Any) -> Any:
    """Python's own types for NumPy's, and None for the ways in which a DataFrame marks a missing value."""
    value = value.tolist() if hasattr(value, "tolist") else value
    missing = (isinstance(value, float) and value != value) or type(value).__name__ in ("NAType", "NaTType")
    return None if missing else value


def _error(number: int, message: str) -> InputError:
    return InputError(f"row {number} of the pairs (counting from 0): {message}")
