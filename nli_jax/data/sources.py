"""Reads pairs from a file, from tensorflow-datasets, or from the package itself."""

from collections.abc import Sequence
from pathlib import Path

from nli_jax.base.paths import local_path
from nli_jax.data.files import FileName
from nli_jax.data.layout import Layout
from nli_jax.data.pair_files import read_pair_file
from nli_jax.data.pairs import Pair
from nli_jax.data.synthetic import synthetic_pairs
from nli_jax.data.tfds import tfds_pairs
from nli_jax.errors import InputError
from nli_jax.settings.base import job
from nli_jax.settings.shared import MODEL_LABELLED, LabelReaderConfig
from nli_jax.text.labels import NLI, label_set_of


def is_named(source: FileName) -> bool:
    """Tells whether `source` is the name of a data set, and not of a file."""
    return isinstance(source, str) and source.startswith(("tfds:", "synthetic:", "builtin:"))


def locate(name: str, root: str) -> FileName:
    """Returns a data set's name unchanged, or the path of a file under `root`."""
    return name if is_named(name) else local_path(root) / local_path(name)


@job
def read_pairs(source: FileName, labels: Sequence[str] | None = None, *, settings: LabelReaderConfig) -> list[Pair]:
    """Reads pairs from a file or a named data set.

    Args:
        source: a file of JSON Lines, JSON, CSV, TSV, Parquet, Excel or RTE's XML, or a name such as `tfds:snli/test`.
        labels: the labels of the task, such as `["first", "second"]`. By default they are those of NLI.

    Returns:
        The pairs, in order.

    >>> len(read_pairs("synthetic:dev", limit=5))
    5
    """
    names = labels.split(",") if isinstance(labels, str) else labels
    return read_source(source, settings.limit, Layout.of(settings, label_set_of(names, "`labels`") if names else NLI))


def read_source(source: FileName, limit: int | None, layout: Layout) -> list[Pair]:
    if not is_named(source):
        return read_pair_file(source, limit, layout)
    kind, _, name = str(source).partition(":")
    if kind == "builtin":
        if source != MODEL_LABELLED:
            raise InputError(f"there is no {source}; the built-in pairs are {MODEL_LABELLED}")
        return read_pair_file(Path(__file__).with_name("model_labelled.tsv"), limit, Layout())
    return tfds_pairs(name, limit) if kind == "tfds" else synthetic_pairs(name)[:limit]
