"""`nli-jax compare`."""

import logging
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from nli_jax.auditing.comparison import Comparison
from nli_jax.base.folders import write_json
from nli_jax.cli.named_model import check_evidence, decoded, named_model
from nli_jax.cli.named_rules import named_rules, named_sample
from nli_jax.cli.output import out_folder, print_json
from nli_jax.errors import InputError
from nli_jax.jobs.compare import side_by_side
from nli_jax.logic.rules import RuleSet
from nli_jax.report import page
from nli_jax.scoring.scorer import SavedScorer, Scorer

log = logging.getLogger(__name__)

_SUMMARY = "comparison.json"


def main(arguments: Namespace) -> None:
    if len(arguments.models) < 2 or not all(arguments.models):
        raise InputError("a comparison needs two or more models: name each with --model or --predictions")
    check_evidence(arguments, any(isinstance(source, str) for source in arguments.models))
    rules = named_rules(arguments)
    with out_folder(arguments, [_SUMMARY, page.FILE]) if arguments.out else nullcontext() as folder:
        sample = named_sample(arguments, rules)
        result = side_by_side(_models(arguments, rules), sample, rules)
        if folder:
            write_json(folder / _SUMMARY, result.to_dict())
            _report(arguments, rules, result).write(folder)
    if arguments.out:
        log.info("the report is in %s", arguments.out / page.FILE)
    if arguments.json:
        print_json(result.to_dict())
    else:
        print(result)


def _models(arguments: Namespace, rules: RuleSet) -> dict[str, Scorer]:
    """In the order given, and all loaded before any is run. `--predictions` gives a `Path`, and `--model` a text."""
    models: dict[str, Scorer] = {}
    for number, source in enumerate(arguments.models, 1):
        scorer = SavedScorer(source) if isinstance(source, Path) else named_model(arguments, source)
        models[f"{source} ({number})" if str(source) in models else str(source)] = decoded(arguments, scorer, rules)
    return models


def _report(arguments: Namespace, rules: RuleSet, result: Comparison) -> page.Page:
    audits = {result.letters[name]: audit for name, audit in result.models.items()}
    facts = {letter: name for name, letter in result.letters.items()} | {"Data": arguments.data}
    facts |= {"Decoding": "consistent"} if arguments.consistent else {}
    summaries = {letter: audit.to_dict() for letter, audit in audits.items()}
    cases = {f"Violations by {letter}": audit.worst for letter, audit in audits.items()}
    return page.Page("Comparison", facts, rules, summaries, cases=cases, comparison=result)
