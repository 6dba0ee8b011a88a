"""Reads the formats in which each record names its own fields: JSON Lines, JSON, Parquet, RTE's XML, and bitext."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.parsers import expat

from nli_jax.data.files import FileName
from nli_jax.data.rows import Unreadable
from nli_jax.errors import InputError

NamedRecords = Iterator[tuple[int, dict[str, Any]]]
"""Each record with its line number, or in Parquet its row number."""

BAR = "|||"
_UNREAD = Unreadable("in a column that was not read")
_PART = re.compile(r"(/[^/]+=[^/]*)*/(part\W\d|[0-9a-f]{32})[^/]*")
"""Matches a part of one table, such as /genre=news/part-0.parquet, and not a train split beside a test split."""
_BETWEEN = re.compile(r"[\s,]*")


def json_lines(path: FileName, lines: Iterable[str], broken: str | None = None) -> NamedRecords:
    """Reads JSON Lines. With `broken`, an invalid line becomes a record whose field of that name is `Unreadable`."""
    has_begun = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record, end = _object_at(path, number, line, len(line) - len(line.lstrip()))
            if line[end:].strip():
                raise InputError.at(path, number, "not valid JSON (extra data); each line must be one object")
        except InputError:
            if broken is None or (not has_begun and line.strip() == "{"):  # one object, over many lines
                raise
            record = {broken: Unreadable("on a line that is not one valid JSON object")}
        has_begun = True
        yield number, record


def json_array(path: FileName, text: str) -> NamedRecords:
    """Reads a JSON array one element at a time, so that each has its line number."""
    counted, line, position = 0, 1, text.index("[") + 1
    while True:
        position = _BETWEEN.match(text, position).end()  # type: ignore[union-attr]
        counted, line = position, line + text.count("\n", counted, position)
        if text.startswith("]", position):
            break
        record, position = _object_at(path, line, text, position)
        yield line, record
    if text[position + 1 :].strip():
        raise InputError.at(path, line, "more follows the array; write one array, or one JSON object a line")


def _object_at(path: FileName, line: int, text: str, start: int) -> tuple[dict[str, Any], int]:
    try:
        record, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "too large")
        message = f"not valid JSON ({reason}); write one object a line, or one array of objects"
        raise InputError.at(path, line, message) from error
    if not isinstance(record, dict):
        raise InputError.at(path, line, "each line, or each element of the array, must be one JSON object")
    return record, end


_DECODER = json.JSONDecoder()


def parquet_parts(folder: Path) -> list[tuple[Path, dict[str, Any]]]:
    """Lists the files of one table as Spark, Dask or pandas write it, each with the columns that its path gives."""
    import pyarrow.dataset

    files = sorted(folder.rglob("*.parquet"), key=lambda part: (part.parent, len(part.name), part.name))
    paths = [path for part in files if "/_" not in (path := f"/{part.relative_to(folder).as_posix()}")]
    if not paths or not all(map(_PART.fullmatch, paths)):
        example = f", such as {files[0]}" if files else ""
        raise InputError(f"{folder} is a folder, and not the parts of one Parquet table; name a file{example}")
    keys = dict.fromkeys(re.findall(r"([^/=]+)=", "".join(paths)), pyarrow.string())
    hive = pyarrow.dataset.HivePartitioning(pyarrow.schema(keys))
    return [(folder / path[1:], pyarrow.dataset.get_partition_keys(hive.parse(path))) for path in paths]


def parquet(path: FileName, is_wanted: Callable[[str], bool], shared: dict[str, Any]) -> NamedRecords:
    """Reads only the wanted columns. Numbered labels get the names that the hub's `datasets` stores with them."""
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            wanted, classes = list(filter(is_wanted, _field_paths(schema))), _class_names(schema)
            unread = dict.fromkeys(schema.names, _UNREAD)
            first = unread | _first_texts(file)
            rows = (row for batch in file.iter_batches(4096, columns=wanted) for row in batch.to_pylist())
            for number, row in enumerate(rows if wanted else [{}], 1):
                named = {key: names.get(row[key], row[key]) for key, names in classes.items() if key in row}
                yield number, (first if number == 1 else unread) | shared | row | named
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: this cannot be read as Parquet ({' '.join(str(error).split())[:200]})") from error


def _field_paths(fields: Any, prefix: str = "") -> Iterator[str]:
    """Yields the names of the columns, with a struct replaced by its fields, as in `example.premise`."""
    import pyarrow

    for field in fields:
        if pyarrow.types.is_struct(field.type):
            yield from _field_paths(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {key: kind.get("names") for key, kind in features.items() if isinstance(kind, dict)}
    return {key: dict(enumerate(names)) for key, names in classes.items() if isinstance(names, list)}


def _first_texts(file: Any) -> dict[str, str]:
    """Returns the first row's text cells, which can reveal labels in a column with an unusual name."""
    columns = [field.name for field in file.schema_arrow if str(field.type) in ("string", "large_string")]
    with suppress(ValueError, StopIteration):
        return next(file.iter_batches(1, columns=columns)).to_pylist()[0] if columns else {}
    return {}


def bitext(path: FileName, lines: Iterable[str]) -> NamedRecords:
    """Reads lines of `premise ||| hypothesis`, as translation aligners do. Any links after a second bar are ignored."""
    for number, line in enumerate(lines, 1):
        parts = line.split(BAR)
        if len(parts) == 2 or (len(parts) == 3 and re.fullmatch(r"[\d\s,p?-]*", parts[2])):
            yield number, {"premise": parts[0], "hypothesis": parts[1]}
        elif line.strip():
            raise InputError.at(path, number, f"expected PREMISE {BAR} HYPOTHESIS")


def rte_xml(path: FileName, text: str) -> NamedRecords:
    """Reads `<pair entailment="YES"><t>premise</t><h>hypothesis</h></pair>` elements. It never fetches a DTD."""
    parser = expat.ParserCreate()
    records: list[tuple[int, dict[str, Any]]] = []
    inside: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        inside.append(tag.lower())
        if inside[-1] == "pair":
            label = {key.lower(): value for key, value in attributes.items()}
            records.append((parser.CurrentLineNumber, {"label": label.get("entailment", label.get("value"))}))

    def characters(data: str) -> None:
        for tag, name in (("t", "premise"), ("h", "hypothesis")):
            if "pair" in inside[:8] and tag in inside[:8]:
                records[-1][1][name] = records[-1][1].get(name, "") + data

    def refuse(*_: object) -> None:
        raise InputError.at(
            path, parser.CurrentLineNumber, "entities of the file's own are not read; write the text out"
        )

    parser.StartElementHandler, parser.CharacterDataHandler = start, characters
    parser.EndElementHandler = lambda _: inside.pop()
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError.at(path, error.lineno, f"not valid XML ({expat.ErrorString(error.code)})") from error
    if not records:
        raise InputError(f"{path}: this XML has no <pair> elements, as the RTE challenges' files do")
    return iter(records)
