"""What the columns and labels of a file of pairs mean."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from nli_jax.data.files import FileName
from nli_jax.data.pairs import Pair
from nli_jax.data.tables import Row, normalise, read_rows
from nli_jax.errors import InputError
from nli_jax.progress import counted
from nli_jax.text.labels import LABELS, NOT_ENTAILMENT, label_named, model_labels
from nli_jax.text.tree import check_brackets

log = logging.getLogger(__name__)

_COLUMNS = {
    "premise": ("premise", "sentence1", "sentencea", "text1", "texta", "context", "evidence", "text"),
    "hypothesis": ("hypothesis", "sentence2", "sentenceb", "text2", "textb", "claim", "textpair"),
    "label": ("goldlabel", "label", "labels", "entailmentjudgment", "entailmentlabel", "gold"),
}
_NO_LABEL = ("", "-", "-1", "-1.0", "hidden")
_NUMBERS = {spelling: number for number in range(len(LABELS)) for spelling in (f"{number}", f"{number}.0")}
_VERDICTS = {
    **dict.fromkeys(("yes", "true", "supports", "supported"), "entailment"),
    **dict.fromkeys(("unknown", "notenoughinfo", "nei"), "neutral"),
    **dict.fromkeys(("refutes", "refuted"), "contradiction"),
    **dict.fromkeys(("no", "false"), NOT_ENTAILMENT),
}


@dataclass(frozen=True)
class Layout:
    """What the user has said about a file. Whatever is left out is told from the file."""

    columns: Mapping[str, str] = field(default_factory=dict)
    label_order: Sequence[str] | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    sheet: str | None = None
    labelled: bool = True
    """False for work that uses no labels, which then cannot fail on one."""

    @cached_property
    def names(self) -> dict[str, Sequence[str]]:
        """The columns that may hold each role, the likeliest first."""
        if unknown := set(self.columns) - set(_COLUMNS):
            raise InputError(f"columns names {min(unknown)!r}; its keys are {', '.join(_COLUMNS)}")
        given = {role: normalise(name) for role, name in self.columns.items()}
        if len(set(given.values())) < len(given):
            raise InputError("the premise, hypothesis and label must be different columns")
        usual = {role: [name for name in names if name not in given.values()] for role, names in _COLUMNS.items()}
        return {role: [given[role]] if role in given else usual[role] for role in _COLUMNS}

    @property
    def header(self) -> str:
        premise, hypothesis = (self.columns.get(role, role) for role in ("premise", "hypothesis"))
        return f"{premise} and {hypothesis}; name other columns with --premise-column and --hypothesis-column"

    def has_pair(self, names: Collection[str]) -> bool:
        return all(any(name in names for name in self.names[role]) for role in ("premise", "hypothesis"))

    def texts(self, row: Row) -> tuple[str, str]:
        return self._text(row, "premise"), self._text(row, "hypothesis")

    def _text(self, row: Row, role: str) -> str:
        text, names = row.text(self.names[role], f"; name it with --{role}-column"), self.names[role][:2]
        if all(name in row.cells for name in names) and row.text(names[-1:]) != text:
            raise row.error(f"both {' and '.join(names)} could be the {role}; choose with --{role}-column")
        return text


def read_pair_file(path: FileName, limit: int | None, layout: Layout) -> list[Pair]:
    rows = islice(read_rows(path, layout.has_pair, layout.header, layout.sheet), limit)
    if not (pairs := pairs_of(counted(rows, "reading", " pairs"), layout, path)):
        raise InputError(f"{path}: the file has no pairs")
    return pairs


def pairs_of(rows: Iterable[Row], layout: Layout, source: FileName) -> list[Pair]:
    """A pair for each row. `source` names them all in warnings."""
    order = model_labels(layout.label_order or LABELS, "the label order")
    spellings = {"": None, **dict.fromkeys(_NO_LABEL), **{k: order[n] for k, n in _NUMBERS.items() if n < len(order)}}
    spellings |= (mapped := _mapped(layout.label_map))
    pairs: list[Pair] = []
    written = []
    for row in rows:
        written.append(_written_label(row, layout, first=not pairs) if layout.labelled else "")
        label = spellings[written[-1]] if written[-1] in spellings else _named_label(row, written[-1], order)
        pairs.append(Pair(*layout.texts(row), label, _parse(row, layout, 1), _parse(row, layout, 2)))
    if layout.label_order is None and (set(written) - set(mapped)) & set(_NUMBERS):
        meaning = ", ".join(f"{number} {label}" for number, label in enumerate(order))
        log.warning("%s: reading the labels as %s; --label-order changes that", source, meaning)
    if "unknown" in written:  # in the three-way RTE challenges, NO is a contradiction
        denied = {"no", "false"} - set(mapped)
        return [replace(p, label="contradiction") if w in denied else p for p, w in zip(pairs, written, strict=True)]
    return pairs


def _mapped(label_map: Mapping[str, str]) -> dict[str, str | None]:
    if wrong := [label for label in label_map.values() if not label_named(label) and label != "-"]:
        raise InputError(f"--label-map names {wrong[0]!r}; use {', '.join(LABELS)}, {NOT_ENTAILMENT}, or - for none")
    return {str(spelling).strip().lower(): label_named(label) for spelling, label in label_map.items()}


def _written_label(row: Row, layout: Layout, first: bool) -> str:
    if column := row.column(layout.names["label"]):
        return "" if row.cells[column] is None else str(row.cells[column]).strip().lower()
    if first and "label" in layout.columns:
        raise row.error(f"no {layout.columns['label']} among the fields {', '.join(row.cells)[:200]}")
    for name, value in row.cells.items() if first else ():
        if isinstance(value, str) and len(value) > 3 and label_named(value):
            log.warning("%s: reading no labels; if they are in the column %s, pass --label-column", row.path, name)
    return ""


def _named_label(row: Row, written: str, order: Sequence[str]) -> str:
    if not (label := label_named(written) or _VERDICTS.get(normalise(written))):
        raise row.error(
            f"unknown label {written[:40]!r}; use {', '.join(order)}, 0 to {len(order) - 1}, or - for none, "
            "or say what it means with --label-map"
        )
    return label


def _parse(row: Row, layout: Layout, side: int) -> str | None:
    role = ("premise", "hypothesis")[side - 1]
    column = row.column(layout.names[role])
    brackets = row.cells.get(f"{column}parse")
    if role not in layout.columns:
        brackets = brackets or row.cells.get(f"sentence{side}parse") or row.cells.get(f"{role}parse")
    if not brackets:
        return None
    try:
        check_brackets(brackets)
    except InputError as error:
        raise row.error(f"the parse of the {role} {error}") from None
    return str(brackets)
