"""What an attack returns."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nli_jax.base.formatting import html_table
from nli_jax.base.record import Recorded
from nli_jax.base.statistics import clustered_wilson
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.violation import Violation

FORMAT_VERSION = 2
"""Of attack.json. Version 1 states no version, and has no settings."""
_CAUSES_SHOWN = 8


def of_cause(count: int, cause: str) -> str:
    """
    >>> of_cause(12, 'add "not"'), of_cause(1, "change a date")
    ('12 finds add "not"', '1 find: change a date')
    """
    return f"{count:,} finds {cause}" if count != 1 else f"1 find: {cause}"


@dataclass(frozen=True)
class Attack(Recorded):
    """`finds` are the violations that the search made, best first. `already_broken` has those of unedited seeds."""

    rule_set: RuleSet = field(repr=False)
    finds: tuple[Violation, ...]
    already_broken: tuple[Violation, ...]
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
    def rules(self) -> tuple[str, ...]:
        return tuple(rule.name for rule in self.rule_set)

    @property
    def causes(self) -> dict[str, tuple[Violation, ...]]:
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
            **self.record(FORMAT_VERSION),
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
