"""`nli-jax repair`."""

import dataclasses
import shutil
from argparse import Namespace
from typing import Any

from nli_jax.base.folders import write_json
from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.cli.named_model import named_prompt, named_stored
from nli_jax.cli.named_pairs import named_pairs
from nli_jax.cli.output import out_model, print_json
from nli_jax.errors import InputError
from nli_jax.jobs.repair import (
    SUMMARY,
    Repaired,
    Settings,
    needs_pools,
    repair_data,
    rules_to_repair,
    run_repair,
    write_repaired,
)
from nli_jax.logic.rules import RuleSet
from nli_jax.logic.transforms import digest_of
from nli_jax.report import page
from nli_jax.report.comparison import compare, describe_choice
from nli_jax.runtime.precision import AUTO, for_training
from nli_jax.scoring.loading import language_model_for
from nli_jax.training.checkpoint_selection import candidate_name

SCRATCH = ".training"
_NAMING = "model", "model_labels", "rules", "transforms", "lm", "precision", "prompt", "answers"
"""The flags that say what is repaired, beside the settings that say how."""
_IMPLIED: dict[str, Any] = {"method": "penalty", "search": "random", "dev_by_pool": False}
"""What an unfinished repair used if it was begun before these settings existed."""


def main(arguments: Namespace) -> None:
    train = [pair for source in arguments.train for pair in named_pairs(arguments, source)]
    dev = named_pairs(arguments, arguments.dev)
    test = named_pairs(arguments, arguments.test) if arguments.test else []
    stored = named_stored(arguments)
    model = dataclasses.replace(stored.model(), precision=arguments.precision)
    for_training(model.precision or AUTO, gains=False)  # refuses int8 before the folder is claimed
    if _settings(arguments, None).uses_lm(given=arguments.lm is not None):
        model = dataclasses.replace(model, lm=language_model_for(model, arguments.lm))
    rules, scratch = rules_to_repair(model, arguments.rules, arguments.transforms), RunFolder(arguments.out / SCRATCH)
    name = arguments.test or f"{arguments.dev} (which chose the checkpoint; --test gives an unbiased figure)"

    with out_model(arguments, [*stored.file_names(), SUMMARY, page.FILE], [SCRATCH]) as staging:
        unfinished = _IMPLIED | read_json(scratch.config) if scratch.config.exists() else None
        resumed = None if arguments.overwrite else unfinished
        settings = _settings(arguments, resumed)
        by_pool = resumed["dev_by_pool"] if resumed else needs_pools(rules)
        data = repair_data(train, dev, test, arguments.dev_pairs, by_pool)
        described = {flag: getattr(arguments, flag) for flag in _NAMING} | dataclasses.asdict(settings)
        contents = {
            "rule_text": str(rules),
            "transforms_file": digest_of(arguments.transforms),
            "data": data.digest(True),
            "dev_by_pool": by_pool,
            "prompt_text": named_prompt(arguments),
        }
        _claim(scratch, unfinished, described | contents, arguments.overwrite)
        repaired = run_repair(model, data, rules, settings, scratch, described)
        summary = repaired.to_dict()
        write_repaired(repaired, staging)
        _report(arguments, name, rules, repaired).write(staging)
    if arguments.json:
        print_json(summary)
        return
    ending = f"The model is in {arguments.out}, which loads as --model; see also {arguments.out / page.FILE}."
    print(compare(name, summary["audit"], {}), describe_choice(summary), ending, sep="\n\n")


def _settings(arguments: Namespace, resumed: dict[str, Any] | None) -> Settings:
    """An unfinished repair goes on by its own method."""
    usual = resumed["method"] if resumed else Settings.method
    flags: dict[str, Any] = vars(arguments) | {"method": arguments.method or usual}
    return Settings(**{field.name: flags[field.name] for field in dataclasses.fields(Settings)})


def _claim(scratch: RunFolder, unfinished: dict[str, Any] | None, identity: dict[str, Any], restart: bool) -> None:
    """Makes sure that any unfinished work there is this same repair's."""
    earlier = unfinished or identity
    if changed := [key for key, value in identity.items() if earlier.get(key) != value]:
        if not restart:
            raise InputError(
                f"{scratch.path.parent} holds an unfinished repair with another {changed[0].replace('_', ' ')}; "
                "choose another --out, or pass --overwrite"
            )
        shutil.rmtree(scratch.path)
    scratch.path.mkdir(exist_ok=True)
    write_json(scratch.config, identity)


def _report(arguments: Namespace, name: str, rules: RuleSet, repaired: Repaired) -> page.Page:
    summary, audits = repaired.to_dict(), {"after": repaired.after, "before": repaired.before}
    trained_on = ", ".join(arguments.train)
    return page.Page(
        "Repair",
        {"Model": arguments.model, "Trained on": trained_on, "Kept": candidate_name(summary), "Measured on": name},
        rules,
        summary["audit"],
        cases={f"Violations {when} the repair": audit.worst for when, audit in audits.items()},
        curves={
            f"dev {title}": [(c["step"], c[key]) for c in summary["candidates"] if c["share"] == 1]
            for title, key in ((summary["measure"], "accuracy"), ("violations", "violations"))
        },
    )
