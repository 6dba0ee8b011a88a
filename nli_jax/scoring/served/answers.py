"""Reads which answer a chat model wrote, and the probability that it gave to each possible answer."""

import math
import re
from collections.abc import Sequence

from nli_jax.errors import InputError

GeneratedToken = tuple[str, Sequence[tuple[str, float]]]
"""A generated token, and the likeliest tokens at its position with their log-probabilities."""

_MARKUP = re.compile(r"[*_`\"'“”‘’#()\[\]]")
_PREAMBLE = re.compile(r"\A\s*(answer *:)?\s*")


def _plain(text: str) -> str:
    return _PREAMBLE.sub("", re.sub(r"[^\S\n]+", " ", _MARKUP.sub(" ", text.casefold())))


class AnswerReader:
    """Matches a model's text with a list of answers. It ignores letter case, quotes and Markdown emphasis.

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
        """Returns the index of the answer that opens the text and stands alone, if the text names no other."""
        plain = _plain(text)
        opening = self._opening.match(plain)
        if not opening or set(self._anywhere.findall(plain)) != {opening[1]}:
            return None
        return self._answers.index(opening[1])

    def probabilities(self, tokens: Sequence[GeneratedToken], written: int) -> list[float] | None:
        """Returns each answer's probability, or None if the tokens do not lead to the answer that was `written`.

        The generated tokens are followed until they can start only one answer. On the way, every alternative token that
        can start only one answer adds its probability to that answer, so that "Yes" and " yes" count together.
        """
        masses, so_far, path_probability = [0.0] * len(self._answers), "", 1.0
        for token, logprobs in tokens:
            chances = [(alternative, path_probability * math.exp(min(logprob, 0))) for alternative, logprob in logprobs]
            for alternative, chance in chances:
                if (started := self._started(so_far + alternative)) is not None:
                    masses[started] += chance
            so_far, path_probability = so_far + token, dict(chances).get(token, 0.0)
            if (started := self._started(so_far)) is not None:
                return [mass / sum(masses) for mass in masses] if started == written and masses[written] > 0 else None
        return None

    def _started(self, text: str) -> int | None:
        """Returns the index of the only answer that this text is, or is the start of."""
        plain = _plain(text)
        if (whole := self._opening.match(plain)) and whole[2]:
            return self._answers.index(whole[1])
        start = plain.rstrip()
        fitting = [number for number, answer in enumerate(self._answers) if start and answer.startswith(start)]
        if len(fitting) > 1 and start in self._answers:  # as "no" is, beside "not sure"
            return self._answers.index(start) if not any(a.startswith(f"{start} ") for a in self._answers) else None
        return fitting[0] if len(fitting) == 1 else None
