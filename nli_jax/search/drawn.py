"""The paper's edits of many seeds, held as arrays. A candidate gets its text only if it nears the top of a ranking."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nli_jax.logic.grounding import Grounding
from nli_jax.logic.plan import Plan
from nli_jax.search.candidates import Candidate
from nli_jax.search.editor import Editor, Site
from nli_jax.search.state import Offer, Target
from nli_jax.text.sentence import Sentence
from nli_jax.text.unmade import Spliced


class Drawn(Sequence[Offer]):
    """The distinct ones of that many `draws` of one edit for each target."""

    def __init__(self, editor: Editor, targets: Sequence[Target], draws: int) -> None:
        self._editor, self._targets = editor, targets
        drawn = [editor.draw(target.seed, draws, target.rng) for target in targets]
        self._edits = np.concatenate(drawn)
        self.owners = np.repeat(np.arange(len(targets)), [len(each) for each in drawn])
        """Each one's place among the targets."""

    def __len__(self) -> int:
        return len(self._edits)

    def __getitem__(self, index: Any) -> Any:
        target, (position, site, phrase) = self._targets[self.owners[index]], self._edits[index].tolist()
        edit = self._editor.sites(target.seed[position])[site].edit(self._editor.phrases[phrase])
        return Offer(target, Candidate.unedited(target.seed).then(((position, edit),)))

    def grounded(self, plan: Plan) -> Grounding:
        """For a plan whose rules are plain. Each sentence has a gap at its end, and then one at each of its sites."""
        gaps, starts = list[tuple[str, Site | None]](), dict[Sentence, int]()
        for sentence in dict.fromkeys(sentence for target in self._targets for sentence in target.seed):
            starts[sentence] = len(gaps)
            gaps += [(sentence.text, site) for site in (None, *self._editor.sites(sentence))]
        (position, site, phrase), rows, size = self._edits.T, np.arange(len(self)), len(self._editor.phrases)
        keys = np.array([[starts[sentence] * size for sentence in target.seed] for target in self._targets])
        edited = keys[self.owners, position] + (site + 1) * size + phrase
        distinct, numbers = np.unique(np.concatenate([edited, keys.ravel()]), return_inverse=True)
        sets = numbers[len(self) :].reshape(keys.shape)[self.owners]
        sets[rows, position] = numbers[: len(self)]
        used, phrases = np.unique(distinct % size, return_inverse=True)

        def make(gap: int, phrase: str) -> str:
            text, site = gaps[gap]
            return site.edit(phrase).apply(text) if site else text

        around = [(text[: site.span[0]], text[site.span[1] :]) if site else (text, "") for text, site in gaps]
        parts = np.stack([distinct // size, phrases], axis=1)
        texts = Spliced(around, [self._editor.phrases[number] for number in used.tolist()], parts, make)
        return Grounding(plan, texts, sets[:, np.array(plan.sources)])
