"""Reads a folder's tokenizer as `transformers` builds it. Its tokenizer classes, unlike `AutoTokenizer`, need no
torch."""

import hashlib
import json
import os
import re
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import platformdirs
from tokenizers import Tokenizer, models, processors

from nli_jax.base.folders import write_text
from nli_jax.checkpoints.hub.source import ModelFiles
from nli_jax.errors import InputError
from nli_jax.models.configs import OTHER_BACKEND
from nli_jax.text.subwords import ChatTemplate, Subwords

TOKENIZER, SETTINGS = "tokenizer.json", "tokenizer_config.json"
USUAL_FILES = TOKENIZER, SETTINGS, "special_tokens_map.json", "added_tokens.json"
FILES = *USUAL_FILES, "merges.txt", "sentencepiece.bpe.model", "spiece.model", "spm.model", "vocab.json", "vocab.txt"
CHAT_TEMPLATE = "chat_template.jinja"
_AS_WRITTEN = "TokenizersBackend"
"""The class that follows tokenizer.json to the letter. The others take only the vocabulary from it."""
_UNMATCHABLE = "\0 \0"
"""A prefix that no piece of a text can have, since every tokenizer splits at a space or rewrites it."""
_VERSION = 2
"""The version of the cached result of `_build`."""
_MESSAGE = "nli-jax-message"
_TEMPLATE_OPTIONS = {"enable_thinking": False, "date_string": "26 Jul 2024"}
"""Qwen3 would think before it answers. Llama 3 would write today's date, so that results would change every day."""
_CONTROL_TOKEN = re.compile(r"<.+>|\[.+\]")


def read_subwords(
    source: ModelFiles, usual_class: str, vocab_size: int, max_tokens: int, prefix: str = "", for_chat: bool = False
) -> Subwords:
    """Reads a model's tokenizer.

    Args:
        source: the model's files.
        usual_class: the class of `transformers` to build it with, if the files name none.
        vocab_size: how many tokens the model has embeddings for.
        max_tokens: the most tokens that the model can read.
        prefix: a text that goes before each premise.
        for_chat: whether to read its chat template too, if it has one.
    """
    built = _build_cached(source, usual_class, for_chat)
    tokenizer = Tokenizer.from_str(built["tokenizer"])
    hide_special_tokens(tokenizer)
    if tokenizer.get_vocab_size(with_added_tokens=False) > vocab_size:
        raise InputError(f"{source.name}: its tokenizer has more tokens than the model, so it belongs to another")
    unusable = {n: token.content for n, token in tokenizer.get_added_tokens_decoder().items() if n >= vocab_size}
    if beyond := unusable.keys() & tokenizer.encode("a", "a").ids:
        raise InputError(
            f"{source.name}: {unusable[min(beyond)]} is beyond the model's vocab_size, so has no embedding"
        )
    length, chat = min(max_tokens, built["length"]), built["chat"] and ChatTemplate(*built["chat"])
    return Subwords(tokenizer, length, built["cut_left"], built["typed"], prefix, unusable, chat)


def hide_special_tokens(tokenizer: Tokenizer) -> None:
    """Makes "[SEP]" in a sentence five characters, not a separator. Templates give ids, so they keep theirs.

    It is not enough to stop the added tokens from matching: a Unigram model has them among its own pieces.
    """
    tokenizer.encode_special_tokens = True
    if isinstance(tokenizer.model, models.BPE):
        return
    model, added = json.loads(tokenizer.to_str())["model"], tokenizer.get_added_tokens_decoder().values()
    new = {token.content: _UNMATCHABLE + token.content for token in added if token.special}
    if isinstance(model["vocab"], list):
        model["vocab"] = [(new.get(piece, piece), score) for piece, score in model["vocab"]]
    else:
        model["vocab"] = {new.get(piece, piece): n for piece, n in model["vocab"].items()}
        model["unk_token"] = new.get(model["unk_token"], model["unk_token"])
    tokenizer.model = Tokenizer.from_str(json.dumps({"model": model})).model


def fix_separators(tokenizer: Any) -> None:
    """Gives DeBERTa v1 the one [SEP] between two texts that it was trained with. `transformers` 5 puts two."""
    if type(tokenizer).__name__ == "DebertaTokenizer":
        special = (cls, _), (sep, _) = (
            (tokenizer.cls_token, tokenizer.cls_token_id),
            (tokenizer.sep_token, tokenizer.sep_token_id),
        )
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            f"{cls} $A {sep}", f"{cls} $A {sep} $B:1 {sep}:1", list(special)
        )


