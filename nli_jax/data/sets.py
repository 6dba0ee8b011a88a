"""Files of substitution sets: a sentence for each variable of a rule."""

from collections.abc import Collection
from functools import partial
from itertools import count, islice, takewhile

from nli_jax.data.files import FileName
from nli_jax.data.layout import Layout
from nli_jax.data.rows import Row
from nli_jax.data.sources import is_named, read_pairs
from nli_jax.data.tables import read_rows
from nli_jax.errors import InputError


def read_sets(path: FileName, limit: int | None = None, layout: Layout | None = None) -> list[tuple[str, ...]]:
    """Reads a `sentences` list, the columns x, y, z, or a pair with any further columns sentence3, sentence4, ..."""
    if is_named(path):
        return [(pair.premise, pair.hypothesis) for pair in read_pairs(path, limit=limit)]
    layout = layout or Layout()
    rows = read_rows(path, partial(_is_header, layout), f"x, y and z, or {layout.header}", layout)
    sets = [_sentences(row, layout) for row in islice(rows, limit)]
    if not sets:
        raise InputError(f"{path}: the file has a header but no rows")
    return sets


def _is_header(layout: Layout, names: Collection[str]) -> bool:
    return layout.has_pair(names) or ("x" in names and "y" in names)


def _sentences(row: Row, layout: Layout) -> tuple[str, ...]:
    if "sentences" in row.cells:
        values = row.cells["sentences"]
        if not isinstance(values, list) or not values:
            raise row.error("sentences must be a list of one or more texts")
        return tuple(row.sentence(value, f"sentence {number}") for number, value in enumerate(values, 1))
    if "x" in row.cells and not layout.has_pair(row.cells):
        first, further = [row.text(["x"]), row.text(["y"])], iter("z")
    else:
        first, further = [*layout.texts(row)], (f"sentence{n}" for n in count(3))
    columns = list(takewhile(row.cells.__contains__, further))
    while columns and not row.cells[columns[-1]]:
        columns.pop()
    return (*first, *(row.text([column]) for column in columns))
