"""The built-in rule sets, and `load_rules`, which finds the rules that a user names."""

import os
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

from nli_jax.base.paths import expand_home
from nli_jax.data.files import read_lines
from nli_jax.errors import InputError
from nli_jax.logic.plugins import Transforms
from nli_jax.logic.rules import Rule, RuleSet
from nli_jax.logic.syntax import ARROWS, parse_rules
from nli_jax.logic.transforms import Resolver, resolver

_DEFAULT = """
R1: true -> ent(X, X)
R2: con(X, Y) -> con(Y, X)
R3: ent(X, Y) -> not con(Y, X)
R4: neu(X, Y) -> not con(Y, X)
R5: ent(X, Y) and ent(Y, Z) -> ent(X, Z)
"""
"""The rules of Table 1 of Minervini & Riedel 2018."""

_FURTHER = """
R6: ent(X, Y) and con(Y, Z) -> con(X, Z)
R7: neu(X, Y) and ent(Y, Z) -> not con(X, Z)
R8: neu(X, Y) and con(Y, Z) -> not ent(X, Z)
"""
"""The transitivity rules that Li, Gupta, Mehta & Srikumar 2019 add to R5."""

_CLAIMS = """
padding: ent(P, H) -> ent(pad(P), H)
no_gain: not ent(P, H) -> not ent(pad(P), H)
quoting: true -> ent(P, sentence(P))
negation: ent(P, H) -> not ent(P, negate(H))
joining: not ent(P, H) -> not ent(P, join(H, sentence(P)))
casing: ent(P, H) <-> ent(P, recase(H))
punctuation: ent(P, H) <-> ent(P, repunctuate(H))
contractions: ent(P, H) <-> ent(P, contract(H))
ordering: ent(P, H) <-> ent(reorder(P), H)
"""
"""Rules for checking claims against passages. They need only two classes, and never use P as a hypothesis."""

_ANSWERS = """
lead_in: ent(P, H) <-> ent(P, introduce(H))
citation: ent(P, H) <-> ent(P, cite(H))
markdown: ent(P, H) <-> ent(P, mark_up(H))
wrapping: ent(P, H) <-> ent(wrap(P), H)
chunk_order: ent(P, H) <-> ent(shuffle(P), H)
withholding: ent(P, H) -> not ent(withhold(P, H), H)
swapping: ent(P, H) -> not ent(P, swap(H, P))
"""
"""Rules of the same kind, for generated answers and retrieved chunks."""

# In the following sets, each label has its own rule for the reversed pair. An inconsistent pair then violates exactly
# one of them, and their rates show which way a model leans.
_FORCED_CHOICE = """
swap_first: first(X, Y) -> second(Y, X)
swap_second: second(X, Y) -> first(Y, X)
transitivity: first(X, Y) and first(Y, Z) -> first(X, Z)
"""
_PREFERENCE = """
labels first, second, tie
swap_first: first(X, Y) -> second(Y, X)
swap_second: second(X, Y) -> first(Y, X)
swap_tie: tie(X, Y) -> tie(Y, X)
transitivity: first(X, Y) and first(Y, Z) -> first(X, Z)
"""
_PARAPHRASE = """
labels paraphrase, different
reflexivity: true -> paraphrase(X, X)
swap_paraphrase: paraphrase(X, Y) -> paraphrase(Y, X)
swap_different: different(X, Y) -> different(Y, X)
transitivity: paraphrase(X, Y) and paraphrase(Y, Z) -> paraphrase(X, Z)
"""
_DIRECTIONAL = """
labels equivalent, forward, backward, other
reflexivity: true -> equivalent(X, X)
swap_equivalent: equivalent(X, Y) -> equivalent(Y, X)
swap_forward: forward(X, Y) -> backward(Y, X)
swap_backward: backward(X, Y) -> forward(Y, X)
swap_other: other(X, Y) -> other(Y, X)
transitivity: forward(X, Y) and forward(Y, Z) -> forward(X, Z)
"""

