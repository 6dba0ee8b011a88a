"""Compares a model before training with the same model after it, as text."""

from collections.abc import Mapping
from typing import Any

from nli_jax.auditing.result import Audit, side_by_side
from nli_jax.auditing.tally import ACCURACY
from nli_jax.base.formatting import interval, percent, points, table
from nli_jax.base.statistics import paired_difference
from nli_jax.training.checkpoint_selection import AUC, candidate_name


def describe_stages(data: str, audits: Mapping[str, Audit], attacks: Mapping[str, Mapping[str, Any]]) -> str:
    """Formats a table with a column for each stage, from its audit and the summary of its attack."""
    rows = side_by_side(audits)
    if attacks:
        broken = {
            when: f"({attack['seeds_broken']:,} of {attack['seeds_attacked']:,}) {percent(attack['success_rate']):>7}"
            for when, attack in attacks.items()
        }
        rows.append(["pairs broken by an attack", *(broken.get(when, "-") for when in audits)])
    return f"On {data}:\n\n{table(rows)}"


def describe_effect(audits: Mapping[str, Audit]) -> str:
    """States how a run's regularised model differs from its control, or from its starting model if it has none."""
    reference = audits.get("control") or audits.get("before")
    if not (reference and (after := audits.get("after"))):
        return ""
    name = "its control, which took the same steps with the rules' weight at 0"
    name = name if "control" in audits else "the model before regularising (this run has no control)"
    sentence = (
        f"Compared with {name}, the regularised model has {after.violations:,} violations in place of "
        f"{reference.violations:,}"
    )
    if after.accuracy is None or reference.accuracy is None:
        return f"{sentence}."
    first, second = (audit.by_pool(ACCURACY) for audit in (reference, after))
    bounds = paired_difference(first, second) if first and second else None
    margin = f" (95% interval {interval(bounds, points)})" if bounds else ""
    return f"{sentence}, and its accuracy differs by {points(after.accuracy - reference.accuracy)} points{margin}."


def describe_choice(summary: Mapping[str, Any]) -> str:
    """Explains which of a repair's checkpoints was kept, and why."""
    candidates, measure, kept = summary["candidates"], summary["measure"], candidate_name(summary)
    rows = [
        [candidate_name(c), percent(c["accuracy"]), f"{c['violations']:,}", f"{c['weighted']:,.0f}"] for c in candidates
    ]
    if summary["settings"]["keep"] == "last":
        verdict = f"Kept {kept}: the last, as asked."
    elif measure == AUC:
        verdict = f"Kept {kept}: the highest AUC." if summary["step"] else "AUC hardly rose, so the model is UNCHANGED."
    elif summary["step"]:
        verdict = f"Kept {kept}: the lowest rates with {measure} of at least {percent(summary['floor'])}."
    else:
        verdict = f"Nothing lowered the rates and kept its {measure}, so the model is UNCHANGED."
    rows.insert(0, ["candidate", f"dev {measure}", "violations", "adjusted violations"])
    return f"{table([row[:3] for row in rows] if measure == AUC else rows)}\n\n{verdict}"
