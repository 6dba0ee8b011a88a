"""Takes one step of each kind on however many CPU devices it is told to make, and saves the results."""

import sys

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import nli_jax
from nli_jax.data.pairs import sentences_of
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.candidates import Candidate
from nli_jax.training.objective import DataTerm, SearchedTerm
from nli_jax.training.step import Step
from tests.support import random_model

PAIRS = nli_jax.read_pairs("synthetic:dev", limit=10)
SETS = [(pair.premise, pair.hypothesis, PAIRS[0].hypothesis) for pair in PAIRS[3:10]]


def as_candidates(sets, variant=0):
    return [Candidate(sentences, (), sentences, variant) for sentences in sets]


def results():
    model = random_model(sentences_of(PAIRS))
    data = DataTerm(model, 10, compile_rules(load_rules("R2,R3"), model.labels), 0.7)
    step = Step(model.params, optax.sgd(1.0))
    found = {"scores": ModelScorer(model, chunk_size=2)([sentences[:2] for sentences in SETS])}
    for aggregate in ("max", "mean"):  # one gathers over the devices, and the other sums
        rng = np.random.default_rng(0)
        searched = SearchedTerm(model, 7, compile_rules(load_rules("R2,R5"), model.labels), 2.0, aggregate)
        terms = [(data, data.rows(PAIRS, rng)), (searched, searched.rows(as_candidates(SETS), rng))]
        state, metrics = step(step.init(), terms)
        found[aggregate] = np.append(ravel_pytree(jax.device_get(state.params))[0], list(metrics.values()))
    return found


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    np.savez(sys.argv[2], devices=jax.device_count(), **results())
