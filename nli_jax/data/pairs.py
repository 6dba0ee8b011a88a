"""Premise-hypothesis pairs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nli_jax.errors import InputError
from nli_jax.text.labels import LABELS, NOT_ENTAILMENT
from nli_jax.text.sentence import Sentence


@dataclass(frozen=True)
class Pair:
    """A premise and a hypothesis, with an optional label."""

    premise: str
    hypothesis: str
    label: str | None = None
    """entailment, neutral, contradiction, not_entailment, or None."""
    premise_parse: str | None = field(default=None, repr=False)
    """The premise's parse tree in Penn Treebank brackets, which the paper's subtree edits need."""
    hypothesis_parse: str | None = field(default=None, repr=False)
    probabilities: Mapping[str, float] | None = field(default=None, repr=False, hash=False)
    """A soft label, as a probability for each label. `label` is then the most probable one."""

    def __post_init__(self) -> None:
        if self.label is not None and self.label not in (*LABELS, NOT_ENTAILMENT):
            raise InputError(f"unknown label {self.label!r}; use one of {', '.join(LABELS)}, {NOT_ENTAILMENT}, or None")

    @property
    def texts(self) -> tuple[str, str]:
        """The tuple (premise, hypothesis)."""
        return self.premise, self.hypothesis

    def reversed(self, label: str | None) -> "Pair":
        """Returns the pair with its sentences swapped, and with this label."""
        return Pair(self.hypothesis, self.premise, label, self.hypothesis_parse, self.premise_parse)


def sentences_of(pairs: Iterable[Pair]) -> dict[str, Sentence]:
    """Returns each distinct sentence by its text, with a parse tree if any of its pairs has one."""
    sentences: dict[str, Sentence] = {}
    for pair in pairs:
        for text, brackets in ((pair.premise, pair.premise_parse), (pair.hypothesis, pair.hypothesis_parse)):
            if text not in sentences or (brackets and not sentences[text].brackets):
                sentences[text] = Sentence(text, brackets)
    return sentences
