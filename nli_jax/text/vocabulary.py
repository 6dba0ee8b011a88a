"""The tokens and ids of the word-level models."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from jaxtyping import Int
from numpy.lib.stride_tricks import sliding_window_view

from nli_jax.text.encoding import PAD
from nli_jax.text.lazy_lists import SplicedTexts

MAX_TOKENS = 256
"""The most tokens that a word-level model reads of one sentence, the boundary token included."""

BOUNDARY = 0
"""The id that starts a sentence (and ends one, for the language model)."""

_ID_BYTES = 4
_STOPS = re.compile("[.!?]")

TOKEN = re.compile(r"\w+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\w+|[^\w\s]")


def tokenise(text: str) -> list[str]:
    """Splits a text into lower-case words, clitics and punctuation marks, as GloVe does.

    >>> tokenise("The dog's owner can’t swim.")
    ['the', 'dog', "'s", 'owner', 'ca', "n't", 'swim', '.']
    >>> tokenise("Cafe" + chr(0x301))  # the accent apart, as macOS may write it
    ['café']
    """
    return TOKEN.findall(unicodedata.normalize("NFC", text).lower().replace("’", "'"))


def detokenise(tokens: Iterable[str]) -> str:
    """Joins tokens into a sentence as people write it.

    >>> detokenise(["a", "t", "-", "shirt", "is", "n't", "red", "."])
    "A t-shirt isn't red."
    """
    text = re.sub(r" (?=n't\b|'(?:s|re|ve|ll|d|m)\b|[.,;:!?)%])|(?<=[($]) ", "", " ".join(tokens))
    text = text.replace(" - ", "-")
    return text[:1].upper() + text[1:]


def count_tokens(texts: Iterable[str]) -> Counter[str]:
    """Counts the tokens. A rare word, which occurs in only one text or one repeated sentence, gets the count 1.

    >>> count_tokens(["Ada met Ada. It rains.", "ADA met Ada", "It pours and it pours."]).most_common(3)
    [('.', 3), ('it', 3), ('ada', 1)]
    """
    counts, places, seen = Counter[str](), Counter[str](), set[str]()
    for tokens in map(tokenise, texts):
        counts.update(tokens)
        new = set(_STOPS.split(f" {' '.join(tokens)} ")) - seen
        seen |= new
        places.update({*" ".join(new).split(), *{".", "!", "?"}.intersection(tokens)})
    return Counter({word: count if places[word] > 1 else 1 for word, count in counts.items()})


def common_words(counts: Counter[str]) -> list[str]:
    """Returns the words that a stored model may list. A rare one may be a name that reveals its training data."""
    return [word for word, count in counts.items() if count > 1]


class Vocabulary:
    """Maps words to ids: first the boundary, then `unknown_ids` hash buckets for unknown words, then `words`."""

    def __init__(self, words: Iterable[str], unknown_ids: int) -> None:
        self.words = tuple(words)
        self.unknown_ids = unknown_ids
        self.first_word_id = 1 + unknown_ids
        self._ids = {word: index for index, word in enumerate(self.words, self.first_word_id)}
        self._piece_ids = lru_cache(maxsize=1 << 17)(self._find_piece_ids)

    def __len__(self) -> int:
        return self.first_word_id + len(self.words)

    def ids(self, text: str) -> list[int]:
        """Returns the boundary id, and then an id for each token, with no limit on their number."""
        return [BOUNDARY, *np.frombuffer(b"".join(map(self._piece_ids, text.split())), np.int32).tolist()]

    def table(self, texts: Sequence[str]) -> tuple[Int[np.ndarray, "texts tokens"], frozenset[str]]:
        """Returns the padded `ids` of each text, cut at `MAX_TOKENS`, and the texts that were cut."""
        if isinstance(texts, SplicedTexts) and (spliced := self._spliced(texts)).shape[1] < MAX_TOKENS:
            return spliced, frozenset()
        piece_ids, boundary, padding = self._piece_ids, np.int32(BOUNDARY).tobytes(), np.int8(PAD).tobytes()
        rows = [boundary + b"".join(map(piece_ids, text.split())) for text in texts]
        longest = max(map(len, rows), default=_ID_BYTES)
        width, cut = min(longest, MAX_TOKENS * _ID_BYTES), frozenset[str]()
        if longest > width:
            cut = frozenset(text for text, row in zip(texts, rows, strict=True) if len(row) > width)
        ids = np.frombuffer(b"".join([row[:width].ljust(width, padding) for row in rows]), np.int32)
        return ids.reshape(len(rows), width // _ID_BYTES), cut

    def _spliced(self, texts: SplicedTexts) -> Int[np.ndarray, "texts tokens"]:
        """Tokenises each part once, and assembles the texts' ids from the parts' rows."""
        if self not in texts.encoded:
            before, after = (self.table([gap[side] for gap in texts.gaps])[0] for side in (0, 1))
            tables = before, self.table(texts.phrases)[0][:, 1:], after[:, 1:]
            texts.encoded[self] = [(table, (table != PAD).sum(axis=1)) for table in tables]
        parts = list(zip(texts.encoded[self], texts.parts.T[[0, 1, 0]], strict=True))
        ids = np.full((len(texts), sum(table.shape[1] for (table, _), _ in parts)), PAD, np.int32)
        rows, ends = np.arange(len(texts)), np.zeros(len(texts), int)
        for (table, lengths), taken in parts:
            sliding_window_view(ids, table.shape[1], axis=1, writeable=True)[rows, ends] = table[taken]
            ends += lengths[taken]
        return ids[:, : ends.max(initial=1)]

    def _find_piece_ids(self, piece: str) -> bytes:
        """Returns the ids of a text between spaces, as bytes, which are faster to join than lists."""
        ids = [self._ids.get(token) or self._unknown_id(token) for token in tokenise(piece)]
        return np.array(ids, np.int32).tobytes()

    def _unknown_id(self, token: str) -> int:
        return 1 + zlib.crc32(token.encode(errors="replace")) % self.unknown_ids
