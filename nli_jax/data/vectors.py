"""Word vectors in GloVe's text format."""

from collections.abc import Container
from itertools import takewhile

import numpy as np
from jaxtyping import Float

from nli_jax.base.progress import counted
from nli_jax.data.files import FileName, read_lines
from nli_jax.errors import InputError


def read_vectors(
    path: FileName, wanted: Container[str] = (), first: int | None = None
) -> tuple[list[str], Float[np.ndarray, "words dimensions"]]:
    """Reads the `first` words of a file, or all, and the `wanted` words after those. Words are put in lower case.

    Of several spellings of a word, the lower-case one is taken, or else the first. A word may contain spaces, so the
    first line sets the number of dimensions and each later line is read from the right.
    """
    vectors: dict[str, np.ndarray] = {}
    dimensions = 0
    for number, line in enumerate(counted(read_lines(path), "word vectors", " words"), 1):
        line = line.replace("\t", " ").rstrip(" \n")
        if not line or (not dimensions and _is_word2vec_header(line)):
            continue
        dimensions = dimensions or len(list(takewhile(_is_number, line.split(" ")[:0:-1])))
        word, *values = line.rsplit(" ", dimensions)
        if not dimensions or len(values) < dimensions or (" " in word and _is_number(word.rpartition(" ")[2])):
            raise InputError.at(path, number, f"expected a word and {dimensions or 'its'} numbers, between spaces")
        key = word.lower()
        is_wanted = first is None or len(vectors) < first or key in wanted
        replaces_other_spelling = key in vectors and word == key
        if replaces_other_spelling or (is_wanted and key not in vectors):
            vectors[key] = _vector(path, number, values)
    if not vectors:
        raise InputError(f"{path}: the file has no vectors for these words")
    return list(vectors), np.stack(list(vectors.values()))


def _vector(path: FileName, line: int, values: list[str]) -> Float[np.ndarray, " dimensions"]:
    try:
        vector = np.array(values, np.float32)
    except ValueError as error:
        raise InputError.at(path, line, f"expected a word and {len(values)} numbers ({error})") from error
    if not np.isfinite(vector).all():
        raise InputError.at(path, line, "the vector has a value that is not finite")
    return vector


def _is_word2vec_header(line: str) -> bool:
    fields = line.split()
    return len(fields) == 2 and all(field.isdigit() for field in fields)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
