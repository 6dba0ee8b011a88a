"""`nli-jax pairs`."""

from argparse import Namespace

from nli_jax.cli.named_rules import named_rules, named_sample
from nli_jax.cli.output import print_json_lines


def main(arguments: Namespace) -> None:
    rules = named_rules(arguments)
    sample = named_sample(arguments, rules)
    needed = sample.text_pairs(sample.needed(rules))
    print_json_lines({"premise": premise, "hypothesis": hypothesis} for premise, hypothesis in needed)
