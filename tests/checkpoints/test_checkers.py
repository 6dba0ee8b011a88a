"""Published checkers by name: a tiny random model of each layout, against its authors' recipe in `transformers`."""

import json
import shutil

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import nli_jax
from nli_jax import InputError, Pair
from nli_jax.checkpoints.hub.source import ModelFiles
from nli_jax.checkpoints.hub.tokenizer_files import read_subwords
from nli_jax.checkpoints.names import load_stored
from nli_jax.text.prompts import Judge
from nli_jax.text.subwords import PromptTokenizer
from tests.models.test_families import USUAL
from tests.pretrained import SIZES, byte_pairs, edit_json, randomise, sentence_pieces

PAIRS = [
    Pair("A man walks.", "Someone is moving."),
    Pair("A dog is in the park.\nIt sleeps. ", "A cat runs?"),
    Pair("Two dogs run. " * 20, "A cat sleeps."),  # longer than the tokenizers' own limit
]
FACTCG = (
    '{}\n\nChoose your answer: based on the paragraph above can we conclude that "{}"?\n\n'
    "OPTIONS:\n- Yes\n- No\nI think the answer is "
)
HHEM = "<pad> Determine if the hypothesis is true given the premise?\n\nPremise: {text1}\n\nHypothesis: {text2}"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Makes the folder of a model in the hub's cache, which is all that is read offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def folder_of(name):
        root = tmp_path / f"models--{name.replace('/', '--')}"
        for part in ("refs", f"snapshots/{'c' * 40}", f".no_exist/{'c' * 40}"):
            (root / part).mkdir(parents=True)
        (root / "refs" / "main").write_text("c" * 40)
        for file in ("special_tokens_map.json", "added_tokens.json"):
            (root / ".no_exist" / ("c" * 40) / file).touch()
        return root / "snapshots" / ("c" * 40)

    return folder_of


def save_tokenizer(kind, folder):
    if kind == "roberta":
        byte_pairs(("<s>", "<pad>", "</s>", "<unk>", "<mask>")).model.save(str(folder))
    elif kind == "t5":
        pieces = sentence_pieces(pad_id=0, eos_id=1, unk_id=2, bos_id=-1, user_defined_symbols=["▁1", "0"])
        (folder / "spiece.model").write_bytes(pieces)
    else:
        names = {"bos_piece": "[CLS]", "eos_piece": "[SEP]", "pad_piece": "[PAD]", "unk_piece": "[UNK]"}
        (folder / "spm.model").write_bytes(sentence_pieces(pad_id=0, unk_id=3, **names))
    tokenizer = {"roberta": "RobertaTokenizer", "t5": "T5Tokenizer", "deberta-v2": "DebertaV2Tokenizer"}[kind]
    tokenizer = getattr(transformers, tokenizer).from_pretrained(folder, model_max_length=48)
    tokenizer.save_pretrained(folder)
    return tokenizer


def tiny(kind, auto, folder):
    positions = {"roberta": {"max_position_embeddings": 514}, "deberta-v2": {"max_position_embeddings": 48}, "t5": {}}
    settings = SIZES.get(kind, SIZES[""]) | USUAL[kind] | positions[kind] | {"vocab_size": 400}
    config = transformers.AutoConfig.for_model(kind, **settings | {"decoder_start_token_id": 0})
    network = auto.from_config(config).eval()
    randomise(network, 0.4)
    config.save_pretrained(folder)
    return network, save_tokenizer(kind, folder)


def assert_supported(model, logits):
    theirs = logits.softmax(-1)[:, 1].numpy()
    assert np.ptp(theirs) > 1e-3
    np.testing.assert_allclose([row["entailment"] for row in nli_jax.score(model, PAIRS)], theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("lytang/MiniCheck-RoBERTa-Large", "roberta"),
        ("lytang/MiniCheck-DeBERTa-v3-Large", "deberta-v2"),
        ("lytang/MiniCheck-Flan-T5-Large", "t5"),
        ("yaxili96/FactCG-DeBERTa-v3-Large", "deberta-v2"),
    ],
)
@torch.no_grad()
def test_a_checker_follows_its_recipe_and_a_copy_keeps_it(name, kind, published, tmp_path_factory):
    folder = published(name)
    auto = transformers.AutoModelForSeq2SeqLM if kind == "t5" else transformers.AutoModelForSequenceClassification
    network, tokenizer = tiny(kind, auto, folder)
    if "FactCG" in name:
        network.save_pretrained(folder)
        texts = [FACTCG.format(*pair.texts) for pair in PAIRS]
    else:
        torch.save(network.state_dict(), folder / "pytorch_model.bin")
        texts = ["predict: " * (kind == "t5") + tokenizer.eos_token.join(pair.texts) for pair in PAIRS]
    batch = tokenizer(texts, max_length=512, truncation=True, padding=True, return_tensors="pt")
    assert batch.input_ids.shape[1] > 48
    if kind == "t5":  # in Flan-T5's vocabulary, these are the authors' tokens 3 and 209
        start, answers = torch.zeros((len(PAIRS), 1), dtype=torch.long), tokenizer.convert_tokens_to_ids(["▁", "▁1"])
        logits = network(**batch, decoder_input_ids=start).logits[:, 0, answers]
    else:
        logits = network(**batch).logits
    copy = tmp_path_factory.mktemp("copy")
    load_stored(name).save(copy)
    assert_supported(nli_jax.load(copy), logits)
    for source in (name, copy, shutil.copytree(folder, copy / name)):
        with pytest.raises(InputError, match="prompt or a length of its own"):
            nli_jax.load(source, backend="transformers")


