"""Seeds, the candidates that edits make of them, and the bound on a candidate's perplexity."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nli_jax.data.sets import MAX_VARIANT
from nli_jax.errors import InputError
from nli_jax.logic.grounding import Grounding, ground_sets
from nli_jax.logic.plan import Plan
from nli_jax.scoring.fluency import Fluency
from nli_jax.search.editor import Editor, Move, Seed
from nli_jax.text.edits import Edit
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence

DEFAULT_MAX_RATIO = 1.25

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

    @classmethod
    def unedited(cls, seed: Seed) -> "Candidate":
        texts = tuple(sentence.text for sentence in seed)
        return cls(texts, (), texts)

    @property
    def key(self) -> tuple[Texts, int]:
        return self.sentences, self.variant

    def then(self, move: Move) -> "Candidate":
        """With that move too, in place of any that it clashes with."""
        moves = (*(old for old in self.moves if not _clash(old, move)), move) if self.moves else (move,)
        sentences = list(self.seed)
        edits = sorted((placed for each in moves for placed in each), key=_last_first) if self.moves else move
        for position, edit in edits:
            sentences[position] = edit.apply(sentences[position])
        return Candidate(self.seed, moves, tuple(sentences), self.variant)


def grounded(plan: Plan, candidates: Sequence[Candidate]) -> Grounding:
    return ground_sets(plan, [each.sentences for each in candidates], [each.variant for each in candidates])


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
    editor: Editor, seed: Seed, draws: int, rng: Random, seen: set[Texts], parent: Candidate | None = None
) -> list[Candidate]:
    """Of that many `draws` of one more move, the candidates that are not in `seen`. They are added to it."""
    parent, candidates = parent or Candidate.unedited(seed), []
    for move in editor.moves(seed, draws, rng):
        if (candidate := parent.then(move)).sentences not in seen:
            seen.add(candidate.sentences)
            candidates.append(candidate)
    return candidates


@dataclass(frozen=True)
class Bound:
    """An edited sentence's perplexity may be at most `max_perplexity`, and `max_ratio` times that of its seed."""

    fluency: Fluency | None
    max_ratio: float = DEFAULT_MAX_RATIO
    max_perplexity: float = math.inf

    def __post_init__(self) -> None:
        if not (self.max_ratio > 0 and self.max_perplexity > 0):
            raise InputError("a bound on perplexity must be above zero; inf turns it off")
        if self.fluency is None and min(self.max_ratio, self.max_perplexity) < math.inf:
            raise InputError("the perplexity bound needs a language model, and this model has none; give one with --lm")

    @property
    def exact(self) -> "Bound":
        return replace(self, fluency=self.fluency and self.fluency.exact)

    def check(
        self, candidates: Sequence[Candidate]
    ) -> tuple[Bool[np.ndarray, " candidates"], Float[np.ndarray, "candidates 2"]]:
        """Which candidates pass, and the perplexity before and after of the sentence whose own rose most in each."""
        passed, worst = np.ones(len(candidates), bool), np.full((len(candidates), 2), np.nan)
        edited = [
            (row, old, new)
            for row, candidate in enumerate(candidates)
            for old, new in zip(candidate.seed, candidate.sentences, strict=True)
            if old != new
        ]
        if self.fluency and edited:
            rows = np.array([row for row, _, _ in edited])
            perplexities = self.fluency.perplexities([text for _, *texts in edited for text in texts]).reshape(-1, 2)
            before, after = perplexities.T
            passed[rows[~(after <= np.minimum(self.max_ratio * before, self.max_perplexity))]] = False
            for index in np.argsort(after / before):
                worst[rows[index]] = perplexities[index]
        return passed, worst
