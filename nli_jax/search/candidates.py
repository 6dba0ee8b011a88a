"""Candidate substitution sets, which are seeds with some edits applied."""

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
from nli_jax.text.contexts import in_same_context
from nli_jax.text.edits import Edit
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence

Texts = tuple[str, ...]


def make_seed(pair: TextPair, sentences: Mapping[str, Sentence], arity: int) -> Seed:
    """Makes a seed with one sentence for each variable: the premise, and then copies of the hypothesis.

    An edit of one copy gives the third sentence that a rule such as transitivity needs.
    """
    premise, hypothesis = (sentences.get(text) or Sentence(text) for text in pair)
    return (premise, *[hypothesis] * (arity - 1))


def sample_pairs(fluency: Fluency, count: int, seed: int) -> list[TextPair]:
    """Makes pairs of sentences that are sampled independently from the language model."""
    texts = fluency.sample(2 * count, seed)
    return list(zip(texts[:count], texts[count:], strict=True))


class Candidate(NamedTuple):
    """A seed with some moves applied to it.

    Every edit refers to positions in the seed's own text, so the seed's parse trees serve all of them.
    """

    seed: Texts
    """The sentences before any edit."""
    moves: tuple[Move, ...]
    sentences: Texts
    """The sentences after the moves."""
    variant: int = 0
    """Which output the rules' transformations take."""
    frames: tuple[tuple[str, str], ...] = ()
    """If any sentence is from a passage, the text before and after each sentence. Otherwise it is empty."""

    @classmethod
    def unedited(cls, seed: Seed) -> "Candidate":
        """Makes the candidate that has no moves."""
        texts = tuple(sentence.text for sentence in seed)
        if not any(isinstance(sentence, Excerpt) and (sentence.before or sentence.after) for sentence in seed):
            return cls(texts, (), texts)
        frames = tuple((part.before, part.after) if isinstance(part, Excerpt) else ("", "") for part in seed)
        return cls(texts, (), texts, 0, frames)

    @property
    def key(self) -> tuple[Texts, int]:
        """What makes two candidates the same input to the model, however they were reached."""
        return self.sentences, self.variant

    @property
    def texts(self) -> Texts:
        """The texts that the model reads. A sentence from a passage is put back into that passage."""
        if not self.frames:
            return self.sentences
        framed = zip(self.sentences, self.frames, strict=True)
        return tuple(in_same_context(before + text + after, text) for text, (before, after) in framed)

    @property
    def edits(self) -> list[tuple[int, Edit]]:
        """All edits in reading order, each with the position of its sentence in the seed."""
        return sorted((placed for move in self.moves for placed in move), key=lambda at: (at[0], at[1].start))

    def offset(self, position: int) -> int:
        """Returns the character offset of the sentence at `position` within its passage, or 0 if it has none."""
        return len(self.frames[position][0]) if self.frames else 0

    def with_move(self, move: Move) -> "Candidate":
        """Adds a move. It replaces any earlier move that it clashes with."""
        compatible = [earlier for earlier in self.moves if not _clash(earlier, move)]
        return self._with((*compatible, move))

    def without_edit(self, number: int) -> "Candidate":
        """Undoes the edit at this index of `edits`."""
        return self._with(tuple((placed,) for index, placed in enumerate(self.edits) if index != number))

    def without_edits(self) -> "Candidate":
        """Undoes all edits."""
        return Candidate(self.seed, (), self.seed, 0, self.frames)

    def resized(self, arity: int) -> "Candidate":
        """Keeps the first `arity` sentences, and repeats the last one if there are too few."""
        sources = [min(position, len(self.seed) - 1) for position in range(arity)]
        moves = (
            tuple((position, edit) for position, source in enumerate(sources) for at, edit in move if at == source)
            for move in self.moves
        )
        seed, sentences = (tuple(texts[source] for source in sources) for texts in (self.seed, self.sentences))
        frames = self.frames and tuple(self.frames[source] for source in sources)
        return Candidate(seed, tuple(filter(None, moves)), sentences, self.variant, frames)

    def _with(self, moves: tuple[Move, ...]) -> "Candidate":
        edits = [placed_edit for move in moves for placed_edit in move]
        if len(moves) > 1:
            edits.sort(key=_last_first)  # so that no edit shifts the offsets of those still to be applied
        sentences = list(self.seed)
        for position, edit in edits:
            sentences[position] = edit.apply(sentences[position])
        return Candidate(self.seed, moves, tuple(sentences), self.variant, self.frames)


def grounded(plan: Plan, candidates: Sequence[Candidate]) -> Grounding:
    """Lists the text pairs that the plan's rules need for each candidate."""
    texts = [candidate.texts for candidate in candidates]
    return ground_sets(plan, texts, [candidate.variant for candidate in candidates])


class Candidates(Protocol):
    """The candidate substitution sets that `perturb` makes and `rerank` ranks. Iterating gives each `Candidate`."""

    @property
    def seed_numbers(self) -> Sequence[int]:
        """For each candidate, a number that it shares with the other candidates from the same seed pair."""

    @property
    def are_fluent(self) -> bool:
        """Whether they are known to be fluent, so that the language model need not judge them."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Candidate: ...

    def grounded(self, plan: Plan) -> Grounding:
        """Lists the text pairs that the plan's rules need for each candidate."""


@dataclass(frozen=True)
class CandidateList:
    """`Candidates` that are each written out as text."""

    candidates: Sequence[Candidate]
    seed_numbers: Sequence[int]
    are_fluent: bool = False

    @classmethod
    def grouped_by_seed(cls, candidates: Sequence[Candidate], are_fluent: bool = False) -> "CandidateList":
        """Groups the candidates by the sentences that they are edits of."""
        numbers: dict[Texts, int] = {}
        return cls(candidates, [numbers.setdefault(item.seed, len(numbers)) for item in candidates], are_fluent)

    def __len__(self) -> int:
        return len(self.candidates)

    def __getitem__(self, index: int) -> Candidate:
        return self.candidates[index]

    def grounded(self, plan: Plan) -> Grounding:
        return grounded(plan, self.candidates)


def variants(plan: Plan, seed: Seed) -> Iterator[Candidate]:
    """Yields the unedited seed under each further output of the rules' transformations, until one repeats."""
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
    """Tells whether two moves cannot be combined.

    Neighbouring edits could undo each other's "a" or "an", and two subtree edits could leave only a fragment.
    """
    return any(
        (a.start <= b.end + 1 and b.start <= a.end + 1) or not (a.is_word or b.is_word)
        for position, a in first
        for other, b in second
        if position == other
    )


def propose(
    edits: Edits, seed: Seed, draws: int, rng: Random, seen: set[Texts], parent: Candidate | None = None
) -> list[Candidate]:
    """Draws random moves, and adds each to a parent.

    Args:
        edits: the source of the moves.
        seed: the sentences to edit.
        draws: how many moves to draw.
        rng: the seed's random generator.
        seen: the results to leave out. The new results are added to this set.
        parent: the candidate to extend. By default it is the unedited seed.
    """
    parent, candidates = parent or Candidate.unedited(seed), []
    for move in edits.moves(seed, draws, rng):
        if (candidate := parent.with_move(move)).sentences not in seen:
            seen.add(candidate.sentences)
            candidates.append(candidate)
    return candidates
