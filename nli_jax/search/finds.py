"""What an attack returns."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from nli_jax.base.figures import html_table
from nli_jax.base.statistics import clustered_wilson

CONFIDENT = 0.65
_CAUSES_SHOWN = 8


def rank(confidence: float, edits: int) -> tuple[bool, int, float]:
    """A key that puts the confident finds first, then those of fewest edits, then the most confident."""
    return confidence < CONFIDENT, edits, -confidence


def of_cause(count: int, cause: str) -> str:
    """
    >>> of_cause(12, 'add "not"'), of_cause(1, "change a date")
    ('12 finds add "not"', '1 find: change a date')
    """
    return f"{count:,} finds {cause}" if count != 1 else f"1 find: {cause}"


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
class Find:
    """Sentences, one for each of a rule's variables, on which the model's argmax labels break that rule."""

    rule: str
    sentences: tuple[str, ...]
    seed_sentences: tuple[str, ...]
    edits: tuple[Change, ...]
    loss: float
    seed_loss: float
    probabilities: tuple[dict[str, Any], ...]
    """A `score` row for each pair that the rule names."""
    perplexity: float | None
    """Of the edited sentence, or of several the one whose own rose most. None without an edit or a language model."""
    seed_perplexity: float | None
    """Of the same sentence before the edit."""
    seed: int
    """Which of the attack's seeds it came from, counting those that broke no rule, or those that did, from 0."""
    queries: int
    """How many the attack had made by then."""
    transformed: dict[str, str] = field(default_factory=dict)
    """The text of each of the rule's transformed terms, such as "pad(P)"."""
    variant: int = 0
    """Which output the transformations took, from 0. An audit takes the first."""
    confidence: float = 0.0
    """The probability of the least sure of the answers that the violation rests on."""
    cause: str = ""
    """What its edits do, in words that finds of one sort share, such as 'add "not"'."""
    minimal: bool = True
    """Whether it needs each of its edits. False where that was not checked."""

    @property
    def rank(self) -> tuple[bool, int, float]:
        return rank(self.confidence, len(self.edits))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Attack:
    """`finds` are the violations that the search made, best first. `already_broken` has those of unedited seeds."""

    rules: tuple[str, ...]
    finds: tuple[Find, ...]
    already_broken: tuple[Find, ...]
    seeds_untried: int
    seeds_already_broken: int
    seeds_attacked: int
    seeds_broken: int
    queries: int
    budget: int
    interrupted: bool = False
    precision: str | None = None
    """That of the model's matrix products during the search; None if it runs elsewhere."""
    unanswered: int = 0
    """How many of the distinct pairs put to the model got no answer. No rule was judged on them."""
    evidence: str | None = None
    """As for an audit. A query is then a pair put to the wrapper, however often that asks the model."""
    min_confidence: float = 0.0
    """A violation of less confidence was no find."""

    @property
    def causes(self) -> dict[str, tuple[Find, ...]]:
        """The finds by their cause, the commonest first."""
        counts = Counter(find.cause for find in self.finds).most_common()
        return {cause: tuple(find for find in self.finds if find.cause == cause) for cause, _ in counts}

    @property
    def success_rate(self) -> float | None:
        """The share that the search broke, of the seeds that broke no rule before it."""
        return self.seeds_broken / self.seeds_attacked if self.seeds_attacked else None

    def to_dict(self) -> dict[str, Any]:
        """The summary that `nli-jax attack --json` prints."""
        made, given = (Counter(find.rule for find in finds) for finds in (self.finds, self.already_broken))
        kinds = Counter(change.kind for find in self.finds for change in find.edits)
        kinds.update("variant" for find in self.finds if find.variant)
        broken = (np.arange(self.seeds_attacked) < self.seeds_broken).astype(float)
        return {
            "seeds_untried": self.seeds_untried,
            "seeds_already_broken": self.seeds_already_broken,
            "seeds_attacked": self.seeds_attacked,
            "seeds_broken": self.seeds_broken,
            "success_rate": self.success_rate,
            "ci95": clustered_wilson(broken, np.ones_like(broken)),
            "queries": self.queries,
            "unanswered": self.unanswered,
            "budget": self.budget,
            "interrupted": self.interrupted,
            "precision": self.precision,
            "evidence": self.evidence,
            "rules": {name: {"finds": made[name], "already_broken": given[name]} for name in self.rules},
            "edits": dict(kinds.most_common()),
            "causes": {cause: len(finds) for cause, finds in self.causes.items()},
            "min_confidence": self.min_confidence,
        }

    def _outcome(self) -> list[str]:
        rate = "" if self.success_rate is None else f" ({self.success_rate:.1%})"
        return [
            f"The search broke {self.seeds_broken:,} of {self.seeds_attacked:,} seeds that broke no rule{rate}, "
            f"with {self.queries:,} of {self.budget:,} queries.",
            f"{self.seeds_already_broken:,} other seeds already broke a rule; {self.seeds_untried:,} were not tried.",
            *[f"{self.unanswered:,} of the pairs put to the model got no answer."] * bool(self.unanswered),
            *[f"Only violations of confidence {self.min_confidence:g} or more count."] * bool(self.min_confidence),
        ]

    def __str__(self) -> str:
        summary = self.to_dict()
        lines = [
            *self._outcome(),
            "Finds by rule: " + ", ".join(f"{name} {row['finds']:,}" for name, row in summary["rules"].items()),
            "Finds by edit: " + (", ".join(f"{kind} {count:,}" for kind, count in summary["edits"].items()) or "none"),
            *(f"  {of_cause(count, cause)}" for cause, count in list(summary["causes"].items())[:_CAUSES_SHOWN]),
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rules = self.to_dict()["rules"]
        rows = [[name, f"{row['finds']:,}", f"{row['already_broken']:,}"] for name, row in rules.items()]
        return html_table([["rule", "finds", "already broken"], *rows], caption=" ".join(self._outcome()))


class InterruptedAttack(KeyboardInterrupt):
    """Ctrl-C during a search. `result` holds the finds so far."""

    def __init__(self, result: Attack) -> None:
        super().__init__()
        self.result = result
