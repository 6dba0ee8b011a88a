"""Which answer a chat model wrote, and how probable it found each."""

import math
import re
from collections.abc import Sequence

from nli_jax.errors import InputError

Token = tuple[str, Sequence[tuple[str, float]]]
"""A token that was written, and the log probabilities of the likeliest tokens in its place."""

_MARKUP = re.compile(r"[*_`\"'“”‘’#()\[\]]")
_PREAMBLE = re.compile(r"\A\s*(answer *:)?\s*")


def _plain(text: str) -> str:
    return _PREAMBLE.sub("", re.sub(r"[^\S\n]+", " ", _MARKUP.sub(" ", text.casefold())))


class AnswerReader:
    """Letter case, quotes and Markdown's emphasis make no difference.

    >>> reader = AnswerReader(["yes", "no"])
    >>> reader.written("**No.**"), reader.written("No doubt."), reader.written("Yes, and no.")
    (1, None, None)
    """

    def __init__(self, answers: Sequence[str]) -> None:
        self._answers = [_plain(answer).strip() for answer in answers]
        if not all(self._answers) or len(set(self._answers)) < len(answers):
            raise InputError(f"`answers` must differ in more than letter case and marks, unlike {', '.join(answers)}")
        longest_first = "|".join(map(re.escape, sorted(self._answers, key=len, reverse=True)))
        self._opening = re.compile(rf"({longest_first}) ?($|\n|[.,;!](?!\w))")
        self._anywhere = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")

    def written(self, text: str) -> int | None:
        """The number of the answer that opens the text and stands alone there, if the text names no other."""
        plain = _plain(text)
        opening = self._opening.match(plain)
        if not opening or set(self._anywhere.findall(plain)) != {opening[1]}:
            return None
        return self._answers.index(opening[1])

    def weighed(self, tokens: Sequence[Token], written: int) -> list[float] | None:
        """Each answer's share of the probability of starting one, if the tokens lead to that which was `written`.

        Tokens are followed until they can start only one answer. On the way, each rival that can start only one adds to
        it, so that "Yes" and " yes" count together.
        """
        masses, so_far, reach = [0.0] * len(self._answers), "", 1.0
        for token, logprobs in tokens:
            chances = [(rival, reach * math.exp(min(logprob, 0))) for rival, logprob in logprobs]
            for rival, chance in chances:
                if (started := self._started(so_far + rival)) is not None:
                    masses[started] += chance
            so_far, reach = so_far + token, dict(chances).get(token, 0.0)
            if (started := self._started(so_far)) is not None:
                return [mass / sum(masses) for mass in masses] if started == written and masses[written] > 0 else None
        return None

    def _started(self, text: str) -> int | None:
        """The one answer that this text is, or is the start of."""
        plain = _plain(text)
        if (whole := self._opening.match(plain)) and whole[2]:
            return self._answers.index(whole[1])
        start = plain.rstrip()
        fitting = [number for number, answer in enumerate(self._answers) if start and answer.startswith(start)]
        if len(fitting) > 1 and start in self._answers:  # as "no" is, beside "not sure"
            return self._answers.index(start) if not any(a.startswith(f"{start} ") for a in self._answers) else None
        return fitting[0] if len(fitting) == 1 else None
