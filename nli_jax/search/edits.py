"""The source of moves for attacks and for training. It combines proposers with the paper's random edits.

A *proposer* is a function that rewrites sentences. Proposers are grouped into *tiers* by cost, and a *stage* is one
tier applied to one sentence of a seed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product, zip_longest
from random import Random
from typing import TypeAlias

from nli_jax.errors import InputError
from nli_jax.search.editor import MAX_EDITED_TOKENS, Editor, Move, Seed
from nli_jax.text import edits
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence

Proposer: TypeAlias = Callable[[Sequence[TextPair]], Iterable[Iterable[str]]]
"""A kind of edit of your own. It takes a batch of (sentence, the other sentence of its pair), and returns for each a
list of rewritings of the first, best first.

A rewriting need not keep the meaning, since the rules hold for any text. Whatever it changes counts as one edit."""

MAX_REWRITINGS = 256
"""The most rewritings of one sentence that are read from one proposer, which may thus be an endless generator."""
_FIRST_MOVES = 6
"""How many of a stage's moves are tried before those of the later stages."""
_DRAWS = 96
"""How many of the paper's edits are drawn for a seed when proposers are used too."""


def one_at_a_time(rewrite: Callable[[str], Iterable[str]]) -> Proposer:
    """Makes a proposer from a function that rewrites a single sentence."""
    return lambda pairs: [rewrite(sentence) for sentence, _ in pairs]


@dataclass
class _SeedMoves:
    """The moves that have been proposed for one seed so far."""

    stages: list[tuple[Mapping[str, Proposer], str]]
    """The stages that have not run yet, each as a tier of proposers and the sentence to give them."""
    first: list[Move] = field(default_factory=list)
    later: list[Move] = field(default_factory=list)
    drawn: list[Move] | None = None


