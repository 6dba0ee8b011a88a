"""Ordered text pairs in, probabilities out. Audit and search see a model only through this."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from nli_jax.data.files import FileName
from nli_jax.data.predictions import prediction_row, read_predictions
from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.text.encoding import TextPair
from nli_jax.text.segmenting import are_passages
from nli_jax.text.unmade import Among, Spliced

log = logging.getLogger(__name__)

Probabilities = Float[np.ndarray, "pairs labels"]


@dataclass(frozen=True)
class Caveats:
    """What bears on all of a served model's answers."""

    changes: tuple[str, ...] = ()
    """What its server refused or changed, in words."""
    asked_twice: int = 0
    """How many pairs it answered a second time, because it samples."""
    disagreed: int = 0
    """To how many of those it gave another label."""


class Scorer(ABC):
    labels: tuple[str, ...]
    """The meaning of each column of probabilities. A pair that the model gave no answer to has a row of zeros."""
    lm: LanguageModel | None = None
    """The judge of fluency that a search uses, unless it is given another."""
    precision: str | None = None
    """That of the model's matrix products; None if it runs elsewhere."""
    evidence: str | None = None
    """What the model is shown of a long premise, if that was chosen."""
    too_long: Set[TextPair] = frozenset()
    """The pairs so far that the model could not read whole. It answers none of them; a wrapper may, from parts."""
    origin: Mapping[str, Any] = MappingProxyType({})
    """What a result records of the model: its name, and the settings that it was loaded and wrapped with."""
    is_live = True
    """Whether it can be asked about any pair."""

    def __call__(self, pairs: Sequence[TextPair]) -> Probabilities:
        """A row for each pair, in order. A pair that repeats is scored once."""
        rows: dict[TextPair, int] = {}
        inverse = [rows.setdefault(pair, len(rows)) for pair in pairs]
        return self.score_distinct(list(rows))[inverse] if rows else np.zeros((0, len(self.labels)), np.float32)

    def among(self, texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]) -> Probabilities:
        """The same, for pairs of places in a list of distinct texts."""
        return self(list(Among(texts, pairs)))

    @abstractmethod
    def score_distinct(self, pairs: list[TextPair]) -> Probabilities: ...

    def notes(self, pair: TextPair) -> dict[str, Any]:
        """What a row says of a scored pair besides its probabilities."""
        return {"too_long": "unanswered: the model cannot read all of it"} if pair in self.too_long else {}

    def row(self, pair: TextPair, probabilities: Iterable[float]) -> dict[str, Any]:
        """A scored pair as `score` gives it."""
        return prediction_row(pair, self.labels, probabilities) | self.notes(pair)

    @property
    def truncated(self) -> int:
        return len(self.too_long)

    def caveats(self) -> Caveats | None:
        """On its answers so far, if it is served. A model that samples is asked some of its pairs again."""
        return None

    def resumable(self, job: object) -> AbstractContextManager[None]:
        """A job runs within this. If it stops early, what it has paid for is kept for the next with the same JSON."""
        return nullcontext()

    def digest(self) -> str | None:
        """It changes whenever the model does. A model that runs elsewhere has none."""
        return None

    def warm_up(self) -> None:
        """Compiles now what it would otherwise compile as pairs of new lengths come."""
        return

    def exact(self) -> "Scorer":
        """The same model in float32, for confirming what this one found. Itself, if it is no less exact."""
        return self

    def quick(self) -> "Scorer":
        """The same model as fast as the user allows, for ranking a search's candidates."""
        return self

    def undecoded(self) -> "Scorer | None":
        """The same model without consistent decoding, if this has that."""
        return None


