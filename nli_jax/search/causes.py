"""What finds have in common."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nli_jax.scoring.violation import Change, Violation
from nli_jax.text.vocabulary import tokenise

_SHARED = 3
"""How many finds must take out or put in a word for that to be their cause."""
_NEGATIONS = {"n't": "not", "cannot": "not"} | {word: word for word in ("not", "no", "never", "nobody", "none")}
_BY_KIND = {
    **dict.fromkeys(("word", "fill"), "replace a word"),
    **dict.fromkeys(("insert", "phrase"), "add a detail"),
    **{kind: f"change a {kind}" for kind in ("number", "date", "name", "quantifier")},
    "remove": "remove a detail",
    "aligned": "replace a word in both sentences",
    "negation": "negate a sentence",
    "antonym": "put in an opposite",
    "hypernym": "put in a broader word",
}
_VAGUE = _BY_KIND["word"], _BY_KIND["insert"], _BY_KIND["remove"]
_FROM = "come from"


def cause_of(edits: Sequence[Change], variant: int) -> str:
    """Completes "12 finds ...".

    >>> cause_of([Change(0, "negation", 4, 8, "runs", "does not run")], 0)
    'add "not"'
    """
    return " and ".join(sorted(set(map(_general, edits)))) or ("vary a transformation" if variant else "need no edit")


def with_shared_causes(finds: Sequence[Violation]) -> list[Violation]:
    """Where several finds of a vague cause turn on one word, that word is their cause."""
    options = [_specific(find) for find in finds]
    causes = [find.cause for find in finds]
    while common := Counter(cause for own in options for cause in own).most_common(1):
        ((cause, count),) = common
        if count < _SHARED:
            break
        for index, own in enumerate(options):
            if cause in own:
                causes[index], options[index] = cause, []
    return [replace(find, cause=cause) for find, cause in zip(finds, causes, strict=True)]


def _general(edit: Change) -> str:
    old, new = ({_NEGATIONS[w] for w in tokenise(text) if w in _NEGATIONS} for text in (edit.old, edit.new))
    if old != new:
        return f'add "{min(new - old)}"' if new - old else f'drop "{min(old - new)}"'
    return _BY_KIND.get(edit.kind, f"{_FROM} {edit.kind}")


def _specific(find: Violation) -> list[str]:
    if len(find.edits) != 1 or not (find.cause in _VAGUE or find.cause.startswith(_FROM)):
        return []
    (edit,) = find.edits
    old, new = ([w for w in tokenise(text) if w.isalnum() and w not in ("a", "an")] for text in (edit.old, edit.new))
    gone, come = (" ".join(word for word in own if word not in rest) for own, rest in ((old, new), (new, old)))
    taken = [f'{"replace" if come else "remove"} "{gone}"'] * bool(gone)
    return taken + [f'{"put in" if gone else "add"} "{come}"'] * bool(come)
