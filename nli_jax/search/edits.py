"""Where the moves of an attack, and of training, come from: proposers, and the paper's random edits."""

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
"""Takes a batch of (sentence, the other sentence of its pair). Gives for each some rewritings of the first, best first.

A rewriting need not keep the meaning, since the rules hold of any text. What it changes counts as one edit.
"""

MAX_REWRITINGS = 256
"""Of one sentence by one proposer. No more are read, so a proposer may be an endless generator."""
_FIRST = 6
"""How many of a stage's moves go before those of the later stages."""
_DRAWS = 96
"""Of the paper's edits, for each seed, where they stand beside proposers."""


def each(rewrite: Callable[[str], Iterable[str]]) -> Proposer:
    """The proposer that rewrites one sentence at a time."""
    return lambda pairs: [rewrite(sentence) for sentence, _ in pairs]


@dataclass
class _Known:
    stages: list[tuple[Mapping[str, Proposer], str]]
    """Those still to come: some proposers, and the sentence to give them."""
    first: list[Move] = field(default_factory=list)
    later: list[Move] = field(default_factory=list)
    drawn: list[Move] | None = None


class Edits:
    """Each seed's moves in the order to try them. Proposers are asked only as a search runs out of moves.

    `tiers` hold proposers by the kind of their edits, the cheapest first. Each gets the shorter sentence first. What
    they propose is kept, as it does not depend on the model. The `editor` draws the paper's edits, which never run out.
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
        self._known: dict[Seed, _Known] = {}
        self._edits: dict[tuple[str, Proposer, TextPair], list[edits.Edit]] = {}

    @property
    def are_ranked(self) -> bool:
        """Proposals are few and good, and are tried in order. The paper's edits alone are drawn anew each time."""
        return bool(self._tiers)

    @property
    def are_mostly_fluent(self) -> bool:
        return self.editor is None

    def ranked(self, seed: Seed, rng: Random) -> list[Move]:
        """The moves so far. `widen` adds to them."""
        known = self._of(seed)
        if known.stages:
            return known.first
        if known.drawn is None:
            known.drawn = list(self.editor.moves(seed, _DRAWS, rng)) if self.editor else []
        return known.first + known.drawn + known.later

    def moves(self, seed: Seed, draws: int, rng: Random) -> Iterator[Move]:
        """Random ones of those so far."""
        if self.editor and not self._tiers:
            return self.editor.moves(seed, draws, rng)
        ranked = self.ranked(seed, rng)
        return iter(rng.sample(ranked, min(draws, len(ranked))))

    def draw(self, seeds: Sequence[tuple[Seed, Sequence[int], Random]]) -> list[list[Move]]:
        """For each seed, a few random moves of one kind, in one sentence at those positions. There may be none.

        This is for training, which uses a seed once or twice. So only one tier is asked, unless it proposes nothing.
        """
        tiers, moves = [*self._tiers, *[None] * bool(self.editor)], [list[Move]() for _ in seeds]
        untried = {number: list(product(tiers, positions)) for number, (_, positions, _) in enumerate(seeds)}
        while untried:
            due = {n: stages.pop(int(seeds[n][2].random() * len(stages))) for n, stages in untried.items()}
            self._propose((seeds[n][0], tier, seeds[n][0][at].text) for n, (tier, at) in due.items() if tier)
            for number, (tier, at) in due.items():
                seed, _, rng = seeds[number]
                if tier:
                    moves[number] = [((at, edit),) for edit in self._proposed(seed, tier, seed[at].text)[:_FIRST]]
                    rng.shuffle(moves[number])
                elif self.editor and (move := self.editor.draw_one(seed, at, rng)):
                    moves[number] = [move]
            untried = {number: stages for number, stages in untried.items() if stages and not moves[number]}
        return moves

    def clear_cache(self) -> None:
        """Or memory would grow with a run."""
        self._known.clear()
        self._edits.clear()

    def complete(self, seeds: Sequence[Seed]) -> None:
        while self.widen(seeds):
            pass

    def widen(self, seeds: Iterable[Seed]) -> bool:
        """Takes each seed's next stage, with one call to each proposer. False if none had a stage left."""
        due = {seed: stages.pop(0) for seed in dict.fromkeys(seeds) if (stages := self._of(seed).stages)}
        self._propose((seed, tier, text) for seed, (tier, text) in due.items())
        for seed, (tier, text) in due.items():
            places = [position for position, sentence in enumerate(seed) if sentence.text == text]
            moves = [((position, edit),) for edit in self._proposed(seed, tier, text) for position in places]
            self._of(seed).first += moves[:_FIRST]
            self._of(seed).later += moves[_FIRST:]
        return bool(due)

    def _propose(self, stages: Iterable[tuple[Seed, Mapping[str, Proposer], str]]) -> None:
        asked: defaultdict[tuple[str, Proposer], dict[TextPair, None]] = defaultdict(dict)
        for seed, tier, text in stages:
            for kind, proposer in tier.items() if text in _editable(seed) else ():
                if (kind, proposer, pair := _with_other(seed, text)) not in self._edits:
                    asked[kind, proposer][pair] = None
        for (kind, proposer), pairs in asked.items():
            for pair, texts in zip(pairs, _ask(kind, proposer, list(pairs)), strict=True):
                made = [edits.between(pair[0], text, kind) for text in texts if text != pair[0]]
                self._edits[kind, proposer, pair] = made

    def _proposed(self, seed: Seed, tier: Mapping[str, Proposer], text: str) -> list[edits.Edit]:
        """The kinds take turns."""
        in_turns = zip_longest(*(self._edits.get((kind, tier[kind], _with_other(seed, text)), ()) for kind in tier))
        return [edit for turn in in_turns for edit in turn if edit]

    def _of(self, seed: Seed) -> _Known:
        if seed not in self._known:
            texts = sorted(_editable(seed), key=len)
            self._known[seed] = _Known([(tier, text) for tier in self._tiers for text in texts])
        return self._known[seed]


def _editable(seed: Seed) -> dict[str, None]:
    return dict.fromkeys(sentence.text for sentence in seed if len(sentence.spans) <= MAX_EDITED_TOKENS)


def _with_other(seed: Seed, text: str) -> TextPair:
    return text, next((sentence.text for sentence in seed if sentence.text != text), text)


def _ask(kind: str, proposer: Proposer, pairs: list[TextPair]) -> list[list[str]]:
    """Holds a proposer to its interface."""
    answer: object = proposer(pairs)
    lists = list(islice(answer, len(pairs) + 1)) if isinstance(answer, Iterable) else []
    if len(lists) != len(pairs) or not all(isinstance(own, Iterable) and not isinstance(own, str) for own in lists):
        raise InputError(
            f"the proposer {kind} must give a list of texts for each of the {len(pairs)} pairs it is given"
        )
    rewritings = [list(islice(own, MAX_REWRITINGS)) for own in lists]
    if wrong := [text for own in rewritings for text in own if not (isinstance(text, str) and text.strip())]:
        raise InputError(f"the proposer {kind} gave {repr(wrong[0])[:60]}, where a sentence should be")
    return [list(dict.fromkeys(text.strip() for text in own)) for own in rewritings]