class Wrapper(Scorer):
    """A scorer that answers by asking another, and passes on all else about it. Wrappers nest in any order."""

    def __init__(self, inner: Scorer) -> None:
        self.inner, self.labels, self.lm, self.precision = inner, inner.labels, inner.lm, inner.precision
        self.evidence, self.origin, self.is_live = inner.evidence, inner.origin, inner.is_live
        self.too_long = inner.too_long

    @abstractmethod
    def around(self, inner: Scorer) -> Scorer:
        """This wrapper's answers, from another scorer."""

    def notes(self, pair: TextPair) -> dict[str, Any]:
        return self.inner.notes(pair)

    def caveats(self) -> Caveats | None:
        return self.inner.caveats()

    def resumable(self, job: object) -> AbstractContextManager[None]:
        return self.inner.resumable(job)

    def digest(self) -> str | None:
        return self.inner.digest()

    def warm_up(self) -> None:
        self.inner.warm_up()

    def exact(self) -> Scorer:
        return self._over(self.inner.exact())

    def quick(self) -> Scorer:
        return self._over(self.inner.quick())

    def undecoded(self) -> Scorer | None:
        own = self.inner.undecoded()
        return own and self.around(own)

    def _over(self, inner: Scorer) -> Scorer:
        return self if inner is self.inner else self.around(inner)


def answered(probabilities: Float[np.ndarray, "*pairs labels"]) -> Bool[np.ndarray, "*pairs"]:
    """False where a pair was too long, or a reply could not be parsed. It is counted, and never given a label."""
    return np.asarray(probabilities.any(axis=-1))


def without_reverses(
    texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"]
) -> tuple[Among, Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """The distinct unordered pairs, longer text first; then for each of `pairs` its row, and 1 if reversed there."""
    first, second = pairs.T
    lengths = texts.sizes() if isinstance(texts, Spliced) else np.fromiter(map(len, texts), int, len(texts))
    turned = lengths[first] < lengths[second]
    ties = np.flatnonzero((lengths[first] == lengths[second]) & (first != second))
    turned[ties] = [a < b for a, b in Among(texts, pairs[ties])]
    keys = np.where(turned, second * len(texts) + first, first * len(texts) + second)
    distinct, row = np.unique(keys, return_inverse=True)
    return Among(texts, np.stack(np.divmod(distinct, len(texts)), axis=1)), row, turned.astype(int)


class CachedScorer(Wrapper):
    """Puts no pair to `inner` twice."""

    def __init__(self, inner: Scorer) -> None:
        super().__init__(inner)
        self._answers: dict[TextPair, np.ndarray] = {}

    def around(self, inner: Scorer) -> Scorer:
        return CachedScorer(inner)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        new = [pair for pair in pairs if pair not in self._answers]
        self._answers.update(zip(new, self.inner(new), strict=True))
        return np.array([self._answers[pair] for pair in pairs])


class Predictions(Scorer):
    """A file of saved predictions, as `score` writes them, in place of a model.

    For example `audit(Predictions("scores.jsonl"), "pairs.csv")`; `needed_pairs` says what the file must hold.
    """

    is_live = False

    def __init__(self, path: FileName) -> None:
        self._path, self.origin = path, {"predictions": str(path)}
        self.labels, self._predictions = read_predictions(path)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        pairs = [(premise.strip(), hypothesis.strip()) for premise, hypothesis in pairs]  # as the file was read
        if missing := [pair for pair in pairs if pair not in self._predictions]:
            raise InputError(
                f"{self._path} lacks {len(missing):,} of the {len(pairs):,} pairs that these rules need, such as "
                f"{missing[0]}; `nli-jax pairs` lists them; R2 to R4 need only each pair and its reverse"
            )
        return np.array([self._predictions[pair] for pair in pairs])


def precision_note(scorer: Scorer) -> dict[str, str]:
    """For a row of answers. One in float32 has none."""
    return {"precision": scorer.precision} if scorer.precision and scorer.exact() is not scorer else {}


def suggest_evidence(premises: Sequence[str], *scorers: Scorer) -> None:
    """Unless a scorer selects it already, or all the answers come from files."""
    if (
        any(scorer.is_live for scorer in scorers)
        and not any(scorer.evidence for scorer in scorers)
        and are_passages(premises)
    ):
        log.warning(
            'the premises are passages, which a model trained on sentences reads badly; try `evidence="select"`'
            + ', or for generated answers `evidence="check"`'
        )


def warn_of_truncation(scorer: Scorer) -> None:
    if scorer.truncated:
        log.warning("%d pairs were longer than the model reads: checked in parts or left unanswered", scorer.truncated)
