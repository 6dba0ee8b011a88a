"""Chooses the rules that a study's tables have columns for."""

from dataclasses import replace
from typing import TypeGuard

from nli_jax.logic.library import DEFAULT_RULES, load_rules
from nli_jax.logic.rules import Rule, RuleSet
from nli_jax.studies.spec import Measure, Study, Violations
from nli_jax.studies.validation import naming_row
from nli_jax.studies.workspace import Workspace


def with_rule_columns(study: Study, workspace: Workspace) -> Study:
    """Makes each `Violations` that names no rules audit R1 to R5, and every other rule that any row trains on.

    Args:
        study: The study, before any rows are left out, so that the columns do not depend on which rows are shown.
        workspace: Its working folder, with the overrides that go to every run.

    Returns:
        The study with those measures' rules filled in. In an ablation over `R2` and `mine.rules`, every row then has a
        column for each rule of that file.
    """
    if not any(_names_no_rules(measure) for row in study.rows for measure in row.measures):
        return study
    rules = _rules_of_all_rows(study, workspace)
    audited = "default" if rules == DEFAULT_RULES else rules

    def filled_in(measure: Measure) -> Measure:
        return replace(measure, rules=audited) if _names_no_rules(measure) else measure

    return replace(study, rows=[replace(row, measures=[*map(filled_in, row.measures)]) for row in study.rows])


def _names_no_rules(measure: Measure) -> TypeGuard[Violations]:
    return isinstance(measure, Violations) and measure.rules is None


def _rules_of_all_rows(study: Study, workspace: Workspace) -> RuleSet:
    """A rule's weight does not affect its violation rate. Different rules with one name are told apart by their row."""
    by_name: dict[str, Rule] = {rule.name: rule for rule in DEFAULT_RULES}
    seen = {(rule.name, rule.formula) for rule in DEFAULT_RULES}
    for row in study.rows:
        if row.run is None:
            continue
        with naming_row(row):
            config = workspace.config(row.run)
            rule_sets = [
                load_rules(rules, config.transforms) for rules in (config.rules, config.in_batch.rules or None)
            ]
        for rule in (rule for rule_set in rule_sets for rule in rule_set):
            if (rule.name, rule.formula) not in seen:
                seen.add((rule.name, rule.formula))
                name = f"{rule.name} ({row.title})" if rule.name in by_name else rule.name
                by_name[name] = replace(rule, name=name)
    return RuleSet(tuple(by_name.values()))
