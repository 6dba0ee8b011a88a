"""What can be shown of GPUs and TPUs without one."""

import dataclasses
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nli_jax
from benchmarks import device
from nli_jax import functional as F
from nli_jax.logic.library import load_rules
from nli_jax.models.layers import attend
from nli_jax.runtime import buckets, devices, packing, precision
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.settings.run import Phase
from nli_jax.text.encoding import Encoded
from nli_jax.training.fitting import fit
from nli_jax.training.recipes import Recipe, language_model_recipe
from nli_jax.training.sampling import epoch_sampler
from tests.one_step import examples, take_step
from tests.pretrained import save_gpt2

PAIRS = nli_jax.read_pairs("synthetic:test", limit=4)
TEXTS = [pair.texts for pair in PAIRS]


class LoweredError(Exception):
    """Stops the work at its first program."""


def lowered(work):
    """The text for cuda and tpu of the first program that `work` would map over devices."""

    over_devices = devices._over_devices

    def stopping(*settings, **keywords):
        def call(*arguments):
            program = over_devices(*settings, **keywords)
            raise LoweredError(jax.export.export(program, platforms=("cuda", "tpu"))(*arguments).mlir_module())

        return call

    with pytest.MonkeyPatch.context() as patch, pytest.raises(LoweredError) as stopped:
        patch.setattr(devices, "_over_devices", stopping)
        patch.setattr(jax, "default_backend", lambda: "gpu")
        patch.setattr(precision, "faster_here", lambda: ("bfloat16",))
        patch.setattr(devices, "map_rows", devices.map_rows.__wrapped__)
        work()
    return stopped.value.args[0]


def check(text, requested):
    """Products of float32 must not be left to the device's own rounding, and the precision asked for must be used."""
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("HIGHEST" in product for product in products if "xf32>, " in product)
    assert any(
        {"float32": "xf32>, ", "bfloat16": "xbf16>, ", "int8": "xi8>, "}[requested] in product for product in products
    )


@pytest.fixture(scope="module")
def models(tiny_run, tiny_bert):
    return nli_jax.load(tiny_run), nli_jax.load(tiny_bert)


@pytest.mark.parametrize("requested", ["float32", "bfloat16", "int8"])
def test_scoring_and_the_language_models_lower(requested, models, tmp_path):
    for model in models:
        check(
            lowered(lambda model=model: ModelScorer(dataclasses.replace(model), precision=requested)(TEXTS)), requested
        )
    for lm in (models[0].lm, nli_jax.load_lm(save_gpt2(tmp_path))):
        check(lowered(lambda lm=lm: Fluency(lm, precision=requested).perplexities(TEXTS[0])), requested)


@pytest.mark.parametrize("requested", ["float32", "bfloat16"])
def test_each_loss_of_training_lowers(requested, models):
    def step(model):
        teaching = {"teacher": F.rule_teacher, "reference": model.params["params"]}
        take_step(model, examples(1.0, PAIRS, distilled=True), load_rules("R1,R2,R3,R4"), **teaching)

    for model in (dataclasses.replace(original, precision=requested) for original in models):
        check(lowered(lambda model=model: step(model)), requested)
    lm, phase = models[0].lm, Phase(steps=1)
    check(lowered(lambda: fit("lm", language_model_recipe(lm, PAIRS, phase, [0]), lm.params, phase)), "float32")


def test_the_optimiser_of_the_aligner_multiplies_in_full_precision():
    def loss(params, batch):
        return params["params"]["matrix"].sum(), {}

    recipe = Recipe(epoch_sampler([0], 1, [0]), lambda *_, shapes: np.zeros((1, 1)), loss)
    params = {"params": {"matrix": np.ones((4, 4), np.float32)}}
    check(lowered(lambda: fit("aligner", recipe, params, Phase(steps=1, optimizer="muon"))), "float32")


