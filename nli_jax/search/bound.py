"""The fluency bound (Eq. 5 of Minervini & Riedel 2018), which rejects edits that make a sentence unnatural."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.scoring.fluency import Fluency, search_chunk_size
from nli_jax.search.candidates import Candidate
from nli_jax.settings.search import PAPERS_MAX_RATIO
from nli_jax.text.edits import Edit

LM_ROUND = 8
"""How many candidates the language model judges in one call on a CPU."""
_PER_ADDED_WORD = 3.0
"""The surprise in nats that each added word is allowed, because even a fitting word makes a text less likely."""
_FOLLOWING = re.compile(r"(?:\s*(?:[\w'’]+|\S)){0,2}")


@dataclass(frozen=True)
class Bound:
    """Limits on how much less fluent an edit may make a sentence.

    Attributes:
        fluency: the language model.
        max_ratio: the most that the edits may multiply a sentence's perplexity by.
        max_perplexity: the highest perplexity of an edited sentence.
        max_surprise: the highest value of `surprises` for any one edit.
    """

    fluency: Fluency | None
    max_ratio: float = math.inf
    max_perplexity: float = math.inf
    max_surprise: float = math.inf

    def __post_init__(self) -> None:
        if self.fluency is None and min(self.max_ratio, self.max_perplexity, self.max_surprise) < math.inf:
            raise InputError("the perplexity bound needs a language model, and this model has none; give one as `lm`")

    @property
    def exact(self) -> "Bound":
        """The same bound, with the language model in float32."""
        return replace(self, fluency=self.fluency and self.fluency.exact)

    def check(
        self, candidates: Sequence[Candidate]
    ) -> tuple[Bool[np.ndarray, " candidates"], Float[np.ndarray, "candidates 2"]]:
        """Tests candidates against the limits.

        Returns:
            Whether each candidate passes, and the perplexity before and after the edits of its sentence whose
            perplexity rose most. Those are NaN for a candidate with no edit.
        """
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
        if self.fluency and self.max_surprise < math.inf:
            placed = [(row, *edit) for row in np.flatnonzero(passed).tolist() for edit in candidates[row].edits]
            edit_surprises = surprises(
                self.fluency, [(candidates[row].seed[position], edit) for row, position, edit in placed]
            )
            passed[np.array([row for row, _, _ in placed], int)[~(edit_surprises <= self.max_surprise)]] = False
        return passed, worst


def fluency_bound(lm: LanguageModel, max_ratio: float = PAPERS_MAX_RATIO, max_perplexity: float = math.inf) -> Bound:
    """Makes the constraint of Eq. 5, which keeps adversarial examples fluent.

    Args:
        lm: a language model, such as `model.lm` or the result of `nli_jax.load_lm`.
        max_ratio: the most that an edit may multiply its sentence's perplexity by.
        max_perplexity: the highest perplexity that an edited sentence may have.

    Returns:
        A bound to pass to `rerank`, as in `rerank(model, rules, candidates, 8, fluency_bound(model.lm))`.
    """
    return Bound(Fluency(lm, search_chunk_size(lm, 2 * LM_ROUND)), max_ratio, max_perplexity)


def surprises(fluency: Fluency, edits: Sequence[tuple[str, Edit]]) -> Float[np.ndarray, " edits"]:
    """Measures how much less likely, in nats, each edit makes its span and the two words after it.

    Perplexity is a mean over the sentence, so it hides a single absurd word. This local measure does not.
    """
    texts, added = [], []
    for sentence, edit in edits:
        seen = sentence[: _FOLLOWING.match(sentence, edit.end).end()]  # type: ignore[union-attr]
        texts += [seen, edit.apply(seen)]
        added.append(max(len(texts[-1].split()) - len(seen.split()), 0))
    before, after = fluency.losses(texts)[:, 0].reshape(-1, 2).T  # what precedes the edit cancels
    return after - before - _PER_ADDED_WORD * np.array(added)
