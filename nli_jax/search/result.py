"""The result of an attack."""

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
"""The version of attack.json. Version 1 states no version, and has no settings."""
_CAUSES_SHOWN = 8


def describe_cause(count: int, cause: str) -> str:
    """Says in a sentence how many adversarial examples have this cause.

    >>> describe_cause(12, 'add "not"'), describe_cause(1, "change a date")
    ('12 examples add "not"', '1 example: change a date')
    """
    return f"{count:,} examples {cause}" if count != 1 else f"1 example: {cause}"


@dataclass(frozen=True)
class Attack(Recorded):
    """The adversarial examples that `attack` found, with the counts of seeds and queries.

    Attributes:
        finds: the adversarial examples, best first.
        already_broken: the violations of the seeds that broke a rule without any edit. Those seeds are not attacked.
        seeds_untried: how many seeds were not reached.
        seeds_already_broken: how many seeds broke a rule without any edit.
        seeds_attacked: how many seeds broke no rule, and were searched.
        seeds_broken: how many of those gave an adversarial example.
        queries: how many distinct pairs the model scored.
        budget: the most queries that were allowed.
        interrupted: whether the search was stopped early.
    """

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
    """The precision of the model's matrix products during the search, or None for a model that runs elsewhere."""
    unanswered: int = 0
    """How many of the queries got no prediction. No rule was judged on those pairs."""
    evidence: str | None = None
    """How long premises were read, as in an audit. A pair then counts as one query, however many parts it is read
    in."""
    min_confidence: float = 0.0
    """The lowest confidence at which a violation counted as an adversarial example."""

    @property
    def rules(self) -> tuple[str, ...]:
        """The names of the rules that were attacked."""
        return tuple(rule.name for rule in self.rule_set)

    @property
    def causes(self) -> dict[str, tuple[Violation, ...]]:
        """The adversarial examples grouped by their cause, with the most frequent cause first."""
        counts = Counter(find.cause for find in self.finds).most_common()
        return {cause: tuple(find for find in self.finds if find.cause == cause) for cause, _ in counts}

    @property
    def success_rate(self) -> float | None:
        """The share of the attacked seeds that gave an adversarial example."""
        return self.seeds_broken / self.seeds_attacked if self.seeds_attacked else None

    def to_dict(self) -> dict[str, Any]:
        """Returns the summary that `nli-jax attack --json` prints."""
        searched = Counter(example.rule for example in self.finds)
        unedited = Counter(violation.rule for violation in self.already_broken)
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
            "rules": {name: {"finds": searched[name], "already_broken": unedited[name]} for name in self.rules},
            "edits": dict(kinds.most_common()),
            "causes": {cause: len(finds) for cause, finds in self.causes.items()},
            "min_confidence": self.min_confidence,
            **self.record(FORMAT_VERSION),
        }

    def _outcome(self) -> list[str]:
        rate = "" if self.success_rate is None else f" ({self.success_rate:.1%})"
        sentences = [
            f"The search broke {self.seeds_broken:,} of {self.seeds_attacked:,} seeds that broke no rule{rate}, "
            f"with {self.queries:,} of {self.budget:,} queries.",
            f"{self.seeds_already_broken:,} other seeds already broke a rule; {self.seeds_untried:,} were not tried.",
        ]
        if self.unanswered:
            sentences.append(f"{self.unanswered:,} of the pairs put to the model got no answer.")
        if self.min_confidence:
            sentences.append(f"Only violations of confidence {self.min_confidence:g} or more count.")
        return sentences

    def __str__(self) -> str:
        summary = self.to_dict()
        lines = [
            *self._outcome(),
            "Adversarial examples by rule: "
            + ", ".join(f"{name} {row['finds']:,}" for name, row in summary["rules"].items()),
            "Adversarial examples by edit: "
            + (", ".join(f"{kind} {count:,}" for kind, count in summary["edits"].items()) or "none"),
            *(f"  {describe_cause(count, cause)}" for cause, count in list(summary["causes"].items())[:_CAUSES_SHOWN]),
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rules = self.to_dict()["rules"]
        rows = [[name, f"{row['finds']:,}", f"{row['already_broken']:,}"] for name, row in rules.items()]
        return html_table(
            [["rule", "adversarial examples", "already broken"], *rows], caption=" ".join(self._outcome())
        )


class InterruptedAttack(KeyboardInterrupt):
    """The exception that Ctrl-C raises during a search. Its `result` holds the adversarial examples so far."""

    def __init__(self, result: Attack) -> None:
        super().__init__()
        self.result = result
