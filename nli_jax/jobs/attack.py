"""Searching for fluent edits on which a model breaks a rule."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from typing import Any

from nli_jax.base.folders import write_json, write_json_lines
from nli_jax.checkpoints.manifest import read_json
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.data.pairs import Pair
from nli_jax.data.sources import MODEL_LABELLED
from nli_jax.errors import InputError
from nli_jax.jobs.inputs import GivenModel, asked, described, logged_rows, opened, resumable, rules_of
from nli_jax.jobs.output import out_folder
from nli_jax.jobs.resuming import digest_of_values, fingerprint
from nli_jax.jobs.spreading import over_hosts
from nli_jax.jobs.unfinished_attack import ANSWERS, SO_FAR, Unfinished
from nli_jax.logic.rules import RuleSet
from nli_jax.report import page
from nli_jax.report.finds import describe
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.scorer import suggest_evidence
from nli_jax.scoring.violation import Violation
from nli_jax.search.attack import search
from nli_jax.search.candidates import sample_pairs
from nli_jax.search.editor import CORPUS_SENTENCES
from nli_jax.search.result import Attack, InterruptedAttack, describe_cause
from nli_jax.settings.base import job
from nli_jax.settings.search import AttackSettings

log = logging.getLogger(__name__)

FINDS, _ALREADY_BROKEN, _SUMMARY = "violations.jsonl", "already_broken.jsonl", "attack.json"
_ANNOUNCED = 3
_CAUSES_IN_REPORT = 10


@job
@over_hosts
@resumable
def attack(model: GivenModel, pairs: Pairs | None = None, *, settings: AttackSettings) -> Attack:
    """Searches edits of `pairs` for fluent sentences on which the model breaks a rule.

    The model and the pairs are as for `audit`. Ctrl-C raises a `KeyboardInterrupt` whose `result` has the finds so far.

    >>> import math, nli_jax
    >>> def model(pairs):  # it sees a contradiction whenever the hypothesis has a cat
    ...     cats = ["cat" in hypothesis for _, hypothesis in pairs]
    ...     return [{"entailment": 0, "neutral": 1 - cat, "contradiction": cat} for cat in cats]
    >>> seeds = [("A cat sleeps on the sofa.", "The cat is tired.")]
    >>> def pets(pairs):  # a Proposer: for each (sentence, other sentence), rewritings of the first
    ...     return [[sentence.replace("cat", pet) for pet in ("dog", "rabbit")] for sentence, _ in pairs]
    >>> result = nli_jax.attack(model, seeds, rules="R2", edits=[], proposers=[pets], max_ratio=math.inf)
    >>> result.finds[0].sentences
    ('A dog sleeps on the sofa.', 'The cat is tired.')
    """
    if settings.sample and pairs is not None:
        raise InputError("the seeds come from the data or from `sample`, not from both")
    rules, source = rules_of(settings), MODEL_LABELLED if pairs is None and not settings.sample else pairs
    summary = settings.out and settings.out / _SUMMARY
    is_whole = bool(summary and summary.exists() and not _is_part(summary))
    is_resumable = bool(summary and not is_whole and summary.exists() and summary.with_name(ANSWERS).exists())
    claim, scratch = settings.changed({"overwrite": settings.overwrite or is_resumable}), [SO_FAR, ANSWERS]
    names = [_SUMMARY, FINDS, _ALREADY_BROKEN, page.FILE]
    with out_folder(claim, names, [model, source], scratch) as folder:
        try:
            result = _search(model, source, rules, settings)
        except InterruptedAttack as interruption:
            result = interruption.result
            if is_whole and settings.out:
                log.info("the earlier result stays, and the finds so far are in %s", settings.out / SO_FAR)
                raise
            scratch.clear()
        if folder:
            _write(result, folder, logged_rows(source, settings))
    if result.interrupted:
        raise InterruptedAttack(result)
    return result


def _is_part(summary: Path) -> bool:
    try:
        return bool(read_json(summary).get("interrupted"))
    except InputError:
        return False


def _search(model: GivenModel, source: Pairs | None, rules: RuleSet, settings: AttackSettings) -> Attack:
    """`limit` cuts the seeds, and not the corpus that subtrees come from."""
    further = settings.changed({"limit": settings.limit and max(settings.limit, CORPUS_SENTENCES)})
    corpus = as_pairs(settings.corpus or (), settings.changed({"limit": CORPUS_SENTENCES}))
    if source is None:
        lm = language_model_for(as_scorer(opened(model, settings), ("a", "a")), settings.lm)
        given = [Pair(*pair) for pair in sample_pairs(Fluency(lm), settings.sample or 0, settings.seed)]
    elif not (given := as_pairs(source, further)):
        raise InputError("there are no pairs to attack")
    seeds = given[: settings.limit]
    scorer = asked(model, settings, rules, seeds[0].texts).quick()
    if "evidence" not in settings.given():
        suggest_evidence([pair.premise for pair in seeds], scorer)
    made, listeners = described(settings, rules, scorer, data=source), [_announcer(rules), settings.on_find]

    def on_find(find: Violation) -> None:
        for listen in filter(None, listeners):
            listen(find)

    with ExitStack() as stack:
        saved: Sequence[Violation] = ()
        if settings.out:
            digests = {"seed pairs": digest_of_values([pair.texts for pair in seeds]), "model": scorer.digest()}
            kept = Unfinished(settings.out, fingerprint(made, digests), scorer, settings.overwrite, stack)
            scorer, saved, listeners = kept.scorer, kept.finds, [kept.add, *listeners]
        searching = settings.changed({"corpus": corpus or given, "on_find": on_find})
        return search(scorer, seeds, rules, searching, made, saved)


def _announcer(rules: RuleSet) -> Callable[[Violation], None]:
    numbers = count(1)

    def announce(find: Violation) -> None:
        if (number := next(numbers)) <= _ANNOUNCED:
            log.info("find %d: %s", number, describe(find, rules))

    return announce


def _write(result: Attack, folder: Path, row_of: Callable[[Violation], dict[str, Any]]) -> None:
    for name, violations in {FINDS: result.finds, _ALREADY_BROKEN: result.already_broken}.items():
        write_json_lines(folder / name, (row_of(violation) | violation.to_dict() for violation in violations))
    write_json(folder / _SUMMARY, result.to_dict())
    facts = page.facts(result.settings) | ({"Precision": result.precision} if result.precision else {})
    facts |= {"Stopped": "early, by Ctrl-C or a signal"} if result.interrupted else {}
    common = dict(islice(result.causes.items(), _CAUSES_IN_REPORT))
    cases: dict[str, Sequence[Violation]] = {
        describe_cause(len(finds), cause): finds for cause, finds in common.items()
    }
    cases["Finds with other causes"] = [find for find in result.finds if find.cause not in common]
    cases["Violations in the unedited seeds"] = result.already_broken
    summary, files = {"": result.to_dict()}, f"{FINDS} and {_ALREADY_BROKEN}"
    page.Page("Attack", facts, result.rule_set, {}, summary, cases, all_cases=files, row_of=row_of).write(folder)
