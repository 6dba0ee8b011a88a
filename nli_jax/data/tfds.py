"""SNLI and MultiNLI through tensorflow-datasets, without TensorFlow."""

import contextlib
import csv
import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nli_jax.data.downloads import fetch_zip
from nli_jax.data.pairs import Pair
from nli_jax.errors import InputError

SPLITS = {
    "snli": ("train", "validation", "test"),
    "multi_nli": ("train", "validation_matched", "validation_mismatched"),
}
_FORMAT = "parquet"
"""The storage format. The other one that reads without TensorFlow, array_record, installs only on Linux."""
_ADVICE = "without a network, give the path of a JSON Lines, CSV or TSV file instead"


def tfds_pairs(name: str, limit: int | None) -> list[Pair]:
    """Reads DATASET/SPLIT, where the split may be sliced as in `snli/train[:1000]`. The pairs have no trees."""
    dataset, _, split = name.partition("/")
    if split.partition("[")[0] not in SPLITS.get(dataset, ()):
        known = ", ".join(f"tfds:{dataset}/{split}" for dataset, splits in SPLITS.items() for split in splits)
        raise InputError(f"tfds:{name} is not one of {known}")
    builder = _prepared(dataset)
    try:
        source = builder.as_data_source(split)
    except NotImplementedError as error:
        raise InputError(
            f"{builder.data_dir} is in a format that needs TensorFlow; set TFDS_DATA_DIR elsewhere"
        ) from error
    except (ValueError, AssertionError) as error:
        raise InputError(f"tfds:{name}: the slice is not one such as [:1000] or [10%:]") from error
    names = builder.info.features["label"].names
    return [
        Pair(
            row["premise"].decode().strip(),
            row["hypothesis"].decode().strip(),
            names[row["label"]] if row["label"] >= 0 else None,
        )
        for row in source.__getitems__(_positions(len(source), builder.info.splits[split].file_instructions)[:limit])
    ]


def _positions(rows: int, shards: Sequence[Any]) -> list[int]:
    """Returns the row indices of a slice. The library's Parquet source ignores slices, and holds whole shards."""
    if rows == sum(shard.take for shard in shards):
        return list(range(rows))
    starts = accumulate((shard.examples_in_shard for shard in shards), initial=0)
    return [start + shard.skip + n for start, shard in zip(starts, shards, strict=False) for n in range(shard.take)]


def _prepared(dataset: str) -> Any:
    """Prepares the library's builder, after replacing its two parts that need TensorFlow: unzipping, and reading
    MultiNLI.
    """
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise InputError("tfds: sources need `pip install '.[tfds]'`, run in the nli-jax folder") from None

    if (builder := tfds.builder_cls(dataset)()).is_prepared():  # in whichever format
        return builder
    builder = tfds.builder_cls(dataset)(file_format=_FORMAT)
    ((url, info),) = builder.url_infos.items()
    folder = fetch_zip(url, info.checksum, _ADVICE)
    splits = builder._split_generators
    builder._split_generators = lambda dl_manager: splits(SimpleNamespace(download_and_extract=lambda url: str(folder)))
    if dataset == "multi_nli":
        builder._generate_examples = _multi_nli_examples
    with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


def _multi_nli_examples(filepath: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the same keys and rows as the library's own generator, so that the prepared data set is the same."""
    with Path(filepath).open(encoding="utf-8", newline="\n") as file:
        for number, row in enumerate(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE), 1):
            if row["gold_label"] != "-":
                yield number, {"premise": row["sentence1"], "hypothesis": row["sentence2"], "label": row["gold_label"]}
