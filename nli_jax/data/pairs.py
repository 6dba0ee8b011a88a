"""Premise-hypothesis pairs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nli_jax.errors import InputError
from nli_jax.text.labels import LABELS, NOT_ENTAILMENT
from nli_jax.text.sentence import Sentence


@dataclass(frozen=True)
class Pair:
    """`label` is entailment, neutral, contradiction, not_entailment or None. The parses are Penn Treebank brackets."""

    premise: str
    hypothesis: str
    label: str | None = None
    premise_parse: str | None = field(default=None, repr=False)
    hypothesis_parse: str | None = field(default=None, repr=False)
    probabilities: Mapping[str, float] | None = field(default=None, repr=False, hash=False)
    """By label, if the file gave these in its place. `label` is then the likeliest."""

    def __post_init__(self) -> None:
        if self.label is not None and self.label not in (*LABELS, NOT_ENTAILMENT):
            raise InputError(f"unknown label {self.label!r}; use one of {', '.join(LABELS)}, {NOT_ENTAILMENT}, or None")

    @property
    def texts(self) -> tuple[str, str]:
        return self.premise, self.hypothesis

    def reversed(self, label: str | None) -> "Pair":
        return Pair(self.hypothesis, self.premise, label, self.hypothesis_parse, self.premise_parse)


def sentences_of(pairs: Iterable[Pair]) -> dict[str, Sentence]:
    """Each distinct sentence by its text, with a parse if any of its pairs has one."""
    sentences: dict[str, Sentence] = {}
    for pair in pairs:
        for text, brackets in ((pair.premise, pair.premise_parse), (pair.hypothesis, pair.hypothesis_parse)):
            if text not in sentences or (brackets and not sentences[text].brackets):
                sentences[text] = Sentence(text, brackets)
    return sentences
