"""`nli-jax repair`."""

import dataclasses
import json
import logging
from argparse import Namespace
from pathlib import Path
from random import Random

from nli_jax.cli.named_model import named_stored
from nli_jax.cli.named_pairs import named_pairs
from nli_jax.cli.output import check_out
from nli_jax.errors import InputError
from nli_jax.logic.syntax import parse_rules
from nli_jax.report import page
from nli_jax.report.comparison import compare, describe_choice
from nli_jax.training.choice import candidate_name
from nli_jax.training.preparation import Data
from nli_jax.training.repairing import RESULT_FILES, Settings, repair

log = logging.getLogger(__name__)


def main(arguments: Namespace) -> None:
    if Path(arguments.model).resolve() == arguments.out.resolve():
        raise InputError("--out is the model's own folder; a repair never replaces the original")
    train, dev = named_pairs(arguments, arguments.train), named_pairs(arguments, arguments.dev)
    test = named_pairs(arguments, arguments.test) if arguments.test else []
    if len(dev) > arguments.dev_pairs:
        log.info("using a fixed sample of %d of the %d dev pairs; see --dev-pairs", arguments.dev_pairs, len(dev))
        dev = Random(0).sample(dev, arguments.dev_pairs)
    if shared := len({pair.texts for pair in train} & {pair.texts for pair in dev + test}):
        log.warning("%d of the dev and test pairs are also training pairs, which flatters the result", shared)
    check_out(arguments.out, [*RESULT_FILES, page.FILE], arguments.overwrite)

    settings = Settings(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Settings)})
    summary, audits = repair(
        named_stored(arguments), settings, Data(train, dev, test), arguments.out, restart=arguments.overwrite
    )
    name = arguments.test or f"{arguments.dev} (which chose the checkpoint; --test gives an unbiased figure)"
    report = page.Page(
        "Repair",
        {"Model": arguments.model, "Trained on": arguments.train, "Kept": candidate_name(summary), "Measured on": name},
        parse_rules(summary["rules"]),
        summary["audit"],
        cases={f"Violations {when} the repair": audits[when].worst for when in ("after", "before")},
        curves={
            f"dev {title}": [(c["step"], c[key]) for c in summary["candidates"] if c["share"] == 1]
            for title, key in ((summary["measure"], "accuracy"), ("violations", "violations"))
        },
    ).write(arguments.out)
    if arguments.json:
        print(json.dumps(summary))
        return
    ending = f"The model is in {arguments.out}, which loads as --model; see also {report}."
    print(compare(name, summary["audit"], {}), describe_choice(summary), ending, sep="\n\n")
