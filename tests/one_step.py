"""Takes one step of each kind on however many CPU devices it is told to make, and saves the results."""

import sys

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import nli_jax
from nli_jax.data.pairs import sentences_of
from nli_jax.data.sets import SentenceSet
from nli_jax.logic.library import load_rules
from nli_jax.scoring.local import ModelScorer
from nli_jax.training.objective import Lesson, SetTerm
from nli_jax.training.step import Step
from tests.support import random_model

PAIRS = nli_jax.read_pairs("synthetic:dev", limit=10)
SETS = [(pair.premise, pair.hypothesis, PAIRS[0].hypothesis) for pair in PAIRS[3:10]]


def lessons(rules, weight, pairs=PAIRS):
    return [Lesson(SentenceSet.of(pair), 1 / len(pairs), dict.fromkeys(rules, weight)) for pair in pairs]


def searched(rules, weight, sets=SETS, targets=0.0, variant=0):
    held = dict.fromkeys(rules, weight)
    return [Lesson(SentenceSet(each, variant=variant), 1.0, held, targets, False, True) for each in sets]


def results():
    model, rules = random_model(sentences_of(PAIRS)), load_rules("R2,R3,R5")
    term, step = SetTerm(model, rules, anchored=True, teach=True), Step(model.params, optax.sgd(1.0))
    rows = term.rows(lessons(rules, 0.7) + searched(rules, 0.2, targets=0.2), np.random.default_rng(0))
    state, metrics = step(step.init(), term, rows)
    return {
        "scores": ModelScorer(model, chunk_size=2)([sentences[:2] for sentences in SETS]),
        "step": np.append(ravel_pytree(jax.device_get(state.params))[0], list(metrics.values())),
    }


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    np.savez(sys.argv[2], devices=jax.device_count(), **results())
