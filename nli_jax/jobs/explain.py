"""The job `explain`, which describes a rule set in words and checks its logic."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from nli_jax.base.progress import progress_bar
from nli_jax.errors import InputError
from nli_jax.logic.analysis import MAX_VARIABLES, follows_from, satisfiable, satisfying_constants
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.report.rules import in_words
from nli_jax.settings.base import job
from nli_jax.settings.shared import PluginConfig
from nli_jax.text.labels import LABELS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Explanation:
    """What a rule set means, whether a model can satisfy it, and which of its rules are redundant."""

    rules: dict[str, dict[str, Any]]
    """For each rule by name: its `text`, `meaning` and `variables`, and if known the rules that it `follows_from`."""
    satisfiable: bool | None
    """Whether any model can obey all the rules, or None if that depends on the transformations."""
    satisfying_constants: Sequence[str]
    """The labels that a model could predict for every pair without violating a rule."""
    pairs: int
    """How many ordered pairs a substitution set needs scored."""
    sentences: int
    """How many sentences a substitution set has."""
    unproved: list[str]
    """A sentence for each question that the analysis could not decide."""
    labels: Sequence[str] = LABELS
    """The labels of the rules' task."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [] if self.labels == LABELS else [f"labels {', '.join(self.labels)}"]
        for rule in self.rules.values():
            lines.append(f"{rule['text']}\n    {rule['meaning']}")
            if (premises := rule.get("follows_from")) is not None:
                lines.append(
                    f"    It follows from {', '.join(premises)}." if premises else "    No labelling can break it."
                )
        lines.append(
            f"\nA substitution set has {self.sentences} sentences and needs {self.pairs} ordered pairs scored."
        )
        if constants := " or always ".join(self.satisfying_constants):
            lines.append(f"The rules can be satisfied, even by a model that always answers {constants}.")
        elif self.satisfiable is None:
            lines.append(
                "No model that always gives the same answer satisfies the rules, where their transformations apply."
            )
        elif self.labels != LABELS:
            lines.append(
                "The rules cannot hold for a text that is paired with itself, whatever label it gets. "
                "Audits and decoding apply each variable to a different text, unless a row repeats one."
            )
        else:
            lines.append(
                "The rules are unsatisfiable: whatever label a sentence has with itself, one of them is broken."
            )
        return "\n".join([*lines, "\n  - ".join(["\nNot proved:", *self.unproved])] if self.unproved else lines)


@job
def explain(rules: Rules = None, *, settings: PluginConfig) -> Explanation:
    """Describes a rule set, and checks whether it can be satisfied and which rules follow from others.

    Args:
        rules: built-in names, a rule file or the text of rules. By default they are R1 to R5.

    Returns:
        The explanation, which prints as text.

    >>> explain("R2,R3").rules["R3"]["follows_from"]
    ['R2']
    """
    rules = load_rules(rules, settings.transforms)
    constants, can_hold = satisfying_constants(rules), satisfiable(rules)
    try:
        implied = {} if can_hold is False else _implications(rules)
    except InputError as error:
        log.warning("%s", error)
        implied = {}
    explained = {
        rule.name: {"text": str(rule), "meaning": in_words(rule), "variables": rule.variables}
        | ({"follows_from": implied[rule.name]} if rule.name in implied else {})
        for rule in rules
    }
    labels = rules.label_set.names
    pairs, unproved = len(compile_rules(rules, labels).pairs), list(_unproved(rules, can_hold))
    return Explanation(explained, can_hold, constants, pairs, rules.arity, unproved, labels)


def _implications(rules: RuleSet) -> dict[str, list[str] | None]:
    """Maps each rule to the rules that imply it, or to None if it is independent. Undecided rules are left out."""
    implied: dict[str, list[str] | None] = {}
    with progress_bar("checking", len(rules), " rules") as bar:
        for rule in rules:
            if rule.is_plain or len(rule.terms) <= MAX_VARIABLES:
                premises = follows_from(rule, [other for other in rules.plain if other is not rule])
                if premises is not None or rules.plain == rules:
                    implied[rule.name] = None if premises is None else [premise.name for premise in premises]
            bar.update(1)
    return implied


def _unproved(rules: RuleSet, can_hold: bool | None) -> Iterator[str]:
    if not (names := ", ".join(rule.name for rule in rules if rule.calls)):
        return
    if can_hold is None:
        yield "Whether any model can satisfy the rules. That depends on the texts that the transformations give."
    yield f"Whether any rule follows with the help of {names}. A rule that is not said to follow from others still may."
    if large := ", ".join(rule.name for rule in rules if rule.calls and len(rule.terms) > MAX_VARIABLES):
        yield f"Whether {large} follows from any rule at all: at most {MAX_VARIABLES} terms are checked."
    yield f"Whether a correct model obeys {names}. A rule is only as true as its transformations."
