"""Aligning pairs, and training and evaluating aligners."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nli_jax.align import aligner as linear
from nli_jax.align import baselines, metrics
from nli_jax.align.aligner import PRESETS, Aligner, AlignFn, unaligned
from nli_jax.align.baselines import translation_aligner
from nli_jax.align.phrases import MAX_PHRASE
from nli_jax.base.formatting import percent, table
from nli_jax.base.record import Recorded
from nli_jax.checkpoints import aligners
from nli_jax.data.alignments import is_bitext, read_alignments, read_corpora
from nli_jax.data.files import FileName
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.data.wordnet import find_wordnet
from nli_jax.errors import InputError
from nli_jax.jobs.inputs import settings_record
from nli_jax.jobs.output import out_file
from nli_jax.settings.align import (
    AlignerConfig,
    AlignerTrainingConfig,
    AlignSettings,
    EntailmentSettings,
    EvaluateAlignerSettings,
    TrainAlignerSettings,
)
from nli_jax.settings.base import job
from nli_jax.text.alignment import Alignment
from nli_jax.text.sentence import Sentence

log = logging.getLogger(__name__)

_BASELINES: dict[str, AlignFn] = {"bag-of-words": baselines.bag_of_words, "identical": baselines.identical_words}


@dataclass(frozen=True)
class AlignerScores(Recorded):
    """The result of `evaluate_aligner` or `align_rte`."""

    figures: dict[str, Any]
    """The metrics by name. All are fractions, except for a threshold."""
    _rows: list[list[str]] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return dict(self.figures)

    def __str__(self) -> str:
        return table(self._rows)


@job
def align_pairs(pairs: Pairs | None = None, *, settings: AlignSettings) -> list[Alignment]:
    """Links the tokens of each premise to the corresponding tokens of its hypothesis.

    Args:
        pairs: the pairs, as for `audit`.

    Returns:
        One alignment for each pair, in order. Its `links` are (premise token, hypothesis token) indices.

    >>> sorted(align_pairs([("An old mill turns.", "A mill turns.")], aligner="plain")[0].links)
    [(0, 0), (2, 1), (3, 2), (4, 3)]
    """
    if (pairs is None) == (settings.tokenised is None):
        raise InputError("give either pairs or `tokenised`")
    if tokenised := settings.tokenised or (isinstance(pairs, str | Path) and is_bitext(pairs) and pairs):
        tokens = read_alignments(tokenised)[: settings.limit]
    else:
        tokens = [unaligned(*map(Sentence, pair.texts)) for pair in as_pairs(() if pairs is None else pairs, settings)]
    if not settings.aligner and not find_wordnet(settings.wordnet):
        log.warning('using `aligner="plain"`, as the default needs WordNet: %s', aligners.GET_WORDNET)
        settings = settings.changed({"aligner": "plain"})
    return _aligner(settings)(tokens)


@job
def train_aligner(data: FileName | Sequence[FileName], *, settings: TrainAlignerSettings) -> Path:
    """Trains an aligner on gold alignments, as in `train_aligner("dev.align.txt", out="weights.json")`.

    Args:
        data: a file of gold alignments, or a list of such files.

    Returns:
        The file of weights, which can be passed as `aligner`.
    """
    corpora = read_corpora(data if isinstance(data, Sequence) and not isinstance(data, str) else [data])
    with out_file(settings, [data]) as file:
        if not (file and settings.out):
            raise InputError("`out` is required")
        learner, arguments = _learner(settings, settings.preset)
        aligners.save_aligner(
            learner.train(*arguments, corpora, settings.seed), file, settings_record(settings, data=data)
        )
    return settings.out


@job
def evaluate_aligner(data: FileName, *, settings: EvaluateAlignerSettings) -> AlignerScores:
    """Scores an aligner against gold alignments, as in `evaluate_aligner("test.align.txt").figures["f1"]`.

    Args:
        data: a file of gold alignments.

    Returns:
        The precision, recall, F1 and share of exact matches, averaged over pairs.
    """
    if sum(map(bool, (settings.aligner, settings.predictions, settings.cross_validate))) > 1:
        raise InputError("give only one of `aligner`, `predictions` and `cross_validate`")
    gold = read_alignments(data)
    if settings.predictions and settings.hypothesis_first:
        predicted = [pair.reversed() for pair in read_alignments(settings.predictions, [p.reversed() for p in gold])]
    elif settings.predictions:
        predicted = read_alignments(settings.predictions, gold)
    elif settings.cross_validate:
        learner, arguments = _learner(settings, settings.cross_validate)
        predicted = learner.cross_validate(*arguments, gold, settings.seed, settings.folds)
    else:
        predicted = _aligner(settings)(gold)
    if settings.with_possible:
        predicted, gold = ([pair.loosened() for pair in side] for side in (predicted, gold))
    by_kind = metrics.recall_by_kind(predicted, gold) if settings.breakdown else {}
    scores = {**metrics.link_scores(predicted, gold), **by_kind}
    rows = [["pairs", *scores], [f"{len(gold):,}", *map(percent, scores.values())]]
    return AlignerScores(scores, rows, settings=settings_record(settings, data=data))


@job
def align_rte(dev: Pairs, test: Pairs, *, settings: EntailmentSettings) -> AlignerScores:
    """Predicts entailment wherever a pair's alignment score is above a threshold.

    For example, `align_rte("RTE2_dev.xml", "RTE2_test.xml").figures["accuracy"]`.

    Args:
        dev: labelled pairs on which the threshold is tuned.
        test: labelled pairs on which it is measured.

    Returns:
        The threshold, and the accuracy and average precision on both sets.
    """
    splits = {
        name: _entailment_pairs(name, pairs_of_split, settings)
        for name, pairs_of_split in (("dev", dev), ("test", test))
    }
    aligner = _aligner(settings)
    scored = {name: (np.array([a.score for a in aligner(pairs)], float), yes) for name, (pairs, yes) in splits.items()}
    if np.isnan(scored["dev"][0]).any():
        raise InputError(f"{settings.aligner} gives its alignments no score")
    threshold = metrics.best_threshold(*scored["dev"])
    results = {name: metrics.entailment_scores(*split, threshold) for name, split in scored.items()}
    rows = [[f"entailed above {threshold:.4g}", "accuracy", "average precision"]]
    rows += ([name, *map(percent, result.values())] for name, result in results.items())
    summary = {"threshold": threshold, **results["test"], "dev": results["dev"]}
    return AlignerScores(summary, rows, settings=settings_record(settings, dev=dev, test=test))


def _entailment_pairs(name: str, pairs: Pairs, settings: EntailmentSettings) -> tuple[list[Alignment], np.ndarray]:
    rows = as_pairs(pairs, settings)
    labelled = [pair for pair in rows if pair.label]
    if len(labelled) < len(rows):
        log.warning("left out %d %s pairs that have no label", len(rows) - len(labelled), name)
    entailed = np.array([pair.label == "entailment" for pair in labelled])
    if entailed.all() or not entailed.any():
        raise InputError(f"`{name}` must have both pairs that are labelled entailment and pairs that are not")
    return [unaligned(*map(Sentence, pair.texts)) for pair in labelled], entailed


def _learner(settings: AlignerTrainingConfig, name: str) -> tuple[Any, tuple[Any, Any]]:
    """Returns the module that has a preset's `train` and `cross_validate`, and their first arguments."""
    needs = PRESETS[name].resources if name in PRESETS else ("encoder",)
    if (settings.max_phrase or 1) > (most := 1 if name == "stanford" else MAX_PHRASE):
        raise InputError(f"`max_phrase` is at most {most} for the preset {name}")
    for setting, reader in (("vectors", "vectors"), ("encoder", "contextual")):
        if getattr(settings, setting) and setting not in needs:
            raise InputError(f"the preset {name} reads no `{setting}`; the preset {reader} does")
    if name not in PRESETS:
        from nli_jax.training import contextual_aligner  # which the other presets should not wait for

        encoder = aligners.open_encoder(settings.encoder or aligners.ENCODER)
        return contextual_aligner, (encoder, settings.max_phrase or MAX_PHRASE)
    preset = replace(PRESETS[name], max_phrase=settings.max_phrase or PRESETS[name].max_phrase)
    return linear, (preset, aligners.open_resources(needs, settings.wordnet, settings.vectors, f"the preset {name}"))


def _aligner(settings: AlignerConfig) -> AlignFn:
    name = settings.aligner or "default"
    if name == "eflomal":
        extra = read_alignments(settings.bitext) if settings.bitext else []
        return partial(translation_aligner, heuristic=settings.symmetrise, extra=extra, lexicon=settings.lexicon)
    if name in PRESETS and name not in aligners.SHIPPED:
        raise InputError(f"no weights are shipped for {name}; make them with `nli-jax align train --preset {name}`")
    if name in _BASELINES:
        return _BASELINES[name]
    aligner = aligners.load_aligner(name, settings.wordnet, settings.vectors, settings.encoder)
    if settings.encoder and isinstance(aligner, Aligner):
        raise InputError(f'the aligner {name} reads no `encoder`; `aligner="contextual"` does')
    return replace(aligner, seed=settings.seed)
