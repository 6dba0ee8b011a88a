"""Results as a table: before beside after."""

from collections.abc import Mapping
from typing import Any

from nli_jax.base.figures import percent, table
from nli_jax.training.checkpoint_selection import candidate_name


def compare(data: str, audited: Mapping[str, Any], attacked: Mapping[str, Any]) -> str:
    """The summaries of audits and attacks are by column heading."""
    audits, attacks = list(audited.values()), list(attacked.values())
    rows = [["", *audited], ["accuracy", *(percent(audit["accuracy"]) for audit in audits)]]
    for label in audits[0]["predicted"]:
        rows.append([f"predicted {label}", *(percent(audit["predicted"][label] / audit["pairs"]) for audit in audits)])
    for name in audits[0]["rules"]:
        counts = (audit["rules"][name] for audit in audits)
        rows.append([f"{name} violations", *(_share(rule["violations"], rule["body"]) for rule in counts)])
    if attacks:
        rows.append(["seeds broken by a search", *(_share(a["seeds_broken"], a["seeds_attacked"]) for a in attacks)])
    return f"On {data}, {audits[0]['pairs']:,} pairs:\n\n{table(rows)}"


def describe_choice(summary: Mapping[str, Any]) -> str:
    """Which of a repair's checkpoints was kept, and why."""
    candidates, measure = summary["candidates"], summary["measure"]
    rows = [[candidate_name(c), percent(c["accuracy"]), f"{c['violations']:,}"] for c in candidates]
    kept = candidate_name(summary) + ("" if summary["step"] else ", UNCHANGED")
    why = f"the fewest violations with {measure} of at least {percent(summary['floor'])}"
    reason = "the last, as asked" if summary["settings"]["keep"] == "last" else why
    return f"{table([['candidate', f'dev {measure}', 'violations'], *rows])}\n\nKept {kept}: {reason}."


def _share(part: int, whole: int) -> str:
    return f"  {part:,} of {whole:,} {percent(part / whole if whole else None):>7}"