def test_a_gpu_does_not_tune_triton_kernels_unless_the_user_asks(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert devices.compiler_options() == {"xla_gpu_enable_triton_gemm": False}
    assert devices.map_rows(lambda scale, row: scale * row)(2.0, np.ones((1, 3))).tolist() == [[2, 2, 2]]
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true")
    assert devices.compiler_options() == {}


def test_long_attention_holds_one_head_at_a_time_and_gives_the_same(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    heads, tokens = 12, 1024
    x, visible = np.random.default_rng(0).standard_normal((heads, tokens, 4), np.float32), np.tri(tokens, dtype=bool)
    gradient = jax.jit(jax.grad(lambda x: jnp.square(attend(x, x, x, visible)).sum())).lower(x).compile()
    assert gradient.memory_analysis().temp_size_in_bytes < heads * tokens**2 * 4 / 1.5
    theirs = jax.nn.dot_product_attention(*[x.swapaxes(0, 1)] * 3, is_causal=True)
    np.testing.assert_allclose(attend(x, x, x, visible), theirs.reshape(tokens, -1), atol=1e-4)


@pytest.mark.parametrize("room", [5, 0])
def test_a_chunk_that_does_not_fit_is_halved(room, monkeypatch):
    sizes, ids = [], np.arange(300, dtype=np.int32).reshape(100, 3)

    def mapped(_, batch):
        sizes.append(batch["ids"].shape[1])
        if sizes[-1] > room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.")
        return batch["ids"][..., 0]

    monkeypatch.setattr(devices, "map_rows", lambda _: mapped)
    if not room:
        with pytest.raises(nli_jax.errors.NliJaxError, match="no memory for one row of 12 tokens"):
            buckets.map_chunks(None, None, Encoded({"ids": ids}), 16)
        return
    assert buckets.map_chunks(None, None, Encoded({"ids": ids}), 16).tolist() == ids[:, 0].tolist()
    assert sizes.count(4) == 25 and sizes.count(16) <= devices.in_flight()


@pytest.mark.parametrize(
    ("backend", "limit", "sizes"),
    [("gpu", None, [341, 341, 21]), ("gpu", 9600, [100] * 7), ("cpu", None, [4] * 175), ("cpu", 19_200, [200] * 4)],
)
def test_chunks_suit_the_device_unless_a_setting_overrides_them(backend, limit, sizes, monkeypatch):
    seen = []
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(devices, "map_rows", lambda _: lambda _, batch: seen.append(batch["ids"]) or batch["ids"])
    rows = Encoded({"ids": np.ones((700, 96), np.int32), "starts": np.zeros((700, 8), np.int32)}, shapes=packing.SHAPES)
    with F.chunk_tokens(limit):
        buckets.map_chunks(None, None, rows, buckets.default_chunk_size())
    assert sorted((ids.shape[1] for ids in seen), reverse=True) == sizes


def test_an_accelerator_scores_any_number_of_rows_in_three_sizes_of_chunk(monkeypatch):
    sizes = set()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(
        devices, "map_rows", lambda _: lambda _, batch: sizes.add(batch["ids"].shape[1]) or batch["ids"][..., 0]
    )
    for count in (1, 3, 17, 65, 300, 1030):
        ids = np.arange(20 * count, dtype=np.int32).reshape(count, 20)
        outputs = buckets.map_chunks(None, None, Encoded({"ids": ids}), buckets.default_chunk_size())
        assert outputs.tolist() == ids[:, 0].tolist()
    assert sizes == {64, 256, 1024}


def test_padding_to_powers_of_two_changes_no_step(models, monkeypatch):
    def step():
        return take_step(models[0], examples(1.0, PAIRS[:3]), load_rules("R1,R2,R3,R4"))

    on_cpu, padded, choose = step(), [], F.ShapeCache.choose
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(F.ShapeCache, "choose", lambda *arguments: padded.append(choose(*arguments)) or padded[-1])
    jax.tree.map(lambda ours, right: np.testing.assert_allclose(ours, right, atol=1e-5), step(), on_cpu)
    assert padded[0]["sets"] == (4,) and all(shape[0].bit_count() == 1 for shape in padded[0].values())


def test_the_flag_for_chunks_reaches_the_device(cli, tiny_bert, monkeypatch):
    shapes, split = [], devices.split
    monkeypatch.setattr(devices, "split", lambda batch: shapes.append(batch["ids"].shape) or split(batch))
    assert cli("score", "--model", tiny_bert, "--data", "synthetic:dev", "--limit", 40, "--chunk-tokens", 200).rows
    assert set(shapes) == {(2, 96)}


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [("gpu", "9.0", ("bfloat16",)), ("gpu", "12.0", ("bfloat16",)), ("gpu", "7.5", ()), ("tpu", "", ("bfloat16",))],
)
def test_auto_goes_by_the_kind_of_accelerator_and_times_nothing(platform, capability, expected, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(
        jax, "local_devices", lambda: [SimpleNamespace(platform=platform, compute_capability=capability)]
    )
    monkeypatch.setattr(precision, "_time_products", None)
    assert precision.faster_here.__wrapped__() == expected and not precision.uses_engine()


def test_training_that_runs_out_of_memory_is_no_crash(cli, monkeypatch, tiny_run, tmp_path):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(devices, "map_update", lambda _: exhausted)
    flags = ("--limit", 10, "--weight", 0, "--attack-seeds", 0, "--out", tmp_path)
    assert "ran out of memory" in cli("repair", "--model", tiny_run, "--train", "synthetic:dev", *flags).error


def test_the_command_for_a_device_runs_in_its_tiny_form(capsys):
    assert device.main(["--tiny"]) == 0
    printed = capsys.readouterr().out
    assert printed.count(" ok") == 7 and re.search(r"MiniLM's steps of 16 pairs( +[\d,.]+){3}", printed)


def test_its_checks_fail_on_float32_that_was_rounded():
    right = np.random.default_rng(0).random(50, np.float32)
    rounded = np.asarray(jnp.asarray(right, jnp.bfloat16), np.float32)
    rows = device.checks({"answers, float32": rounded, "answers, bfloat16": rounded}, {"answers, float32": right})
    assert [row[-1] for row in rows] == ["FAILED", "ok"]
