"""What the user has said about a file, and the columns that this points to."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

from nli_jax.data.rows import Row, joined, normalise
from nli_jax.errors import InputError
from nli_jax.settings.shared import LabelReaderConfig, ReaderConfig
from nli_jax.text.labels import label_named
from nli_jax.text.segmenting import chunked

NAMING_NUMBERS = ("labeltext", "labelname")
"""Columns that spell out the numbers of another."""
_COLUMNS = {
    "premise": (
        *("premise", "sentence1", "sentencea", "text1", "texta", "context", "evidence", "text"),
        *("passage", "document", "doc"),
    ),
    "hypothesis": ("hypothesis", "sentence2", "sentenceb", "text2", "textb", "claim", "textpair"),
    "label": (
        *("goldlabel", "label", "labels", "entailmentjudgment", "entailmentlabel", "gold"),
        *("majoritylabel", "supported", *NAMING_NUMBERS),
    ),
}
_CONTEXTS = (
    *("contexts", "retrievedcontexts", "retrievalcontext", "sourcedocuments", "sourcenodes"),
    *("documents", "chunks", "context"),
)
_ANSWERS = ("answer", "response", "actualoutput", "output", "result")
"""In logs of generated answers, as ragas, deepeval, LangChain and LlamaIndex name them."""
SPANS = "unsupportedspans"
MOST_CONTEXT_CHARACTERS = 1_000_000
_OF_SETS_AND_TREES = re.compile(r"[xyz]|sentences|sentence\d+|.*(?<!binary)parse")


@dataclass(frozen=True)
class Layout:
    """What the user has said about a file. Whatever is left out is told from the file."""

    columns: Mapping[str, str | int] = field(default_factory=dict)
    label_order: Sequence[str] | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    sheet: str | None = None
    labelled: bool = True
    """False for work that uses no labels, which then cannot fail on one."""
    quoting: str = "auto"
    verbatim: bool = False
    """For work that answers row by row. Cells keep their spaces, and an empty or a broken line of JSON is a row."""

    @classmethod
    def of(cls, settings: ReaderConfig) -> Self:
        """Of what the settings have. Without those for labels, none are read.

        >>> Layout.of(LabelReaderConfig(label_map="agree=entailment, skip=-")).label_map
        {'agree': 'entailment', 'skip': '-'}
        """
        given = settings.given()
        columns = {role: given[name] for role in _COLUMNS if (name := f"{role}_column") in given}
        own = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        return cls(columns, labelled=isinstance(settings, LabelReaderConfig), **own)

    @cached_property
    def names(self) -> dict[str, Sequence[str]]:
        """The columns that may hold each role, the likeliest first."""
        given = {role: normalise(str(name)) for role, name in self.columns.items()}
        if len(set(given.values())) < len(given):
            raise InputError("the premise, hypothesis and label must be different columns")
        usual = {role: [name for name in names if name not in given.values()] for role, names in _COLUMNS.items()}
        return {role: [given[role]] if role in given else usual[role] for role in _COLUMNS}

    @property
    def context_names(self) -> Sequence[str]:
        return (*_CONTEXTS * ("premise" not in self.columns), *self.names["premise"])

    @property
    def answer_names(self) -> Sequence[str]:
        return (*self.names["hypothesis"], *_ANSWERS * ("hypothesis" not in self.columns))

    @cached_property
    def numbers(self) -> list[int]:
        """Those of the given columns, if both sentences' are numbers, as for a table without a header."""
        given = {role: int(name) for role, name in self.columns.items() if re.fullmatch("[0-9]{1,6}", str(name))}
        return list(given.values()) if {"premise", "hypothesis"} <= set(given) else []

    @cached_property
    def paths(self) -> list[list[str]]:
        """The steps to each given column that may be inside another."""
        return [[*map(normalise, str(name).split("."))] for name in self.columns.values() if "." in str(name)]

    @property
    def header(self) -> str:
        premise, hypothesis = (self.columns.get(role, role) for role in ("premise", "hypothesis"))
        return (
            f"{premise} and {hypothesis}; name other columns with `premise_column` and `hypothesis_column`, or "
            'if there is no header number them, as in `premise_column="1"` `hypothesis_column="2"` `label_column="3"`'
        )

    def may_use(self, name: str) -> bool:
        """Whether a file of pairs, sets or predictions may need this column. No other can make it fail."""
        roles = [role for role in _COLUMNS if self.labelled or role != "label"]
        has_role = any(name in self.names[role] for role in roles) or name in (*_CONTEXTS, *_ANSWERS, SPANS)
        return has_role or bool(_OF_SETS_AND_TREES.fullmatch(name) or label_named(name))

    def has_pair(self, names: Collection[str]) -> bool:
        has_roles = all(any(name in names for name in self.names[role]) for role in ("premise", "hypothesis"))
        return has_roles or self.is_log(names)

    def is_log(self, names: Collection[str]) -> bool:
        """Whether a row has contexts and an answer, and is no pair or member of a group."""
        if "hypothesis" in self.columns or any(name in names for name in (*self.names["hypothesis"], "group")):
            return False
        if "premise" in self.columns and self.names["premise"][0] not in _CONTEXTS:
            return False
        return "groupid" not in names and all(any(name in names for name in own) for own in (_CONTEXTS, _ANSWERS))

    def answer(self, row: Row) -> str:
        """As it was written, so that offsets are the user's."""
        if (column := row.column(self.answer_names, "hypothesis")) is None:
            raise row.lacks(self.columns.get("hypothesis", "answer"), "; name it with `hypothesis_column`")
        row.sentence(text := row.message(column), "answer")
        return str(text)

    def contexts(self, row: Row) -> list[str]:
        """From the column that is filled. Two columns of retrieved texts that differ are refused."""
        if not (columns := [name for name in self.context_names if name in row.cells]):
            raise row.lacks(self.columns.get("premise", "contexts"), "; name them with `premise_column`")
        filled = (name for name in columns if _nonempty(row.chunks(name)))
        if (column := next(filled, None)) is None:
            raise row.error("the contexts are empty")
        chunks = row.chunks(column)
        for other in (name for name in columns if name != column and name in _CONTEXTS):
            if _nonempty(row.chunks(other)) not in ([], _nonempty(chunks)):
                raise row.torn(column, other, "premise")
        if (size := sum(map(len, chunks))) > MOST_CONTEXT_CHARACTERS:
            raise row.error(f"the contexts have {size:,} characters; the limit is {MOST_CONTEXT_CHARACTERS:,}")
        return chunks

    def texts(self, row: Row) -> tuple[str, str]:
        """A premise may be a list of its sentences."""
        if self.is_log(row.cells):
            return chunked(self.contexts(row)), self.answer(row).strip()
        premise = row.cells[self.column(row, "premise")]
        premise = row.sentence(premise if (text := joined(premise)) is None else text, "premise")
        return premise, row.sentence(row.cells[self.column(row, "hypothesis")], "hypothesis")

    def column(self, row: Row, role: str) -> str:
        if (column := row.column(self.names[role], role)) is None:
            advice = f"; name it with `{role}_column`, and a field inside another as in example.{role}"
            raise row.lacks(self.columns.get(role, role), advice)
        return column


def _nonempty(chunks: Sequence[str]) -> list[str]:
    return [chunk.strip() for chunk in chunks if chunk.strip()]
