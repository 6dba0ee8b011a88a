"""Writes report.html, a self-contained page. It has no script, loads nothing, and escapes every text."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from nli_jax.auditing.comparison import Comparison
from nli_jax.auditing.result import Audit, GateCheck
from nli_jax.base.folders import write_bytes
from nli_jax.base.formatting import percent
from nli_jax.logic.rules import RuleSet
from nli_jax.report.cases import ShownViolation, evidence_of, make_case
from nli_jax.report.charts import Chart
from nli_jax.report.marks import folded, with_chunk_breaks
from nli_jax.report.rules import in_words
from nli_jax.scoring.violation import Violation

FILE = "report.html"
CASES_PER_RULE = 10
DISAGREEMENTS_SHOWN = 20


@dataclass(frozen=True)
class Page:
    """The contents of a report. `audits` and `attacks` are keyed by column heading, and `cases` by section."""

    title: str
    facts: Mapping[str, object]
    rules: RuleSet
    audits: Mapping[str, Audit] = field(default_factory=dict)
    attacks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    cases: Mapping[str, Sequence[Violation]] = field(default_factory=dict)
    charts: Sequence[Chart] = ()
    checks: Sequence[GateCheck] = ()
    comparison: Comparison | None = None
    finding: str = ""
    """The main result, in a sentence or two."""
    all_cases: str = ""
    """The files that hold the cases which the page has no room for."""
    row_of: Callable[[Violation], Mapping[str, Any]] = lambda _: {}
    """Gives the id and the question of the logged answer that a case is about, if it is about one."""

    def write(self, folder: Path) -> Path:
        counted = [
            *(audit.rules for audit in self.audits.values()),
            *(attack["rules"] for attack in self.attacks.values()),
        ]
        intervals = [rule.ci95 for audit in self.audits.values() for rule in audit.rules.values()]
        return render(
            "page.html",
            folder / FILE,
            page=self,
            disagreements=self.comparison.disagreements[:DISAGREEMENTS_SHOWN] if self.comparison else (),
            rules=[rule for rule in self.rules if any(rule.name in names for names in counted)],
            axis=math.ceil(max((bounds[1] for bounds in intervals if bounds), default=1) * 20 - 1e-9) / 20,
            totals={
                heading: sum(rule.violations for rule in self.audits[""].rules.values())
                if "" in self.audits
                else len(rows)
                for heading, rows in self.cases.items()
            },
            sections={heading: cases for heading, rows in self.cases.items() if (cases := self._worst(rows))},
        )

    def _worst(self, rows: Sequence[Violation]) -> list[ShownViolation]:
        """Picks the violations to show. The rules take turns, so that the first screen shows each of them."""
        by_rule = {rule: [row for row in rows if row.rule == rule.name] for rule in self.rules}
        shown = ((by_rule[rule][n], rule) for n in range(CASES_PER_RULE) for rule in by_rule if n < len(by_rule[rule]))
        return [make_case(violation, rule, self.row_of(violation)) for violation, rule in shown]


def render(template: str, path: Path, **values: Any) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nli_jax.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "number": "{:,}".format, "in_words": in_words, "folded": folded}
    environment.filters |= {"evidence_of": evidence_of, "with_chunk_breaks": with_chunk_breaks}
    write_bytes(path, environment.get_template(template).render(**values).encode(errors="replace"))
    return path


def facts(settings: Mapping[str, Any]) -> dict[str, object]:
    """Picks the settings that a reader should know before reading the results."""
    names = "model", "predictions", "data", "train", "test", "strategy", "evidence", "decoding"
    shown = {name.capitalize(): settings[name] for name in names if settings.get(name)}
    return {name: ", ".join(value) if isinstance(value, list) else value for name, value in shown.items()}
