"""A folder's tokenizer, set up as `transformers` sets it up, but for one thing: special tokens in a text are text."""

import base64
import json
from collections.abc import Collection, Mapping
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors

from nli_jax.checkpoints.hub.source import Source
from nli_jax.errors import InputError
from nli_jax.models.configs import OTHER_BACKEND
from nli_jax.text.subwords import Subwords
from nli_jax.text.tokenizer_classes import AS_WRITTEN, CLASSES, Settings, TokenizerClass

TOKENIZER, SETTINGS = "tokenizer.json", "tokenizer_config.json"
_SPECIAL, _ADDED = "special_tokens_map.json", "added_tokens.json"
USUAL_FILES = TOKENIZER, SETTINGS, _SPECIAL, _ADDED
FILES = *USUAL_FILES, *sorted({file for kind in CLASSES.values() for file in kind.older_files})
_UNMATCHABLE = "\0 \0"
"""No piece of a text begins so: every tokenizer splits at a space, or writes it as something else."""
_CONTROL = 3
"""SentencePiece's type for a token that is never read from text."""

Written = dict[str, Any]
"""A tokenizer in the form of tokenizer.json."""


def read_subwords(source: Source, usual_class: str, vocab_size: int, max_tokens: int, prefix: str = "") -> Subwords:
    source.present(*USUAL_FILES)
    settings = source.settings(SETTINGS)
    if "added_tokens_decoder" not in settings:
        settings |= source.settings(_SPECIAL)
    name = (settings.get("tokenizer_class") or source.config.get("tokenizer_class") or usual_class).removesuffix("Fast")
    if name not in (*CLASSES, *AS_WRITTEN):
        raise InputError(f"{source.name} has a tokenizer of the class {name}, which nli-jax lacks; {OTHER_BACKEND}")
    kind, older = CLASSES.get(name), not source.present(TOKENIZER)
    if older and not (kind and len(source.present(*kind.older_files)) == len(kind.older_files)):
        raise InputError(
            f"{source.name} has no {TOKENIZER}" + (f", nor {' and '.join(kind.older_files)}" if kind else "")
        )
    try:
        written = _from_older_files(source, name, settings) if older else source.settings(TOKENIZER)
        added = _added_tokens(source, written, settings, kind)
        tokenizer = _build(kind, written, settings, added) if kind else _as_written(written, added)
    except InputError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{source.name}: its tokenizer's files are damaged ({error!r})") from error
    if tokenizer.get_vocab_size(with_added_tokens=False) > vocab_size:
        raise InputError(f"{source.name}: its tokenizer has more tokens than the model, so it belongs to another")
    unusable = {n: token.content for n, token in tokenizer.get_added_tokens_decoder().items() if n >= vocab_size}
    if beyond := unusable.keys() & tokenizer.encode("a", "a").ids:
        raise InputError(
            f"{source.name}: {unusable[min(beyond)]} is beyond the model's vocab_size, so has no embedding"
        )
    side = settings.get("truncation_side") or (written.get("truncation") or {}).get("direction", "right")
    inputs = settings.get("model_input_names") or ["token_type_ids"] * bool(kind and kind.typed)
    limit = min(max_tokens, int(settings.get("model_max_length") or settings.get("max_len") or max_tokens))
    return Subwords(tokenizer, limit, side.lower() == "left", "token_type_ids" in inputs, prefix, unusable)


def hide_special_tokens(tokenizer: Tokenizer, special: Collection[str] | None = None) -> None:
    """Makes "[SEP]" in a sentence five characters, not a separator. Templates give ids, so they keep theirs.

    It is not enough to stop the added tokens from matching: a Unigram model has them among its own pieces.
    """
    tokenizer.encode_special_tokens = True
    if not isinstance(tokenizer.model, models.BPE):
        special = special or {token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special}
        written = json.loads(tokenizer.to_str())
        tokenizer.model = Tokenizer.from_str(json.dumps({"model": _hidden(written["model"], special)})).model


def _hidden(model: Written, special: Collection[str]) -> Written:
    def renamed(piece: str) -> str:
        return _UNMATCHABLE + piece if piece in special else piece

    if isinstance(model["vocab"], list):
        return model | {"vocab": [(renamed(piece), score) for piece, score in model["vocab"]]}
    return model | {
        "vocab": {renamed(piece): n for piece, n in model["vocab"].items()},
        "unk_token": renamed(model["unk_token"]),
    }


def _as_written(written: Written, added: list[AddedToken]) -> Tokenizer:
    if written["model"].get("dropout"):
        raise InputError(f"{TOKENIZER} sets dropout, so that a text's tokens would be random; remove it")
    tokenizer = Tokenizer.from_str(json.dumps(written | {"padding": None, "truncation": None}))
    tokenizer.add_tokens(added)
    hide_special_tokens(tokenizer)
    return tokenizer


