"""`nli-jax attack`."""

import math
from argparse import Namespace

from nli_jax.cli.named_model import decoded, model_name, named_model
from nli_jax.cli.named_pairs import layout
from nli_jax.cli.named_rules import named_rules
from nli_jax.cli.output import out_folder, print_json
from nli_jax.data.pairs import Pair
from nli_jax.data.sources import read_source
from nli_jax.data.writing import write_json, write_json_lines
from nli_jax.errors import InputError
from nli_jax.logic.rules import RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.report import page
from nli_jax.report.finds import describe, examples
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.loading import language_model_for
from nli_jax.search.attacking import attack
from nli_jax.search.candidates import DEFAULT_MAX_RATIO, sample_pairs
from nli_jax.search.editor import CORPUS_SENTENCES
from nli_jax.search.finds import Attack, InterruptedAttack

EXAMPLES = 5
_FINDS, _ALREADY_BROKEN, _SUMMARY = "violations.jsonl", "already_broken.jsonl", "attack.json"


def main(arguments: Namespace) -> None:
    rules, source = named_rules(arguments), "the language model" if arguments.sample else arguments.data
    with out_folder(arguments, [_SUMMARY, _FINDS, _ALREADY_BROKEN, page.FILE]) as staging:
        try:
            result, stopped = _attack(arguments, rules), None
        except InterruptedAttack as interruption:
            result, stopped = interruption.result, interruption
        finds, given = ([find.to_dict() for find in found] for found in (result.finds, result.already_broken))
        write_json_lines(staging / _FINDS, finds)
        write_json_lines(staging / _ALREADY_BROKEN, given)
        write_json(staging / _SUMMARY, result.to_dict())
        facts = {"Model": model_name(arguments), "Seeds": source, "Strategy": arguments.strategy}
        facts |= {"Precision": result.precision} if result.precision else {}
        facts |= {"Stopped": "early, by Ctrl-C or a signal"} if result.interrupted else {}
        cases = {"Violations that the search made": finds, "Violations in the unedited seeds": given}
        page.Page("Attack", facts, rules, attacks={"": result.to_dict()}, cases=cases).write(staging)
    if arguments.json:
        print_json(result.to_dict())
    else:
        places = f"All finds are in {arguments.out / _FINDS}; see also {arguments.out / page.FILE}."
        ending = f"Edits are marked [-removed-]{{+added+}}. {places}"
        shown = (describe(find, rules) for find in examples(finds, EXAMPLES))
        print(f"Seeds from {source}.\n{result}", *shown, ending, sep="\n\n")
    if stopped:
        raise stopped


def _attack(arguments: Namespace, rules: RuleSet) -> Attack:
    model = named_model(arguments)
    max_ratio = DEFAULT_MAX_RATIO if arguments.max_ratio is None else arguments.max_ratio
    bounded = min(max_ratio, arguments.max_perplexity) < math.inf
    lm = language_model_for(model, arguments.lm) if bounded or arguments.lm else model.lm
    pairs, corpus = _seeds_and_corpus(arguments, lm)
    return attack(
        decoded(arguments, model, rules),
        pairs,
        rules=rules,
        budget=arguments.budget,
        max_seeds=arguments.max_seeds,
        lm=lm,
        max_ratio=max_ratio,
        max_perplexity=arguments.max_perplexity,
        strategy=arguments.strategy,
        edits=arguments.edits,
        corpus=corpus,
        parser=arguments.parser,
        seed=arguments.seed,
    )


def _seeds_and_corpus(arguments: Namespace, lm: LanguageModel | None) -> tuple[list[Pair], list[Pair] | None]:
    """`--limit` cuts the seeds, and not the corpus that subtrees come from."""
    corpus = read_source(arguments.corpus, CORPUS_SENTENCES, layout(arguments)) if arguments.corpus else None
    if not arguments.sample:
        pairs = read_source(
            arguments.data, arguments.limit and max(arguments.limit, CORPUS_SENTENCES), layout(arguments)
        )
        return pairs[: arguments.limit], corpus or pairs
    if lm is None:
        raise InputError("--sample needs a language model, and this model has none; give one with --lm")
    sampled = sample_pairs(Fluency(lm), arguments.sample, arguments.seed)
    return [Pair(*pair) for pair in sampled[: arguments.limit]], corpus