def _build_cached(source: ModelFiles, usual_class: str, for_chat: bool) -> dict[str, Any]:
    """Builds a tokenizer, or reads it from the user's cache. Importing `transformers` would slow every start."""
    files = source.present(*USUAL_FILES)
    files = files if TOKENIZER in files else source.present(*FILES)
    files += source.present(CHAT_TEMPLATE) if for_chat else []
    declared = source.settings(SETTINGS).get("tokenizer_class") or source.config.get("tokenizer_class") or usual_class
    name = str(declared).removesuffix("Fast")
    name = _AS_WRITTEN if name == "PreTrainedTokenizer" or source.config.get("model_type") == "modernbert" else name
    digests = {file: hashlib.sha256((source.folder / file).read_bytes()).hexdigest() for file in files}
    key = json.dumps([_VERSION, version("transformers"), version("tokenizers"), name, for_chat, digests])
    kept = platformdirs.user_cache_path("nli-jax") / "tokenizers" / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
    with suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    built = _build(source, name, files, for_chat)
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        write_text(kept, json.dumps(built))
    return built


def _build(source: ModelFiles, name: str, files: list[str], for_chat: bool) -> dict[str, Any]:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # or it says that it misses torch
    import transformers

    kind: Any = getattr(transformers, name, None)
    if transformers.TokenizersBackend not in getattr(kind, "__mro__", ()):
        raise InputError(f"{source.name} has a tokenizer of the class {name}, which nli-jax lacks; {OTHER_BACKEND}")
    older = sorted({*kind.vocab_files_names.values()} & {*FILES} - {TOKENIZER})
    if TOKENIZER not in files and not (older and {*older} <= {*files}):  # it would make up an empty vocabulary
        raise InputError(f"{source.name} has no {TOKENIZER}" + (f", nor {' and '.join(older)}" if older else ""))
    try:
        hf_tokenizer = kind.from_pretrained(source.folder, local_files_only=True)
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{source.name}: its tokenizer's files are damaged ({error!r})") from error
    fix_separators(hf_tokenizer)
    tokenizer = hf_tokenizer.backend_tokenizer
    if getattr(tokenizer.model, "dropout", None):
        raise InputError(f"{TOKENIZER} sets dropout, so that a text's tokens would be random; remove it")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return {
        "tokenizer": _with_control_tokens_as_special(tokenizer.to_str()) if for_chat else tokenizer.to_str(),
        "chat": _read_chat_template(hf_tokenizer, source) if for_chat and hf_tokenizer.chat_template else None,
        "length": int(hf_tokenizer.model_max_length),
        "cut_left": hf_tokenizer.truncation_side == "left",
        "typed": "token_type_ids" in hf_tokenizer.model_input_names,
    }


def _with_control_tokens_as_special(serialised: str) -> str:
    """Marks added tokens such as Qwen's </think> and <tool_call> as special, so that no user's text writes them."""
    tokenizer = json.loads(serialised)
    for token in tokenizer["added_tokens"]:
        token["special"] |= bool(_CONTROL_TOKEN.fullmatch(token["content"]))
    return json.dumps(tokenizer)


def _read_chat_template(hf_tokenizer: Any, source: ModelFiles) -> ChatTemplate:
    """Renders the chat template around a placeholder. `transformers` runs it in Jinja's sandbox."""

    def rendered(message: str) -> str:
        conversation = [{"role": "user", "content": message}]
        return str(
            hf_tokenizer.apply_chat_template(
                conversation, tokenize=False, add_generation_prompt=True, **_TEMPLATE_OPTIONS
            )
        )

    try:
        plain, spaced = rendered(_MESSAGE), rendered(f" {_MESSAGE} ")
    except Exception as error:  # a template can raise anything
        raise InputError(f"{source.name}: its chat template cannot be rendered ({error!r:.200})") from error
    if plain.count(_MESSAGE) != 1:
        raise InputError(f"{source.name}: its chat template does not write the user's message exactly once")
    before, _, after = plain.partition(_MESSAGE)
    return ChatTemplate(before, after, trims=plain == spaced)
