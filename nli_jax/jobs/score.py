"""A model's answers as rows, in the form of saved predictions."""

import logging
from typing import Any

from nli_jax.base.figures import html_table
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.scoring.callables import AnyModel, as_scorer
from nli_jax.scoring.scorer import answered, precision_note, suggest_evidence, warn_of_truncation

log = logging.getLogger(__name__)

ROWS_SHOWN = 50


class Scores(list[dict[str, Any]]):
    """A list of rows that shows as a table in a notebook."""

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns, by name."""
        names = dict.fromkeys(name for row in self for name in row)
        return {name: [row.get(name) for row in self] for name in names}

    def _repr_html_(self) -> str:
        columns = Scores(self[:ROWS_SHOWN]).to_dict()
        cells = ([f"{v:.4f}" if isinstance(v, float) else str(v) for v in column] for column in columns.values())
        caption = f"The first {ROWS_SHOWN} of {len(self):,} rows" if len(self) > ROWS_SHOWN else ""
        return html_table([list(columns), *zip(*cells, strict=True)], caption)


def score(model: AnyModel, pairs: Pairs) -> Scores:
    """A list with a dict for each pair, in order: its premise, its hypothesis, and each label's probability by name.

    Args:
        model: from `load`, or a function from a list of (premise, hypothesis) to their probabilities by label.
        pairs: tuples of (premise, hypothesis), dicts, `Pair`s, a DataFrame or a file's path.

    >>> def model(pairs):
    ...     return [{"entailment": h in p, "not_entailment": h not in p} for p, h in pairs]
    >>> score(model, [("A dog runs fast", "A dog runs")])
    [{'premise': 'A dog runs fast', 'hypothesis': 'A dog runs', 'entailment': 1.0, 'not_entailment': 0.0}]
    """
    texts = [pair.texts for pair in as_pairs(pairs, labelled=False)]
    if not texts:
        return Scores()
    scorer = as_scorer(model, texts[0])
    suggest_evidence([premise for premise, _ in texts], scorer)
    probabilities = scorer(texts)
    warn_of_truncation(scorer)
    if unanswered := (~answered(probabilities)).sum():
        log.warning("%d pairs got no answer; their probabilities are null", unanswered)
    rows, note = zip(texts, probabilities, strict=True), precision_note(scorer)
    return Scores(scorer.row(pair, row) | note for pair, row in rows)
