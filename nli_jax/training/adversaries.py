"""Line 6 of Algorithm 1: ways to make adversarial examples from a step's training examples.

An adversary is a function. `random_edits` and `search` make one; `reuse` and `weighted` change one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple, TypeAlias

import numpy as np

from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.errors import InputError
from nli_jax.logic.losses import TNorm
from nli_jax.logic.plan import Plan, by_pairs, compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import hosts
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.bound import Bound
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Candidate, make_seed, sample_pairs
from nli_jax.search.editor import Move, Seed
from nli_jax.search.edits import Edits
from nli_jax.search.reranking import rerank
from nli_jax.search.state import SearchState, Strategy, Target
from nli_jax.text.contexts import all_in_context, context_of
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import agree
from nli_jax.text.parser import Parser
from nli_jax.text.sentence import Sentence
from nli_jax.training.loop import Adversary
from nli_jax.training.weighted_sets import WeightedSet

_STEPS_AHEAD = 35
"""A masked language model is slow on small batches, so it proposes the edits of this many steps at once."""
_USES = 2
"""One pass of that model proposes several edits of a seed pair. This many are trained on, in different steps."""
_VARIANTS = 4
"""A randomly edited set takes one of the first this many outputs of the rules' transformations."""
_SEARCH_STREAM, _REUSE_STREAM = 2, 5
"""These set an adversary's random numbers apart from the others that come from the same seed and step."""
_Edited = tuple[list[str], int, int, str]
"""The sentences of an edited set, its variant, the number of its group of rules, and any context. Processes exchange
these as JSON, in which a text does not keep its context."""

AdversaryPlugin: TypeAlias = Callable[[Model, Sequence[Pair], np.random.Generator], Iterable[Sequence[str]]]
"""An adversary of your own. It takes the current model, a step's pairs and a random generator, and returns tuples of
sentences to apply the rules to."""


class SeedPairs(NamedTuple):
    """The pairs that an adversary edits in one step."""

    labels: Mapping[TextPair, str | None]
    """Each distinct pair, with its label if it has one."""
    sentences: Mapping[str, Sentence]
    """Their parse trees, where there are any."""


SeedSource: TypeAlias = Callable[[Sequence[WeightedSet], int], SeedPairs]
"""From a step's training examples and a random seed to the pairs to edit."""


def seeds_from_batch(sentences: Mapping[str, Sentence], count: int | None) -> SeedSource:
    """Takes the first `count` of the step's own examples, or all."""
    return lambda examples, _: SeedPairs({example.pair: example.label for example in examples[:count]}, sentences)


def seeds_from_language_model(fluency: Fluency, parser: Parser | None, count: int) -> SeedSource:
    """Samples `count` pairs of sentences from the language model, as section 4.3 of the paper also allows."""

    def source(_: Sequence[WeightedSet], random_seed: int) -> SeedPairs:
        pairs = sample_pairs(fluency, count, random_seed)
        parsed = parser.parse([*sentences_of(Pair(*pair) for pair in pairs)]) if parser else []
        return SeedPairs(dict.fromkeys(pairs), {sentence.text: sentence for sentence in parsed})

    return source


def rule_groups(rules: RuleSet, labels: tuple[str, ...], one_rule_per_set: bool) -> list[Plan]:
    """Splits the rules into groups that need the same pairs, as R2, R3 and R4 do. An edited set gets one group."""
    plan = compile_rules(rules, labels)
    return by_pairs(plan, labels) if one_rule_per_set else [plan]


def random_edits(edits: Edits, groups: Sequence[Plan], source: SeedSource, seed: Sequence[int]) -> Adversary:
    """Makes one random edit of each seed pair, without asking the model."""

    def adversary(params: Params, examples: Sequence[WeightedSet], step: int) -> list[WeightedSet]:
        random_seed = _random_seed(seed, step)
        ((edited_sets,),) = _edit_steps(edits, groups, [(source(examples, random_seed), random_seed)])
        return [_adversarial(groups, *edited) for edited in edited_sets]

    return adversary


