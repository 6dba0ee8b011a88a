"""Reads and writes alignment files: MSR's, JacanaAlign's JSON, MultiMWA's, and Pharaoh's `i-j`."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nli_jax.base.folders import to_json
from nli_jax.data.files import FileName, read_lines
from nli_jax.data.records import BAR
from nli_jax.errors import InputError
from nli_jax.text.alignment import MAX_TOKENS, Alignment, Link

Numbered = list[tuple[int, str]]

_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})", re.I)
_MSR_LINE = re.compile(r"NULL\s+\(\{", re.I)
_MSR_WORD = re.compile(r"(\S+)\s+\(\{([^{}/]*)(?:/\s*/\s*)?\}(?:\)|$)\s*")
_MSR_INDEX = re.compile(r"(p?)([0-9]{1,9})", re.I)
_QUOTED = re.compile(r'"(?! +[^ "])(?:[^"]|"")*+"')
"""Matches a field as a spreadsheet quotes it. `csv` would also strip the quotes of a tokenised " Hello . " sentence."""


class _FormatError(ValueError):
    """A malformed record. The reader adds the file and the line."""


def read_alignments(path: FileName, of: Sequence[Alignment] | None = None) -> list[Alignment]:
    """Reads a file of alignments, whose format is detected from its text.

    Args:
        path: the file. Without `of`, it may be bitext: lines of PREMISE ||| HYPOTHESIS that have no links.
        of: the pairs that the file must align, in order. It may then hold bare links, or put the hypothesis first.
    """
    written = [line.replace("\ufeff", "") for line in read_lines(path)]
    lines = [(number, line.strip()) for number, line in enumerate(written, 1)]
    filled = [(number, line) for number, line in lines if line]
    if any(_MSR_LINE.match(line) for _, line in filled):
        alignments = list(_msr(path, filled))
    elif filled and _has_bar(filled[0][1]):
        has_links = of is not None or any(line.count(BAR) > 1 for _, line in filled)
        alignments = [_at(path, number, _pharaoh, line if has_links else f"{line} {BAR}") for number, line in filled]
    elif any(_is_multimwa(line) for _, line in filled[:2]):
        alignments = [_at(path, number, _multimwa, written[number - 1]) for number, _ in filled]
    elif filled and filled[0][1].startswith("["):
        alignments = _json(path, "\n".join(line for _, line in lines))
    elif of is not None:
        alignments = _bare(path, lines, of)
    elif filled:
        expected = "MSR records, a JSON array, MultiMWA's fields between tabs, or PREMISE ||| HYPOTHESIS ||| i-j"
        raise InputError.at(path, filled[0][0], f"expected {expected}")
    else:
        alignments = []
    if not alignments:
        raise InputError(f"{path}: the file has no alignments")
    return alignments if of is None else _match_to_data(path, alignments, of)


def read_corpora(paths: Sequence[FileName]) -> list[list[Alignment]]:
    """Reads several files. Those with the same pairs are one corpus, in which a link is sure only if all say so."""
    corpora: dict[tuple[tuple[Sequence[str], Sequence[str]], ...], list[Alignment]] = {}
    for alignments in map(read_alignments, paths):
        texts = tuple((pair.premise, pair.hypothesis) for pair in alignments)
        corpora[texts] = list(map(_merge_annotations, corpora.get(texts, alignments), alignments))
    return list(corpora.values())


def _merge_annotations(one: Alignment, other: Alignment) -> Alignment:
    sure = one.links & other.links
    return replace(one, links=sure, possible=(one.loosened().links | other.loosened().links) - sure)


def is_bitext(path: FileName) -> bool:
    """Tells whether a file has lines of PREMISE ||| HYPOTHESIS, whose tokens are separated by spaces."""
    lines = read_lines(path) if Path(path).is_file() else iter(())
    with suppress(InputError):  # a workbook, for one
        return _has_bar(next(filter(str.strip, lines), ""))
    return False


def _has_bar(line: str) -> bool:
    return BAR in line.split() and not line.startswith(('[{"', '{"'))


def as_msr(alignments: Sequence[Alignment]) -> str:
    records = []
    for number, pair in enumerate(alignments, 1):
        words = ["NULL ({ / / })"]
        for j, word in enumerate(pair.hypothesis):
            linked = sorted(i for i, other in pair.links | pair.possible if other == j)
            indices = "".join(f"{'' if (i, j) in pair.links else 'p'}{i + 1} " for i in linked)
            words.append(f"{word} ({{ {indices}/ / }})")
        records.append(f"# sentence pair {number}\n{_printable_tokens(pair.premise)}\n{_printable_tokens(words)}")
    return "\n".join(records)


def _printable_tokens(tokens: Sequence[str]) -> str:
    """Joins tokens, and replaces control characters by U+FFFD. A space would change the tokens' indices."""
    return "".join(mark if mark.isprintable() else "\ufffd" for mark in " ".join(tokens))


