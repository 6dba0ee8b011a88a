"""What the user has said about a file, and the columns that this points to."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

from nli_jax.data.rows import Row, joined, normalise
from nli_jax.errors import InputError
from nli_jax.settings.shared import Reading, ReadingLabels
from nli_jax.text.labels import label_named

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

    @classmethod
    def of(cls, settings: Reading) -> Self:
        """Of what the settings have. Without those for labels, none are read.

        >>> Layout.of(ReadingLabels(label_map="agree=entailment, skip=-")).label_map
        {'agree': 'entailment', 'skip': '-'}
        """
        given = settings.given()
        columns = {role: given[name] for role in _COLUMNS if (name := f"{role}_column") in given}
        own = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        return cls(columns, labelled=isinstance(settings, ReadingLabels), **own)

    @cached_property
    def names(self) -> dict[str, Sequence[str]]:
        """The columns that may hold each role, the likeliest first."""
        given = {role: normalise(str(name)) for role, name in self.columns.items()}
        if len(set(given.values())) < len(given):
            raise InputError("the premise, hypothesis and label must be different columns")
        usual = {role: [name for name in names if name not in given.values()] for role, names in _COLUMNS.items()}
        return {role: [given[role]] if role in given else usual[role] for role in _COLUMNS}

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
        has_role = any(name in self.names[role] for role in roles)
        return has_role or bool(_OF_SETS_AND_TREES.fullmatch(name) or label_named(name))

    def has_pair(self, names: Collection[str]) -> bool:
        return all(any(name in names for name in self.names[role]) for role in ("premise", "hypothesis"))

    def texts(self, row: Row) -> tuple[str, str]:
        """A premise may be a list of its sentences."""
        premise = row.cells[self.column(row, "premise")]
        premise = row.sentence(premise if (text := joined(premise)) is None else text, "premise")
        return premise, row.sentence(row.cells[self.column(row, "hypothesis")], "hypothesis")

    def column(self, row: Row, role: str) -> str:
        if (column := row.column(self.names[role], role)) is None:
            advice = f"; name it with `{role}_column`, and a field inside another as in example.{role}"
            raise row.lacks(self.columns.get(role, role), advice)
        return column
