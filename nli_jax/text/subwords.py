"""Tokenises pairs for a transformer."""

import dataclasses
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from tokenizers import AddedToken, Encoding, Tokenizer

from nli_jax.errors import InputError
from nli_jax.text.encoding import TextPair
from nli_jax.text.prompts import Judge

TokenisedPairs = tuple[list[list[int]], list[list[int]], frozenset[TextPair]]
"""Each pair's ids and segment types, and the pairs that were cut."""


class ChatTemplate(NamedTuple):
    """What a chat model's template puts around a user's only message, up to the start of the model's reply."""

    before: str
    after: str
    trims: bool
    """Whether it strips the white space around the message."""

    def around(self, message: str) -> str:
        return self.before + (message.strip() if self.trims else message) + self.after


@dataclass(frozen=True)
class Subwords:
    """A tokenizer that treats special tokens in a text as plain text, with the settings that affect a model's input."""

    tokenizer: Tokenizer
    max_tokens: int
    cut_left: bool = False
    typed: bool = True
    """Whether the model is told which segment each token is in."""
    prefix: str = ""
    """A text that goes before the premise."""
    unusable: Mapping[int, str] = field(default_factory=dict)
    """Added tokens that the model has no embedding for."""
    chat_template: ChatTemplate | None = None

    def encodings(self, texts: Sequence[str], offsets: bool = False) -> list[Encoding]:
        whole = [text.encode(errors="replace").decode() for text in texts]  # JSON can hold half a surrogate pair
        encode = self.tokenizer.encode_batch if offsets else self.tokenizer.encode_batch_fast
        encodings = encode(whole, add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True) if self.unusable else ():
            if unusable_ids := self.unusable.keys() & encoding.ids:
                raise InputError(
                    f"{text[:60]!r} holds {self.unusable[min(unusable_ids)]!r}, a token added to the tokenizer "
                    "beyond the model's vocab_size, so that it has no embedding"
                )
        return encodings

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.encodings(texts)]

    def cut(self, ids: list[int], count: int) -> list[int]:
        return ids[len(ids) - count :] if self.cut_left else ids[:count]


class PairTokenizer(ABC):
    def __init__(self, subwords: Subwords) -> None:
        self.subwords = subwords

    @abstractmethod
    def __call__(self, pairs: Sequence[TextPair]) -> TokenisedPairs: ...


