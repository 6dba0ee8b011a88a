"""Files of saved predictions: the rows that `nli-jax score` writes."""

from collections.abc import Collection, Iterable, Sequence

from nli_jax.data.files import FileName
from nli_jax.data.pair_files import Layout
from nli_jax.data.rows import TableRow
from nli_jax.data.tables import read_rows
from nli_jax.text.labels import LABELS, NOT_ENTAILMENT, TWO_LABELS, label_named

SUM_TOLERANCE = 0.02
"""How far from one a row of probabilities may sum: enough for three numbers rounded to two decimals."""
NOT_LABELS = "premise", "hypothesis", "precision", "evidence", "unaligned", "shown", "too_long"
"""The keys that a row may have besides its probabilities."""
_LAYOUT = Layout()


def prediction_row(pair: tuple[str, str], labels: Sequence[str], probabilities: Iterable[float]) -> dict[str, object]:
    """Formats a pair and its probabilities. A pair with no prediction, which has only zeros, gets None for each."""
    by_label = {label: float(probability) for label, probability in zip(labels, probabilities, strict=True)}
    written = by_label if any(by_label.values()) else dict.fromkeys(labels)
    return {"premise": pair[0], "hypothesis": pair[1], **written}


def read_predictions(path: FileName) -> tuple[tuple[str, ...], dict[tuple[str, str], tuple[float, ...]]]:
    """Returns the labels, which the first row decides, and each pair's probabilities. Nulls become zeros."""
    labels: tuple[str, ...] = ()
    predictions: dict[tuple[str, str], tuple[float, ...]] = {}
    lines: dict[tuple[str, str], int] = {}
    for row in read_rows(path, _is_header, f"premise, hypothesis, {', '.join(LABELS)}"):
        pair = _LAYOUT.texts(row)
        cells = {label_named(name): value for name, value in row.cells.items()}
        labels = labels or (TWO_LABELS if NOT_ENTAILMENT in cells else LABELS)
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
    return labels or LABELS, predictions


def _is_header(names: Collection[str]) -> bool:
    named = set(map(label_named, names))
    return _LAYOUT.has_pair(names) and (named >= set(LABELS) or named >= set(TWO_LABELS))


def _probability(row: TableRow, label: str, written: object) -> float:
    try:
        value = float(str(written).replace(",", "."))  # below one, a comma can only be a decimal comma
    except ValueError:
        raise row.error(f"the probability of {label} is not a number: {written!r}") from None
    if not 0 <= value <= 1:
        raise row.error(f"{label} is {value:g}, not a probability between 0 and 1; apply softmax to logits first")
    return value