@torch.no_grad()
def test_hhem_runs_without_its_code(published):
    network, tokenizer = tiny("t5", transformers.AutoModelForTokenClassification, published("google/flan-t5-base"))
    folder = published("vectara/hallucination_evaluation_model")
    weights = {f"t5.{name}": array for name, array in network.state_dict().items() if "embed_tokens" not in name}
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    names = {"0": "hallucinated", "1": "consistent"}
    edit_json(folder / "config.json", model_type="HHEMv2Config", id2label=names, auto_map={"AutoConfig": "own.Own"})
    texts = [HHEM.format(text1=pair.premise, text2=pair.hypothesis) for pair in PAIRS]
    logits = network(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0]
    assert_supported(nli_jax.load("vectara/hallucination_evaluation_model"), logits)
    with pytest.raises(InputError, match="only as safetensors"):
        load_stored(folder).file_names(["onnx"])


HHEM_CODE = {
    "configuration_hhem.py": """
from transformers import PretrainedConfig
class HhemConfig(PretrainedConfig):
    model_type = "HHEMv2Config"
""",
    "modeling_hhem.py": """
from transformers import PreTrainedModel
from .configuration_hhem import HhemConfig
from .layers import classifier
class Hhem(PreTrainedModel):
    config_class = HhemConfig
    def __init__(self, config):
        super().__init__(config)
        self.t5 = classifier(config.foundation)
        self.post_init()
""",
    "layers.py": """
from transformers import AutoConfig, T5ForTokenClassification
def classifier(foundation):
    return T5ForTokenClassification(AutoConfig.from_pretrained(foundation))
""",
}


def test_an_exported_hhem_keeps_the_code_that_transformers_needs(published, tmp_path, tiny_bert, monkeypatch):
    foundation, folder, out = published("google/flan-t5-base"), published("vectara/hhem"), tmp_path / "out"
    network, _ = tiny("t5", transformers.AutoModelForTokenClassification, foundation)
    weights = {f"t5.{name}": array for name, array in network.state_dict().items() if "embed_tokens" not in name}
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    auto_map = {"AutoConfig": "configuration_hhem.HhemConfig", "AutoModel": "modeling_hhem.Hhem"}
    elsewhere = {"AutoModelForCausalLM": "owner/other--modeling.Model", "AutoModelForMaskedLM": "../outside.Model"}
    edit_json(folder / "config.json", model_type="HHEMv2Config", auto_map=auto_map | elsewhere)
    with pytest.raises(InputError, match=r"_hhem\.py is needed"):
        nli_jax.export("vectara/hhem", out=out)

    for name, code in (HHEM_CODE | {"unrelated.py": ""}).items():
        (folder / name).write_text(code)
    nli_jax.export("vectara/hhem", out=out)
    assert {file.name for file in out.glob("*.py")} == set(HHEM_CODE)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    edit_json(out / "config.json", foundation=str(foundation))
    reloaded = transformers.AutoModel.from_pretrained(out, trust_remote_code=True)
    assert torch.equal(reloaded.t5.classifier.weight, network.classifier.weight)

    (out / "notes.py").touch()
    nli_jax.export(tiny_bert, out=out, overwrite=True)
    assert [file.name for file in out.glob("*.py")] == ["notes.py"]


def test_a_checker_that_needs_code_and_a_pickle_that_holds_any_are_refused(published):
    with pytest.raises(InputError, match="Bespoke-MiniCheck-7B needs code from its repository"):
        nli_jax.load("bespokelabs/Bespoke-MiniCheck-7B")
    folder = published("lytang/MiniCheck-RoBERTa-Large")
    tiny("roberta", transformers.AutoModelForSequenceClassification, folder)
    torch.save({"weight": json.JSONDecoder}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="holds more than tensors"):
        nli_jax.load("lytang/MiniCheck-RoBERTa-Large")


@pytest.mark.parametrize("kind", ["roberta", "t5", "deberta-v2"])
def test_a_prompts_special_tokens_are_read_and_a_sentences_are_not(kind, tmp_path):
    theirs = save_tokenizer(kind, tmp_path)
    edit_json(tmp_path / "config.json")
    end, subwords = theirs.eos_token, read_subwords(ModelFiles(tmp_path), "", 400, 512)
    judge = Judge(f"{theirs.pad_token} if {{premise}}{end} {{hypothesis}} {end}so")
    (plain, odd, cut), _, _ = PromptTokenizer(subwords, judge)(
        [("A", "a dog"), (f"A{end}", end), ("A man. " * 30, "a")]
    )
    assert plain == theirs(judge.fill("A", "a dog")).input_ids
    assert [row.count(theirs.eos_token_id) for row in (plain, odd, cut)] == [3, 3, 3] and len(cut) == 48


def test_a_length_is_refused_if_the_model_cannot_read_it(tiny_bert):
    assert nli_jax.load(tiny_bert, max_length=60).tokenise([PAIRS[2].texts]).batch["ids"].size == 60
    for length, message in ((65, "64 tokens at the most"), (3, "no room for a pair")):
        with pytest.raises(InputError, match=message):
            nli_jax.load(tiny_bert, max_length=length)
