"""Baseline aligners: two that match words by spelling, and eflomal, a machine translation aligner."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nli_jax.align.similarity import SimilarityMatrix, equal, spelling
from nli_jax.data.alignments import read_alignments
from nli_jax.errors import InputError
from nli_jax.text.alignment import Alignment, Link

_SIDES = ((-1, 0), (0, -1), (1, 0), (0, 1))
_CORNERS = ((-1, -1), (-1, 1), (1, -1), (1, 1))


def bag_of_words(pairs: Sequence[Alignment]) -> list[Alignment]:
    """Links every hypothesis token to the premise token that is spelt most like it; of equals, the last."""
    return [_link_to_most_similar(pair, spelling(*_lowered(pair)), -1) for pair in pairs]


def identical_words(pairs: Sequence[Alignment]) -> list[Alignment]:
    """Links a hypothesis token to the same word in the premise; of several, the last."""
    return [_link_to_most_similar(pair, equal(*_lowered(pair)), 0) for pair in pairs]


def _lowered(pair: Alignment) -> tuple[list[str], list[str]]:
    return [token.lower() for token in pair.premise], [token.lower() for token in pair.hypothesis]


def _link_to_most_similar(pair: Alignment, similarities: SimilarityMatrix, threshold: float) -> Alignment:
    best, last = similarities.max(axis=0), len(similarities) - 1 - similarities[::-1].argmax(axis=0)
    links = frozenset((int(last[j]), int(j)) for j in np.flatnonzero(best > threshold))
    return Alignment(pair.premise, pair.hypothesis, links, score=float(best.mean()))


def translation_aligner(
    pairs: Sequence[Alignment], heuristic: str, extra: Sequence[Alignment] = (), lexicon: bool = True
) -> list[Alignment]:
    """Aligns pairs with eflomal, which cannot be seeded.

    It learns from `pairs` and `extra`, and with `lexicon` also from each word paired with itself.
    """
    try:
        import eflomal
    except ImportError:
        raise InputError("this baseline needs eflomal: run `pip install '.[mt]'` in the nli-jax folder") from None
    texts = [*pairs, *extra]
    words = sorted({token.lower() for pair in texts for token in pair.premise + pair.hypothesis}) if lexicon else []
    texts += [Alignment((word,), (word,)) for word in words]
    sides = [" ".join(pair.premise).lower() for pair in texts], [" ".join(pair.hypothesis).lower() for pair in texts]
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder) / name) for name in ("forward", "reverse")]
        eflomal.Aligner().align(*sides, links_filename_fwd=files[0], links_filename_rev=files[1])
        forward, reverse = (read_alignments(file, texts) for file in files)
    return [
        Alignment(pair.premise, pair.hypothesis, symmetrise(one.links, other.links, heuristic))
        for pair, one, other in zip(pairs, forward, reverse, strict=False)
    ]


def symmetrise(forward: frozenset[Link], reverse: frozenset[Link], heuristic: str) -> frozenset[Link]:
    """Combines the links of both directions as in Koehn et al. 2005, growing to neighbours that cover a new token."""
    simple = {"forward": forward, "reverse": reverse, "union": forward | reverse, "intersection": forward & reverse}
    if heuristic in simple:
        return simple[heuristic]
    links = set(forward & reverse)

    def new_tokens(link: Link) -> int:
        return sum(all(other[side] != link[side] for other in links) for side in (0, 1))

    steps = (*_SIDES, *_CORNERS) if "diag" in heuristic else _SIDES
    size = -1
    while size < len(links):
        size = len(links)
        for i, j in sorted(links):
            for link in ((i + down, j + right) for down, right in steps):
                if link in simple["union"] and new_tokens(link):
                    links.add(link)
    if "final" in heuristic:
        needed_tokens = 2 if heuristic.endswith("and") else 1
        for link in (*sorted(forward), *sorted(reverse)):
            if new_tokens(link) >= needed_tokens:
                links.add(link)
    return frozenset(links)
