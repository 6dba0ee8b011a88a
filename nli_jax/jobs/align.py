"""Aligning pairs, and training and evaluating aligners."""

import dataclasses
import logging
from functools import partial
from types import SimpleNamespace as Namespace
from typing import Any

import numpy as np

from nli_jax.align import baselines, contextual_learning, metrics
from nli_jax.align.aligner import PRESETS, Aligner, Aligns, Preset, cross_validate, train, unaligned
from nli_jax.align.contextual import ContextualAligner, Encoder
from nli_jax.align.phrases import MAX_PHRASE, nearest_matches, to_links
from nli_jax.align.similarity import Resources
from nli_jax.align.translation import translation_aligner
from nli_jax.base.figures import percent, table
from nli_jax.base.folders import to_json
from nli_jax.checkpoints.aligners import (
    ENCODER,
    GET_WORDNET,
    SHIPPED,
    load_aligner,
    open_encoder,
    open_resources,
    save_aligner,
)
from nli_jax.data.alignments import WRITERS, is_bitext, read_alignments, read_corpora
from nli_jax.data.in_memory import as_pairs
from nli_jax.data.wordnet import find_wordnet
from nli_jax.errors import InputError
from nli_jax.jobs.output import out_file
from nli_jax.report.alignments import describe_alignment
from nli_jax.text.alignment import Alignment
from nli_jax.text.sentence import Sentence

log = logging.getLogger(__name__)

_BASELINES: dict[str, Aligns] = {"bag-of-words": baselines.bag_of_words, "identical": baselines.identical_words}


def _train(arguments: Namespace) -> None:
    corpora = read_corpora(arguments.data)
    with out_file(arguments.settings, arguments.data) as file:
        assert file
        save_aligner(_trained(arguments, corpora), file)
    print(f"The weights are in {arguments.out}, which loads as --aligner.")


def _trained(arguments: Namespace, corpora: list[list[Alignment]]) -> Aligner | ContextualAligner:
    if arguments.preset == ContextualAligner.features:
        return contextual_learning.train(*_contextual_preset(arguments), corpora, arguments.seed)
    gold = [pair for corpus in corpora for pair in corpus]
    preset, resources = _preset(arguments, arguments.preset)
    if inexact := sum(to_links(nearest_matches(pair, preset.max_phrase).tolist()) != pair.links for pair in gold):
        log.info("%d of %d alignments are not phrase edits of this size; learning the nearest", inexact, len(gold))
    return train(preset, resources, gold, arguments.seed)


def _predict(arguments: Namespace) -> None:
    if len(arguments.sentences) != (0 if arguments.data or arguments.tokenised else 2):
        raise InputError("give a premise and a hypothesis, each in quotes, or else --data or --tokenised")
    if arguments.tokenised or (arguments.data and is_bitext(arguments.data)):
        pairs = read_alignments(arguments.tokenised or arguments.data)[: arguments.limit]
    else:
        rows = [p.texts for p in as_pairs(arguments.data, arguments.settings)] if arguments.data else []
        pairs = [unaligned(*map(Sentence, texts)) for texts in rows or [arguments.sentences]]
    if not arguments.aligner and not find_wordnet(arguments.wordnet):
        log.warning("using --aligner plain, as the default needs WordNet: %s", GET_WORDNET)
        arguments.aligner = "plain"
    aligned = _aligner(arguments)(pairs)
    form = "json" if arguments.json else arguments.format
    print("\n\n".join(map(describe_alignment, aligned)) if form == "text" else WRITERS[form](aligned))


def _evaluate(arguments: Namespace) -> None:
    gold = read_alignments(arguments.data)
    if arguments.predictions:
        turned = [pair.reversed() for pair in gold] if arguments.hypothesis_first else gold
        predicted = read_alignments(arguments.predictions, turned)
        predicted = [pair.reversed() for pair in predicted] if arguments.hypothesis_first else predicted
    elif arguments.cross_validate == ContextualAligner.features:
        preset = _contextual_preset(arguments)
        predicted = contextual_learning.cross_validate(*preset, gold, arguments.seed, arguments.folds)
    elif arguments.cross_validate:
        predicted = cross_validate(*_preset(arguments, arguments.cross_validate), gold, arguments.seed, arguments.folds)
    else:
        predicted = _aligner(arguments)(gold)
    if arguments.with_possible:
        predicted, gold = ([pair.loosened() for pair in side] for side in (predicted, gold))
    by_kind = metrics.recall_by_kind(predicted, gold) if arguments.breakdown else {}
    scores = {**metrics.link_scores(predicted, gold), **by_kind}
    _print(arguments, scores, [["pairs", *scores], [f"{len(gold):,}", *map(percent, scores.values())]])


