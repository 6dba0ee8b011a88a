"""Seeds, and the candidates that edits make of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, Protocol

from nli_jax.data.sets import MAX_VARIANT
from nli_jax.logic.grounding import Grounding, ground_sets
from nli_jax.logic.plan import Plan
from nli_jax.scoring.fluency import Fluency
from nli_jax.search.editor import Move, Seed
from nli_jax.search.edits import Edits
from nli_jax.search.passages import Excerpt
from nli_jax.text.edits import Edit
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence

Texts = tuple[str, ...]


def make_seed(pair: TextPair, sentences: Mapping[str, Sentence], arity: int) -> Seed:
    """The premise, then the hypothesis for every further variable. An edit of one copy makes R5's third sentence."""
    premise, hypothesis = (sentences.get(text) or Sentence(text) for text in pair)
    return (premise, *[hypothesis] * (arity - 1))


def sample_pairs(fluency: Fluency, count: int, seed: int) -> list[TextPair]:
    """Pairs of independent samples from the language model."""
    texts = fluency.sample(2 * count, seed)
    return list(zip(texts[:count], texts[count:], strict=True))


class Candidate(NamedTuple):
    """A substitution set. Every edit is of the seed's own text, so the seed's trees serve them all."""

    seed: Texts
    moves: tuple[Move, ...]
    sentences: Texts
    variant: int = 0
    """Which output the rules' transformations take."""
    frames: tuple[tuple[str, str], ...] = ()
    """Where any sentence is from a passage: the text before and after each."""

    @classmethod
    def unedited(cls, seed: Seed) -> "Candidate":
        texts = tuple(sentence.text for sentence in seed)
        frames = tuple((each.before, each.after) if isinstance(each, Excerpt) else ("", "") for each in seed)
        return cls(texts, (), texts, 0, frames if any(map(any, frames)) else ())

    @property
    def key(self) -> tuple[Texts, int]:
        return self.sentences, self.variant

    @property
    def texts(self) -> Texts:
        """What the model reads: the sentences, each in its passage."""
        if not self.frames:
            return self.sentences
        return tuple(before + own + after for own, (before, after) in zip(self.sentences, self.frames, strict=True))

    @property
    def edits(self) -> list[tuple[int, Edit]]:
        """In reading order, each with the position of its sentence."""
        return sorted((placed for move in self.moves for placed in move), key=lambda at: (at[0], at[1].start))

    def offset(self, position: int) -> int:
        return len(self.frames[position][0]) if self.frames else 0

    def then(self, move: Move) -> "Candidate":
        """With that move too, in place of any that it clashes with."""
        return self._with((*(old for old in self.moves if not _clash(old, move)), move) if self.moves else (move,))

    def without(self, number: int) -> "Candidate":
        """With that one of its `edits` undone."""
        return self._with(tuple((placed,) for index, placed in enumerate(self.edits) if index != number))

    def undone(self) -> "Candidate":
        return Candidate(self.seed, (), self.seed, 0, self.frames)

    def resized(self, arity: int) -> "Candidate":
        """With that many sentences: the first ones, and then copies of the last."""
        sources = [min(position, len(self.seed) - 1) for position in range(arity)]
        moves = (
            tuple((position, edit) for position, source in enumerate(sources) for at, edit in move if at == source)
            for move in self.moves
        )
        seed, sentences = (tuple(texts[source] for source in sources) for texts in (self.seed, self.sentences))
        frames = self.frames and tuple(self.frames[source] for source in sources)
        return Candidate(seed, tuple(filter(None, moves)), sentences, self.variant, frames)

    def _with(self, moves: tuple[Move, ...]) -> "Candidate":
        sentences = list(self.seed)
        edits = moves[0] if len(moves) == 1 else sorted((placed for each in moves for placed in each), key=_last_first)
        for position, edit in edits:
            sentences[position] = edit.apply(sentences[position])
        return Candidate(self.seed, moves, tuple(sentences), self.variant, self.frames)


def grounded(plan: Plan, candidates: Sequence[Candidate]) -> Grounding:
    return ground_sets(plan, [each.texts for each in candidates], [each.variant for each in candidates])


class Candidates(Protocol):
    """The candidate substitution sets that `perturb` makes and `rerank` ranks. Iterating gives each `Candidate`."""

    @property
    def seed_numbers(self) -> Sequence[int]:
        """For each candidate, a number that it shares with the other candidates from the same seed pair."""

    @property
    def are_fluent(self) -> bool:
        """Whether the language model need not judge them."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Candidate: ...

    def grounded(self, plan: Plan) -> Grounding:
        """The texts that the plan's rules need for each candidate."""


@dataclass(frozen=True)
class CandidateList:
    """`Candidates` that are each written out as text."""

    candidates: Sequence[Candidate]
    seed_numbers: Sequence[int]
    are_fluent: bool = False

    @classmethod
    def by_own_seed(cls, candidates: Sequence[Candidate], are_fluent: bool = False) -> "CandidateList":
        """Groups the candidates by the sentences that they are edits of."""
        numbers: dict[Texts, int] = {}
        return cls(candidates, [numbers.setdefault(one.seed, len(numbers)) for one in candidates], are_fluent)

    def __len__(self) -> int:
        return len(self.candidates)

    def __getitem__(self, index: int) -> Candidate:
        return self.candidates[index]

    def grounded(self, plan: Plan) -> Grounding:
        return grounded(plan, self.candidates)


def variants(plan: Plan, seed: Seed) -> Iterator[Candidate]:
    """The unedited seed with each later output of the plan's transformations, until they come round again."""
    if not any(rule.calls for rule in plan.rules):
        return
    unedited, seen = Candidate.unedited(seed), set()
    for variant in range(MAX_VARIANT + 1):
        candidate = unedited._replace(variant=variant)
        if (texts := grounded(plan, [candidate]).texts_of(0)) in seen:
            return
        seen.add(texts)
        if variant:
            yield candidate


def _last_first(placed: tuple[int, Edit]) -> int:
    return -placed[1].start


def _clash(first: Move, second: Move) -> bool:
    """Neighbouring edits could undo each other's "a" or "an", and two of subtrees could leave a stump."""
    return any(
        (a.start <= b.end + 1 and b.start <= a.end + 1) or not (a.is_word or b.is_word)
        for position, a in first
        for other, b in second
        if position == other
    )


def propose(
    edits: Edits, seed: Seed, draws: int, rng: Random, seen: set[Texts], parent: Candidate | None = None
) -> list[Candidate]:
    """Of that many `draws` of one more move, the candidates that are not in `seen`. They are added to it."""
    parent, candidates = parent or Candidate.unedited(seed), []
    for move in edits.moves(seed, draws, rng):
        if (candidate := parent.then(move)).sentences not in seen:
            seen.add(candidate.sentences)
            candidates.append(candidate)
    return candidates
