"""Putting a pair to a model as one text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nli_jax.errors import InputError
from nli_jax.text.labels import model_labels

_SLOT = re.compile(r"\{(premise|hypothesis)\}")


@dataclass(frozen=True)
class Judge:
    """A `prompt` that holds {premise} and {hypothesis}, and the label that each of the model's `answers` stands for.

    A part that is None is left to the kind of model, which has a default that suits it.

    >>> Judge("Does {premise} imply {hypothesis}?").pieces()
    ['Does ', 'premise', ' imply ', 'hypothesis', '?']
    """

    prompt: str | None = None
    answers: Mapping[str, str] | None = None
    max_length: int | None = None
    """The most tokens that the model is given."""

    def __post_init__(self) -> None:
        if self.prompt is not None and sorted(_SLOT.findall(self.prompt)) != ["hypothesis", "premise"]:
            raise InputError("a prompt must hold {premise} and {hypothesis}, once each")
        if self.answers is not None:
            self.labels()

    def __bool__(self) -> bool:
        return (self.prompt, self.answers, self.max_length) != (None, None, None)

    def over(self, default: "Judge") -> "Judge":
        """With the default's parts where this has none."""
        return Judge(
            self.prompt or default.prompt, self.answers or default.answers, self.max_length or default.max_length
        )

    def pieces(self) -> list[str]:
        """The prompt's own words at 0, 2 and 4, and the names of its two slots between them."""
        return _SLOT.split(self.prompt or "")

    def fill(self, premise: str, hypothesis: str) -> str:
        """In one pass, so that braces in a sentence stay as they are."""
        return _SLOT.sub(lambda slot: premise if slot[1] == "premise" else hypothesis, self.prompt or "")

    def spans(self, premise: str, hypothesis: str) -> tuple[tuple[int, int], tuple[int, int]]:
        """Where the premise and the hypothesis are in the filled prompt."""
        before, first, between, second, _ = self.pieces()
        lengths, start = {"premise": len(premise), "hypothesis": len(hypothesis)}, len(before)
        later = start + lengths[first] + len(between)
        spans = {first: (start, start + lengths[first]), second: (later, later + lengths[second])}
        return spans["premise"], spans["hypothesis"]

    def labels(self) -> tuple[str, ...]:
        """That of each answer, in their order."""
        return model_labels(list((self.answers or {}).values()), "`answers`")
