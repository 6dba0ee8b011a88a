"""Prompts, which put a pair to a generative model as one text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nli_jax.errors import InputError
from nli_jax.text.labels import model_labels

_SLOT = re.compile(r"\{(premise|hypothesis)\}")


@dataclass(frozen=True)
class Judge:
    """How a model is prompted: a `prompt` with {premise} and {hypothesis}, and the label of each of its `answers`.

    A field that is None takes the default of the kind of model.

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

    def with_defaults(self, default: "Judge") -> "Judge":
        """Fills the fields that are None from `default`."""
        return Judge(
            self.prompt or default.prompt, self.answers or default.answers, self.max_length or default.max_length
        )

    def pieces(self) -> list[str]:
        """Splits the prompt into its own words, at indices 0, 2 and 4, and the names of the slots between them."""
        return _SLOT.split(self.prompt or "")

    def fill(self, premise: str, hypothesis: str) -> str:
        """Fills both slots in one pass, so that braces in a sentence stay as they are."""
        return _SLOT.sub(lambda slot: premise if slot[1] == "premise" else hypothesis, self.prompt or "")

    def spans(self, premise: str, hypothesis: str) -> tuple[tuple[int, int], tuple[int, int]]:
        """Returns the character spans of the premise and of the hypothesis in the filled prompt."""
        before, first, between, second, _ = self.pieces()
        lengths, start = {"premise": len(premise), "hypothesis": len(hypothesis)}, len(before)
        later = start + lengths[first] + len(between)
        spans = {first: (start, start + lengths[first]), second: (later, later + lengths[second])}
        return spans["premise"], spans["hypothesis"]

    def labels(self) -> tuple[str, ...]:
        """Returns the label of each answer, in their order."""
        return model_labels(list((self.answers or {}).values()), "`answers`")
