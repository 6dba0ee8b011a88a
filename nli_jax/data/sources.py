"""Wherever pairs come from: a file, tensorflow-datasets, or the package itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nli_jax.data.files import FileName
from nli_jax.data.layout import Layout
from nli_jax.data.pair_files import read_pair_file
from nli_jax.data.pairs import Pair
from nli_jax.data.synthetic import synthetic_pairs
from nli_jax.data.tfds import tfds_pairs
from nli_jax.errors import InputError

MODEL_LABELLED = "builtin:model-labelled"
"""Everyday pairs that a language model wrote and labelled. No person has checked them."""


def is_named(source: FileName) -> bool:
    """Whether `source` is a data set's name, not a file's."""
    return isinstance(source, str) and source.startswith(("tfds:", "synthetic:", "builtin:"))


def locate(name: str, root: str) -> FileName:
    """A data set's name as it is, or the file under `root`."""
    return name if is_named(name) else Path(root, name).expanduser()


def read_pairs(
    source: FileName,
    *,
    limit: int | None = None,
    label_order: Sequence[str] | None = None,
    columns: Mapping[str, str | int] | None = None,
    label_map: Mapping[str, str] | None = None,
    sheet: str | None = None,
    quoting: str = "auto",
) -> list[Pair]:
    """Reads JSON Lines, JSON, CSV, TSV, Parquet, Excel or RTE's XML; or a name such as `tfds:snli/test`.

    Args:
        limit: Read only this many pairs.
        label_order: What the labels 0, 1 and 2 mean. Numbers that the file does not name are refused without it.
        columns: The column of the "premise", "hypothesis" or "label", where it has no usual name: a name, a path
            such as "example.premise", or in a table without a header a number from 1.
        label_map: The label that each other spelling stands for, or "-" for none.
        sheet: In a workbook that has pairs on several.
        quoting: In a TSV, whether quotes enclose cells ("csv") or are text ("none"). "auto" takes whichever fits.

    >>> len(read_pairs("synthetic:dev", limit=5))
    5
    """
    return read_source(source, limit, Layout(columns or {}, label_order, label_map or {}, sheet, quoting=quoting))


def read_source(source: FileName, limit: int | None, layout: Layout) -> list[Pair]:
    if not is_named(source):
        return read_pair_file(source, limit, layout)
    kind, _, name = str(source).partition(":")
    if kind == "builtin":
        if source != MODEL_LABELLED:
            raise InputError(f"there is no {source}; the built-in pairs are {MODEL_LABELLED}")
        return read_pair_file(Path(__file__).with_name("model_labelled.tsv"), limit, Layout())
    return tfds_pairs(name, limit) if kind == "tfds" else synthetic_pairs(name)[:limit]
