"""The rules that a command's flags name, and the sample that they are grounded on."""

from argparse import Namespace

from nli_jax.auditing.sample import Sample
from nli_jax.data.sets import SetLayout, read_sets
from nli_jax.logic.library import load_rules
from nli_jax.logic.rules import RuleSet


def named_rules(arguments: Namespace, default: str | None = None) -> RuleSet:
    names = (arguments.rules or default) if default else arguments.rules
    return load_rules(names, arguments.transforms, vars(arguments).get("bind", ()))


def named_sample(arguments: Namespace, rules: RuleSet) -> Sample:
    sample = Sample(read_sets(arguments.data, arguments.limit, SetLayout.of(vars(arguments))))
    sample.advise(rules)
    return sample
