"""`nli-jax rules`."""

import logging
from argparse import Namespace
from collections.abc import Iterator

from nli_jax.base.progress import progress_bar
from nli_jax.cli.named_rules import named_rules
from nli_jax.cli.output import print_json
from nli_jax.errors import InputError
from nli_jax.logic.analysis import MAX_VARIABLES, follows_from, satisfiable, satisfying_constants
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.report.rules import in_words
from nli_jax.text.labels import LABELS

log = logging.getLogger(__name__)


def main(arguments: Namespace) -> None:
    rules = named_rules(arguments)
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
    pairs, unproved = len(compile_rules(rules, LABELS).pairs), list(_unproved(rules, can_hold))
    if arguments.json:
        summary = {"satisfiable": can_hold, "satisfying_constants": constants, "pairs": pairs}
        print_json(summary | {"rules": explained, "unproved": unproved})
        return
    for name, rule in explained.items():
        print(f"{rule['text']}\n    {rule['meaning']}")
        if (premises := implied.get(name)) is not None:
            print(f"    It follows from {', '.join(premises)}." if premises else "    No labelling can break it.")
    print(f"\nA substitution set has {rules.arity} sentences and needs {pairs} ordered pairs scored.")
    if constants:
        print(f"The rules can be satisfied, even by a model that always answers {' or always '.join(constants)}.")
    elif can_hold is None:
        print("No model that always gives the same answer satisfies the rules, where their transformations apply.")
    else:
        print("The rules are unsatisfiable: whatever label a sentence has with itself, one of them is broken.")
    if unproved:
        print("\nNot proved:", *unproved, sep="\n  - ")


def _implications(rules: RuleSet) -> dict[str, list[str] | None]:
    """None for a rule that is independent of the others. One of which that is unknown is left out."""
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
