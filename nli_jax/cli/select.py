"""`nli-jax select`."""

from argparse import Namespace
from collections import Counter

from nli_jax.auditing.adversarial_sets import DEFAULT_RULES, select
from nli_jax.base.folders import write_json_lines
from nli_jax.cli.named_model import named_model
from nli_jax.cli.named_pairs import layout, named_pairs
from nli_jax.cli.named_rules import named_rules
from nli_jax.cli.output import out_file, print_json
from nli_jax.data.sources import read_source
from nli_jax.errors import InputError
from nli_jax.scoring.scorer import precision_note


def main(arguments: Namespace) -> None:
    if arguments.out.suffix.lower() != ".jsonl":
        raise InputError(f"--out {arguments.out}: the set is written as JSON Lines, so its name must end in .jsonl")
    rules = named_rules(arguments, DEFAULT_RULES)
    with out_file(arguments) as file:
        pairs = named_pairs(arguments, arguments.data)
        provided = read_source(arguments.labels, None, layout(arguments)) if arguments.labels else []
        scorer = named_model(arguments)
        rows = select(scorer, pairs, arguments.k, rules, provided)
        write_json_lines(file, rows)

    sources = Counter(row["label_source"] or "unlabelled" for row in rows)
    labels = Counter(row["label"] for row in rows if row["label"])
    majority = max(labels.values()) / labels.total() if labels else None
    if arguments.json:
        print_json(
            {"rows": len(rows), "label_sources": sources, "majority_baseline": majority} | precision_note(scorer)
        )
        return
    print(f"Wrote {len(rows):,} rows to {arguments.out}: {', '.join(f'{n:,} {name}' for name, n in sources.items())}.")
    if majority:
        print(f"Always answering {labels.most_common(1)[0][0]} scores {majority:.1%} on them.")
