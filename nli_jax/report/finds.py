"""Violations as text, with edits and transformations marked as `git diff --word-diff` marks them."""

from collections.abc import Iterable, Mapping
from typing import Any

from nli_jax.base.formatting import printable
from nli_jax.data.predictions import NOT_LABELS
from nli_jax.logic.library import DEFAULT_RULES
from nli_jax.logic.rules import Rule, RuleSet, RuleTerm
from nli_jax.report.marks import Run, changed, edited, folded, with_quote
from nli_jax.scoring.violation import Violation
from nli_jax.search.result import Attack

_SHOWN = 5
_MARKS = {"removed": ("[-", "-]"), "added": ("{+", "+}")}


def examples(finds: Iterable[Violation], count: int) -> list[Violation]:
    """The best finds, taking first those that show a new kind of edit or a new rule."""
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
    """The counts, and then the best find of each cause, the second best, and so on."""
    places = {id(find): place for finds in result.causes.values() for place, find in enumerate(finds)}
    shown = (describe(find, result.rule_set) for find in sorted(result.finds, key=lambda f: places[id(f)])[:_SHOWN])
    source = result.settings.get("data") or "the language model"
    return "\n\n".join([f"Seeds from {source}.\n{result}", *shown, "Edits are marked [-removed-]{+added+}."])


def describe(find: Violation, rules: RuleSet = DEFAULT_RULES) -> str:
    """The rule, its numbered texts, and the model's answer for each pair that it names."""
    rule = next(rule for rule in rules if rule.name == find.rule)
    lines = [f"{rule.name}  inconsistency {find.seed_loss or 0:.2f} -> {find.loss:.2f}"]
    lines[0] += f"  ({printable(find.cause)})" if find.cause else ""
    for number, (name, runs) in enumerate(marked_terms(find, rule).items(), 1):
        lines.append(
            f"  {number}. {'' if name in rule.variables else f'{name}: '}{printable(''.join(map(_mark, runs)))}"
        )
    answers = []
    for (premise, hypothesis), row in zip(dict.fromkeys(rule.pairs), find.probabilities, strict=True):
        label, _ = answer_of(row)
        answers.append(f"{premise + 1} -> {hypothesis + 1} {label} {row[label]:.2f}")
    answers += ["the selection left out evidence that was there"] * find.from_selection
    return "\n".join([*lines, "     " + ";  ".join(answers)])


def marked_terms(row: Violation, rule: Rule) -> dict[str, list[Run]]:
    """By term: a variable's text against its seed, and a transformation's against its first argument."""
    texts: dict[RuleTerm, str] = dict(zip(rule.variables, row.sentences, strict=True))
    runs: dict[RuleTerm, list[Run]] = {}
    for number, (name, seed) in enumerate(zip(rule.variables, row.seed_sentences or row.sentences, strict=True)):
        runs[name] = edited(seed, [edit for edit in row.edits if edit.sentence == number])
    for call in rule.calls:
        source = call.arguments[0]
        text = texts[call] = row.transformed[str(call)]
        if text in texts[source] and 1.1 * len(text) + 2 < len(texts[source]):  # a part of it, not a trimmed copy
            runs[source], runs[call] = list(with_quote(runs[source], text)), [Run(text, "quoted")]
        else:
            runs[call] = changed(texts[source], text)
    return {str(term): own for term, own in runs.items()}


def answer_of(row: Mapping[str, Any]) -> tuple[str, dict[str, float]]:
    """The likeliest label of a `score` row, and its probabilities."""
    probabilities = {key: value for key, value in row.items() if key not in NOT_LABELS}
    return max(probabilities, key=probabilities.__getitem__), probabilities


def _traits(find: Violation) -> set[str]:
    return {find.rule, *(edit.kind for edit in find.edits)}


def _mark(run: Run) -> str:
    start, hidden, end = folded(run.text)
    text = f"{start} [...]{end}" if hidden else start
    opening, closing = _MARKS.get(run.kind, ("", ""))
    words = text.strip()
    return text.replace(words, f"{opening}{words}{closing}") if words else text
