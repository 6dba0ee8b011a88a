"""Pairs from rows: their sentences, their trees, and what their labels mean."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice
from typing import Any, TypeVar

from nli_jax.base.progress import counted
from nli_jax.data.files import FileName
from nli_jax.data.layout import Layout
from nli_jax.data.pairs import Pair
from nli_jax.data.rows import Row, normalise
from nli_jax.data.tables import read_rows
from nli_jax.errors import InputError
from nli_jax.text.labels import LABELS, NOT_ENTAILMENT, agree, label_named, model_labels
from nli_jax.text.tree import check_brackets

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_IN_FIND = 26
_NO_LABEL = ("", "-", "-1", "hidden")
_NUMBERS = {str(number): number for number in range(len(LABELS))}
_VERDICTS = {
    **dict.fromkeys(("yes", "true", "supports", "supported"), "entailment"),
    **dict.fromkeys(("unknown", "notenoughinfo", "nei"), "neutral"),
    **dict.fromkeys(("refutes", "refuted"), "contradiction"),
    **dict.fromkeys(("no", "false", "unsupported", "notsupported", "partiallysupported"), NOT_ENTAILMENT),
}
_TWO_NUMBERS = (
    "the only labels are 0 and 1, so there are probably two classes, which data sets number in opposite ways. "
    "Pass --label-order entailment,not_entailment if 0 is entailment, as in GLUE's RTE, or "
    "--label-order not_entailment,entailment if 1 is, as in WNLI (in Python, label_order= of read_pairs). "
    "If 1 is neutral, pass --label-order entailment,neutral,contradiction"
)


def read_pair_file(path: FileName, limit: int | None, layout: Layout) -> list[Pair]:
    rows = counted(read_rows(path, layout.has_pair, layout.header, layout), "reading", " pairs")
    if not (pairs := pairs_of(_with_finds_as_pairs(rows, layout), layout, path, limit)):
        raise InputError(f"{path}: the file has no pairs")
    return pairs


def pairs_in_find(sentences: Sequence[T]) -> list[tuple[T, T]]:
    """Each sentence with each later one. A single one goes with itself."""
    return list(combinations(sentences, 2)) or [(sentence, sentence) for sentence in sentences]


def _with_finds_as_pairs(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """A row that an attack wrote gives unlabelled pairs. Other rows may stand in the same file."""
    for row in rows:
        if layout.has_pair(row.cells) or not {"rule", "sentences"} <= row.cells.keys():
            yield row
            continue
        sentences = row.cells["sentences"]
        if not isinstance(sentences, list) or not 0 < len(sentences) <= _MOST_IN_FIND:
            raise row.error(f"a find's sentences must be a list of one to {_MOST_IN_FIND} texts")
        names = layout.names["premise"][0], layout.names["hypothesis"][0], layout.names["label"][0]
        for pair in pairs_in_find(sentences):
            yield replace(row, cells=dict(zip(names, (*pair, None), strict=True)))


def pairs_of(rows: Iterable[Row], layout: Layout, source: FileName, limit: int | None = None) -> list[Pair]:
    """A pair for each row, up to `limit`. `source` names them all in messages."""
    return with_labels(
        rows, layout, source, limit, lambda row, label: Pair(*layout.texts(row), label, *_parses(row, layout))
    )


def with_labels(
    rows: Iterable[Row], layout: Layout, source: FileName, limit: int | None, make: Callable[[Row, str | None], T]
) -> list[T]:
    """What `make` gives for each row and its label: a dataclass with a field `label`."""
    labels, rows = _Labels(layout), iter(rows)
    made: list[Any] = []
    written = []
    for row in islice(rows, limit):
        spelling = labels.written(row, first=not made) if layout.labelled else ""
        made.append(make(row, labels.meaning(row, spelling)))
        written.append(spelling)
    labels.check_numbers(written, rows, source)
    if "unknown" in written:  # in the three-way RTE challenges, NO is a contradiction
        denied = {"no", "false"} - set(labels.mapped)
        return [replace(p, label="contradiction") if w in denied else p for p, w in zip(made, written, strict=True)]
    return made


class _Labels:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._order = model_labels(layout.label_order or LABELS, "the label order")
        self.mapped = _mapped(layout.label_map)
        numbered = {spelling: self._order[n] for spelling, n in _NUMBERS.items() if n < len(self._order)}
        self._meanings = dict.fromkeys(_NO_LABEL) | numbered | self.mapped
        self._guessed = {} if layout.label_order else {k: n for k, n in _NUMBERS.items() if k not in self.mapped}
        """The numbers whose meaning the user has not given."""

    def written(self, row: Row, first: bool = False) -> str:
        """The row's label as it is spelt, in lower case."""
        columns = [name for name in self._layout.names["label"] if name in row.cells]
        if not columns:
            if first:
                self._point_out_labels(row)
            return ""
        row.readable(row.cells[columns[0]], "label")
        spelling = self._spelling(row, columns[0])
        for rival in columns[1:]:
            if self._disagree(row, spelling, other := self._spelling(row, rival)):
                raise row.error(
                    f"both {columns[0]} and {rival} could be the label, and they disagree "
                    f"({spelling!r} and {other!r}); choose with --label-column"
                )
        return spelling

    def meaning(self, row: Row, spelling: str) -> str | None:
        if not self._knows(spelling):
            raise row.error(
                f"unknown label {spelling[:40]!r}; use {', '.join(self._order)}, 0 to {len(self._order) - 1}, "
                "or - for none, or say what it means with --label-map"
            )
        return self._meanings[spelling]

    def check_numbers(self, written: list[str], unread: Iterable[Row], source: FileName) -> None:
        """Says how numbers were taken. The rows past a limit, too, can show that there are three classes."""
        numbers = {self._guessed[spelling] for spelling in set(written) if spelling in self._guessed}
        if numbers == {0, 1}:
            with suppress(InputError):  # a fault past the limit is not ours to report
                numbers |= {2} if any(self._guessed.get(self.written(row)) == 2 for row in unread) else set()
            if 2 not in numbers:
                raise InputError(f"{source}: {_TWO_NUMBERS}")
        if numbers:
            meaning = ", ".join(f"{number} {label}" for number, label in enumerate(self._order))
            log.warning("%s: reading the labels as %s; --label-order changes that", source, meaning)

    def _spelling(self, row: Row, column: str) -> str:
        spelling = "" if row.cells[column] is None else str(row.cells[column]).strip().lower()
        if spelling not in self._meanings:
            with suppress(ValueError):
                spelling = f"{float(spelling):.15g}"  # pandas writes 1 as 1.0, and NumPy as 1.000e+00
        if column == "supported":  # its name says what 0 and 1 mean
            return {0: "unsupported", 1: "supported"}.get(self._guessed.get(spelling, -1), spelling)
        return spelling

    def _knows(self, spelling: str) -> bool:
        if spelling not in self._meanings:
            word = normalise(spelling)
            if label := label_named(word) or _VERDICTS.get(word):
                self._meanings[spelling] = label
        return spelling in self._meanings

    def _disagree(self, row: Row, spelling: str, other: str) -> bool:
        """A column of something else is no rival. Nor are numbers beside names, which they may code in any order."""
        recoded = other in self._guessed and spelling not in (*self._guessed, *_NO_LABEL)
        if recoded or not self._knows(other) or not (rival := self._meanings[other]):
            return False
        label = self.meaning(row, spelling)
        return not label or not agree(label, rival)

    def _point_out_labels(self, row: Row) -> None:
        if "label" in self._layout.columns:
            raise row.error(f"no {self._layout.columns['label']} among the fields {', '.join(row.cells)[:200]}")
        for name, value in row.cells.items():
            if isinstance(value, str) and len(value) > 3 and label_named(value):
                log.warning("%s: reading no labels; if they are in the column %s, pass --label-column", row.path, name)


def _mapped(label_map: Mapping[str, str]) -> dict[str, str | None]:
    if wrong := [label for label in label_map.values() if not label_named(label) and label != "-"]:
        raise InputError(f"--label-map names {wrong[0]!r}; use {', '.join(LABELS)}, {NOT_ENTAILMENT}, or - for none")
    return {str(spelling).strip().lower(): label_named(label) for spelling, label in label_map.items()}


def _parses(row: Row, layout: Layout) -> tuple[str | None, str | None]:
    return _parse(row, layout, "premise", "sentence1"), _parse(row, layout, "hypothesis", "sentence2")


def _parse(row: Row, layout: Layout, role: str, in_snli: str) -> str | None:
    brackets = row.cells.get(f"{row.column(layout.names[role])}parse")
    if role not in layout.columns:
        brackets = brackets or row.cells.get(f"{in_snli}parse") or row.cells.get(f"{role}parse")
    if not row.readable(brackets, f"parse of the {role}"):
        return None
    try:
        check_brackets(brackets)
    except InputError as error:
        raise row.error(f"the parse of the {role} {error}") from None
    return str(brackets)
