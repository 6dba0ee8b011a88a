"""`nli-jax repair`."""

import dataclasses
import logging
from argparse import Namespace
from random import Random
from typing import Any

from nli_jax.auditing.result import Audit
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.cli.named_model import named_stored
from nli_jax.cli.named_pairs import named_pairs
from nli_jax.cli.output import out_model, print_json
from nli_jax.logic.library import load_rules
from nli_jax.report import page
from nli_jax.report.comparison import compare, describe_choice
from nli_jax.training.choice import candidate_name
from nli_jax.training.preparation import Data
from nli_jax.training.repairing import SCRATCH, SUMMARY, Settings, repair

log = logging.getLogger(__name__)


def main(arguments: Namespace) -> None:
    settings = Settings(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Settings)})
    data, stored = _data(arguments), named_stored(arguments)
    name = arguments.test or f"{arguments.dev} (which chose the checkpoint; --test gives an unbiased figure)"
    with out_model(arguments, [*stored.file_names(), SUMMARY, page.FILE], [SCRATCH]) as staging:
        scratch = RunFolder(arguments.out / SCRATCH)
        summary, audits = repair(stored, settings, data, scratch, staging, restart=arguments.overwrite)
        _report(arguments, name, summary, audits).write(staging)
    if arguments.json:
        print_json(summary)
        return
    ending = f"The model is in {arguments.out}, which loads as --model; see also {arguments.out / page.FILE}."
    print(compare(name, summary["audit"], {}), describe_choice(summary), ending, sep="\n\n")


def _data(arguments: Namespace) -> Data:
    train, dev = named_pairs(arguments, arguments.train), named_pairs(arguments, arguments.dev)
    test = named_pairs(arguments, arguments.test) if arguments.test else []
    if len(dev) > arguments.dev_pairs:
        log.info("using a fixed sample of %d of the %d dev pairs; see --dev-pairs", arguments.dev_pairs, len(dev))
        dev = Random(0).sample(dev, arguments.dev_pairs)
    if shared := len({pair.texts for pair in train} & {pair.texts for pair in dev + test}):
        log.warning("%d of the dev and test pairs are also training pairs, which flatters the result", shared)
    return Data(train, dev, test)


def _report(arguments: Namespace, name: str, summary: dict[str, Any], audits: dict[str, Audit]) -> page.Page:
    return page.Page(
        "Repair",
        {"Model": arguments.model, "Trained on": arguments.train, "Kept": candidate_name(summary), "Measured on": name},
        load_rules(summary["rules"], arguments.transforms),
        summary["audit"],
        cases={f"Violations {when} the repair": audits[when].worst for when in ("after", "before")},
        curves={
            f"dev {title}": [(c["step"], c[key]) for c in summary["candidates"] if c["share"] == 1]
            for title, key in ((summary["measure"], "accuracy"), ("violations", "violations"))
        },
    )
