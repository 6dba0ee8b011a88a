"""One self-contained HTML file. It has no script and loads nothing, and every text in it is escaped."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from nli_jax.auditing.comparison import Comparison
from nli_jax.auditing.result import Audit, Check
from nli_jax.base.figures import percent
from nli_jax.base.folders import write_bytes
from nli_jax.logic.rules import RuleSet
from nli_jax.report.cases import Case, evidence_of, make_case
from nli_jax.report.marks import folded
from nli_jax.report.rules import in_words
from nli_jax.scoring.violation import Violation

FILE = "report.html"
CASES_PER_RULE = 10
DISAGREEMENTS_SHOWN = 20

Curves = Mapping[str, Sequence[tuple[float, float]]]
"""By title: (step, value)."""


@dataclass(frozen=True)
class Page:
    """`audits`, and summaries of `attacks`, are by column heading. `cases` are by section, the worst first."""

    title: str
    facts: Mapping[str, object]
    rules: RuleSet
    audits: Mapping[str, Audit] = field(default_factory=dict)
    attacks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    cases: Mapping[str, Sequence[Violation]] = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    checks: Sequence[Check] = ()
    comparison: Comparison | None = None

    def write(self, folder: Path) -> Path:
        counted = [*(audit.rules for audit in self.audits.values()), *(each["rules"] for each in self.attacks.values())]
        intervals = [rule.ci95 for audit in self.audits.values() for rule in audit.rules.values()]
        return render(
            "page.html",
            folder / FILE,
            page=self,
            disagreements=self.comparison.disagreements[:DISAGREEMENTS_SHOWN] if self.comparison else (),
            rules=[rule for rule in self.rules if any(rule.name in names for names in counted)],
            axis=math.ceil(max((bounds[1] for bounds in intervals if bounds), default=1) * 20 - 1e-9) / 20,
            sections={heading: cases for heading, rows in self.cases.items() if (cases := self._worst(rows))},
        )

    def _worst(self, rows: Sequence[Violation]) -> list[Case]:
        """The rules take turns, so that the first screen shows each of them."""
        own = {rule: [row for row in rows if row.rule == rule.name] for rule in self.rules}
        return [make_case(own[rule][n], rule) for n in range(CASES_PER_RULE) for rule in own if n < len(own[rule])]


def render(template: str, path: Path, **values: Any) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nli_jax.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "number": "{:,}".format, "in_words": in_words, "folded": folded}
    environment.filters["evidence_of"] = evidence_of
    write_bytes(path, environment.get_template(template).render(**values).encode(errors="replace"))
    return path


def facts(settings: Mapping[str, Any]) -> dict[str, object]:
    """Of a result's settings, those to know before reading its figures."""
    names = "model", "predictions", "data", "train", "test", "strategy", "evidence", "decoding"
    shown = {name.capitalize(): settings[name] for name in names if settings.get(name)}
    return {name: ", ".join(value) if isinstance(value, list) else value for name, value in shown.items()}


def training_curves(rows: Iterable[Mapping[str, Any]]) -> Curves:
    """From the rows of metrics.jsonl: each phase's loss, and all that it measured on dev pairs."""
    curves = defaultdict(list)
    for row in rows:
        for name in row:
            if name == "loss" or name.startswith("dev_"):
                curves[f"{row['phase']}: {name.replace('_', ' ')}"].append((row["step"], row[name]))
    return {title: points for title, points in curves.items() if len(points) > 1}
