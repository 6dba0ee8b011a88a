"""The record of one violation of a rule, whether an audit met it in the data or a search made it."""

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
    """One edit: the characters `start:end` of the seed's sentence at index `sentence` went from `old` to `new`."""

    sentence: int
    kind: str
    start: int
    end: int
    old: str
    new: str


@dataclass(frozen=True)
class Violation:
    """Sentences, one for each of a rule's variables, on which the model's labels violate that rule.

    The fields from `edits` on are filled in by a search. `violation["loss"]` reads a field too, as in a row of
    violations.jsonl.
    """

    rule: str
    """The rule's name."""
    sentences: tuple[str, ...]
    """The sentence of each variable, in order of appearance in the rule."""
    loss: float
    """The rule's inconsistency loss on these sentences (Eq. 4)."""
    probabilities: tuple[dict[str, Any], ...]
    """A row of `score` for each pair that the rule uses."""
    transformed: dict[str, str] = field(default_factory=dict)
    """The text of each of the rule's transformed terms, such as "pad(P)"."""
    confidence: float = 0.0
    """The probability of the least confident of the predictions that the violation rests on."""
    edits: tuple[Change, ...] = ()
    """The edits that made it from its seed."""
    seed_sentences: tuple[str, ...] = ()
    """The sentences before those edits."""
    seed_loss: float | None = None
    """The rule's loss before those edits."""
    perplexity: float | None = None
    """The perplexity of the edited sentence, or of the one whose perplexity rose most. It is None without an edit or a
    language model."""
    seed_perplexity: float | None = None
    """The perplexity of the same sentence before the edit."""
    seed: int = 0
    """The index of its seed. Seeds that broke no rule and seeds that did are each numbered from 0."""
    queries: int = 0
    """How many queries the attack had made when it found this."""
    variant: int = 0
    """Which output the transformations took, counting from 0. An audit takes the first."""
    cause: str = ""
    """A description of its edits that similar examples share, such as 'add "not"'."""
    minimal: bool = True
    """Whether undoing any one edit would remove the violation. It is False if that was not checked."""
    context: str | None = None
    """The context of the sentences, such as the question that they answer, if the data has one."""

    @property
    def rank(self) -> tuple[bool, int, float]:
        """A sort key: confident violations come first, then those with fewer edits, then the more confident."""
        return self.confidence < CONFIDENT, len(self.edits), -self.confidence

    @property
    def from_selection(self) -> bool:
        """Whether evidence selection caused it: the evidence for one pair was in another's premise, but not
        selected."""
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
        fields = {name: value for name, value in asdict(self).items() if name != "context" or value}
        return fields | ({"from_selection": True} if self.from_selection else {})


def _quoted(row: Mapping[str, Any], spans: list[list[int]]) -> list[str]:
    return [" ".join(row["premise"][start:end].split()) for start, end in spans]


def violation_from(row: Mapping[str, Any]) -> Violation:
    """Reads a violation from the result of `to_dict` in any release."""
    return _reader().validate_python(row)


@cache
def _reader() -> TypeAdapter[Violation]:
    return TypeAdapter(Violation)
