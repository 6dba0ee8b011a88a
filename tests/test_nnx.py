"""Flax NNX modules, wherever a Linen module works. The wrapped one is that of docs/extending.md."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import nli_jax
from nli_jax.studies.spec import Violations, grid
from tests.pretrained import our_probabilities
from tests.support import ROOT
from tests.test_docs import blocks

LETTERS = blocks(ROOT / "docs" / "extending.md", "python")[2]
PAIRS = nli_jax.read_pairs("synthetic:dev", limit=16)
DATA = {"train": "synthetic:train", "dev": "synthetic:dev", "limit": 16}
QUICK = {"steps": 3, "search_weight": 0, "attack_seeds": 0, "keep": "last", "rules": "R2", "learning_rate": 0.05}
exec(LETTERS, documented := {})
letters, tokenise = documented["letters"], documented["tokenise"]


def by_the_module(module):
    """Calls the module itself, as its author would."""
    module.eval()
    rows = ({side: np.array([[*ids]]) for side, ids in tokenise(*pair.texts).items()} for pair in PAIRS)
    return np.concatenate([jax.nn.softmax(module(row)) for row in rows])


def test_a_module_is_repaired_saved_and_loaded_again(tmp_path):
    module = documented["LetterNetwork"](nnx.Rngs(0))
    model, before = nli_jax.wrap(module, None, tokenise), by_the_module(module)
    np.testing.assert_allclose(our_probabilities(model, PAIRS), before, atol=1e-5)
    batch = model.encode(PAIRS)
    first, second = (model.apply(model.params, batch, jax.random.key(seed)) for seed in (0, 1))
    assert np.abs(first - second).max() > 1e-4

    repaired = nli_jax.repair(model, [pair.texts for pair in PAIRS], out=tmp_path, **QUICK)
    np.testing.assert_array_equal(by_the_module(module), before)
    nnx.update(module, repaired.model.params["params"])
    after = by_the_module(module)
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(our_probabilities(letters(tmp_path), PAIRS), after, atol=1e-5)


def test_a_module_that_the_user_split_keeps_the_order_of_more_than_ten_layers(tmp_path):
    layers = nnx.Sequential(*(nnx.Linear(3, 3, rngs=nnx.Rngs(seed)) for seed in range(12)))
    graph, state = nnx.split(layers)

    def apply(variables, batch):
        lengths = jnp.stack([(batch[side] >= 0).sum(axis=1) for side in "php"], axis=1)
        return nnx.merge(graph, variables["params"])(lengths / 10)

    model = nli_jax.wrap(apply, {"params": state}, tokenise)
    repaired = nli_jax.repair(model, [pair.texts for pair in PAIRS], out=tmp_path, **QUICK)
    again = nli_jax.wrap(apply, tmp_path, tokenise)
    np.testing.assert_allclose(our_probabilities(again, PAIRS), our_probabilities(repaired.model, PAIRS), atol=1e-6)


def test_a_wrapped_model_enters_a_study_by_name_and_a_run_as_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    config = {"data": DATA, "train.steps": 2, "regularise.steps": 2, "search.weight": 0}
    named = config | {"transforms": "mine.py", "init_from": "letters"}
    (tmp_path / "mine.py").write_text(LETTERS)
    (tmp_path / "sweep.py").write_text(
        "from nli_jax.studies.spec import Violations, grid\n"
        f"def get_study(): return grid({named}, {{'rules': ['R2']}}, [Violations('synthetic:dev', limit=16)])"
    )
    assert [row["labels"]["rules"] for row in nli_jax.study("sweep.py").rows] == ["R2", "λ = 0"]
    by_name = nli_jax.load("runs/sweep/runs/rules=R2/seed-0", transforms="mine.py")

    nli_jax.run(config, {"init_from": letters(), "rules": "R2"}, workdir="given")
    wrapped = nli_jax.load("given", transforms={"model": letters})
    np.testing.assert_allclose(our_probabilities(wrapped, PAIRS), our_probabilities(by_name, PAIRS), atol=1e-6)
    assert np.abs(our_probabilities(wrapped, PAIRS) - our_probabilities(letters(), PAIRS)).max() > 1e-4
    with pytest.raises(nli_jax.InputError, match="there is no model 'model'"):
        nli_jax.load("given")
    with pytest.raises(nli_jax.InputError, match="as a function that returns it"):
        grid(config, {"init_from": [wrapped]}, [Violations("synthetic:dev")])


class Bag(nnx.Module):
    def __init__(self, dimensions, size, dropout, labels, rngs):
        self.layers = nnx.List([nnx.Linear(dimensions, size, rngs=rngs), nnx.Linear(size, labels, rngs=rngs)])
        self.dropout = nnx.Dropout(dropout, rngs=rngs)

    def __call__(self, premise, hypothesis, premise_mask, hypothesis_mask, train):
        hidden = nnx.relu(self.layers[0](premise_mask @ premise - hypothesis_mask @ hypothesis))
        return self.layers[1](self.dropout(hidden, deterministic=not train))


def test_an_architecture_trains_and_is_exported(tmp_path):
    config = {"data": DATA | {"dev": "synthetic:train"}, "model": {"size": 16, "random_dimensions": 16}}
    phases = {"lm.epochs": 0, "train": {"steps": 60, "learning_rate": 0.02}, "regularise.epochs": 0}
    result = nli_jax.run(config, {"model.architecture": Bag, **phases}, workdir=tmp_path / "run")
    nli_jax.export(result.folder, transforms={"Bag": Bag}, out=tmp_path / "export")
    audit = nli_jax.audit(tmp_path / "export", "synthetic:train", limit=16, transforms={"Bag": Bag}, rules="R2")
    assert audit.accuracy == result.audits["after"].accuracy > 0.9
