"""Reading transformers' folders, and GPT-2, against `transformers`."""

import shutil

import numpy as np
import pytest
import torch
import transformers

import nli_jax
from nli_jax import InputError, Pair
from nli_jax.scoring.fluency import Fluency
from tests.pretrained import edit_json, our_probabilities, save_classifier, save_gpt2, their_probabilities
from tests.support import python

PAIRS = [
    Pair("A man walks.", "Someone is moving."),
    Pair("Zoë’s café opens at 7 — 早上好", "a"),
    Pair("Two dogs run. " * 30, "A cat sleeps."),
    Pair("A woman is reading in the park. " * 9, "The children are playing near a lake. " * 9),
]


@pytest.fixture
def folder(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "model")


def edit_config(folder, **changes):
    edit_json(folder / "config.json", **changes)


def test_torch_is_never_imported_and_transformers_only_for_a_new_tokenizer(folder):
    edit_json(folder / "tokenizer_config.json", new=str(folder))
    program = "import sys, nli_jax as n; n.score(n.load(sys.argv[1]), [n.Pair('a', 'b')]); print(*sys.modules)"
    imported = [{"torch", "transformers"} & set(python("-c", program, folder).split()) for _ in range(2)]
    assert imported == [{"transformers"}, set()]


def test_sharded_half_precision_weights_load(tiny_bert, folder):
    (folder / "model.safetensors").unlink()
    network = transformers.AutoModelForSequenceClassification.from_pretrained(tiny_bert, dtype=torch.bfloat16)
    network.save_pretrained(folder, max_shard_size="10KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    theirs = their_probabilities(folder, PAIRS)
    np.testing.assert_allclose(our_probabilities(nli_jax.load(folder), PAIRS), theirs, atol=1e-4)


def test_packing_changes_no_prediction(tiny_bert):
    model, pairs = nli_jax.load(tiny_bert), [*PAIRS, *(Pair("a", "b" * n) for n in range(1, 20))]
    alone = np.concatenate([our_probabilities(model, [pair]) for pair in pairs])
    np.testing.assert_allclose(our_probabilities(model, pairs), alone, atol=1e-5)


def test_what_sentence_transformers_saved_is_followed_and_kept(tiny_bert, tmp_path, cli):
    from sentence_transformers import CrossEncoder

    prompts = {"prompts": {"nli": "It is so that "}, "default_prompt_name": "nli"}
    CrossEncoder(str(tiny_bert), max_length=30, activation_fn=torch.nn.Softmax(-1), **prompts).save(
        str(tmp_path / "in")
    )
    assert cli("export", "--model", tmp_path / "in", "--out", tmp_path / "out").status == 0
    pairs = [Pair("a", "b"), *PAIRS]
    theirs = CrossEncoder(str(tmp_path / "out")).predict([pair.texts for pair in pairs])[:, [1, 2, 0]]
    assert np.abs(theirs - their_probabilities(tiny_bert, pairs)).max() > 1e-2
    np.testing.assert_allclose(our_probabilities(nli_jax.load(tmp_path / "in"), pairs), theirs, atol=1e-4)
    in_torch = nli_jax.load(tmp_path / "in", backend="transformers")([pair.texts for pair in pairs])
    np.testing.assert_allclose(in_torch[0], theirs[0], atol=1e-4)
    assert not in_torch[1:].any()
    edit_json(tmp_path / "in" / "sentence_bert_config.json", do_lower_case=True)
    with pytest.raises(InputError, match="with do_lower_case"):
        nli_jax.load(tmp_path / "in")


def test_a_judge_takes_the_users_prompt_and_keeps_it(tiny_bert, tmp_path, cli):
    folder, prompt = save_classifier(tmp_path / "t5", "t5"), tmp_path / "prompt.txt"
    prompt.write_text("{hypothesis} if {premise}?\n")
    prompt_flags = ("--prompt", prompt, "--answers", "no=contradiction,Hm=neutral,OK=entailment")
    assert cli("export", "--model", folder, *prompt_flags, "--out", tmp_path / "out").status == 0
    theirs = their_probabilities(tmp_path / "out", PAIRS[:1])
    assert np.abs(theirs - their_probabilities(folder, PAIRS[:1])).max() > 1e-2
    np.testing.assert_allclose(our_probabilities(nli_jax.load(tmp_path / "out"), PAIRS[:1]), theirs, atol=1e-4)
    with pytest.raises(InputError, match="a token of their own"):
        nli_jax.load(folder, answers={"Zy": "entailment", "Zn": "not_entailment"})
    assert "is a classifier" in cli("audit", "--model", tiny_bert, *prompt_flags).error


def test_a_transformer_that_we_wrote_notices_damage_and_not_further_training(tiny_bert, tmp_path, cli):
    assert cli("export", "--model", tiny_bert, "--out", tmp_path).status == 0
    whole = (tmp_path / "model.safetensors").read_bytes()
    (tmp_path / "model.safetensors").write_bytes(whole[:-2000] + bytes(2000))
    with pytest.raises(InputError, match="its SHA-256 is not the one saved"):
        nli_jax.load(tmp_path)
    transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert nli_jax.load(tmp_path).labels


def test_labels_that_say_nothing_need_a_flag(tiny_bert, folder, cli):
    edit_config(folder, id2label={str(n): f"LABEL_{n}" for n in range(3)})
    score = ("score", "--data", "synthetic:test", "--limit", 3, "--model")
    assert "LABEL_0, LABEL_1, LABEL_2, which does not say what they mean" in cli(*score, folder).error
    assert "has 3 outputs" in cli(*score, folder, "--model-labels", "entailment,not_entailment").error
    assert cli(*score, folder, "--model-labels", "contradiction,entailment,neutral").rows == cli(*score, tiny_bert).rows


def test_a_two_class_model_gets_the_rules_that_apply(tmp_path, cli):
    save_classifier(tmp_path, labels=("ENTAILMENT", "not_entailment"))
    data = ("--model", tmp_path, "--data", "synthetic:test", "--limit", 9)
    (result,) = cli("audit", *data, "--json").rows
    assert (list(result["rules"]), result["skipped"]) == (["R1", "R5"], ["R2", "R3", "R4"])
    is_entailed = [row["entailment"] > 0.5 for row in cli("score", *data).rows]
    gold = [pair.label == "entailment" for pair in nli_jax.read_pairs("synthetic:test", limit=9)]
    assert result["accuracy"] == pytest.approx(np.mean(np.equal(is_entailed, gold)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, model_type="xlnet"), "is a xlnet model"),
        (lambda folder: edit_config(folder, problem_type="multi_label_classification"), "problem_type is multi_label"),
        (lambda folder: edit_config(folder, is_causal=True), "is_causal is true"),
        (lambda folder: edit_config(folder, is_decoder=True), "is_decoder is true"),
        (lambda folder: edit_config(folder, quantization_config={"bits": 4}), "quantization_config is"),
        (lambda folder: edit_json(folder / "adapter_config.json"), "has an adapter_config.json"),
        (lambda folder: edit_json(folder / "tokenizer_config.json", tokenizer_class="Own"), "of the class Own"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), "has no weights named"),
        (lambda folder: edit_config(folder, intermediate_size=25), "has the shape"),
        (lambda folder: edit_config(folder, hidden_act="mish"), "mish"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "never opened"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"half a download"), "missing or damaged"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
    ],
)
def test_a_folder_that_cannot_be_run_is_refused_with_the_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        nli_jax.load(folder)


