"""Lazy lists of texts and of pairs, which are stored as arrays. An item is built only when it is read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Int


@dataclass(frozen=True, eq=False)
class SplicedTexts(Sequence[str]):
    """Texts that each consist of the text before a gap, a phrase, and the text after the gap.

    Only their letter case may differ from that, and `make` applies it. So a word-level model can join the ids of the
    parts without building the texts.

    >>> texts = SplicedTexts([("A", "runs.")], ["dog", "cat"], np.array([[0, 1]]), lambda gap, word: f"A {word} runs.")
    >>> list(texts)
    ['A cat runs.']
    """

    gaps: Sequence[tuple[str, str]]
    phrases: Sequence[str]
    parts: Int[np.ndarray, "texts 2"]
    """The index of each text's gap and of its phrase."""
    make: Callable[[int, str], str]
    encoded: dict[Any, Any] = field(default_factory=dict)
    """A cache in which a vocabulary keeps the ids of the parts."""

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int | np.integer):
            return replace(self, parts=self.parts[index])
        gap, phrase = self.parts[index].tolist()
        return self.make(gap, self.phrases[phrase])

    def sizes(self) -> Int[np.ndarray, " texts"]:
        """Returns numbers that order the texts by length, with no ties."""
        around, inside = np.array([len(a) + len(b) for a, b in self.gaps]), np.array([*map(len, self.phrases)])
        return (around[self.parts[:, 0]] + inside[self.parts[:, 1]]) * len(self) + np.arange(len(self))


@dataclass(frozen=True, eq=False)
class IndexedPairs(Sequence[tuple[str, str]]):
    """Pairs of texts, stored as indices into a list of distinct texts.

    >>> list(IndexedPairs("abc", np.array([[0, 1], [2, 0]]))[1:])
    [('c', 'a')]
    """

    texts: Sequence[str]
    places: Int[np.ndarray, "pairs 2"]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        is_one = isinstance(index, int | np.integer)
        return next(iter(self[[index]])) if is_one else IndexedPairs(self.texts, self.places[index])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        texts, places = self.compact() if isinstance(self.texts, SplicedTexts) else (self.texts, self.places)
        built = list(texts) if isinstance(texts, SplicedTexts) else texts  # each once
        first, second = (map(built.__getitem__, side.tolist()) for side in places.T)
        return zip(first, second, strict=True)

    def compact(self) -> tuple[Sequence[str], Int[np.ndarray, "pairs 2"]]:
        """Returns only the texts that the pairs use, and the pairs' indices into those."""
        used, places = np.unique(self.places, return_inverse=True)
        texts = (
            self.texts[used] if isinstance(self.texts, SplicedTexts) else [self.texts[index] for index in used.tolist()]
        )
        return texts, places.reshape(-1, 2)
