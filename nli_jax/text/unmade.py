"""Lists of texts and of pairs that are held as arrays. An item is made only if it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Int


@dataclass(frozen=True, eq=False)
class Spliced(Sequence[str]):
    """Texts that each consist of what lies before a gap, a phrase, and what lies after the gap.

    That holds but for letter case, which only `make` knows. So a word-level model can join the ids of the parts.

    >>> texts = Spliced([("A", "runs.")], ["dog", "cat"], np.array([[0, 1]]), lambda gap, phrase: f"A {phrase} runs.")
    >>> list(texts)
    ['A cat runs.']
    """

    gaps: Sequence[tuple[str, str]]
    phrases: Sequence[str]
    parts: Int[np.ndarray, "texts 2"]
    """Each text's gap and phrase."""
    make: Callable[[int, str], str]
    encoded: dict[Any, Any] = field(default_factory=dict)
    """Where an encoder may keep the parts' ids."""

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int | np.integer):
            return replace(self, parts=self.parts[index])
        gap, phrase = self.parts[index].tolist()
        return self.make(gap, self.phrases[phrase])

    def sizes(self) -> Int[np.ndarray, " texts"]:
        """They order the texts by length, with no ties."""
        around, inside = np.array([len(a) + len(b) for a, b in self.gaps]), np.array([*map(len, self.phrases)])
        return (around[self.parts[:, 0]] + inside[self.parts[:, 1]]) * len(self) + np.arange(len(self))


@dataclass(frozen=True, eq=False)
class Among(Sequence[tuple[str, str]]):
    """The pairs of distinct texts at these places.

    >>> list(Among("abc", np.array([[0, 1], [2, 0]]))[1:])
    [('c', 'a')]
    """

    texts: Sequence[str]
    places: Int[np.ndarray, "pairs 2"]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        is_one = isinstance(index, int | np.integer)
        return next(iter(self[[index]])) if is_one else Among(self.texts, self.places[index])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        texts, places = self.compact() if isinstance(self.texts, Spliced) else (self.texts, self.places)
        made = list(texts) if isinstance(texts, Spliced) else texts  # each once
        first, second = (map(made.__getitem__, side.tolist()) for side in places.T)
        return zip(first, second, strict=True)

    def compact(self) -> tuple[Sequence[str], Int[np.ndarray, "pairs 2"]]:
        """The texts that the pairs have, and their places among those."""
        used, places = np.unique(self.places, return_inverse=True)
        texts = self.texts[used] if isinstance(self.texts, Spliced) else [self.texts[at] for at in used.tolist()]
        return texts, places.reshape(-1, 2)