class Edits:
    """Gives each seed's moves in the order to try them. Proposers run only when a search has used up the earlier moves.

    Proposals are cached, because they do not depend on the model.

    Args:
        tiers: the proposers by kind of edit, with the cheapest tier first. Each tier gets the shorter sentence first.
        editor: draws the paper's edits, which never run out.
        sentences: the corpus's sentences by their text.
    """

    def __init__(
        self,
        tiers: Sequence[Mapping[str, Proposer]],
        editor: Editor | None = None,
        sentences: Mapping[str, Sentence] | None = None,
    ) -> None:
        self._tiers, self.editor = [tier for tier in tiers if tier], editor
        self.sentences = sentences or {}
        """The corpus's sentences by their text, with the parse trees that subtree edits need."""
        self._known: dict[Seed, _SeedMoves] = {}
        self._edits: dict[tuple[str, Proposer, TextPair], list[edits.Edit]] = {}

    @property
    def are_ranked(self) -> bool:
        """Whether there are proposers, whose few good edits are tried in order. The paper's are drawn at random."""
        return bool(self._tiers)

    @property
    def are_mostly_fluent(self) -> bool:
        """Whether most edits will pass a fluency bound, as proposers' edits do and the paper's do not."""
        return self.editor is None

    def ranked(self, seed: Seed, rng: Random) -> list[Move]:
        """Returns the seed's moves so far, best first. `widen` adds more."""
        known = self._moves_of(seed)
        if known.stages:
            return known.first
        if known.drawn is None:
            known.drawn = list(self.editor.moves(seed, _DRAWS, rng)) if self.editor else []
        return known.first + known.drawn + known.later

    def moves(self, seed: Seed, draws: int, rng: Random) -> Iterator[Move]:
        """Returns up to `draws` random moves, from those that have been proposed so far."""
        if self.editor and not self._tiers:
            return self.editor.moves(seed, draws, rng)
        ranked = self.ranked(seed, rng)
        return iter(rng.sample(ranked, min(draws, len(ranked))))

    def draw(self, seeds: Sequence[tuple[Seed, Sequence[int], Random]]) -> list[list[Move]]:
        """Gives each seed a few moves from one random stage, and tries another stage only if that gives none.

        This is for training, which uses a seed once or twice and so need not run every proposer on it.

        Args:
            seeds: each seed, with the positions of the sentences that may be edited and with its random generator.
        """
        tiers: list[Mapping[str, Proposer] | None] = list(self._tiers)
        if self.editor:
            tiers.append(None)  # this stands for the paper's edits
        moves: list[list[Move]] = [[] for _ in seeds]
        untried = {number: list(product(tiers, positions)) for number, (_, positions, _) in enumerate(seeds)}
        while untried:
            chosen = []
            for number, stages in untried.items():
                seed, _, rng = seeds[number]
                tier, position = stages.pop(int(rng.random() * len(stages)))
                chosen.append((number, seed, rng, tier, position))
            self._propose((seed, tier, seed[position].text) for _, seed, _, tier, position in chosen if tier)
            for number, seed, rng, tier, position in chosen:
                if tier:
                    proposed = self._proposed(seed, tier, seed[position].text)[:_FIRST_MOVES]
                    moves[number] = [((position, edit),) for edit in proposed]
                    rng.shuffle(moves[number])
                elif self.editor and (move := self.editor.draw_one(seed, position, rng)):
                    moves[number] = [move]
            untried = {number: stages for number, stages in untried.items() if stages and not moves[number]}
        return moves

    def clear_cache(self) -> None:
        """Drops the cached proposals, so that memory does not grow during a training run."""
        self._known.clear()
        self._edits.clear()

    def complete(self, seeds: Sequence[Seed]) -> None:
        """Runs all the remaining stages of these seeds."""
        while self.widen(seeds):
            pass

    def widen(self, seeds: Iterable[Seed]) -> bool:
        """Runs the next stage of each seed, with one call to each proposer. Returns False if no stage was left."""
        due = {seed: stages.pop(0) for seed in dict.fromkeys(seeds) if (stages := self._moves_of(seed).stages)}
        self._propose((seed, tier, text) for seed, (tier, text) in due.items())
        for seed, (tier, text) in due.items():
            places = [position for position, sentence in enumerate(seed) if sentence.text == text]
            moves = [((position, edit),) for edit in self._proposed(seed, tier, text) for position in places]
            self._moves_of(seed).first += moves[:_FIRST_MOVES]
            self._moves_of(seed).later += moves[_FIRST_MOVES:]
        return bool(due)

    def _propose(self, stages: Iterable[tuple[Seed, Mapping[str, Proposer], str]]) -> None:
        """Calls each proposer once, on all the sentences that it has not seen, and caches its edits."""
        pending: defaultdict[tuple[str, Proposer], dict[TextPair, None]] = defaultdict(dict)
        for seed, tier, text in stages:
            for kind, proposer in tier.items() if text in _editable(seed) else ():
                if (kind, proposer, pair := _with_other(seed, text)) not in self._edits:
                    pending[kind, proposer][pair] = None
        for (kind, proposer), pairs in pending.items():
            for pair, texts in zip(pairs, _call_proposer(kind, proposer, list(pairs)), strict=True):
                proposed = [edits.between(pair[0], text, kind) for text in texts if text != pair[0]]
                self._edits[kind, proposer, pair] = proposed

    def _proposed(self, seed: Seed, tier: Mapping[str, Proposer], text: str) -> list[edits.Edit]:
        """Returns a tier's cached edits of a sentence, with the kinds of edit interleaved."""
        in_turns = zip_longest(*(self._edits.get((kind, tier[kind], _with_other(seed, text)), ()) for kind in tier))
        return [edit for turn in in_turns for edit in turn if edit]

    def _moves_of(self, seed: Seed) -> _SeedMoves:
        if seed not in self._known:
            texts = sorted(_editable(seed), key=len)
            self._known[seed] = _SeedMoves([(tier, text) for tier in self._tiers for text in texts])
        return self._known[seed]


def _editable(seed: Seed) -> dict[str, None]:
    return dict.fromkeys(sentence.text for sentence in seed if len(sentence.spans) <= MAX_EDITED_TOKENS)


def _with_other(seed: Seed, text: str) -> TextPair:
    return text, next((sentence.text for sentence in seed if sentence.text != text), text)


def _call_proposer(kind: str, proposer: Proposer, pairs: list[TextPair]) -> list[list[str]]:
    """Calls a proposer, and checks that it returns a list of sentences for each pair."""
    result: object = proposer(pairs)
    lists = list(islice(result, len(pairs) + 1)) if isinstance(result, Iterable) else []
    if len(lists) != len(pairs) or not all(
        isinstance(texts, Iterable) and not isinstance(texts, str) for texts in lists
    ):
        raise InputError(
            f"the proposer {kind} must give a list of texts for each of the {len(pairs)} pairs it is given"
        )
    rewritings = [list(islice(texts, MAX_REWRITINGS)) for texts in lists]
    if wrong := [text for texts in rewritings for text in texts if not (isinstance(text, str) and text.strip())]:
        raise InputError(f"the proposer {kind} gave {repr(wrong[0])[:60]}, where a sentence should be")
    return [list(dict.fromkeys(text.strip() for text in texts)) for texts in rewritings]
