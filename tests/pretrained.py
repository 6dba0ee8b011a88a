"""Small random `transformers` models, saved as that library saves them, and its own answers to compare with."""

import dataclasses
import io
import json
from functools import cache

import numpy as np
import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import nli_jax
from nli_jax.models.hub.t5 import T5
from nli_jax.models.model import Model
from nli_jax.text.labels import LABELS

MINILM = "cross-encoder/nli-MiniLM2-L6-H768"
_USUAL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
_BART = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
SIZES = {
    "": _USUAL,
    "bart": {"d_model": 16} | {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in _BART.items()},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "t5": {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 1},
    "modernbert": _USUAL | {"bos_token_id": 0, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2},
}
CHAT_TEMPLATE = (
    "[CLS]system You are a careful judge.[SEP]{% for message in messages %}[CLS]{{ message.role }} says "
    "{{ message.content | trim }}[SEP]{% endfor %}{% if add_generation_prompt %}[CLS]assistant </think>{% endif %}"
)
PROMPT = "Given {premise} is {hypothesis} so?"
ANSWERS = {"yes": "entailment", "maybe": "neutral", "no": "contradiction"}


@cache
def sample_texts():
    return [text for pair in nli_jax.read_pairs("synthetic:dev", limit=200) for text in pair.texts]


@cache
def byte_pairs(special=("[CLS]", "[PAD]", "[SEP]")):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=[*special], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(sample_texts(), trainer)
    return tokenizer


def sentence_pieces(**special):
    model, texts = io.BytesIO(), [*sample_texts(), *["[SEP] <s> </s> é É ABC, 'xyz' \"q\"? 12"] * 3]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=90,
        minloglevel=2,
        character_coverage=1,
        **special,
    )
    return model.getvalue()


def _tokenizer(types, *special):
    tokenizer = Tokenizer.from_str(byte_pairs(("[CLS]", "[PAD]", "[SEP]", *special)).to_str())
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="[PAD]",
        model_max_length=48,
        model_input_names=["input_ids", "attention_mask"] + ["token_type_ids"] * types,
    )


def randomise(network, spread):
    """Every weight is drawn, biases and norms too, so that leaving any one out changes the answers."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in network.named_parameters():
        scale = name.endswith("weight") and weight.ndim == 1
        weight.data = torch.randn(weight.shape, generator=generator) * spread + scale


def save_classifier(folder, kind="bert", labels=("contradiction", "entailment", "neutral"), **settings):
    settings = (
        SIZES.get(kind, _USUAL) | {"vocab_size": 400, "max_position_embeddings": 64, "pad_token_id": 1} | settings
    )
    config = transformers.AutoConfig.for_model(kind, **settings, id2label=dict(enumerate(labels)))
    tokenizer = _tokenizer(getattr(config, "type_vocab_size", 0) > 1)
    if kind == "t5":
        config.nli_jax_judge = {"version": 1, "prompt": PROMPT, "answers": ANSWERS}
        network = transformers.T5ForConditionalGeneration(config)
        if not config.scale_decoder_outputs:  # as in Flan-T5
            network.lm_head.weight = torch.nn.Parameter(network.lm_head.weight.clone())
        randomise(network, 0.4)
        return _save(folder, network, tokenizer)
    network = transformers.AutoModelForSequenceClassification.from_config(config)
    randomise(network, 0.4)
    last = [module for module in network.modules() if getattr(module, "out_features", 0) == len(labels)][-1]
    logits = _logits(network, tokenizer, nli_jax.read_pairs("synthetic:dev", limit=60))
    last.weight.data /= logits.std(0)[:, None]  # so that it gives every label, and breaks every rule
    if last.bias is not None:
        last.bias.data = (last.bias.data - logits.mean(0)) / logits.std(0)
    return _save(folder, network, tokenizer)


def save_gpt2(folder):
    config = transformers.GPT2Config(
        vocab_size=400, n_positions=64, n_embd=16, n_layer=2, n_head=2, bos_token_id=2, eos_token_id=2
    )
    network = transformers.GPT2LMHeadModel(config)
    randomise(network, 0.1)
    return _save(folder, network, _tokenizer(False))


def save_decoder(folder, kind="llama", dtype=torch.float32, template=CHAT_TEMPLATE, **settings):
    """A chat model. Like Qwen's, its tokenizer has a control token that is not marked as special."""
    sizes = {"hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "vocab_size": 404}
    tokens = {"max_position_embeddings": 512, "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}
    network = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **_USUAL | sizes | tokens | settings)
    )
    randomise(network, 0.3)
    tokenizer = _tokenizer(False)
    tokenizer.add_tokens(["</think>"])
    tokenizer.model_max_length, tokenizer.chat_template = 512, template
    return _save(folder, network.to(dtype), tokenizer)


@torch.no_grad()
def their_answer_probabilities(name, prompts, answers):
    """Runs each prompt alone and whole, as the user's message if the model has a chat template."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    first_tokens = [tokenizer(answer, add_special_tokens=False).input_ids[0] for answer in answers]
    rows = []
    for prompt in prompts:
        if tokenizer.chat_template:
            ids = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
        else:
            ids = tokenizer(prompt)
        rows.append(network(torch.tensor([ids["input_ids"]])).logits[0, -1, first_tokens].softmax(-1).numpy())
    return np.array(rows)


def save_masked(folder, kind="roberta", **settings):
    config = transformers.AutoConfig.for_model(
        kind, **_USUAL, vocab_size=400, max_position_embeddings=64, pad_token_id=1, **settings
    )
    network = transformers.AutoModelForMaskedLM.from_config(config)
    randomise(network, 0.4)
    return _save(folder, network, _tokenizer(False, "[MASK]"))


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def _save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


@torch.no_grad()
def _logits(network, tokenizer, pairs):
    premises, hypotheses = zip(*(pair.texts for pair in pairs), strict=True)
    batch = tokenizer(list(premises), list(hypotheses), padding=True, truncation=True, return_tensors="pt")
    return network.eval()(**batch).logits


@torch.no_grad()
def _first_written(network, tokenizer, pairs):
    judge = getattr(network.config, "nli_jax_judge", vars(T5.JUDGE))
    prompts = [judge["prompt"].format(premise=pair.premise, hypothesis=pair.hypothesis) for pair in pairs]
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    first = {
        label: tokenizer(answer, add_special_tokens=False).input_ids[0] for answer, label in judge["answers"].items()
    }
    start = torch.full((len(pairs), 1), network.config.decoder_start_token_id)
    return network.eval()(**batch, decoder_input_ids=start).logits[:, 0, [first[label] for label in LABELS]]


def their_probabilities(name, pairs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if transformers.AutoConfig.from_pretrained(name).model_type == "t5":
        return (
            _first_written(transformers.AutoModelForSeq2SeqLM.from_pretrained(name), tokenizer, pairs)
            .softmax(-1)
            .numpy()
        )
    network = transformers.AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32).eval()
    order = [[label.lower() for label in network.config.id2label.values()].index(label) for label in LABELS]
    return _logits(network, tokenizer, pairs).softmax(-1).numpy()[:, order]


def our_probabilities(model, pairs):
    """A pair that does not fit is cut, as in training, so that the cut is compared with transformers' too."""
    if isinstance(model, Model):
        encode = model.tokenise
        model = dataclasses.replace(model, tokenise=lambda batch: encode(batch)._replace(truncated=frozenset()))
    return np.array([[row[label] for label in LABELS] for row in nli_jax.score(model, pairs)])
