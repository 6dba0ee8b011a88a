"""`nli-jax rules`."""

import logging
from argparse import Namespace

from nli_jax.cli.output import print_json
from nli_jax.errors import InputError
from nli_jax.logic.analysis import follows_from, satisfying_constants
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.progress import progress_bar
from nli_jax.report.rules import in_words
from nli_jax.text.labels import LABELS

log = logging.getLogger(__name__)


def main(arguments: Namespace) -> None:
    rules = load_rules(arguments.rules)
    constants = satisfying_constants(rules)
    try:
        implied = _implications(rules) if constants else {}
    except InputError as error:
        log.warning("%s", error)
        implied = {}
    explained = {
        rule.name: {"text": str(rule), "meaning": in_words(rule), "variables": rule.variables}
        | ({"follows_from": implied[rule.name]} if implied else {})
        for rule in rules
    }
    pairs = len(compile_rules(rules, LABELS).pairs)
    if arguments.json:
        summary = {"satisfiable": bool(constants), "satisfying_constants": constants, "pairs": pairs}
        print_json(summary | {"rules": explained})
        return
    for name, rule in explained.items():
        print(f"{rule['text']}\n    {rule['meaning']}")
        if (premises := implied.get(name)) is not None:
            print(f"    It follows from {', '.join(premises)}." if premises else "    No labelling can break it.")
    print(f"\nA substitution set has {rules.arity} sentences and needs {pairs} ordered pairs scored.")
    if constants:
        print(f"The rules can be satisfied, even by a model that always answers {' or always '.join(constants)}.")
    else:
        print("The rules are unsatisfiable: whatever label a sentence has with itself, one of them is broken.")


def _implications(rules: RuleSet) -> dict[str, list[str] | None]:
    implied = {}
    with progress_bar("checking", len(rules), " rules") as bar:
        for rule in rules:
            premises = follows_from(rule, [other for other in rules if other is not rule])
            implied[rule.name] = None if premises is None else [premise.name for premise in premises]
            bar.update(1)
    return implied
