"""A beam search that combines several edits, guided by how near each candidate comes to breaking a rule.

The inconsistency loss is flat wherever a rule is comfortably satisfied, so the guide is the *margin* (`Plan.margins`),
which is negative while a rule holds and positive once it is violated. A candidate is a seed pair with some *moves*
applied, where a move is one edit of one sentence, or the same edit of both. Each seed has one *line* of search for each
group of rules that need the same pairs of sentences. One round of the search:

1. picks the lines with the highest priority, at most one for each seed;
2. expands each of them, by choosing a parent from its beam and listing children that have one more move;
3. queries the model on the first few children of each line that are fluent; and
4. keeps the candidates with the largest margins as the line's new beam.

A `Target` is a seed with the adversarial examples found from it so far, which are its `finds`. A *variant* is a
candidate under another output of the rules' transformations, such as another padding for `pad`.

A seed is *broken* once a candidate violates a rule, is fluent, and has confident enough predictions. Its lines then
end, as does a line that runs out of candidates. The priority in step 1 and all of step 2 depend on the kind of edits,
and belong to one of the two policies in `beam_policies.py`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, groupby, islice

import numpy as np

from nli_jax.logic.plan import Plan, by_pairs
from nli_jax.scoring.sets import SetScores, score_sets
from nli_jax.search.beam_policies import (
    BeamNode,
    BeamPolicy,
    Expansion,
    HillClimbing,
    ProposalsInOrder,
    SearchLine,
    SuccessRate,
)
from nli_jax.search.bound import Bound
from nli_jax.search.candidates import Candidate, Candidates, grounded, variants
from nli_jax.search.state import SearchState, Target, Trial

LM_ROWS = 32
"""How many candidates the search aims to give the language model in one call. Its chunks should be no smaller."""
_LM_MIN_PER_LINE = 4
"""The fewest candidates that one call of the language model takes from a line's queue."""
_LM_MAX_DEPTH = 36
"""How far down a line's queue the language model looks for fluent candidates in one round."""
_BEAM_WIDTH = 3
"""How many candidates a line keeps."""
_LINES_PER_ROUND = 16
"""How many lines a round expands. With many seeds left, it expands a sixteenth of them if that is more."""
_CHILDREN_PER_LINE = 2
"""How many candidates a line scores in one round. It scores more when few lines are left."""
_PATIENCE = 6
"""A line ends after this many rounds in a row in which it had no candidate to score."""
_FIRST_QUERIES_PER_SEED = 8
"""How many queries are made for each seed of a wave, before the next wave starts."""

_CandidatesByLine = dict[SearchLine, list[Candidate]]


def beam_search(state: SearchState, targets: Sequence[Target]) -> Candidates:
    """Searches until every target is broken, nothing is left to try, or the budget is spent. It is a `Strategy`.

    Args:
        state: the model, the rules, the edits, the fluency bound and the budget of queries.
        targets: the seeds to edit. Each collects the adversarial examples that come from it.

    Returns:
        The candidates that broke a rule.
    """
    search = _BeamSearch(state)
    search.add_targets(targets)
    search.run()
    return state.violations(targets)


def search_in_waves(state: SearchState, waves: Iterator[list[Target]], max_queries_per_seed: float) -> None:
    """Runs the beam search briefly on each wave of seeds as it arrives, and then to the end on all of them.

    The first adversarial examples from a long file then come at once, and not only after every seed has been
    screened, which means checked for violating a rule without any edit.

    Args:
        state: as for `beam_search`.
        waves: successive lists of targets. Each target collects the adversarial examples that come from it.
        max_queries_per_seed: the most that a brief run may spend, so that enough is left to screen the later seeds.
    """
    search = _BeamSearch(state)
    overspent = 0.0  # a run ends only after a whole round, and the next wave pays for the excess
    for wave in waves:
        search.add_targets(wave)
        allowance = min(_FIRST_QUERIES_PER_SEED, max_queries_per_seed) * len(wave) - overspent
        queries_before = state.scorer.queries
        search.run(until_queries=queries_before + allowance)
        overspent = max(state.scorer.queries - queries_before - allowance, 0)
    search.run()


