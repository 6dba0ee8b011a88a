"""The names of NLI labels."""

import re
from collections.abc import Iterable, Sequence

from nli_jax.errors import InputError

LABELS = ("entailment", "neutral", "contradiction")
"""The three labels, in the order in which the public data sets number them."""

NOT_ENTAILMENT = "not_entailment"
TWO_LABELS = ("entailment", NOT_ENTAILMENT)
"""The labels of two-class models and data, where the second stands for both neutral and contradiction."""

REVERSED = {"entailment": "neutral", "neutral": "neutral", "contradiction": "contradiction"}
"""The likeliest label of a pair's reverse, as in the paper's published sets. Only the last is certain."""

_SPELLINGS = {
    **{spelling: label for label in LABELS for spelling in (label, label[:3], label[0])},
    **dict.fromkeys(("entails", "entailed"), "entailment"),
    **dict.fromkeys(("contradicts", "contradictory"), "contradiction"),
    **dict.fromkeys(("notentailment", "nonentailment", "noentailment", "notentailed"), NOT_ENTAILMENT),
}


def label_named(name: str) -> str | None:
    """Returns the label that a name stands for in any usual spelling, or None.

    >>> label_named("Non-Entailment"), label_named("LABEL_0")
    ('not_entailment', None)
    """
    return _SPELLINGS.get(re.sub(r"[\s_-]", "", name.lower()))


def model_labels(names: Sequence[str], source: str) -> tuple[str, ...]:
    """Standardises the names of a model's three or two outputs. `source` says in an error who named them."""
    labels = tuple(label_named(str(name)) or "" for name in names)
    if sorted(labels) not in (sorted(LABELS), sorted(TWO_LABELS)):
        expected = f"each of {', '.join(LABELS)} once, or {' and '.join(TWO_LABELS)}"
        raise InputError(f"{source} must name {expected}, not {', '.join(map(str, names))}")
    return labels


def in_standard_order(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(labels, key=(*LABELS, NOT_ENTAILMENT).index))


def agree(first: str, second: str) -> bool:
    """Tells whether two labels can both be true of one pair, so that two and three classes can be compared."""
    return first == second or (NOT_ENTAILMENT in (first, second) and "entailment" not in (first, second))
