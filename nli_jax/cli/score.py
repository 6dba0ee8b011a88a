"""`nli-jax score`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from nli_jax.cli.named_model import decoded, named_model
from nli_jax.cli.named_pairs import named_pairs
from nli_jax.cli.named_rules import named_rules
from nli_jax.cli.output import print_json_lines
from nli_jax.data.sets import SentenceSet, SetLayout, read_sets
from nli_jax.errors import InputError
from nli_jax.jobs.score import score
from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import applicable, compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.groups import check_group, decode, group_rules
from nli_jax.scoring.scorer import Scorer, precision_note, suggest_evidence, warn_of_truncation
from nli_jax.scoring.sets import SetScores, score_sets


def main(arguments: Namespace) -> None:
    if arguments.rules is None and not (arguments.group_column or arguments.sentence_column):
        if arguments.bind or arguments.transforms:
            raise InputError("--bind and --transforms are for rules; name those with --rules")
        pairs = named_pairs(arguments, arguments.data)
        print_json_lines(score(decoded(arguments, named_model(arguments), load_rules()), pairs))
        return
    rules = named_rules(arguments)
    sets = read_sets(arguments.data, arguments.limit, replace(SetLayout.of(vars(arguments)), lists_first=True))
    if sets[0].is_group:
        print_json_lines(_decoded_groups(arguments, rules, sets))
        return
    if all(rule.arity > max(len(each.sentences) for each in sets) for rule in rules):
        raise InputError(
            f"{arguments.data}: no row has enough sentences for these rules; give a `sentences` list a row"
        )
    scorer = decoded(arguments, named_model(arguments), rules)
    suggest_evidence([each.sentences[0] for each in sets], scorer)
    plan = compile_rules(applicable(rules, scorer.labels), scorer.labels)
    bound = {name: [(each.bound or {})[name] for each in sets] for name in arguments.bind}
    grounding = ground_sets(plan, [each.sentences for each in sets], [each.variant for each in sets], bound)
    scores = score_sets(scorer, grounding, arguments.tnorm)
    warn_of_truncation(scorer)
    note = precision_note(scorer)
    print_json_lines(row | note for row in _rows(sets, scores, scorer))


def _decoded_groups(arguments: Namespace, rules: RuleSet, groups: Sequence[SentenceSet]) -> list[dict[str, Any]]:
    if not arguments.consistent or arguments.decoding:
        raise InputError(
            f"{arguments.data} has groups, which `nli-jax audit` takes; score decodes each as a whole with "
            "--consistent, and no --decoding"
        )
    for group in groups:
        check_group(group.sentences)
    scorer = named_model(arguments)
    obeyed = group_rules(rules, scorer.labels)
    rows = [decode(scorer, obeyed, group.sentences).to_dict() | precision_note(scorer) for group in groups]
    warn_of_truncation(scorer)
    return rows


def _rows(sets: Sequence[SentenceSet], scores: SetScores, scorer: Scorer) -> Iterator[dict[str, Any]]:
    """A rule that a row gives no grounding gets null."""
    grounding = scores.grounding
    for row, (each, pairs) in enumerate(zip(sets, grounding.text_pairs(), strict=True)):
        figures = (array[row].tolist() for array in (grounding.applies, scores.losses, scores.body, scores.violated))
        answers = zip(pairs, scores.probabilities[row, grounding.needed[row]], strict=True)
        yield {
            "sentences": each.sentences,
            "loss": float(scores.total[row]) if pairs else None,
            "rules": {
                rule.name: {"loss": loss, "body": body, "violated": violated} if applies else None
                for rule, applies, loss, body, violated in zip(grounding.plan.rules, *figures, strict=True)
            },
            "probabilities": [scorer.row(pair, answer) for pair, answer in answers],
        }