@pytest.mark.parametrize("published", [False, pytest.param(True, marks=pytest.mark.long)])
def test_gpt2_perplexities_are_those_of_transformers(published, tmp_path):
    name = "distilbert/distilgpt2" if published else save_gpt2(tmp_path)
    texts = ["A man is walking his dog.", "Dog his walking is man a.", "Zoë"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    expected = []
    for text in texts:
        ids = torch.tensor([[network.config.bos_token_id, *tokenizer(text, add_special_tokens=False).input_ids]])
        with torch.no_grad():
            expected.append(network(ids, labels=ids).loss.exp().item())
    np.testing.assert_allclose(Fluency(nli_jax.load_lm(name)).perplexities(texts), expected, rtol=1e-3)


def test_an_attack_on_a_transformer_is_confirmed_by_transformers(tiny_bert, tmp_path):
    pairs = nli_jax.read_pairs("synthetic:test", limit=10)
    lm = nli_jax.load_lm(save_gpt2(tmp_path))
    finds = nli_jax.attack(nli_jax.load(tiny_bert), pairs, rules="R2", lm=lm, budget=600, preset="paper").finds
    assert finds
    both_ways = [Pair(*find.sentences[::way]) for find in finds for way in (1, -1)]
    contradicts = their_probabilities(tiny_bert, both_ways).argmax(axis=1) == 2
    assert contradicts.tolist() == [True, False] * len(finds)
