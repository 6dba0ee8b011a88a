"""A broken rule, whether an audit met it or a search made it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import compress
from typing import Any

from pydantic import TypeAdapter

from nli_jax.settings.search import CONFIDENT
from nli_jax.text.labels import LABELS, NOT_ENTAILMENT


@dataclass(frozen=True)
class Change:
    """In the seed's sentence number `sentence` (from 0), the characters `start:end` went from `old` to `new`."""

    sentence: int
    kind: str
    start: int
    end: int
    old: str
    new: str


@dataclass(frozen=True)
class Violation:
    """Sentences, one for each of a rule's variables, on which the model's labels break that rule.

    A field can be read by name too, as in a row of violations.jsonl. Those from `edits` on are a search's.
    """

    rule: str
    sentences: tuple[str, ...]
    loss: float
    probabilities: tuple[dict[str, Any], ...]
    """A `score` row for each pair that the rule names."""
    transformed: dict[str, str] = field(default_factory=dict)
    """The text of each of the rule's transformed terms, such as "pad(P)"."""
    confidence: float = 0.0
    """The probability of the least sure of the answers that it rests on."""
    edits: tuple[Change, ...] = ()
    seed_sentences: tuple[str, ...] = ()
    seed_loss: float | None = None
    perplexity: float | None = None
    """Of the edited sentence, or of several the one whose own rose most. None without an edit or a language model."""
    seed_perplexity: float | None = None
    """Of the same sentence before the edit."""
    seed: int = 0
    """Which of the attack's seeds it came from, counting those that broke no rule, or those that did, from 0."""
    queries: int = 0
    """How many the attack had made by then."""
    variant: int = 0
    """Which output the transformations took, from 0. An audit takes the first."""
    cause: str = ""
    """What its edits do, in words that finds of one sort share, such as 'add "not"'."""
    minimal: bool = True
    """Whether it needs each of its edits. False where that was not checked."""

    @property
    def rank(self) -> tuple[bool, int, float]:
        """A key that puts the confident first, then those of fewest edits, then the most confident."""
        return self.confidence < CONFIDENT, len(self.edits), -self.confidence

    @property
    def from_selection(self) -> bool:
        """Whether the evidence that supported one pair was there for a rejected one too, but was not selected."""
        rows = [row for row in self.probabilities if "evidence" in row and row.get("entailment") is not None]
        quotes = [_quoted(row, row["evidence"]) for row in rows]
        read = [_quoted(row, row.get("shown", row["evidence"])) for row in rows]
        entailed = [row["entailment"] >= max(row.get(label, 0) for label in (*LABELS, NOT_ENTAILMENT)) for row in rows]
        return any(
            all(quote in " ".join(row["premise"].split()) for quote in needed)
            and not all(quote in " ".join(shown) for quote in needed)
            for needed in compress(quotes, entailed)
            for row, shown, is_entailed in zip(rows, read, entailed, strict=True)
            if not is_entailed
        )

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | ({"from_selection": True} if self.from_selection else {})


def _quoted(row: Mapping[str, Any], spans: list[list[int]]) -> list[str]:
    return [" ".join(row["premise"][start:end].split()) for start, end in spans]


def violation_from(row: Mapping[str, Any]) -> Violation:
    """Of what `to_dict` gave in any release."""
    return _reader().validate_python(row)


@cache
def _reader() -> TypeAdapter[Violation]:
    return TypeAdapter(Violation)
