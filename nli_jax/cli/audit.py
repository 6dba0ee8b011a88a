"""`nli-jax audit`."""

import logging
from argparse import Namespace
from contextlib import nullcontext

from nli_jax.auditing.baseline import read_baseline
from nli_jax.auditing.gate import Gate
from nli_jax.auditing.tally import tally
from nli_jax.base.folders import write_json
from nli_jax.cli.named_model import check_evidence, decoded, model_name, named_model
from nli_jax.cli.named_rules import named_rules, named_sample
from nli_jax.cli.output import out_folder, print_json
from nli_jax.errors import InputError
from nli_jax.logic.rules import RuleSet
from nli_jax.report import page
from nli_jax.scoring.scorer import SavedScorer, suggest_evidence

log = logging.getLogger(__name__)

GATE_FAILED = 1
_SUMMARY = "audit.json"


def main(arguments: Namespace) -> int:
    check_evidence(arguments, arguments.predictions is None)
    rules = named_rules(arguments)
    gate = _gate(arguments, rules)
    with out_folder(arguments, [_SUMMARY, page.FILE]) if arguments.out else nullcontext() as folder:
        sample = named_sample(arguments, rules)
        saved = arguments.predictions
        model = decoded(arguments, named_model(arguments) if saved is None else SavedScorer(saved), rules)
        gate.check_usable(sample, rules, model.labels)
        suggest_evidence(sample.some_premises, model)
        counted = tally(model, sample, rules)
        result, checks = counted.audit, gate.checks(counted)
        if folder:
            write_json(folder / _SUMMARY, result.to_dict())
            facts = {"Model": model_name(arguments), "Data": arguments.data}
            cases = {"Violations": result.worst}
            page.Page("Audit", facts, rules, {"": result.to_dict()}, cases=cases, checks=checks).write(folder)
    if arguments.out:
        log.info("the report is in %s", arguments.out / page.FILE)
    if arguments.json:
        print_json(result.to_dict())
    else:
        print(f"data       {arguments.data}\n{result}", flush=True)
    for check in checks:
        log.info("%s: %s", "passed" if check.passed else "FAILED", check.finding)
    return 0 if all(check.passed for check in checks) else GATE_FAILED


def _gate(arguments: Namespace, rules: RuleSet) -> Gate:
    names = {rule.name.lower(): rule.name for rule in rules}
    if unknown := [name for name in arguments.fail_above if name not in names]:
        raise InputError(f"--fail-above {unknown[0]!r}: expected one of {', '.join(names.values())}")
    max_rates = {names[name]: rate for name, rate in arguments.fail_above.items()}
    baseline = None if arguments.baseline is None else read_baseline(arguments.baseline)
    return Gate(max_rates, arguments.min_accuracy, baseline)
