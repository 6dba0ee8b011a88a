"""Rules in plain words."""

from nli_jax.logic.rules import Atom, Rule

_VERBS = {
    "entailment": ("entails", "does not entail"),
    "not_entailment": ("does not entail", "entails"),
    "neutral": ("is neutral to", "is not neutral to"),
    "contradiction": ("contradicts", "does not contradict"),
    "first": ("shown first beats", "shown first does not beat"),
    "second": ("shown first loses to", "shown first does not lose to"),
    "tie": ("shown first ties with", "shown first does not tie with"),
}


def in_words(rule: Rule) -> str:
    """States a rule as an English sentence.

    >>> from nli_jax.logic.library import load_rules
    >>> in_words(load_rules("R3").rules[0])
    'If X entails Y, then Y does not contradict X.'
    >>> in_words(load_rules("quoting").rules[0])
    'Always, P entails sentence(P). Here sentence(P) is one sentence of P.'
    """
    body, head = (" and ".join(map(_atom, side)) for side in (rule.body, rule.head))
    if not body:
        claim = f"Always, {head}."
    else:
        claim = f"{body} if and only if {head}." if rule.both_ways else f"If {body}, then {head}."
    meanings = "; ".join(f"{call} is {call.transform.meaning.format(*call.arguments)}" for call in rule.calls)
    return f"{claim} Here {meanings}." if meanings else claim


def relation(premise: str, label: str, hypothesis: str, negated: bool = False) -> str:
    """Says in words that an ordered pair has a label, or does not."""
    if label not in _VERBS:
        return f"({premise}, {hypothesis}) is {'not ' if negated else ''}labelled {label}"
    return f"{premise} {_VERBS[label][negated]} {hypothesis}"


def _atom(atom: Atom) -> str:
    return relation(str(atom.premise), atom.label, str(atom.hypothesis), atom.negated)
