"""The paper's search strategy: rounds of random single edits, shared evenly among the seeds."""

from collections.abc import Sequence
from itertools import compress, islice, zip_longest

from nli_jax.search.candidates import Candidates, Texts, propose, variants
from nli_jax.search.state import SearchState, Target, Trial

_DRAWS_PER_SEED = 16
"""The fewest edits that a round draws for each seed."""
_DRAWS_PER_ROUND = 1024
"""The edits that a round aims to draw in all, so that the device still gets full batches when few seeds are left."""
_CANDIDATES_PER_BATCH = 128
"""How many candidates are scored together. A seed that breaks in one batch spends no queries in the next."""
_PATIENCE = 256
"""A seed is given up after this many draws in a row that bring no new candidate within the bound."""


def random_edits(state: SearchState, targets: Sequence[Target]) -> Candidates:
    """Tries random single edits of each seed until it breaks a rule, or the budget is spent. It is a `Strategy`.

    Queries are the scarce resource in an attack, so the language model filters the edits before the model scores them.
    """
    state.edits.complete([target.seed for target in targets])
    seen: dict[Target, set[Texts]] = {target: set() for target in targets}
    other_variants = {target: variants(state.plan, target.seed) for target in targets}
    idle_draws = dict.fromkeys(targets, 0)

    def draw(target: Target, draws: int) -> list[Trial]:
        varied = list(islice(other_variants[target], draws // 2))
        edited = propose(state.edits, target.seed, draws, target.rng, seen[target])
        return [Trial(target, candidate) for candidate in varied + edited]

    while active := [target for target in targets if not target.finds and idle_draws[target] < _PATIENCE]:
        draws = max(_DRAWS_PER_SEED, min(_DRAWS_PER_ROUND // len(active), _PATIENCE // 4))
        by_target = [draw(target, draws) for target in active]
        # The seeds take turns, so that the last queries of the budget are shared among them.
        interleaved = [trial for turn in zip_longest(*by_target) for trial in turn if trial]
        is_fluent, _ = state.bound.check([trial.candidate for trial in interleaved])
        trials = list(compress(interleaved, is_fluent))
        idle_draws |= {target: idle_draws[target] + draws for target in active}
        idle_draws |= {trial.target: 0 for trial in trials}

        of_unbroken_seeds = (trial for trial in trials if not trial.target.finds)  # lazy, so it sees each new success
        while batch := list(islice(of_unbroken_seeds, _CANDIDATES_PER_BATCH)):
            if len(state.query(state.plan, batch).total) < len(batch):
                return state.violations(targets)
    return state.violations(targets)