def prefetched_edits(edits: Edits, groups: Sequence[Plan], pairs: Sequence[Pair], count: int, seed: int) -> Adversary:
    """Makes `count` random edits for each step, but those of many steps at once.

    The later steps' batches are not known yet, so the seed pairs are drawn from all of `pairs`.
    """

    @lru_cache(maxsize=1)
    def block(first_step: int) -> list[list[_Edited]]:
        rng, steps = Random(f"{seed} {first_step}"), []
        for _ in range(_STEPS_AHEAD):
            labels = {pair.texts: pair.label for pair in rng.sample(pairs, min(count, len(pairs)))}
            steps.append((SeedPairs(labels, edits.sentences), rng.getrandbits(31)))
        # Several processes share out the steps. Each step has its own random generator, so its edits do not change.
        numbers = hosts.share_of(range(_STEPS_AHEAD))
        edited_sets = _edit_steps(edits, groups, [steps[number] for number in numbers], _USES)
        by_step = dict(hosts.gather([*zip(numbers, edited_sets, strict=True)]))
        return [by_step[number][use] for use in range(_USES) for number in range(_STEPS_AHEAD)]

    def adversary(params: Params, examples: Sequence[WeightedSet], step: int) -> list[WeightedSet]:
        offset = (step - 1) % (_USES * _STEPS_AHEAD)
        return [_adversarial(groups, *edited) for edited in block(step - 1 - offset)[offset]]

    return adversary


class SearchSpace(NamedTuple):
    """What a search may try."""

    edits: Edits
    groups: Sequence[Plan]
    strategy: Strategy
    """It makes the candidates that are ranked: random edits as in the paper, a beam search, or chains."""
    candidates_per_seed: int
    bound: Bound


def search(
    model: Model,
    space: SearchSpace,
    source: SeedSource,
    count: int | None,
    tnorm: TNorm,
    seed: Sequence[int],
    fluency_counts: Counter[str],
) -> Adversary:
    """Runs Algorithm 2 against the current model, and returns the `count` worst sets in order of decreasing loss.

    It adds to `fluency_counts` how many candidates the language model "judged", and how many it "rejected". Several
    processes share out the seed pairs, which does not change the random edits of any pair.
    """

    def adversary(params: Params, examples: Sequence[WeightedSet], step: int) -> list[WeightedSet]:
        random_seed, scorer = _random_seed(seed, step), ModelScorer(model.with_params(params))
        targets = _targets(source(examples, random_seed), space.groups, random_seed)
        keep, winners = count or len(examples), []
        space.edits.clear_cache()
        for number, plan in enumerate(space.groups):
            if of_group := [target for group, target in hosts.share_of(targets) if group == number]:
                budget = len(of_group) * space.candidates_per_seed * len(plan.pairs)
                state = SearchState(BudgetedScorer(scorer), plan, space.edits, space.bound, budget)
                candidates = space.strategy(state, of_group)
                # A strategy that has run the model leaves its predictions in the budgeted scorer's cache.
                ranker = state.scorer if state.scorer.queries else scorer
                ranking = rerank(ranker, plan.rules, candidates, keep, space.bound, tnorm)
                fluency_counts.update(judged=ranking.judged, rejected=ranking.rejected)
                winners += [
                    [-loss, list(sentences), variant, number, context_of(sentences) or ""]
                    for sentences, loss, variant in ranking.examples
                ]
        if space.bound.fluency:
            space.bound.fluency.clear_cache()
        worst = sorted(hosts.gather(winners))[:keep]
        return [_adversarial(space.groups, *edited) for _, *edited in worst]

    return adversary


