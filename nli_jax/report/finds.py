"""Violations as text, with their edits marked as `git diff --word-diff` marks them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nli_jax.text.figures import printable

Row = Mapping[str, Any]
"""A row of violations.jsonl."""

_ROW_KEYS = ("premise", "hypothesis")


def examples(finds: Iterable[Row], count: int) -> list[Row]:
    """The worst finds, taking first those that show a new kind of edit or a new rule."""
    remaining = sorted(finds, key=lambda find: -find["loss"])
    chosen: list[Row] = []
    shown: set[str] = set()
    while remaining and len(chosen) < count:
        best = max(remaining, key=lambda find: len(_traits(find) - shown))
        chosen.append(best)
        shown |= _traits(best)
        remaining = [find for find in remaining if find["seed_sentences"][0] != best["seed_sentences"][0]]
    return chosen


def describe(find: Row) -> str:
    """The rule, the numbered sentences, and the model's answer for each pair that the rule names."""
    sentences = list(find["sentences"])
    lines = [f"{find['rule']}  inconsistency {find['seed_loss']:.2f} -> {find['loss']:.2f}"]
    for position, seed in enumerate(find["seed_sentences"]):
        lines.append(
            f"  {position + 1}. {_marked(seed, [edit for edit in find['edits'] if edit['sentence'] == position])}"
        )
    answers = []
    for row in find["probabilities"]:
        label, _ = answer_of(row)
        premise, hypothesis = (sentences.index(row[key]) + 1 for key in _ROW_KEYS)
        answers.append(f"{premise} -> {hypothesis} {label} {row[label]:.2f}")
    return "\n".join([*lines, "     " + ";  ".join(answers)])


def answer_of(row: Row) -> tuple[str, dict[str, float]]:
    """The likeliest label of a `score` row, and its probabilities."""
    probabilities = {key: value for key, value in row.items() if key not in _ROW_KEYS}
    return max(probabilities, key=probabilities.__getitem__), probabilities


def _traits(find: Row) -> set[str]:
    return {find["rule"], *(edit["kind"] for edit in find["edits"])}


def _marked(text: str, edits: Sequence[Row]) -> str:
    for edit in sorted(edits, key=lambda edit: -edit["start"]):
        marks = _mark(edit["old"], "[-", "-]") + _mark(edit["new"], "{+", "+}")
        text = text[: edit["start"]] + marks + text[edit["end"] :]
    return printable(text)


def _mark(text: str, opening: str, closing: str) -> str:
    words = text.strip()
    return text.replace(words, f"{opening}{words}{closing}") if words else text
