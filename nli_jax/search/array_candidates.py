"""The paper's edits of many seeds, held as arrays. A candidate's text is built only if it ranks near the top."""

from collections.abc import Sequence
from random import Random

import numpy as np

from nli_jax.logic.grounding import Grounding
from nli_jax.logic.plan import Plan
from nli_jax.search.candidates import Candidate
from nli_jax.search.editor import Editor, Seed, Site
from nli_jax.text.lazy_lists import SplicedTexts
from nli_jax.text.sentence import Sentence


class ArrayCandidates:
    """`Candidates` that are stored as integers. They are the distinct results of `draws` single edits of each seed."""

    are_fluent = False

    def __init__(self, editor: Editor, seeds: Sequence[Seed], generators: Sequence[Random], draws: int) -> None:
        self._editor, self._seeds = editor, seeds
        drawn = [editor.draw(seed, draws, generator) for seed, generator in zip(seeds, generators, strict=True)]
        self._edits = np.concatenate(drawn)
        self._owners = np.repeat(np.arange(len(seeds)), [len(edits) for edits in drawn])
        self.seed_numbers: list[int] = self._owners.tolist()

    def __len__(self) -> int:
        return len(self._edits)

    def __getitem__(self, index: int) -> Candidate:
        seed, (position, site, phrase) = self._seeds[self.seed_numbers[index]], self._edits[index].tolist()
        edit = self._editor.sites(seed[position])[site].edit(self._editor.phrases[phrase])
        return Candidate.unedited(seed).with_move(((position, edit),))

    def grounded(self, plan: Plan) -> Grounding:
        """Lists the text pairs that the rules need, without building the texts. The rules must have no transformations.

        An edited sentence is a gap and a phrase that fills it. Each site has two gaps, since the article before it
        depends on whether the phrase takes "a" or "an". An unedited sentence is a gap at its end with the empty phrase.
        """
        places, starts = list[tuple[str, Site | None]](), dict[Sentence, int]()
        for sentence in dict.fromkeys(sentence for seed in self._seeds for sentence in seed):
            starts[sentence] = len(places)
            places += [(sentence.text, site) for site in (None, *self._editor.sites(sentence))]
        (position, site, phrase), size = self._edits.T, len(self._editor.phrases)
        unedited = np.array([[2 * starts[sentence] for sentence in seed] for seed in self._seeds])
        gap = unedited[self._owners, position] + 2 * (site + 1) + self._editor.takes_an[phrase]
        keys, numbers = np.unique(np.concatenate([gap * size + phrase, unedited.ravel() * size]), return_inverse=True)
        sets = numbers[len(self) :].reshape(unedited.shape)[self._owners]
        sets[np.arange(len(self)), position] = numbers[: len(self)]
        (gaps, gap), (phrases, phrase) = (np.unique(column, return_inverse=True) for column in np.divmod(keys, size))

        def make(gap: int, phrase: str) -> str:
            text, site = places[gaps[gap] // 2]
            return site.edit(phrase).apply(text) if site else text

        around = [_text_around(places[index // 2], "oqq" if index % 2 else "qq") for index in gaps.tolist()]
        texts = SplicedTexts(
            around, [self._editor.phrases[index] for index in phrases.tolist()], np.c_[gap, phrase], make
        )
        # A plan always has two sentences. If its rules have one variable, the unused second repeats the first.
        columns = np.minimum(np.array(plan.sources), sets.shape[1] - 1)
        return Grounding(plan, texts, sets[:, columns])


def _text_around(place: tuple[str, Site | None], probe: str) -> tuple[str, str]:
    """Returns the text that an edit leaves before and after a phrase which starts with the same letter as `probe`."""
    text, site = place
    if not site:
        return text, ""
    edit = site.edit(probe)
    if not site.pools:
        return edit.apply(text), ""
    before, _, after = edit.text.lower().partition(probe)
    return text[: edit.start] + before, after + text[edit.end :]