def from_plugin(function: AdversaryPlugin, model: Model, rules: RuleSet, seed: Sequence[int]) -> Adversary:
    """Makes an adversary of a user's function, whose sets are held to every rule that they have sentences for."""

    def adversary(params: Params, examples: Sequence[WeightedSet], step: int) -> list[WeightedSet]:
        pairs = [Pair(*example.pair, example.label) for example in examples]
        rng, sets = np.random.default_rng([*seed, _SEARCH_STREAM, step]), []
        for sentences in function(model.with_params(params), pairs, rng):
            is_list = isinstance(sentences, list | tuple) and sentences
            if not (is_list and all(isinstance(sentence, str) and sentence.strip() for sentence in sentences)):
                raise InputError(f"`search.adversary` must give tuples of sentences, and it gave {sentences!r:.80}")
            sets.append(WeightedSet(all_in_context(sentences, context_of(sentences)), rules=rules, is_adversarial=True))
        return sets

    return adversary


def reuse(adversary: Adversary, every: int, count: int, seed: int | Sequence[int] = 0) -> Adversary:
    """Calls a slow adversary only once in several steps, and gives each step a random sample of its sets.

    Args:
        adversary: the adversary to call at step 1, step `every + 1` and so on.
        every: how many steps one call serves.
        count: the most sets that a step takes. They keep their order.
        seed: fixes the samples.

    Returns:
        An adversary.

    >>> cheaper = reuse(lambda params, examples, step: [WeightedSet((f"From step {step}.",))], every=2, count=1)
    >>> [cheaper({}, [], step)[0].sentences[0] for step in (1, 2, 3)]
    ['From step 1.', 'From step 1.', 'From step 3.']
    """
    cache: dict[int, Sequence[WeightedSet]] = {}

    def reusing(params: Params, examples: Sequence[WeightedSet], step: int) -> list[WeightedSet]:
        if (period := (step - 1) // every) not in cache:
            cache.clear()
            cache[period] = adversary(params, examples, step)
        sets, rng = cache[period], np.random.default_rng([*np.atleast_1d(seed).tolist(), _REUSE_STREAM, step])
        return [sets[number] for number in sorted(rng.permutation(len(sets))[:count])]

    return reusing


def weighted(
    adversary: Adversary, weight: float, aggregate: str, distillation_weight: float, both_orders: bool
) -> Adversary:
    """Gives an adversary's sets their weights.

    The `aggregate` "sum" is line 8 of Algorithm 1. "max" is Eq. 6, and keeps only the first set, which is the worst.
    """

    def weighing(params: Params, examples: Sequence[WeightedSet], step: int) -> list[WeightedSet]:
        sets = adversary(params, examples, step)
        if aggregate == "max":
            sets = sets[:1]
        share = 1 / len(sets) if sets and aggregate == "mean" else 1.0
        return [
            WeightedSet(
                adversarial.sentences,
                inconsistency_weight=share * weight,
                distillation_weight=share * distillation_weight,
                rules=adversarial.rules,
                both_orders=both_orders,
                is_adversarial=True,
                variant=adversarial.variant,
            )
            for adversarial in sets
        ]

    return weighing


def edited_copies(edits: Edits, pairs: Sequence[Pair]) -> list[Pair]:
    """Makes one random edit of each pair, which depends only on its position and its texts."""
    seeds = [make_seed(pair.texts, edits.sentences, 2) for pair in pairs]
    drawn = edits.draw([(seed, (0, 1), Random(f"{n} {pairs[n].texts}")) for n, seed in enumerate(seeds)])
    edited = (Candidate.unedited(seed).with_move(moves[0]) for seed, moves in zip(seeds, drawn, strict=True) if moves)
    return [Pair(candidate.sentences[0], candidate.sentences[1]) for candidate in edited]


def _random_seed(seed: Sequence[int], step: int) -> int:
    return int(np.random.default_rng([*seed, _SEARCH_STREAM, step]).integers(2**31))


def _adversarial(
    groups: Sequence[Plan], sentences: Sequence[str], variant: int, group: int, context: str
) -> WeightedSet:
    return WeightedSet(
        all_in_context(sentences, context), rules=groups[group].rules, is_adversarial=True, variant=variant
    )


def _edit_steps(
    edits: Edits, groups: Sequence[Plan], steps: Sequence[tuple[SeedPairs, int]], uses: int = 1
) -> list[list[list[_Edited]]]:
    """Makes a random edit of each seed pair, for each step and each use of its seeds.

    If a seed has a third sentence, that one is edited. A later use takes another of the edits that were proposed for
    the first, for as long as those last.
    """
    requests, owners = [], []
    for number, (seeds, random_seed) in enumerate(steps):
        rng = Random(random_seed)
        for pair, group in _assign_groups(seeds.labels, groups, rng):
            seed = _seed_for(pair, groups[group].rules, seeds.sentences, rng)
            editable_positions = range(2, len(seed)) if len(seed) > 2 else range(len(seed))
            requests.append((seed, editable_positions, rng))
            owners.append((number, group))
    edits.clear_cache()
    edited_sets: list[list[list[_Edited]]] = [[[] for _ in range(uses)] for _ in steps]
    unused: list[list[Move]] = [[] for _ in requests]
    for use in range(uses):
        drawn = iter(edits.draw([request for request, moves in zip(requests, unused, strict=True) if not moves]))
        unused = [moves or next(drawn) for moves in unused]
        for (number, group), (seed, _, rng), moves in zip(owners, requests, unused, strict=True):
            texts = [sentence.text for sentence in seed]
            for position, edit in moves.pop() if moves else ():
                texts[position] = edit.apply(texts[position])
            edited_sets[number][use].append((texts, int(rng.random() * _VARIANTS), group, context_of(texts) or ""))
    return edited_sets


def _targets(seeds: SeedPairs, groups: Sequence[Plan], random_seed: int) -> list[tuple[int, Target]]:
    """Gives each seed pair the number of its group of rules, and a random generator of its own."""
    targets = []
    for pair, group in _assign_groups(seeds.labels, groups, Random(random_seed)):
        rng = Random(f"{random_seed} {pair}")
        targets.append((group, Target(0, _seed_for(pair, groups[group].rules, seeds.sentences, rng), rng)))
    return targets


def _seed_for(pair: TextPair, rules: RuleSet, sentences: Mapping[str, Sentence], rng: Random) -> Seed:
    """A rule of one variable and no transformation, such as R1, takes either sentence of the pair."""
    first = rng.choice(pair) if rules.arity == 1 and rules.plain else pair[0]
    return make_seed((first, pair[1]), sentences, rules.arity)


def _assign_groups(
    labels: Mapping[TextPair, str | None], groups: Sequence[Plan], rng: Random
) -> list[tuple[TextPair, int]]:
    """Shares the pairs among the groups in proportion to their rules, so that the size of a step hardly varies.

    The body of a rule of three variables seldom holds. Such a group chooses first, and prefers pairs whose gold label
    satisfies the first atom of a body.
    """
    remaining, assigned = list(labels), list[tuple[TextPair, int]]()
    remaining_rules = sum(len(plan.rules) for plan in groups)
    for group, plan in sorted(enumerate(groups), key=lambda numbered: -numbered[1].rules.arity):
        count = int(len(remaining) * len(plan.rules) / remaining_rules + rng.random())
        if plan.rules.arity > 2:
            is_unsuitable = {label: not _could_hold(plan, label) for label in set(labels.values())}
            remaining.sort(key=lambda pair: is_unsuitable[labels[pair]])
        assigned += [(pair, group) for pair in remaining[:count]]
        remaining, remaining_rules = remaining[count:], remaining_rules - len(plan.rules)
    return assigned


def _could_hold(plan: Plan, label: str | None) -> bool:
    first_atoms = [rule.body[0] for rule in plan.rules if rule.body]
    return not label or any(agree(label, atom.label) != atom.negated for atom in first_atoms)
