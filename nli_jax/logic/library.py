"""The built-in rules, and finding the rules that a user names."""

import os
from collections.abc import Iterable
from os import PathLike

from nli_jax.data.files import read_lines
from nli_jax.errors import InputError
from nli_jax.logic.rules import Rule, RuleSet
from nli_jax.logic.syntax import ARROWS, parse_rules

DEFAULT_RULES = parse_rules("""
R1: true -> ent(X, X)
R2: con(X, Y) -> con(Y, X)
R3: ent(X, Y) -> not con(Y, X)
R4: neu(X, Y) -> not con(Y, X)
R5: ent(X, Y) and ent(Y, Z) -> ent(X, Z)
""")
"""Table 1 of Minervini & Riedel 2018."""

FURTHER_RULES = parse_rules("""
R6: ent(X, Y) and con(Y, Z) -> con(X, Z)
R7: neu(X, Y) and ent(Y, Z) -> not con(X, Z)
R8: neu(X, Y) and con(Y, Z) -> not ent(X, Z)
""")
"""The transitivity rules that Li, Gupta, Mehta & Srikumar 2019 add to R5."""

_BUILT_IN = {rule.name: (rule,) for rule in (*DEFAULT_RULES, *FURTHER_RULES)} | {
    "DEFAULT": DEFAULT_RULES.rules,
    "EXTENDED": DEFAULT_RULES.rules + FURTHER_RULES.rules,
}

Rules = RuleSet | str | PathLike[str] | Iterable[RuleSet | str | PathLike[str]] | None


def load_rules(rules: Rules = None) -> RuleSet:
    """The rules that `rules` stands for: built-in names between commas, a rule file, rules' text, or a list of those.

    None stands for R1 to R5.

    >>> print(load_rules(["r2", "ent(A, B) -> not neu(B, A)"]))
    R2: con(X, Y) -> con(Y, X)
    line2: ent(A, B) -> not neu(B, A)
    """
    if rules is None:
        return DEFAULT_RULES
    if isinstance(rules, RuleSet):
        return rules
    items = [rules] if isinstance(rules, str) or not isinstance(rules, Iterable) else list(rules)
    if not items:
        raise InputError("the list of rules is empty")
    named: dict[str, Rule] = {}
    lines = 0
    for item in items:
        for rule in _named_by(item, lines):
            if named.setdefault(rule.name.lower(), rule) != rule:
                raise InputError(f"two different rules are named {rule.name}")
        lines += str(item).count("\n") + 1
    return RuleSet(tuple(named.values()))


def _named_by(item: object, lines_before: int) -> Iterable[Rule]:
    """The items of a list count as the lines of one text, for errors and for rules without names."""
    if isinstance(item, RuleSet):
        return item
    if not isinstance(item, str | PathLike):
        raise InputError(f"rules are given by name, as a file or as text, not as {item!r}")
    names = item.upper().replace(",", " ").split() if isinstance(item, str) else []
    if names and all(name in _BUILT_IN for name in names):
        return [rule for name in names for rule in _BUILT_IN[name]]
    if os.path.isfile(item):  # noqa: PTH113 (pathlib raises on a text too long to be a name)
        return parse_rules("".join(read_lines(item)), str(item))
    if isinstance(item, str) and any(arrow in item for arrow in ARROWS):
        return parse_rules("\n" * lines_before + item)
    raise InputError(f"{str(item)!r} is neither a rule file nor built-in names (R1 to R8, default, extended)")
