"""Sets of kindred sentences, for rules such as transitivity whose body rarely holds by chance."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, permutations
from math import perm

from nli_jax.search.candidates import Candidate, CandidateList, Candidates, propose
from nli_jax.search.state import SearchState, Target
from nli_jax.text.encoding import TextPair
from nli_jax.text.transforms.passages import join

MAX_ORDERS = 1000
"""The most sets that one seed offers."""


class Chains:
    """A `Strategy`: every order of a seed's sentences and `size` more, so the model's own entailments form the chains.

    The others are those paired with the seed's in the data, then its two sentences joined, then edits of it. They
    are not held to the fluency bound.
    """

    def __init__(self, pairs: Iterable[TextPair], size: int) -> None:
        self._size = size
        self._partners: defaultdict[str, list[str]] = defaultdict(list)
        for premise, hypothesis in pairs:
            self._partners[premise].append(hypothesis)
            self._partners[hypothesis].append(premise)

    def __call__(self, state: SearchState, targets: Sequence[Target]) -> Candidates:
        state.edits.complete([target.seed for target in targets])
        candidates, seed_numbers = [], []
        for number, target in enumerate(targets):
            for order in permutations(self._kin(state, target), len(target.seed)):
                candidates.append(Candidate(order, (), order))
                seed_numbers.append(number)
        return CandidateList(candidates, seed_numbers, are_fluent=True)

    def _kin(self, state: SearchState, target: Target) -> list[str]:
        own = list(dict.fromkeys(sentence.text for sentence in target.seed))
        partners = [partner for text in own for partner in self._partners.get(text, ())]
        wanted = len(own) + self._size
        kin = [*own, *target.rng.sample(partners, min(len(partners), wanted))]
        if len(set(kin)) < wanted:
            kin += islice(join(own[0], own[-1]), 1)
            for edited in propose(state.edits, target.seed, self._size, target.rng, set()):
                kin += edited.sentences
        kin = list(dict.fromkeys(kin))[:wanted]
        while perm(len(kin), len(target.seed)) > MAX_ORDERS and len(kin) > len(target.seed):
            kin.pop()
        return kin