def as_json(alignments: Sequence[Alignment]) -> str:
    records = (
        {"id": str(number), "name": str(number), "source": " ".join(pair.premise), "target": " ".join(pair.hypothesis)}
        | {"sureAlign": _written(pair.links), "possibleAlign": _written(pair.possible), "score": pair.score}
        for number, pair in enumerate(alignments, 1)
    )
    return "[\n" + ",\n".join(map(to_json, records)) + "\n]"


def as_pharaoh(alignments: Sequence[Alignment]) -> str:
    return "\n".join(f"{_written(pair.links)} {_written(pair.possible, 'p')}".strip() for pair in alignments)


WRITERS = {"msr": as_msr, "json": as_json, "pharaoh": as_pharaoh}


def _written(links: frozenset[Link], joint: str = "-") -> str:
    return " ".join(f"{i}{joint}{j}" for i, j in sorted(links))


def _at(path: FileName, line: int, read: Callable[..., Alignment], *arguments: object) -> Alignment:
    try:
        return read(*arguments)
    except _FormatError as fault:
        raise InputError.at(path, line, str(fault)) from None


def _checked(premise: Sequence[str], hypothesis: Sequence[str], sure: set[Link], possible: set[Link]) -> Alignment:
    for name, tokens in (("premise", premise), ("hypothesis", hypothesis)):
        if not 0 < len(tokens) <= MAX_TOKENS:
            raise _FormatError(f"the {name} has {len(tokens):,} tokens, and must have 1 to {MAX_TOKENS}")
    for i, j in sorted(sure | possible):
        if not (0 <= i < len(premise) and j < len(hypothesis)):
            raise _FormatError(
                f"the link {i}-{j} (counting from 0) is outside a premise of {len(premise)} tokens "
                f"and a hypothesis of {len(hypothesis)}"
            )
    return Alignment(tuple(premise), tuple(hypothesis), frozenset(sure), frozenset(possible - sure))


def _links(text: str) -> tuple[set[Link], set[Link]]:
    """Parses links into the sure ones and the possible ones, which are written 1p2 or 1?2."""
    sure: set[Link] = set()
    possible: set[Link] = set()
    for word in text.replace(",", " ").split():
        if not (link := _LINK.fullmatch(word)):
            raise _FormatError(f"expected links such as 0-2, not {word[:40]!r}")
        (sure if link[2] == "-" else possible).add((int(link[1]), int(link[3])))
    return sure, possible


def _msr(path: FileName, lines: Numbered) -> Iterator[Alignment]:
    waiting: Numbered = []
    for number, line in lines:
        if not _MSR_LINE.match(line):
            waiting.append((number, line))
            continue
        if not waiting or waiting[-1][1].lower().startswith("# sentence pair"):
            raise InputError.at(path, number, "the premise is missing above this line")
        if stray := [at for at, text in waiting[:-1] if not text.startswith("#")]:
            raise InputError.at(path, stray[0], "this has no `NULL ({ })` line after it; a comment must start with #")
        yield _at(path, number, _msr_record, waiting[-1][1], line)
        waiting = []
    if waiting:
        raise InputError.at(path, waiting[-1][0], "the last record is cut short: it has no `NULL ({ })` line")


