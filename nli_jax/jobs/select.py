"""The job `select`, which makes an adversarial set of the pairs on which a model is least consistent."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nli_jax.auditing.adversarial_sets import hardest
from nli_jax.base.folders import write_json_lines
from nli_jax.base.record import Recorded
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.data.sets import SentenceSet
from nli_jax.errors import InputError
from nli_jax.jobs.inputs import (
    ModelArgument,
    build_scorer,
    model_labels_getter,
    naming_model_labels,
    resumable,
    rules_of,
    settings_record,
)
from nli_jax.jobs.output import out_file
from nli_jax.scoring.scorer import precision_note
from nli_jax.settings.base import job
from nli_jax.settings.measuring import SelectSettings

FORMAT_VERSION = 2
"""The version of the file. From version 2, its first row has the provenance under `made_by`."""


@dataclass(frozen=True)
class Selection(Recorded):
    """An adversarial set, as in section 6 of Minervini & Riedel 2018."""

    rows: list[dict[str, Any]] = field(repr=False)
    """Dicts with a `premise`, a `hypothesis`, a `label`, its `label_source` and the `loss`. They can be passed as
    pairs."""
    note: dict[str, str] = field(default_factory=dict, repr=False)

    def to_dict(self) -> dict[str, Any]:
        labels = Counter(row["label"] for row in self.rows if row["label"])
        return {
            "rows": len(self.rows),
            "label_sources": Counter(row["label_source"] or "unlabelled" for row in self.rows),
            "majority_baseline": max(labels.values()) / labels.total() if labels else None,
            **self.note,
            **self.record(FORMAT_VERSION),
        }

    def __str__(self) -> str:
        summary = self.to_dict()
        sources, share = (f"{n:,} {name}" for name, n in summary["label_sources"].items()), summary["majority_baseline"]
        baseline = f"\nAlways answering the commonest label scores {share:.1%} on them." if share else ""
        return f"The set has {len(self.rows):,} rows: {', '.join(sources)}.{baseline}"


@job
@resumable
def select(model: ModelArgument, pairs: Pairs, *, settings: SelectSettings) -> Selection:
    """Selects the `k` pairs on which a model is least consistent, each followed by its reverse.

    Args:
        model: a model, as for `audit`.
        pairs: the pairs to select from, as for `audit`.

    Returns:
        The adversarial set. The labels of most reversed pairs are heuristic.

    >>> def model(pairs):  # whatever says "not" contradicts every premise
    ...     return [{"entailment": 0, "neutral": "not" not in h, "contradiction": "not" in h} for _, h in pairs]
    >>> pairs = [("It is wet.", "It is late.", "neutral"), ("It rains.", "It does not rain.", "contradiction")]
    >>> [(row["premise"], row["label_source"]) for row in select(model, pairs, k=1).rows]
    [('It rains.', 'original'), ('It does not rain.', 'implied')]
    """
    if settings.out and settings.out.suffix.lower() != ".jsonl":
        raise InputError(f"the set is written as JSON Lines, so `out` must end in .jsonl, and {settings.out} does not")
    rules = rules_of(settings)
    with out_file(settings, [model, pairs]) as file:
        with naming_model_labels(rules.label_set, model_labels_getter(model, settings)):
            candidates = as_pairs(pairs, settings, rules.label_set)
        if not candidates:
            raise InputError("there are no pairs to select from")
        provided = as_pairs(settings.corrections or (), settings.changed({"limit": None}), rules.label_set)
        scorer = build_scorer(model, settings, rules, candidates[0].texts, [*map(SentenceSet.of, candidates)])
        first, *rest = rows = hardest(scorer, candidates, settings.k, rules, provided)
        result = Selection(rows, precision_note(scorer), settings=settings_record(settings, rules, scorer, data=pairs))
        if file:
            write_json_lines(file, [first | {"made_by": result.record(FORMAT_VERSION)}, *rest])
    return result
