"""Substitution sets of related sentences, for rules such as transitivity whose body rarely holds by chance."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, permutations
from math import perm

from nli_jax.search.candidates import Candidate, CandidateList, Candidates, propose
from nli_jax.search.state import SearchState, Target
from nli_jax.text.contexts import in_same_context
from nli_jax.text.encoding import TextPair
from nli_jax.text.transforms.passages import join

MAX_ORDERS = 1000
"""The most candidates that one seed gives."""


class Chains:
    """A `Strategy` that gathers `size` sentences related to a seed, and offers them with the seed's in every order.

    Some of those orders follow the model's own entailments, and so satisfy the body of transitivity. The related
    sentences are first those that the data pairs with the seed's, then the seed's two sentences joined, and then edits
    of the seed. The fluency bound does not apply to them.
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
            for order in permutations(self._related_sentences(state, target), len(target.seed)):
                candidates.append(Candidate(order, (), order))
                seed_numbers.append(number)
        return CandidateList(candidates, seed_numbers, are_fluent=True)

    def _related_sentences(self, state: SearchState, target: Target) -> list[str]:
        seed_texts = list(dict.fromkeys(sentence.text for sentence in target.seed))
        partners = [partner for text in seed_texts for partner in self._partners.get(text, ())]
        wanted = len(seed_texts) + self._size
        related = [*seed_texts, *target.rng.sample(partners, min(len(partners), wanted))]
        if len(set(related)) < wanted:
            joined = islice(join(seed_texts[0], seed_texts[-1]), 1)
            related += (in_same_context(text, seed_texts[0]) for text in joined)
            for edited in propose(state.edits, target.seed, self._size, target.rng, set()):
                related += edited.sentences
        related = list(dict.fromkeys(related))[:wanted]
        while perm(len(related), len(target.seed)) > MAX_ORDERS and len(related) > len(target.seed):
            related.pop()
        return related
