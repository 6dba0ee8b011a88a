"""Groups adversarial examples by their cause, which is a short description of the edit that broke the rule."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from nli_jax.scoring.violation import Change, Violation
from nli_jax.text.vocabulary import tokenise

_MIN_SHARED = 3
"""How many examples must remove or add the same word before that word counts as their cause."""
_NEGATIONS = {"n't": "not", "cannot": "not"} | {word: word for word in ("not", "no", "never", "nobody", "none")}
_CAUSE_BY_KIND = {
    **dict.fromkeys(("word", "fill"), "replace a word"),
    **dict.fromkeys(("insert", "phrase"), "add a detail"),
    **{kind: f"change a {kind}" for kind in ("number", "date", "name", "quantifier")},
    "remove": "remove a detail",
    "aligned": "replace a word in both sentences",
    "negation": "negate a sentence",
    "antonym": "put in an opposite",
    "hypernym": "put in a broader word",
}
_VAGUE_CAUSES = _CAUSE_BY_KIND["word"], _CAUSE_BY_KIND["insert"], _CAUSE_BY_KIND["remove"]
_FROM = "come from"


def cause_of(edits: Sequence[Change], variant: int) -> str:
    """Describes some edits by a verb phrase, which completes a sentence such as "12 adversarial examples ...".

    >>> cause_of([Change(0, "negation", 4, 8, "runs", "does not run")], 0)
    'add "not"'
    """
    return " and ".join(sorted(set(map(_general_cause, edits)))) or (
        "vary a transformation" if variant else "need no edit"
    )


def with_shared_causes(examples: Sequence[Violation]) -> list[Violation]:
    """Replaces a vague cause, such as "replace a word", by the word itself where several examples share that word."""
    options = [_specific_causes(example) for example in examples]
    causes = [example.cause for example in examples]
    while most_common := Counter(chain.from_iterable(options)).most_common(1):
        ((cause, count),) = most_common
        if count < _MIN_SHARED:
            break
        for index, possible_causes in enumerate(options):
            if cause in possible_causes:
                causes[index], options[index] = cause, []
    return [replace(example, cause=cause) for example, cause in zip(examples, causes, strict=True)]


def _general_cause(edit: Change) -> str:
    old, new = ({_NEGATIONS[w] for w in tokenise(text) if w in _NEGATIONS} for text in (edit.old, edit.new))
    if old != new:
        return f'add "{min(new - old)}"' if new - old else f'drop "{min(old - new)}"'
    return _CAUSE_BY_KIND.get(edit.kind, f"{_FROM} {edit.kind}")


def _specific_causes(example: Violation) -> list[str]:
    """Names the words that an example's only edit removes and adds. Other examples have no specific cause."""
    if len(example.edits) != 1 or not (example.cause in _VAGUE_CAUSES or example.cause.startswith(_FROM)):
        return []
    (edit,) = example.edits
    old, new = ([w for w in tokenise(text) if w.isalnum() and w not in ("a", "an")] for text in (edit.old, edit.new))
    removed = " ".join(word for word in old if word not in new)
    added = " ".join(word for word in new if word not in old)
    if removed and added:
        return [f'replace "{removed}"', f'put in "{added}"']
    if removed:
        return [f'remove "{removed}"']
    return [f'add "{added}"'] if added else []