def _msr_record(premise: str, line: str) -> Alignment:
    words: list[str] = []
    sure: set[Link] = set()
    possible: set[Link] = set()
    position = 0
    while position < len(line):
        if not (word := _MSR_WORD.match(line, position)):
            raise _FormatError(f"expected a word and its ({{ links / / }}) at {line[position : position + 40]!r}")
        for written in word[2].split() if words else ():  # what NULL lists is unaligned
            if not (index := _MSR_INDEX.fullmatch(written)):
                raise _FormatError(f"expected a premise position such as 3 or p3, not {written[:40]!r}")
            (possible if index[1] else sure).add((int(index[2]) - 1, len(words) - 1))
        words.append(word[1])
        position = word.end()
    return _checked(premise.split(), words[1:], sure, possible)


def _pharaoh(line: str) -> Alignment:
    parts = line.split(BAR)
    if len(parts) != 3:
        raise _FormatError("expected PREMISE ||| HYPOTHESIS ||| links")
    return _checked(parts[0].split(), parts[1].split(), *_links(parts[2]))


def _is_multimwa(line: str) -> bool:
    """Tells whether a line is MultiMWA's. Bare links and indented JSON may have tabs too."""
    return line.count("\t") >= 6 and not line.startswith(("[", "{")) and not _LINK.fullmatch(line.split("\t")[1])


def _multimwa(line: str) -> Alignment:
    written = line.rstrip("\n").split("\t")
    fields = [field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) else field for field in written]
    if len(fields) < 8 or not (fields[1] and fields[3]) or "".join(fields[9:]).strip():
        raise _FormatError(
            "expected MultiMWA's fields between tabs: sentences 2nd and 4th, and links 8th and 9th, the last"
        )
    sure, unsure = _links(fields[7])
    return _checked(fields[1].split(), fields[3].split(), sure, unsure.union(*_links("".join(fields[8:]))))


def _bare(path: FileName, lines: Numbered, pairs: Sequence[Alignment]) -> list[Alignment]:
    """Reads lines of bare links. An empty line is a pair without links, unless it comes after the last pair."""
    if len(lines) < len(pairs) or any(line for _, line in lines[len(pairs) :]):
        raise InputError(f"{path} has {len(lines):,} lines of links, and the data has {len(pairs):,} pairs")
    return [
        _at(path, number, lambda p, text: _checked(p.premise, p.hypothesis, *_links(text)), pair, line)
        for (number, line), pair in zip(lines, pairs, strict=False)
    ]


def _json(path: FileName, text: str) -> list[Alignment]:
    try:
        records = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError.at(path, error.lineno, f"this is not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: this JSON cannot be read ({error})") from None
    alignments = []
    for number, record in enumerate(records, 1):
        fields = {key.strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
        source, target, sure = values = [fields.get(key) for key in ("source", "target", "surealign")]
        possible = fields.get("possiblealign") or ""
        try:
            if not all(isinstance(value, str) for value in (*values, possible)):
                raise _FormatError("expected an object with the strings source, target and sureAlign")
            links, unsure = _links(str(sure))
            alignments.append(
                _checked(str(source).split(), str(target).split(), links, unsure.union(*_links(possible)))
            )
        except _FormatError as fault:
            raise InputError(f"{path}: record {number}: {fault}") from None
    return alignments


def _match_to_data(path: FileName, alignments: list[Alignment], pairs: Sequence[Alignment]) -> list[Alignment]:
    if len(alignments) != len(pairs):
        raise InputError(f"{path} has {len(alignments):,} alignments, and the data has {len(pairs):,} pairs")

    def agreeing(ours: Sequence[Alignment]) -> list[bool]:
        return [_lowered(a) == _lowered(b) for a, b in zip(ours, pairs, strict=True)]

    alignments = max(
        alignments, [alignment.reversed() for alignment in alignments], key=lambda ours: sum(agreeing(ours))
    )
    if not all(agree := agreeing(alignments)):
        raise InputError(f"{path}: record {agree.index(False) + 1} has other tokens than that pair of the data")
    return [
        replace(pair, links=ours.links, possible=ours.possible) for pair, ours in zip(pairs, alignments, strict=True)
    ]


def _lowered(alignment: Alignment) -> list[str]:
    return [_printable_tokens(side).lower() for side in (alignment.premise, alignment.hypothesis)]
