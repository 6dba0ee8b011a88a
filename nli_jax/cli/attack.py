"""`nli-jax attack`."""

import json
import math
from argparse import Namespace

from nli_jax.cli.named_model import decoded, model_name, named_model
from nli_jax.cli.named_pairs import layout
from nli_jax.cli.output import check_out
from nli_jax.data.pairs import Pair
from nli_jax.data.sources import read_source
from nli_jax.data.writing import write_json, write_json_lines
from nli_jax.errors import InputError
from nli_jax.logic.library import load_rules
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
_FILES = _FINDS, _ALREADY_BROKEN, _SUMMARY = "violations.jsonl", "already_broken.jsonl", "attack.json"


def main(arguments: Namespace) -> None:
    rules, model = load_rules(arguments.rules), named_model(arguments, searching=True)
    max_ratio = DEFAULT_MAX_RATIO if arguments.max_ratio is None else arguments.max_ratio
    bounded = min(max_ratio, arguments.max_perplexity) < math.inf
    lm = language_model_for(model, arguments.lm) if bounded or arguments.lm else model.lm
    pairs, corpus = _seeds_and_corpus(arguments, lm)
    check_out(arguments.out, [*_FILES, page.FILE], arguments.overwrite)
    try:
        result = attack(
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
    except InterruptedAttack as interruption:
        _write(arguments, rules, interruption.result)
        raise
    _write(arguments, rules, result)


def _write(arguments: Namespace, rules: RuleSet, result: Attack) -> None:
    finds, given = ([find.to_dict() for find in found] for found in (result.finds, result.already_broken))
    source = "the language model" if arguments.sample else arguments.data
    write_json_lines(arguments.out / _FINDS, finds)
    write_json_lines(arguments.out / _ALREADY_BROKEN, given)
    write_json(arguments.out / _SUMMARY, result.to_dict())
    facts = {"Model": model_name(arguments), "Seeds": source, "Strategy": arguments.strategy}
    facts |= {"Stopped": "early, by Ctrl-C"} if result.interrupted else {}
    cases = {"Violations that the search made": finds, "Violations in the unedited seeds": given}
    report = page.Page("Attack", facts, rules, attacks={"": result.to_dict()}, cases=cases).write(arguments.out)
    if arguments.json:
        print(json.dumps(result.to_dict()))
        return
    heading = f"Seeds from {source}.\n{result}"
    ending = f"Edits are marked [-removed-]{{+added+}}. All finds are in {arguments.out / _FINDS}; see also {report}."
    print(heading, *map(describe, examples(finds, EXAMPLES)), ending, sep="\n\n")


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
