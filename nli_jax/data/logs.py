"""Logs of generated answers: each with the chunks that were retrieved for it, and perhaps with labels."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any

from nli_jax.base.progress import counted
from nli_jax.data.in_memory import Pairs, list_of, with_rows_read
from nli_jax.data.layout import SPANS, Layout
from nli_jax.data.pair_files import with_labels
from nli_jax.data.pairs import Pair
from nli_jax.data.rows import Row, normalise
from nli_jax.data.sets import SetLayout
from nli_jax.data.tables import read_rows
from nli_jax.errors import InputError
from nli_jax.settings.shared import LabelReaderConfig
from nli_jax.text.encoding import TextPair
from nli_jax.text.segmenting import CHUNK_BREAK, chunked
from nli_jax.text.sentence import Span

_QUESTIONS = ("question", "userinput", "input", "query")


@dataclass(frozen=True, kw_only=True)
class Log:
    id: Any = None
    question: str = ""
    contexts: Sequence[str] = ()
    answer: str = ""
    label: str | None = None
    spans: Sequence[Span] | None = None
    """The characters of the answer that are marked as unsupported. None if nobody looked."""
    error: str | None = None
    """Why it cannot be checked."""

    @property
    def texts(self) -> TextPair:
        return chunked(self.contexts), self.answer

    @property
    def supported(self) -> bool | None:
        """By its labels."""
        if self.spans is not None:
            return not self.spans
        return None if self.label is None else self.label == "entailment"

    def supports(self, sentence: Span) -> bool | None:
        """Whether its labels call that part of the answer supported, if they say."""
        if self.spans is None:
            return self.supported or None
        return not any(start < sentence[1] and sentence[0] < end for start, end in self.spans)

    def located(self, span: Span) -> dict[str, int]:
        """A span of the premise, in the chunk that it came from.

        >>> Log(contexts=["It rains.", "It pours."]).located((12, 14))
        {'context': 1, 'start': 0, 'end': 2}
        """
        (start, end), at = span, 0
        while start >= (size := len(self.contexts[at]) + len(CHUNK_BREAK)):
            start, end, at = start - size, end - size, at + 1
        return {"context": at, "start": start, "end": end}


@dataclass(frozen=True)
class _LogLayout(Layout):
    verbatim: bool = True

    @property
    def header(self) -> str:
        return "contexts and answer; name other columns with `premise_column` and `hypothesis_column`"

    def is_log(self, names: Collection[str]) -> bool:
        return all(any(name in names for name in own) for own in (self.context_names, self.answer_names))

    def may_use(self, name: str) -> bool:
        return super().may_use(name) or name in ("id", *_QUESTIONS)


def as_logs(given: Pairs, settings: LabelReaderConfig | None = None) -> list[Log]:
    """One for each row of a file, dict or pair. A row that cannot be checked has an `error`, and the rest go on.

    >>> [log.error or log.contexts for log in as_logs([{"retrieved_contexts": ["a", "b"], "response": "c"}, ("a", "")])]
    [['a', 'b'], 'row 1 of the pairs (counting from 0): the answer is empty']
    """
    settings = settings or LabelReaderConfig()
    layout = _LogLayout.of(settings)

    def logs_of(rows: Iterable[Row], source: Any) -> list[Log]:
        return with_labels(rows, layout, source, settings.limit, partial(_log, layout))

    if not isinstance(given, str | PathLike):
        items = [(*item.texts, item.label) if isinstance(item, Pair) else item for item in list_of(given)]
        return with_rows_read(items, partial(logs_of, source="the answers"))
    logs = logs_of(counted(read_rows(given, layout.is_log, layout.header, layout), "reading", " rows"), given)
    if all(log.error and "among the fields" in log.error for log in logs):
        raise InputError(str(logs[0].error) if logs else f"{given}: the file has no answers")
    return logs


def holds_logs(given: object, settings: LabelReaderConfig) -> bool:
    """By the fields of its first row. What can be read only once, as a pipe can, is not looked at.

    >>> config = LabelReaderConfig()
    >>> holds_logs([{"contexts": ["a"], "answer": "b"}], config), holds_logs([("a", "b")], config)
    (True, False)
    """
    layout = SetLayout.of(settings)
    if isinstance(given, str | PathLike):
        rows = read_rows(given, layout.is_header, layout.header, layout) if os.path.isfile(given) else ()  # noqa: PTH113
        return any(layout.is_log(row.cells) for row in islice(rows, 1))
    items = () if isinstance(given, Iterator) else list_of(given)[:1]
    return any(isinstance(item, Mapping) and layout.is_log([normalise(str(name)) for name in item]) for item in items)


def _log(layout: Layout, row: Row, label: str | None) -> Log:
    question = next((text for name in _QUESTIONS if isinstance(text := row.cells.get(name), str)), "")
    log = Log(id=json.loads(json.dumps(row.cells.get("id"), default=str)), question=question, label=label)
    try:
        log = replace(log, answer=layout.answer(row))  # A row with an error keeps what could be read, for its report.
        log = replace(log, contexts=layout.contexts(row))
        log = replace(log, spans=_spans(row, log.answer))
        if label and log.supported != (label == "entailment"):
            raise row.error(f"its label is {label}, and its {row.written[SPANS]} say otherwise")
    except InputError as error:
        return replace(log, error=str(error))
    return log


def _spans(row: Row, answer: str) -> list[Span] | None:
    if (given := row.listed(SPANS)) is None:
        return None
    spans: list[Any] = [(each.get("start"), each.get("end")) if isinstance(each, dict) else each for each in given]
    for span in spans:
        is_whole = isinstance(span, list | tuple) and [type(each) for each in span] == [int, int]
        if not (is_whole and 0 <= span[0] < span[1] <= len(answer)):
            raise row.error(f"a span is [start, end] within the answer's {len(answer)} characters, not {span!r:.40}")
    return [(start, end) for start, end in spans]
