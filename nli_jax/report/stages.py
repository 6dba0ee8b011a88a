"""A model before training beside the same model after it, as text."""

from collections.abc import Mapping
from typing import Any

from nli_jax.auditing.result import Audit, side_by_side
from nli_jax.base.figures import percent, table
from nli_jax.training.checkpoint_selection import AUC, candidate_name


def describe_stages(data: str, audits: Mapping[str, Audit], attacks: Mapping[str, Mapping[str, Any]]) -> str:
    """The audits, and the summaries of attacks, are by column heading."""
    rows = side_by_side(audits)
    if attacks:
        broken = {
            when: f"({each['seeds_broken']:,} of {each['seeds_attacked']:,}) {percent(each['success_rate']):>7}"
            for when, each in attacks.items()
        }
        rows.append(["seeds broken by an attack", *(broken.get(when, "-") for when in audits)])
    return f"On {data}:\n\n{table(rows)}"


def describe_choice(summary: Mapping[str, Any]) -> str:
    """Which of a repair's checkpoints was kept, and why."""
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
    rows.insert(0, ["candidate", f"dev {measure}", "violations", "by rates"])
    return f"{table([row[:3] for row in rows] if measure == AUC else rows)}\n\n{verdict}"
