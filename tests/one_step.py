"""Takes one training step on however many CPU devices it is told to make, and saves the results."""

import sys
from functools import partial

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import nli_jax
from nli_jax import functional as F
from nli_jax.data.pairs import sentences_of
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.local import ModelScorer
from tests.support import random_model

PAIRS = nli_jax.read_pairs("synthetic:dev", limit=10)
SETS = [(pair.premise, pair.hypothesis, PAIRS[0].hypothesis) for pair in PAIRS[3:10]]


def examples(weight=0.0, pairs=PAIRS, distilled=False):
    """The mean over the pairs of their cross-entropy or their distillation loss, plus `weight` times the rules'."""
    share = 1 / len(pairs)
    weights = share * (not distilled), share * weight, share * distilled
    return [F.WeightedSet(pair.texts, pair.label, *weights, probabilities=pair.probabilities) for pair in pairs]


def adversarial(weight, sets=SETS, **fields):
    common = {"inconsistency_weight": weight, "both_orders": False, "is_adversarial": True}
    return [F.WeightedSet(sentences, **common, **fields) for sentences in sets]


def take_step(model, sets, rules=None, optimizer=None, microbatches=1, reference=None, **options):
    """Returns the state and the metrics after one step, by default of plain gradient descent."""
    plan, optimizer = F.training_plan(rules or RuleSet(()), model.labels), optimizer or optax.sgd(1.0)
    loss = partial(F.loss_fn, apply_fn=F.make_apply_fn(model), plan=plan, **options)
    batch = F.collate(sets, 1, model=model, plan=plan, shapes=F.ShapeCache(), microbatches=microbatches)
    state, metrics = F.make_train_step(loss, optimizer, reference=reference)(
        F.init_state(model.params, optimizer), batch
    )
    return state, {name: float(value) for name, value in metrics.items()}


def results(microbatches=1):
    model, rules = random_model(sentences_of(PAIRS)), F.load_rules("R2,R3,R5")
    sets = examples(0.7, distilled=True) + adversarial(0.2, distillation_weight=0.2)
    teaching = {"teacher": F.rule_teacher, "reference": model.params["params"]}
    state, metrics = take_step(model, sets, rules, microbatches=microbatches, **teaching)
    return {
        "scores": ModelScorer(model, chunk_size=2)([sentences[:2] for sentences in SETS]),
        "step": np.append(ravel_pytree(jax.device_get(state.params["params"]))[0], list(metrics.values())),
    }


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    np.savez(sys.argv[2], devices=jax.device_count(), **results())
