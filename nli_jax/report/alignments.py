"""Lays out an alignment for a reader."""

from nli_jax.align.phrases import PhraseEdit, to_edits
from nli_jax.base.formatting import printable
from nli_jax.data.alignments import WRITERS
from nli_jax.text.alignment import Alignment

_SIGNS = {"EQ": "=", "SUB": "~", "DEL": "-", "INS": "+"}


def in_columns(alignment: Alignment) -> list[tuple[str, str, str]]:
    """Returns each edit's kind and its two phrases, in the premise's order. Adjacent EQ, DEL or INS are joined."""
    edits, places, place = to_edits(alignment), {}, -1
    for edit in edits:  # an insertion goes after the match before it in the hypothesis
        place = edit.premise.start if edit.premise else place
        places[edit] = place
    runs: list[PhraseEdit] = []
    for edit in sorted(edits, key=places.__getitem__):
        if runs and runs[-1].kind == edit.kind != "SUB" and _follows(runs[-1], edit):
            last = runs.pop()
            sides = range(last.premise.start, edit.premise.stop), range(last.hypothesis.start, edit.hypothesis.stop)
            edit = PhraseEdit(edit.kind, *sides)
        runs.append(edit)
    return [
        (run.kind, _phrase(alignment.premise, run.premise), _phrase(alignment.hypothesis, run.hypothesis))
        for run in runs
    ]


def describe_alignment(alignment: Alignment) -> str:
    """Formats an alignment for the terminal: the two sentences, and a line for each phrase edit."""
    rows = in_columns(alignment)
    width = min(max(len(ours) for _, ours, _ in rows), 40)
    lines = [f"  {kind:<3}  {ours:<{width}}  {_SIGNS[kind]}  {theirs}".rstrip() for kind, ours, theirs in rows]
    lines = [f"P: {' '.join(alignment.premise)}", f"H: {' '.join(alignment.hypothesis)}", *lines]
    return "\n".join(map(printable, lines))


def written_as(form: str, alignments: list[Alignment]) -> str:
    return "\n\n".join(map(describe_alignment, alignments)) if form == "text" else WRITERS[form](alignments)


def _follows(first: PhraseEdit, second: PhraseEdit) -> bool:
    return (first.premise.stop, first.hypothesis.stop) == (second.premise.start, second.hypothesis.start)


def _phrase(tokens: tuple[str, ...], span: range) -> str:
    return " ".join(tokens[span.start : span.stop])