class SegmentTokenizer(PairTokenizer):
    """Tokenises each distinct sentence once, and puts the special tokens around two of them itself."""

    def __init__(self, subwords: Subwords) -> None:
        super().__init__(subwords)
        sample = subwords.tokenizer.encode("a", "a")
        sides, ids, types = sample.special_tokens_mask, sample.ids, sample.type_ids
        words = [index for index, special in enumerate(sides) if not special]
        first, second = words[: len(words) // 2], words[len(words) // 2 :]
        gaps = slice(first[0]), slice(first[-1] + 1, second[0]), slice(second[-1] + 1, None)
        self._special_ids, self._special_types = [ids[gap] for gap in gaps], [types[gap] for gap in gaps]
        self._types = [types[first[0]]], [types[second[0]]]
        self._room = subwords.max_tokens - sum(sides)
        if self._room < 2:
            raise InputError(f"a length of {subwords.max_tokens} tokens leaves no room for a pair")

    def __call__(self, pairs: Sequence[TextPair]) -> TokenisedPairs:
        prefixed = [(self.subwords.prefix + premise, hypothesis) for premise, hypothesis in pairs]
        texts = list(dict.fromkeys(chain.from_iterable(prefixed)))
        known = dict(zip(texts, self.subwords.ids(texts), strict=True))
        ids, types, truncated = [], [], set()
        for pair, (premise, hypothesis) in zip(pairs, prefixed, strict=True):
            first, second = whole = known[premise], known[hypothesis]
            if len(first) + len(second) > self._room:
                kept = _longest_first(len(first), len(second), self._room)
                truncated.add(pair)
                first, second = map(self.subwords.cut, whole, kept)
            ids.append(_between(self._special_ids, first, second))
            types.append(_between(self._special_types, self._types[0] * len(first), self._types[1] * len(second)))
        return ids, types, frozenset(truncated)


class PromptTokenizer(PairTokenizer):
    """Tokenises the filled prompt as one text. Where that is too long the sentences are cut, and never the question.

    The prompt's own special tokens, such as </s>, are read as such. Those in a sentence are text. If the tokenizer has
    a chat template, the prompt is the user's message in it.
    """

    def __init__(self, subwords: Subwords, judge: Judge) -> None:
        super().__init__(subwords)
        if chat := subwords.chat_template:
            judge = dataclasses.replace(judge, prompt=chat.around(judge.prompt or ""))
        self._judge, self._special = _with_stand_ins(judge, subwords)
        sample = subwords.tokenizer.encode("a", add_special_tokens=not chat)  # a template writes its own
        words = [index for index, special in enumerate(sample.special_tokens_mask) if not special]
        self._before, self._after = sample.ids[: words[0]], sample.ids[words[-1] + 1 :]
        self._room = subwords.max_tokens - len(self._before + self._after)
        if len(subwords.ids([self._judge.fill("", "")])[0]) + 8 > self._room:
            raise InputError(f"the prompt leaves no room for a pair in the {subwords.max_tokens} tokens that it reads")

    def answer_tokens(self) -> dict[str, int]:
        """Returns the first token of each label's answer."""
        answers = list(self._judge.answers or ())
        firsts = [ids[0] if ids else None for ids in self.subwords.ids(answers)]
        if None in firsts or len(set(firsts)) < len(firsts):
            raise InputError(f"the answers {', '.join(map(repr, answers))} must each begin with a token of their own")
        return dict(zip(self._judge.labels(), firsts, strict=True))  # type: ignore[arg-type]

    def shared_prefix(self) -> list[int]:
        """Returns the tokens that every pair's row begins with.

        They stop at the last space before the first slot, because the word after it could join with a text.
        """
        leading = re.match(r".*\S(?= )", self._judge.pieces()[0], re.DOTALL)
        (tokens,) = self.subwords.ids([leading[0] if leading else ""])
        prefix = self._before + [self._special.get(token, token) for token in tokens]
        (example,), _, _ = self([("a", "b")])
        return prefix if example[: len(prefix)] == prefix else []

    def __call__(self, pairs: Sequence[TextPair]) -> TokenisedPairs:
        rows, truncated = self.subwords.ids([self._judge.fill(*pair) for pair in pairs]), set()
        for index, pair in enumerate(pairs):
            if len(rows[index]) > self._room:
                rows[index] = self._shortened(pair)
                truncated.add(pair)
        rows = [[self._special.get(token, token) for token in row] for row in rows] if self._special else rows
        return [self._before + row + self._after for row in rows], [], frozenset(truncated)

    def _shortened(self, pair: TextPair) -> list[int]:
        (encoding,) = self.subwords.encodings([self._judge.fill(*pair)], offsets=True)
        ends = [end for _, end in encoding.offsets]
        places = [[n for n, end in enumerate(ends) if start < end <= stop] for start, stop in self._judge.spans(*pair)]
        lengths = [len(positions) for positions in places]
        kept = _longest_first(lengths[0], lengths[1], max(self._room - len(ends) + sum(lengths), 0))
        dropped = set(chain(*places)) - set(chain(*map(self.subwords.cut, places, kept)))
        return [token for n, token in enumerate(encoding.ids) if n not in dropped][
            : self._room
        ]  # a context may be too long


def _with_stand_ins(judge: Judge, subwords: Subwords) -> tuple[Judge, dict[int, int]]:
    """Replaces each special token of the prompt by a new token that no sentence can guess, and maps their ids back."""
    prompt, tokenizer, true_ids = judge.prompt or "", subwords.tokenizer, dict[int, int]()
    for n, token in sorted(tokenizer.get_added_tokens_decoder().items(), key=lambda item: -len(item[1].content)):
        if token.special and token.content in prompt and n not in subwords.unusable:
            name = secrets.token_hex(16)
            tokenizer.add_tokens([AddedToken(name, lstrip=token.lstrip, rstrip=token.rstrip, normalized=False)])
            prompt, true_ids[tokenizer.get_vocab()[name]] = prompt.replace(token.content, name), n
    return dataclasses.replace(judge, prompt=prompt), true_ids


def _longest_first(first: int, second: int, room: int) -> tuple[int, int]:
    """Returns how many tokens each text keeps, as in `transformers`. The shorter gets up to half of the room."""
    shorter = min(first, second, room // 2)
    return (room - shorter, shorter) if first > second else (shorter, room - shorter)


def _between(special: Sequence[list[int]], first: list[int], second: list[int]) -> list[int]:
    return special[0] + first + special[1] + second + special[2]