_SETS = {
    **{"default": _DEFAULT, "extended": _DEFAULT + _FURTHER, "claims": _CLAIMS, "answers": _ANSWERS},
    **{"preference": _PREFERENCE, "forced_choice": f"labels first, second{_FORCED_CHOICE}"},
    **{"paraphrase": _PARAPHRASE, "directional": _DIRECTIONAL},
}
_BUILT_IN = _SETS | {
    line.partition(":")[0].lower(): line for line in (_DEFAULT + _FURTHER + _CLAIMS + _ANSWERS).splitlines() if line
}
"""The rules by name. They stay text until they are loaded, so that a user's transformation can replace a built-in
one."""
DEFAULT_RULES = parse_rules(_DEFAULT)

Rules = RuleSet | str | PathLike[str] | Iterable[RuleSet | str | PathLike[str]] | None


def load_rules(rules: Rules = None, transforms: Transforms = None, bound: Iterable[str] = ()) -> RuleSet:
    """Loads rules by built-in name, from a file, or from their text.

    Args:
        rules: built-in names and rule files with commas between them, the text of rules, or a list of any of those.
            None gives R1 to R5.
        transforms: your own transformations, as a dict of functions by name or as a Python file.
        bound: the variables that take their text from a column of the data.

    Returns:
        The rule set. Printing it gives a rule file.

    >>> print(load_rules(["r2", "ent(A, B) -> not neu(B, A)"]))
    R2: con(X, Y) -> con(Y, X)
    line2: ent(A, B) -> not neu(B, A)
    """
    rule_set, names = _gather(DEFAULT_RULES if rules is None else rules, resolver(transforms)), set(bound)
    if unused := names.difference(*(rule.variables for rule in rule_set)):
        raise InputError(f"{min(unused)} is bound to a column, but no rule has that variable; see `rules`")
    if not names:
        return rule_set
    return RuleSet(tuple(replace(rule, bound=tuple(sorted(names.intersection(rule.variables)))) for rule in rule_set))


def _gather(rules: Rules, resolve: Resolver) -> RuleSet:
    if isinstance(rules, RuleSet):
        return rules
    items = [rules] if isinstance(rules, str) or not isinstance(rules, Iterable) else list(rules)
    if not items:
        raise InputError("the list of rules is empty")
    named: dict[str, Rule] = {}
    lines = 0
    for item in items:
        for rule in _rules_of_item(item, lines, resolve):
            if (first := next(iter(named.values()), rule)).label_set != rule.label_set:
                raise InputError(
                    f"rules for different labels cannot be combined: {first.name} is for {first.label_set}, and "
                    f"{rule.name} is for {rule.label_set}. Each file or text of rules declares its own labels"
                )
            if named.setdefault(rule.name.lower(), rule) != rule:
                raise InputError(f"two different rules are named {rule.name}")
        lines += str(item).count("\n") + 1
    return RuleSet(tuple(named.values()))


def _rules_of_item(item: object, lines_before: int, resolve: Resolver) -> Iterable[Rule]:
    """Reads one item of a list. The items count as lines of one text, for errors and for unnamed rules."""
    if isinstance(item, RuleSet):
        return item
    if not isinstance(item, str | PathLike):
        raise InputError(f"rules are given by name, as a file or as text, not as {item!r}")
    names = item.lower().replace(",", " ").split() if isinstance(item, str) else []
    if names and all(name in _BUILT_IN for name in names):
        return [rule for name in names for rule in parse_rules(_BUILT_IN[name], name, resolve)]
    if os.path.isfile(expand_home(item)):  # noqa: PTH113 (pathlib raises on a text too long to be a name)
        return parse_rules("".join(read_lines(item)), str(item), resolve)
    if isinstance(item, str) and any(arrow in item for arrow in ARROWS):
        return parse_rules("\n" * lines_before + item, resolve=resolve)
    if isinstance(item, str) and "," in item:
        parts = [part.strip() for part in item.split(",") if part.strip()]
        if parts:
            return [rule for part in parts for rule in _rules_of_item(part, lines_before, resolve)]
    known = f"{', '.join(_SETS)}, or one NLI rule such as R2 or padding"
    raise InputError(f"{str(item)!r} is neither a rule file nor built-in names ({known})")
