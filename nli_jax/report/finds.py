"""Formats violations as text, with edits and transformations marked as `git diff --word-diff` marks them."""

from collections.abc import Iterable, Mapping
from typing import Any

from nli_jax.base.formatting import printable
from nli_jax.logic.library import DEFAULT_RULES
from nli_jax.logic.rules import Rule, RuleSet, RuleTerm
from nli_jax.report.marks import Segment, changed, edited, folded, with_quote
from nli_jax.scoring.violation import Violation
from nli_jax.search.result import Attack
from nli_jax.text.labels import NOT_LABELS

_SHOWN = 5
_MARKS = {"removed": ("[-", "-]"), "added": ("{+", "+}")}


def examples(finds: Iterable[Violation], count: int) -> list[Violation]:
    """Picks the best adversarial examples, preferring those that show a new kind of edit or a new rule."""
    remaining = sorted(finds, key=lambda find: find.rank)
    chosen: list[Violation] = []
    shown: set[str] = set()
    while remaining and len(chosen) < count:
        best = max(remaining, key=lambda find: len(_traits(find) - shown))
        chosen.append(best)
        shown |= _traits(best)
        remaining = [find for find in remaining if find.seed_sentences[0] != best.seed_sentences[0]]
    return chosen


def describe_attack(result: Attack) -> str:
    """Formats an attack: its counts, then the best example of each cause, then the second best, and so on."""
    places = {id(find): place for finds in result.causes.values() for place, find in enumerate(finds)}
    shown = (describe(find, result.rule_set) for find in sorted(result.finds, key=lambda f: places[id(f)])[:_SHOWN])
    source = result.settings.get("data") or "the language model"
    return "\n\n".join([f"Seeds from {source}.\n{result}", *shown, "Edits are marked [-removed-]{+added+}."])


def describe(find: Violation, rules: RuleSet = DEFAULT_RULES) -> str:
    """Formats a violation: the rule, the numbered texts, and the model's prediction for each pair."""
    rule = next(rule for rule in rules if rule.name == find.rule)
    lines = [f"{rule.name}  inconsistency {find.seed_loss or 0:.2f} -> {find.loss:.2f}"]
    lines[0] += f"  ({printable(find.cause)})" if find.cause else ""
    if find.context:
        lines.append(f"  Context: {printable(_mark(Segment(find.context)))}")
    for number, (name, segments) in enumerate(marked_terms(find, rule).items(), 1):
        lines.append(
            f"  {number}. {'' if name in rule.variables else f'{name}: '}{printable(''.join(map(_mark, segments)))}"
        )
    predictions = []
    for (premise, hypothesis), row in zip(dict.fromkeys(rule.pairs), find.probabilities, strict=True):
        label, _ = prediction_of(row)
        predictions.append(f"{premise + 1} -> {hypothesis + 1} {label} {row[label]:.2f}")
    if find.from_selection:
        predictions.append("the selection left out evidence that was there")
    return "\n".join([*lines, "     " + ";  ".join(predictions)])


def marked_terms(row: Violation, rule: Rule) -> dict[str, list[Segment]]:
    """Marks how each variable's text differs from its seed, and each transformation's from its first argument."""
    texts: dict[RuleTerm, str] = dict(zip(rule.variables, row.sentences, strict=True))
    segments: dict[RuleTerm, list[Segment]] = {}
    for number, (name, seed) in enumerate(zip(rule.variables, row.seed_sentences or row.sentences, strict=True)):
        segments[name] = edited(seed, [edit for edit in row.edits if edit.sentence == number])
    for call in rule.calls:
        source = call.arguments[0]
        text = texts[call] = row.transformed[str(call)]
        if text in texts[source] and 1.1 * len(text) + 2 < len(texts[source]):  # a part of it, not a trimmed copy
            segments[source], segments[call] = list(with_quote(segments[source], text)), [Segment(text, "quoted")]
        else:
            segments[call] = changed(texts[source], text)
    return {str(term): of_term for term, of_term in segments.items()}


def prediction_of(row: Mapping[str, Any]) -> tuple[str, dict[str, float]]:
    """Returns the most probable label of a row of `score`, and the row's probabilities."""
    probabilities = {key: value for key, value in row.items() if key not in NOT_LABELS}
    return max(probabilities, key=probabilities.__getitem__), probabilities


def _traits(find: Violation) -> set[str]:
    return {find.rule, *(edit.kind for edit in find.edits)}


def _mark(segment: Segment) -> str:
    start, hidden, end = folded(segment.text)
    text = f"{start} [...]{end}" if hidden else start
    opening, closing = _MARKS.get(segment.kind, ("", ""))
    words = text.strip()
    return text.replace(words, f"{opening}{words}{closing}") if words else text
