"""`nli-jax align`."""

import dataclasses
import logging
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

from nli_jax.align import baselines, metrics
from nli_jax.align.aligner import PRESETS, Aligns, Preset, cross_validate, train, unaligned
from nli_jax.align.phrases import MAX_PHRASE, nearest_matches, to_links
from nli_jax.align.similarity import Resources
from nli_jax.align.translation import translation_aligner
from nli_jax.checkpoints.aligners import GET_WORDNET, SHIPPED, load_aligner, open_resources, save_aligner
from nli_jax.cli.named_pairs import named_pairs
from nli_jax.cli.output import out_file
from nli_jax.data.alignments import WRITERS, is_bitext, read_alignments
from nli_jax.data.wordnet import find_wordnet
from nli_jax.data.writing import to_json
from nli_jax.errors import InputError
from nli_jax.report.alignments import describe_alignment
from nli_jax.text.alignment import Alignment
from nli_jax.text.figures import percent, table
from nli_jax.text.sentence import Sentence

log = logging.getLogger(__name__)

_BASELINES: dict[str, Aligns] = {"bag-of-words": baselines.bag_of_words, "identical": baselines.identical_words}


def main(arguments: Namespace) -> None:
    {"train": _train, "predict": _predict, "evaluate": _evaluate, "rte": _rte}[arguments.action](arguments)


def _train(arguments: Namespace) -> None:
    gold = read_alignments(arguments.data)
    preset, resources = _preset(arguments, arguments.preset)
    if inexact := sum(to_links(nearest_matches(pair, preset.max_phrase).tolist()) != pair.links for pair in gold):
        log.info("%d of %d alignments are not phrase edits of this size; learning the nearest", inexact, len(gold))
    with out_file(arguments) as file:
        save_aligner(train(preset, resources, gold, arguments.seed), file)
    print(f"The weights are in {arguments.out}, which loads as --aligner.")


def _predict(arguments: Namespace) -> None:
    if len(arguments.sentences) != (0 if arguments.data or arguments.tokenised else 2):
        raise InputError("give a premise and a hypothesis, each in quotes, or else --data or --tokenised")
    if arguments.tokenised or (arguments.data and is_bitext(arguments.data)):
        pairs = read_alignments(arguments.tokenised or arguments.data)[: arguments.limit]
    else:
        rows = [p.texts for p in named_pairs(arguments, arguments.data)] if arguments.data else []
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
    elif arguments.cross_validate:
        predicted = cross_validate(*_preset(arguments, arguments.cross_validate), gold, arguments.seed, arguments.folds)
    else:
        predicted = _aligner(arguments)(gold)
    scores = metrics.link_scores(predicted, gold)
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
    rows = named_pairs(arguments, source)
    labelled = [pair for pair in rows if pair.label]
    if len(labelled) < len(rows):
        log.warning("%s: left out %d pairs that have no label", source, len(rows) - len(labelled))
    entailed = np.array([pair.label == "entailment" for pair in labelled])
    if entailed.all() or not entailed.any():
        raise InputError(f"{source} must have both pairs that are labelled entailment and pairs that are not")
    return [unaligned(*map(Sentence, pair.texts)) for pair in labelled], entailed


def _preset(arguments: Namespace, name: str) -> tuple[Preset, Resources]:
    preset = dataclasses.replace(PRESETS[name], max_phrase=arguments.max_phrase or PRESETS[name].max_phrase)
    if preset.max_phrase > (most := 1 if name == "stanford" else MAX_PHRASE):
        raise InputError(f"--max-phrase is at most {most} for the preset {name}")
    if arguments.vectors and "vectors" not in preset.needs:
        raise InputError(f"the preset {name} reads no --vectors; the preset `vectors` does")
    return preset, open_resources(preset.needs, arguments.wordnet, arguments.vectors, f"the preset {name}")


def _aligner(arguments: Namespace) -> Aligns:
    name = arguments.aligner or "default"
    if name == "eflomal":
        extra = read_alignments(arguments.bitext) if arguments.bitext else []
        return partial(
            translation_aligner, heuristic=arguments.symmetrise, extra=extra, lexicon=not arguments.no_lexicon
        )
    if name in PRESETS and name not in SHIPPED:
        raise InputError(f"no weights are shipped for {name}; make them with `nli-jax align train --preset {name}`")
    if name in _BASELINES:
        return _BASELINES[name]
    return dataclasses.replace(load_aligner(name, arguments.wordnet, arguments.vectors), seed=arguments.seed)


def _print(arguments: Namespace, result: dict[str, Any], rows: list[list[str]]) -> None:
    print(to_json(result) if arguments.json else table(rows))
