"""Attacks on long texts. A search edits one sentence of a passage, and judges the fluency of that sentence alone."""

from dataclasses import dataclass

from nli_jax.evidence.selection import Claim, Passage
from nli_jax.search.editor import MAX_EDITED_TOKENS
from nli_jax.text.contexts import in_same_context
from nli_jax.text.segmenting import sentence_spans
from nli_jax.text.sentence import Sentence


@dataclass(frozen=True)
class Excerpt(Sentence):
    """A sentence, with the text that comes before and after it in its passage."""

    before: str = ""
    after: str = ""


def to_edit(text: Sentence, other: str, longest: int) -> Sentence:
    """Chooses what to edit: all of a short text, or the sentence of a passage that is most relevant to `other`.

    A text is short if it has at most `longest` tokens. A single sentence stays whole unless it is too long to edit.

    >>> to_edit(Sentence("The shop is old. The shop shuts at six. It sells tea."), "The shop shuts early.", 10).text
    'The shop shuts at six.'
    """
    whole, tokens = text.text, len(text.spans)
    if tokens <= longest or (tokens <= MAX_EDITED_TOKENS and len(sentence_spans(whole)) < 2):
        return text
    passage = Passage(whole)
    best = passage.select(Claim(other))[0].spans[0]
    start, end = next(span for span in passage.spans if span[0] == best[0])  # with no word in common, `best` is several
    return Excerpt(in_same_context(whole[start:end], whole), None, whole[:start], whole[end:])
