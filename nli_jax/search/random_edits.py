"""The paper's strategy: rounds of random single edits, and variants, shared evenly among the seeds."""

from collections.abc import Sequence
from itertools import compress, islice, zip_longest

from nli_jax.search.candidates import Candidates, Texts, propose, variants
from nli_jax.search.state import Offer, SearchState, Target

_DRAWS_PER_SEED = 16
_DRAWS_PER_ROUND = 1024
"""When few seeds are left they draw more each, so that the devices still get full chunks."""
_OFFERS_PER_TURN = 128
"""A seed that breaks in one turn pays for no candidate in the next."""
_PATIENCE = 256
"""A seed is given up after this many draws in a row that bring no new candidate within the bound."""


def random_edits(state: SearchState, targets: Sequence[Target]) -> Candidates:
    """A `Strategy`. Queries are what is scarce here, so the language model filters before the model scores."""
    state.edits.complete([target.seed for target in targets])
    seen: dict[Target, set[Texts]] = {target: set() for target in targets}
    others = {target: variants(state.plan, target.seed) for target in targets}
    idle = dict.fromkeys(targets, 0)
    while active := [target for target in targets if not target.finds and idle[target] < _PATIENCE]:
        draws = max(_DRAWS_PER_SEED, min(_DRAWS_PER_ROUND // len(active), _PATIENCE // 4))
        drawn = [
            [(t, new) for new in (*islice(others[t], draws // 2), *propose(state.edits, t.seed, draws, t.rng, seen[t]))]
            for t in active
        ]
        in_turns = [each for row in zip_longest(*drawn) for each in row if each]  # so the last queries are shared
        passed, _ = state.bound.check([candidate for _, candidate in in_turns])
        offers = [Offer(target, candidate) for target, candidate in compress(in_turns, passed)]
        idle |= {target: idle[target] + draws for target in active} | {offer.target: 0 for offer in offers}
        wanted = (offer for offer in offers if not offer.target.finds)
        while turn := list(islice(wanted, _OFFERS_PER_TURN)):
            if len(state.put(state.plan, turn).total) < len(turn):
                return state.violations(targets)
    return state.violations(targets)