def _build(kind: TokenizerClass, written: Written, settings: Settings, added: list[AddedToken]) -> Tokenizer:
    vocabulary, roles = written["model"]["vocab"], _roles(kind, settings)
    if kind.model == "BPE":
        merges: Any = [
            tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in written["model"]["merges"]
        ]
        tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    elif kind.model == "WordPiece":
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=roles["unk"]))
    else:
        pieces = [piece for piece, _ in vocabulary]
        unknown = pieces.index(roles["unk"]) if roles["unk"] in pieces else written["model"]["unk_id"]
        tokenizer = Tokenizer(models.Unigram(list(map(tuple, vocabulary)), unknown))
    steps = (written.get("normalizer") or {}).get("normalizers", [written.get("normalizer") or {}])
    tables = [base64.b64decode(step["precompiled_charsmap"]) for step in steps if step.get("precompiled_charsmap")]
    normalising, splitting = kind.steps(settings, [normalizers.Precompiled(table) for table in tables[:1]])
    tokenizer.normalizer, tokenizer.pre_tokenizer = (
        normalizers.Sequence(normalising),
        pre_tokenizers.Sequence(splitting),
    )
    tokenizer.add_tokens(added)
    if kind.keeps_template and written.get("post_processor"):
        bare = {"model": {"type": "BPE", "vocab": {}, "merges": []}, "post_processor": written["post_processor"]}
        tokenizer.post_processor = Tokenizer.from_str(json.dumps(bare)).post_processor
    else:
        ids = {token: tokenizer.token_to_id(token) for token in roles.values()}
        single, pair = kind.single.format_map(roles), kind.pair.format_map(roles)
        tokenizer.post_processor = processors.TemplateProcessing(single, pair, list(ids.items()))
    tokenizer.encode_special_tokens = True
    if kind.model == "Unigram":  # the others split such a token at its brackets
        hidden = _hidden({"vocab": vocabulary}, {token.content for token in added if token.special})
        tokenizer.model = models.Unigram(hidden["vocab"], unknown)
    return tokenizer


def _roles(kind: TokenizerClass | None, settings: Settings) -> dict[str, str]:
    """The special token of each role, such as "sep"."""
    given = {key.removesuffix("_token"): value for key, value in settings.items() if key.endswith("_token")}
    named = {role: _content(value) for role, value in given.items() if value and isinstance(value, str | dict)}
    return {**(kind.tokens if kind else {}), **named}


def _added_tokens(
    source: Source, written: Written, settings: Settings, kind: TokenizerClass | None
) -> list[AddedToken]:
    """In the order of their ids, then the special tokens that no file gives an id."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or ()
    special = [*_roles(kind, settings).values(), *map(_content, extra.values() if isinstance(extra, dict) else extra)]
    by_id = {int(n): token for n, token in settings.get("added_tokens_decoder", {}).items()}
    if "added_tokens_decoder" not in settings:
        by_id = {n: {"content": text, "normalized": text not in special} for text, n in source.settings(_ADDED).items()}
        by_id |= {token["id"]: token for token in written.get("added_tokens", ())}
    by_text = {by_id[n]["content"]: by_id[n] for n in sorted(by_id)}
    by_text |= {text: by_text.get(text, {"content": text}) | {"special": True} for text in special}
    options = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return [AddedToken(text, **{key: token[key] for key in options if key in token}) for text, token in by_text.items()]


def _content(token: str | Mapping[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _from_older_files(source: Source, name: str, settings: Settings) -> Written:
    kind = CLASSES[name]
    paths = [str(source.folder / file) for file in kind.older_files]
    if kind.model == "WordPiece":
        return {"model": {"vocab": models.WordPiece.read_file(*paths)}}
    if kind.model == "BPE":
        return {"model": dict(zip(("vocab", "merges"), models.BPE.read_file(*paths), strict=True))}
    from sentencepiece import sentencepiece_model_pb2

    stored = sentencepiece_model_pb2.ModelProto.FromString((source.folder / kind.older_files[0]).read_bytes())  # type: ignore[attr-defined]
    vocabulary, roles = [(piece.piece, piece.score) for piece in stored.pieces], _roles(kind, settings)
    if name == "XLMRobertaTokenizer":  # fairseq numbered the special tokens in its own way
        vocabulary = [
            *((roles[role], 0.0) for role in ("bos", "pad", "eos", "unk")),
            *vocabulary[3:],
            (roles["mask"], 0.0),
        ]
    if name == "T5Tokenizer":
        vocabulary += [(f"<extra_id_{n}>", 0.0) for n in reversed(range(settings.get("extra_ids", 100)))]
    control = {piece.piece for piece in stored.pieces if piece.type == _CONTROL}
    special = [
        (n, piece) for n, (piece, _) in enumerate(vocabulary) if piece in control or piece.startswith("<extra_id_")
    ]
    return {
        "model": {"vocab": vocabulary, "unk_id": stored.trainer_spec.unk_id},
        "normalizer": {"precompiled_charsmap": base64.b64encode(stored.normalizer_spec.precompiled_charsmap)},
        "added_tokens": [{"id": n, "content": piece, "special": True} for n, piece in special],
    }
