"""A small synthetic corpus of captions with trees, generated from a grammar, for the quickstart and for tests.

As in SNLI, a premise is detailed and its hypotheses are short. So a model never sees a pair reversed, and learns
shortcuts that break the rules. Labels follow from the grammar: no person wrote or labelled these sentences.
"""

import re
import zlib
from dataclasses import dataclass, replace
from random import Random

from nli_jax.data.pairs import Pair
from nli_jax.errors import InputError
from nli_jax.text.labels import LABELS

PREMISES = {"train": 2000, "dev": 200, "test": 300}

_KINDS = {"man": "person", "woman": "person", "boy": "child", "girl": "child", "dog": "animal", "horse": "animal"}
_TRAITS = ("young", "old", "tall", "small", "happy", "tired")
_OPPOSITES = dict(zip(_TRAITS, ("old", "young", "small", "tall", "sad", "lively"), strict=True))
_ACTIONS = ("running", "sleeping", "eating", "jumping", "sitting", "swimming", "walking", "standing")
_PLACES = ("in the park", "on the beach", "in the garden", "near the lake", "on the street", "in the forest")
_COMPANY = ("with a friend", "with a ball", "with a stranger", "with a neighbour")
_TIMES = ("at night", "at noon", "at dawn")


@dataclass(frozen=True)
class _Scene:
    actor: str
    action: str
    trait: str = ""
    place: str = ""
    company: str = ""
    time: str = ""

    def brackets(self) -> str:
        article = "An" if (self.trait or self.actor)[0] in "aeiou" else "A"
        adjective = f" (JJ {self.trait})" if self.trait else ""
        phrases = "".join(_phrase(*words.split()) for words in (self.place, self.company, self.time) if words)
        subject = f"(NP (DT {article}){adjective} (NN {self.actor}))"
        return f"(ROOT (S {subject} (VP (VBZ is) (VP (VBG {self.action}){phrases})) (. .)))"

    def text(self) -> str:
        return " ".join(re.findall(r"(\w+)\)", self.brackets())) + "."


def synthetic_pairs(split: str) -> list[Pair]:
    """Generates one pair of each label for each premise. Splits are the same everywhere, and share no premise."""
    if split not in PREMISES:
        raise InputError(f"the synthetic corpus has the splits {', '.join(PREMISES)}, not {split!r}")
    rng = Random(split)
    scenes: dict[_Scene, None] = {}
    while len(scenes) < PREMISES[split]:
        details = (
            _pick(rng, choices) if rng.random() < 0.7 else "" for choices in (_TRAITS, _PLACES, _COMPANY, _TIMES)
        )
        scene = _Scene(_pick(rng, tuple(_KINDS)), _pick(rng, _ACTIONS), *details)
        owner = ("dev", "test", "train", "train", "train", "train")[zlib.crc32(scene.text().encode()) % 6]
        if owner == split and 1 <= len(_unstated(scene)) <= 2:
            scenes[scene] = None
    return [
        Pair(scene.text(), hypothesis.text(), label, scene.brackets(), hypothesis.brackets())
        for scene in scenes
        for label in LABELS
        for hypothesis in [_hypothesis(scene, label, rng)]
    ]


def _unstated(scene: _Scene) -> list[tuple[str, tuple[str, ...]]]:
    details = {"trait": _TRAITS, "place": _PLACES, "company": _COMPANY, "time": _TIMES}
    return [(name, choices) for name, choices in details.items() if not getattr(scene, name)]


def _hypothesis(scene: _Scene, label: str, rng: Random) -> _Scene:
    """Keeps a little of the scene; then adds a new detail (neutral) or swaps a stated one (contradiction)."""
    dropped = {name: "" for name in ("trait", "place", "company", "time") if rng.random() < 0.75}
    vague = replace(scene, actor=_KINDS[scene.actor] if rng.random() < 0.3 else scene.actor, **dropped)
    if label == "entailment":
        return vague
    if label == "neutral":
        options = _unstated(scene)
    else:
        alternatives = {"actor": tuple(_KINDS), "action": _ACTIONS, "place": _PLACES, "time": _TIMES}
        options = [
            (name, tuple(c for c in all_ if c != getattr(scene, name)))
            for name, all_ in alternatives.items()
            if getattr(scene, name)
        ]
        options += [("trait", (_OPPOSITES[scene.trait],))] if scene.trait else []
    name, choices = options[int(rng.random() * len(options))]
    return replace(vague, **{name: _pick(rng, choices)})


def _pick(rng: Random, choices: tuple[str, ...]) -> str:
    """Picks a choice with `random`, the only method for which Python promises the same numbers in every version."""
    return choices[int(rng.random() * len(choices))]


def _phrase(preposition: str, *words: str) -> str:
    determiner = f"(DT {words[0]}) " if len(words) == 2 else ""
    return f" (PP (IN {preposition}) (NP {determiner}(NN {words[-1]})))"
