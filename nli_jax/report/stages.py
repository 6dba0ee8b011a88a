"""A model before training beside the same model after it, as text."""

from collections.abc import Mapping
from typing import Any

from nli_jax.auditing.result import Audit, side_by_side
from nli_jax.base.figures import percent, table
from nli_jax.training.checkpoint_selection import candidate_name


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
    candidates, measure = summary["candidates"], summary["measure"]
    rows = [[candidate_name(c), percent(c["accuracy"]), f"{c['violations']:,}"] for c in candidates]
    kept = candidate_name(summary) + ("" if summary["step"] else ", UNCHANGED")
    why = f"the fewest violations with {measure} of at least {percent(summary['floor'])}"
    reason = "the last, as asked" if summary["settings"]["keep"] == "last" else why
    return f"{table([['candidate', f'dev {measure}', 'violations'], *rows])}\n\nKept {kept}: {reason}."
