"""`nli-jax attack`."""

import logging
from argparse import Namespace
from collections.abc import Callable
from itertools import count, islice
from typing import Any

from nli_jax.base.folders import appending, write_json, write_json_lines
from nli_jax.cli.named_model import decoded, model_name, named_model
from nli_jax.cli.named_pairs import layout
from nli_jax.cli.named_rules import named_rules
from nli_jax.cli.output import out_folder, print_json
from nli_jax.data.pairs import Pair
from nli_jax.data.sources import read_source
from nli_jax.errors import InputError
from nli_jax.logic.rules import RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.report import page
from nli_jax.report.finds import describe
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.loading import language_model_for
from nli_jax.search.attack import attack
from nli_jax.search.bound import is_bounded
from nli_jax.search.candidates import sample_pairs
from nli_jax.search.editor import CORPUS_SENTENCES
from nli_jax.search.finds import Attack, Find, InterruptedAttack, of_cause
from nli_jax.text.edits import KINDS

log = logging.getLogger(__name__)

EXAMPLES = 5
_ANNOUNCED = 3
_CAUSES_IN_REPORT = 10
_SO_FAR = "violations.partial.jsonl"
_FINDS, _ALREADY_BROKEN, _SUMMARY = "violations.jsonl", "already_broken.jsonl", "attack.json"


def main(arguments: Namespace) -> None:
    rules, source = named_rules(arguments), "the language model" if arguments.sample else arguments.data
    names, so_far = [_SUMMARY, _FINDS, _ALREADY_BROKEN, page.FILE], arguments.out / _SO_FAR
    with out_folder(arguments, names, [_SO_FAR]) as staging:
        try:
            with appending(so_far) as append:
                result, stopped = _attack(arguments, rules, _announcing(append, rules, str(so_far))), None
        except InterruptedAttack as interruption:
            result, stopped = interruption.result, interruption
        finds, given = ([find.to_dict() for find in found] for found in (result.finds, result.already_broken))
        write_json_lines(staging / _FINDS, finds)
        write_json_lines(staging / _ALREADY_BROKEN, given)
        write_json(staging / _SUMMARY, result.to_dict())
        facts = {"Model": model_name(arguments), "Seeds": source, "Strategy": arguments.strategy}
        facts |= {"Precision": result.precision} if result.precision else {}
        facts |= {"Stopped": "early, by Ctrl-C or a signal"} if result.interrupted else {}
        cases = {**_by_cause(result), "Violations in the unedited seeds": given}
        page.Page("Attack", facts, rules, attacks={"": result.to_dict()}, cases=cases).write(staging)
    if arguments.json:
        print_json(result.to_dict())
    else:
        places = f"All finds are in {arguments.out / _FINDS}; see also {arguments.out / page.FILE}."
        ending = f"Edits are marked [-removed-]{{+added+}}. {places}"
        shown = (describe(find.to_dict(), rules) for find in _examples(result))
        print(f"Seeds from {source}.\n{result}", *shown, ending, sep="\n\n")
    if stopped:
        raise stopped


def _announcing(append: Callable[[Any], None], rules: RuleSet, place: str) -> Callable[[Find], None]:
    """Writes each find as it comes, and shows the first few."""
    numbers = count(1)

    def announce(find: Find) -> None:
        append(find.to_dict())
        if (number := next(numbers)) <= _ANNOUNCED:
            log.info("find %d, in %s until the search ends: %s", number, place, describe(find.to_dict(), rules))

    return announce


def _examples(result: Attack) -> list[Find]:
    """The best find of each cause, then the second best, and so on."""
    places = {id(find): place for finds in result.causes.values() for place, find in enumerate(finds)}
    return sorted(result.finds, key=lambda find: places[id(find)])[:EXAMPLES]


def _by_cause(result: Attack) -> dict[str, list[dict[str, Any]]]:
    common = dict(islice(result.causes.items(), _CAUSES_IN_REPORT))
    sections = {of_cause(len(finds), cause): [find.to_dict() for find in finds] for cause, finds in common.items()}
    return sections | {"Finds with other causes": [find.to_dict() for find in result.finds if find.cause not in common]}


def _attack(arguments: Namespace, rules: RuleSet, on_find: Callable[[Find], None]) -> Attack:
    model = named_model(arguments)
    bounded = is_bounded(arguments.max_ratio, arguments.max_perplexity, arguments.max_surprise)
    lm = language_model_for(model, arguments.lm) if bounded or arguments.lm else model.lm
    pairs, corpus = _seeds_and_corpus(arguments, lm)
    implies_the_papers = arguments.corpus and arguments.edits is None and not arguments.mlm
    return attack(
        decoded(arguments, model, rules),
        pairs,
        rules=rules,
        budget=arguments.budget,
        max_seeds=arguments.max_seeds,
        lm=lm,
        max_ratio=arguments.max_ratio,
        max_perplexity=arguments.max_perplexity,
        strategy=arguments.strategy,
        edits=KINDS if implies_the_papers else arguments.edits,
        mlm=arguments.mlm,
        max_surprise=arguments.max_surprise,
        min_confidence=arguments.min_confidence,
        minimise=not arguments.no_minimise,
        on_find=on_find,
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