def _rte(arguments: Namespace) -> None:
    splits = {name: _entailment_pairs(arguments, getattr(arguments, name)) for name in ("dev", "test")}
    aligner = _aligner(arguments)
    scored = {name: (np.array([a.score for a in aligner(pairs)], float), yes) for name, (pairs, yes) in splits.items()}
    if np.isnan(scored["dev"][0]).any():
        raise InputError(f"{arguments.aligner} gives its alignments no score")
    threshold = metrics.best_threshold(*scored["dev"])
    results = {name: metrics.entailment_scores(*split, threshold) for name, split in scored.items()}
    rows = [[name, *map(percent, result.values())] for name, result in results.items()]
    header = [f"entailed above {threshold:.4g}", "accuracy", "average precision"]
    _print(arguments, {"threshold": threshold, **results["test"], "dev": results["dev"]}, [header, *rows])


def _entailment_pairs(arguments: Namespace, source: str) -> tuple[list[Alignment], np.ndarray]:
    rows = as_pairs(source, arguments.settings)
    labelled = [pair for pair in rows if pair.label]
    if len(labelled) < len(rows):
        log.warning("%s: left out %d pairs that have no label", source, len(rows) - len(labelled))
    entailed = np.array([pair.label == "entailment" for pair in labelled])
    if entailed.all() or not entailed.any():
        raise InputError(f"{source} must have both pairs that are labelled entailment and pairs that are not")
    return [unaligned(*map(Sentence, pair.texts)) for pair in labelled], entailed


def _preset(arguments: Namespace, name: str) -> tuple[Preset, Resources]:
    preset = dataclasses.replace(PRESETS[name], max_phrase=arguments.max_phrase or PRESETS[name].max_phrase)
    _check_flags(arguments, name, preset.needs)
    return preset, open_resources(preset.needs, arguments.wordnet, arguments.vectors, f"the preset {name}")


def _contextual_preset(arguments: Namespace) -> tuple[Encoder, int]:
    _check_flags(arguments, ContextualAligner.features, ("encoder",))
    return open_encoder(arguments.encoder or ENCODER), arguments.max_phrase or MAX_PHRASE


def _check_flags(arguments: Namespace, name: str, needs: tuple[str, ...]) -> None:
    if (arguments.max_phrase or 1) > (most := 1 if name == "stanford" else MAX_PHRASE):
        raise InputError(f"--max-phrase is at most {most} for the preset {name}")
    for flag, reader in (("vectors", "vectors"), ("encoder", ContextualAligner.features)):
        if getattr(arguments, flag) and flag not in needs:
            raise InputError(f"the preset {name} reads no --{flag}; the preset `{reader}` does")


def _aligner(arguments: Namespace) -> Aligns:
    name = arguments.aligner or "default"
    if name == "eflomal":
        extra = read_alignments(arguments.bitext) if arguments.bitext else []
        return partial(translation_aligner, heuristic=arguments.symmetrise, extra=extra, lexicon=arguments.lexicon)
    if name in PRESETS and name not in SHIPPED:
        raise InputError(f"no weights are shipped for {name}; make them with `nli-jax align train --preset {name}`")
    if name in _BASELINES:
        return _BASELINES[name]
    aligner = load_aligner(name, arguments.wordnet, arguments.vectors, arguments.encoder)
    if arguments.encoder and isinstance(aligner, Aligner):
        raise InputError(f"the aligner {name} reads no --encoder; --aligner contextual does")
    return dataclasses.replace(aligner, seed=arguments.seed)


def _print(arguments: Namespace, result: dict[str, Any], rows: list[list[str]]) -> None:
    print(to_json(result) if arguments.json else table(rows))
