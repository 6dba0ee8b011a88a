"""Prompts, which put a pair to a generative model as one text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nli_jax.errors import InputError
from nli_jax.text.contexts import context_of
from nli_jax.text.labels import model_labels

_SLOT = re.compile(r"\{(premise|hypothesis|context)\}")


@dataclass(frozen=True)
class Judge:
    """How a model is prompted: a `prompt` with {premise} and {hypothesis}, and the label of each of its `answers`.

    The prompt may also have {context}. A field that is None takes the default of the kind of model.

    >>> Judge("Does {premise} imply {hypothesis}?").pieces()
    ['Does ', 'premise', ' imply ', 'hypothesis', '?']
    """

    prompt: str | None = None
    answers: Mapping[str, str] | None = None
    max_length: int | None = None
    """The most tokens that the model is given."""

    def __post_init__(self) -> None:
        slots = [slot for slot in _SLOT.findall(self.prompt or "") if slot != "context"]
        if self.prompt is not None and sorted(slots) != ["hypothesis", "premise"]:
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
        """Splits the prompt into its own words, at the even indices, and the names of the slots between them."""
        return _SLOT.split(self.prompt or "")

    def fill(self, premise: str, hypothesis: str, write: Callable[[str], str] = str) -> str:
        """Fills the slots in one pass, so that braces in a text stay as they are. `write` may quote each text."""
        texts = _texts_by_slot(premise, hypothesis)
        return _SLOT.sub(lambda slot: write(texts[slot[1]]), self.prompt or "")

    def spans(self, premise: str, hypothesis: str) -> tuple[tuple[int, int], tuple[int, int]]:
        """Returns the character spans of the premise and of the hypothesis in the filled prompt."""
        texts, pieces, spans, end = _texts_by_slot(premise, hypothesis), self.pieces(), {}, 0
        for words, slot in zip(pieces[::2], pieces[1::2], strict=False):
            start = end + len(words)
            end = start + len(texts[slot])
            spans[slot] = start, end
        return spans["premise"], spans["hypothesis"]

    def labels(self) -> tuple[str, ...]:
        """Returns the label of each answer, in their order."""
        return model_labels(list((self.answers or {}).values()), "`answers`")


def _texts_by_slot(premise: str, hypothesis: str) -> dict[str, str]:
    return {"premise": premise, "hypothesis": hypothesis, "context": context_of((premise, hypothesis)) or ""}
