"""Training steps beside PyTorch's, and how fast the host can make batches.

Our steps include sampling, editing and tokenising. PyTorch's batches are tokenised before the clock starts.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import jax
from huggingface_hub import snapshot_download

import nli_jax
from benchmarks import workload
from benchmarks.timing import Implementations, time_in_turn
from nli_jax import functional as F
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.data.sets import SentenceSet
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime.precision import BFLOAT16, FLOAT32
from nli_jax.settings.run import RunSettings
from nli_jax.training import recipes
from nli_jax.training.examples import Weighting
from nli_jax.training.optimizers import make_optimizer
from nli_jax.training.step import TrainStep

T = TypeVar("T")
_PHASE = {"learning_rate": 1e-6, "weight_decay": 0.01}
CONFIG = RunSettings().changed({"train": _PHASE, "search.edits": "word"})
"""The default recipe, with the paper's word edits."""
BATCH_SIZE = CONFIG.train.batch_size
_STEPS = {"dam": 150, "esim": 15, "cbilstm": 30, "lm": 60, "transformer": 8, "feed": 300}
"""How many steps are timed at once."""
_WARM_UP = {"cbilstm": 200}
"""Steps before the clock starts. Each combination of the two sentences' widths compiles when it first comes."""
_OURS, _WITH_RULES = "nli-jax", "nli-jax, with the default rules and word edits"


def classifier(architecture: str, pairs: Sequence[Pair], repeats: int) -> None:
    """Steps of 64 pairs with dropout, gradient clipping and AdamW."""
    from benchmarks import peers

    networks, count = workload.networks(pairs, architecture), _STEPS[architecture]
    model = networks.model()
    steps = {name: _our_steps(recipe, model.params) for name, recipe in _classifier_recipes(model, pairs).items()}
    if architecture in _WARM_UP:
        del steps[_WITH_RULES]  # Edits bring new widths for far longer.
        _repeat(steps[_OURS], _WARM_UP[architecture])
    for order, batches in _peer_batches(pairs, count, lambda pair: [len(text.split()) for text in pair.texts]).items():
        steps[f"PyTorch, {order}"] = peers.classifier_steps(networks, batches)
    _compare(steps, count, repeats)


def language_model(pairs: Sequence[Pair], repeats: int) -> None:
    from benchmarks import peers

    networks, count = workload.networks(pairs), _STEPS["lm"]
    lm = networks.model().lm
    assert lm
    steps = {_OURS: _our_steps(recipes.language_model_recipe(lm, pairs, CONFIG.lm, [0]), lm.params)}
    for order, batches in _peer_batches(list(sentences_of(pairs)), count, lambda text: len(text.split())).items():
        steps[f"PyTorch, {order}"] = peers.language_model_steps(networks, batches)
    _compare(steps, count, repeats)


def transformer(name: str, batch_size: int, pairs: Sequence[Pair], repeats: int) -> None:
    """Steps on labels and R2, which reads each of 16 pairs both ways. Every layer is trained, without dropout."""
    from benchmarks import peers

    loaded, count, size = nli_jax.load(name), _STEPS["transformer"], batch_size or 16
    assert isinstance(loaded, Model)
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=["*.json"]))
    sets, weighting = [SentenceSet.of(p) for p in pairs if p.label], Weighting(F.load_rules("R2"), rule_weight=1.0)
    phase = CONFIG.train.changed({"batch_size": size})
    for precision in [FLOAT32, BFLOAT16] if peers.has_bfloat16() else [FLOAT32]:
        print(f"  In {precision}:")
        model = dataclasses.replace(loaded, precision=precision)
        steps = {_OURS: _our_steps(recipes.classifier_recipe(model, sets, weighting, CONFIG, phase, [0]), model.params)}
        for order, batches in _peer_batches(pairs, count, lambda pair: len(" ".join(pair.texts).split()), size).items():
            steps[f"PyTorch, {order}"] = peers.transformer_steps(folder, batches, precision)
        _compare(steps, count, repeats)


def feed(pairs: Sequence[Pair], repeats: int) -> None:
    """The most that the host could give an accelerator: DAM's training loop, with a step that costs nothing."""
    model, count = workload.networks(pairs).model(), _STEPS["feed"]
    loops = {
        name: _our_steps(recipe, model.params, lambda state, batch: (state, {}))
        for name, recipe in _classifier_recipes(model, pairs).items()
    }
    for name, timing in time_in_turn(
        {name: partial(_repeat, step, count) for name, step in loops.items()}, repeats
    ).items():
        print(f"  {name}: {count * BATCH_SIZE / timing.median:,.0f} training pairs a second")


def _classifier_recipes(model: Model, pairs: Sequence[Pair]) -> dict[str, recipes.Recipe]:
    sets, edits = [*map(SentenceSet.of, pairs)], recipes.training_edits(model, pairs, CONFIG)
    return {
        _OURS: recipes.classifier_recipe(model, sets, Weighting(), CONFIG, CONFIG.train, [0]),
        _WITH_RULES: recipes.regularising_recipe(model, sets, CONFIG, edits, [0]),
    }


def _our_steps(recipe: recipes.Recipe, params: Params, train_step: TrainStep | None = None) -> Callable[[], Any]:
    """Each call takes a step on a new batch."""
    optimizer = make_optimizer(CONFIG.train, 10**6)
    train_step = train_step or F.make_train_step(recipe.loss, optimizer, **recipe.constants)
    batches, collate = recipe.sampler.batches(1, 10**6), partial(recipe.collate, shapes=F.ShapeCache())
    return partial(next, F.train(F.init_state(params, optimizer), batches, recipe.adversary, collate, train_step))


def _peer_batches(
    examples: Sequence[T], count: int, length: Callable[[T], Any], size: int = BATCH_SIZE
) -> dict[str, list[Sequence[T]]]:
    """Batches of similar lengths have next to no padding, so they are the best that a padded batch can do."""
    by_length = sorted(examples, key=length)
    similar = [by_length[start : start + size] for start in range(0, len(by_length) - size + 1, size)]
    return {
        "shuffled batches": [batch for _, batch in F.shuffled_batches(examples, size, count)],
        "batches of similar lengths": [similar[(2 * n + 1) * len(similar) // (2 * count)] for n in range(count)],
    }


def _repeat(step: Callable[[], Any], count: int) -> None:
    jax.block_until_ready([step() for _ in range(count)][-1])


def _compare(steps: dict[str, Callable[[], Any]], count: int, repeats: int) -> None:
    implementations: Implementations = {name: partial(_repeat, step, count) for name, step in steps.items()}
    seconds = {name: timing.median / count for name, timing in time_in_turn(implementations, repeats).items()}
    for name, per_step in seconds.items():
        theirs = [other for peer, other in seconds.items() if peer.startswith("PyTorch") and name.startswith(_OURS)]
        ratios = " and ".join(f"{other / per_step:.2f}" for other in theirs)
        comparison = f", {ratios} times PyTorch's speed" if theirs else ""
        print(f"  {name}: {1000 * per_step:,.1f} ms a step{comparison}")
