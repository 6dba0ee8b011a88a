"""Files of saved predictions: the rows that `nli-jax score` writes."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from nli_jax.data.files import FileName
from nli_jax.data.layout import Layout
from nli_jax.data.rows import TableRow, normalise
from nli_jax.data.tables import read_rows
from nli_jax.text.contexts import in_context, pair_fields
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import LABELS, NLI, NOT_ENTAILMENT, NOT_LABELS, TWO_LABELS, LabelSet

SUM_TOLERANCE = 0.02
"""How far from one a row of probabilities may sum: enough for three numbers rounded to two decimals."""


class _PredictionLayout(Layout):
    def loads(self, name: str) -> bool:
        """Loads every column, since the rules may declare any name as a label."""
        return True


_LAYOUT = _PredictionLayout()
_OTHER_COLUMNS = {*map(normalise, NOT_LABELS), *(name for names in _LAYOUT.names.values() for name in names), "id"}


def prediction_row(pair: TextPair, labels: Sequence[str], probabilities: Iterable[float]) -> dict[str, object]:
    """Formats a pair and its probabilities. A pair with no prediction, which has only zeros, gets None for each."""
    by_label = {label: float(probability) for label, probability in zip(labels, probabilities, strict=True)}
    written = by_label if any(by_label.values()) else dict.fromkeys(labels)
    return {**pair_fields(pair), **written}


def read_prediction_rows(path: FileName) -> list[TableRow]:
    """Reads a file of predictions, without yet deciding which of its columns are labels."""
    expected = f"premise, hypothesis, and a column for each label, such as {', '.join(LABELS)}"
    return list(read_rows(path, _is_header, expected, _LAYOUT))


def label_columns(rows: Sequence[TableRow], task: LabelSet | None = None) -> tuple[str, ...]:
    """Returns the labels that a file has predictions for.

    They are those of the `task`, or else those of NLI, if the first row has a column for each. Otherwise they are its
    columns that hold a probability.
    """
    if not rows:
        return (task or NLI).names
    for candidate in (task or NLI, NLI):
        present = set(map(candidate.named, rows[0].cells))
        if candidate.is_nli and NOT_ENTAILMENT in present:
            return TWO_LABELS
        if present >= set(candidate.names):
            return candidate.names
    numeric = [name for name, value in rows[0].cells.items() if name not in _OTHER_COLUMNS and _is_probability(value)]
    if len(numeric) < 2 or all(map(NLI.named, numeric)):  # reading these labels then says which column is missing
        return (task or NLI).names
    return tuple(rows[0].written.get(name, name) for name in numeric)


def predictions_in(
    rows: Iterable[TableRow], labels: Sequence[str], task: LabelSet
) -> dict[TextPair, tuple[float, ...]]:
    """Returns the probabilities of `labels` for each pair, in the context that its row has. Nulls become zeros."""
    predictions: dict[TextPair, tuple[float, ...]] = {}
    lines: dict[TextPair, int] = {}
    for row in rows:
        (premise, hypothesis), context = _LAYOUT.texts(row), _context(row)
        pair = in_context(premise, context), in_context(hypothesis, context)
        cells = {task.named(name): value for name, value in row.cells.items()}
        if absent := [label for label in labels if label not in cells]:
            raise row.error(f"no probability of {absent[0]}; a prediction has {', '.join(labels)}")
        unanswered = all(cells[label] in (None, "") for label in labels)
        probabilities = tuple(0.0 if unanswered else _probability(row, label, cells[label]) for label in labels)
        if not unanswered and abs(sum(probabilities) - 1) > SUM_TOLERANCE:
            raise row.error(f"the probabilities sum to {sum(probabilities):.3g}, not 1")
        earlier = predictions.setdefault(pair, probabilities)
        line = lines.setdefault(pair, row.line)
        if any(abs(old - new) > SUM_TOLERANCE for old, new in zip(earlier, probabilities, strict=True)):
            raise row.error(f"line {line} gives the same pair other probabilities")
    return predictions


def _context(row: TableRow) -> str | None:
    value = row.cells.get("context")
    is_context = isinstance(value, str) and "premise" in row.cells
    return str(value).strip() if is_context else None


def _is_header(names: Collection[str]) -> bool:
    return _LAYOUT.has_pair(names) and len(set(names) - _OTHER_COLUMNS - {""}) >= 2


def _is_probability(written: object) -> bool:
    with suppress(ValueError):
        return written is None or 0 <= _number(written) <= 1
    return False


def _number(written: object) -> float:
    return float(str(written).replace(",", "."))  # below one, a comma can only be a decimal comma


def _probability(row: TableRow, label: str, written: object) -> float:
    try:
        value = _number(written)
    except ValueError:
        raise row.error(f"the probability of {label} is not a number: {written!r}") from None
    if not 0 <= value <= 1:
        raise row.error(f"{label} is {value:g}, not a probability between 0 and 1; apply softmax to logits first")
    return value