class _BeamSearch:
    """The loop that both policies share. More targets can be added between runs."""

    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._policy: BeamPolicy = (
            ProposalsInOrder(state.edits, state.bound) if state.edits.are_ranked else HillClimbing(state.edits)
        )
        self._rule_groups = by_pairs(state.plan, state.scorer.labels)
        self._success_rates: dict[tuple[Plan, tuple[int, ...]], SuccessRate] = {}
        self._lines: list[SearchLine] = []

    def add_targets(self, targets: Sequence[Target]) -> None:
        """Starts a line for each target and each group of rules that can be judged on its seed."""
        for plan in self._rule_groups:
            seeds = [Candidate.unedited(target.seed[: plan.rules.arity]) for target in targets]
            scores = score_sets(self._state.scorer, grounded(plan, seeds))
            predictions = scores.probabilities.argmax(axis=-1).tolist()  # [targets, pairs]
            for target, root, labels in zip(targets, _make_nodes(seeds, scores), predictions, strict=True):
                if root.margin > -np.inf:
                    line = SearchLine(
                        target=target,
                        plan=plan,
                        success_rate=self._success_rate(plan, self._policy.seed_category(labels)),
                        root=root,
                        beam=[root],
                        tried={root.candidate.key},
                        variants=variants(plan, target.seed),
                    )
                    self._lines.append(line)

    def run(self, until_queries: float = math.inf) -> None:
        """Runs rounds until no line is left, the budget is spent, or the count of queries reaches `until_queries`."""
        while self._state.scorer.queries < until_queries:
            lines = self._pick_lines()
            if not lines or not self._run_round(lines):
                return

    def _pick_lines(self) -> list[SearchLine]:
        """Drops the lines that have ended, and returns those for the next round, sorted by their group of rules."""
        self._lines = [line for line in self._lines if not line.target.finds and line.idle_visits < _PATIENCE]
        priority = self._policy.priority
        best_by_target = {line.target: line for line in sorted(self._lines, key=priority)}  # the last one stays
        count = max(_LINES_PER_ROUND, len(best_by_target) // 16)
        picked = sorted(best_by_target.values(), key=priority, reverse=True)[:count]
        return sorted(picked, key=lambda line: (line.plan.pairs, str(line.plan.rules)))

    def _run_round(self, lines: list[SearchLine]) -> bool:
        """Expands the lines, queries the model and updates their beams. Returns False if the budget ran out."""
        state = self._state
        count = max(_CHILDREN_PER_LINE, _LINES_PER_ROUND // len(lines))
        expansions = self._policy.expand(lines, count)
        queues = {line: _queue_with_variants(line, expansions[line], count) for line in lines}
        if state.edits.are_mostly_fluent:  # it is then cheaper to check the fluency of the violations alone
            selected = _take_first(queues, count)
        else:
            selected = _take_first_fluent(queues, count, state.bound)

        for plan, lines_of_plan in groupby(lines, lambda line: line.plan):
            nodes_by_line = self._score(plan, {line: selected[line] for line in lines_of_plan})
            if nodes_by_line is None:
                return False
            for line, nodes in nodes_by_line.items():
                self._update_line(line, expansions[line].parent, nodes)
        return True

    def _score(self, plan: Plan, selected: _CandidatesByLine) -> dict[SearchLine, list[BeamNode]] | None:
        """Queries the model on the candidates of one group of rules. Returns None if the budget did not cover all."""
        queries_before = self._state.scorer.queries
        trials = [Trial(line.target, candidate) for line in selected for candidate in selected[line]]
        scores = self._state.query(plan, trials)
        if len(scores.total) < len(trials):
            return None

        # Each success rate is charged for the queries in proportion to its candidates.
        queries = self._state.scorer.queries - queries_before
        for success_rate, count in Counter(line.success_rate for line in selected for _ in selected[line]).items():
            success_rate.add(queries=queries * count // len(trials))
        nodes = iter(_make_nodes([trial.candidate for trial in trials], scores))
        return {line: list(islice(nodes, len(candidates))) for line, candidates in selected.items()}

    def _update_line(self, line: SearchLine, parent: BeamNode, new_nodes: list[BeamNode]) -> None:
        """Records the outcome of a line's round, and keeps the best of its old and new nodes."""
        if line.target.finds:
            line.success_rate.add(successes=1)
        eligible = [node for node in line.beam + new_nodes if self._policy.may_join_beam(node.candidate)]
        line.beam = sorted(eligible, key=lambda node: -node.margin)[:_BEAM_WIDTH]
        line.idle_visits = 0 if new_nodes else line.idle_visits + 1
        line.visits += 1
        parent.visits += 1

    def _success_rate(self, plan: Plan, category: tuple[int, ...]) -> SuccessRate:
        """Returns the rate that a category of seeds shares under a group of rules. The category () is all seeds."""
        if (plan, category) not in self._success_rates:
            overall = self._success_rate(plan, ()) if category else None
            self._success_rates[plan, category] = SuccessRate(overall)
        return self._success_rates[plan, category]


def _make_nodes(candidates: Sequence[Candidate], scores: SetScores) -> list[BeamNode]:
    """Gives each candidate the largest margin of its rules, or -inf if none of them could be judged on it."""
    plan = scores.grounding.plan
    margins = np.where(
        scores.judged, plan.margins(plan.atom_log_odds(scores.probabilities)), -np.inf
    )  # [candidates, rules]
    return list(map(BeamNode, candidates, margins.max(axis=-1).tolist()))


def _queue_with_variants(line: SearchLine, expansion: Expansion, count: int) -> list[Candidate]:
    """Queues the parent under the next outputs of the rules' transformations, and then its children.

    Those variants take half of the line's `count` places in the round, or all if there are no children.
    """
    parent, children = expansion
    next_variants = islice(line.variants, count // 2 if children else count)
    return [parent.candidate._replace(variant=seed.variant) for seed in next_variants] + children


def _take_first(queues: _CandidatesByLine, count: int) -> _CandidatesByLine:
    """Takes the first `count` candidates of each queue, and marks them as tried."""
    selected = {line: queue[:count] for line, queue in queues.items()}
    for line, candidates in selected.items():
        line.tried.update(candidate.key for candidate in candidates)
    return selected


def _take_first_fluent(queues: _CandidatesByLine, count: int, bound: Bound) -> _CandidatesByLine:
    """Takes the first `count` fluent candidates of each queue, and marks them and the rejected ones as tried.

    The language model reads a slice of every queue at a time, and stops reading a queue once enough have passed.
    """
    selected: _CandidatesByLine = {line: [] for line in queues}
    end = 0
    while True:
        unfilled = [line for line in queues if len(selected[line]) < count and end < len(queues[line])]
        if not unfilled or end >= _LM_MAX_DEPTH:
            return selected
        start, end = end, end + max(_LM_MIN_PER_LINE, LM_ROWS // len(unfilled))
        batch = [(line, candidate) for line in unfilled for candidate in queues[line][start:end]]
        is_fluent, _ = bound.check([candidate for _, candidate in batch])
        for line, candidate in compress(batch, ~is_fluent):
            line.tried.add(candidate.key)
        for line, candidate in compress(batch, is_fluent):
            if len(selected[line]) < count and candidate.key not in line.tried:
                selected[line].append(candidate)
                line.tried.add(candidate.key)
