"""The tokenizer classes of `transformers`.

Each takes only the vocabulary from a folder's files, and sets up the rest by its own rules and tokenizer_config.json.
So where tokenizer.json says otherwise, these rules are what a model's other users get.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tokenizers import Regex, normalizers, pre_tokenizers

Settings = Mapping[str, Any]
Steps = tuple[list[normalizers.Normalizer], list[pre_tokenizers.PreTokenizer]]


class TokenizerClass(NamedTuple):
    model: str
    """WordPiece, BPE or Unigram."""
    older_files: tuple[str, ...]
    """Where the vocabulary is, in a folder without tokenizer.json."""
    tokens: Mapping[str, str]
    """The default of each special token, by role."""
    single: str
    pair: str
    steps: Callable[[Settings, list[normalizers.Normalizer]], Steps]
    """From the settings, and SentencePiece's own normaliser if the vocabulary came with one."""
    typed: bool = False
    """Whether token types are among its outputs, unless `model_input_names` says."""
    keeps_template: bool = False
    """Whether the template in tokenizer.json comes before `single` and `pair`."""


def _bert(settings: Settings, _: list[normalizers.Normalizer]) -> Steps:
    normaliser = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    return [normaliser], [pre_tokenizers.BertPreTokenizer()]


def _bytes(settings: Settings, _: list[normalizers.Normalizer]) -> Steps:
    return [], [pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False))]


def _xlm_roberta(settings: Settings, own: list[normalizers.Normalizer]) -> Steps:
    scheme = "always" if settings.get("add_prefix_space", True) else "never"
    return own, [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]


def _t5(_: Settings, own: list[normalizers.Normalizer]) -> Steps:
    return _xlm_roberta({}, own)


def _albert(settings: Settings, own: list[normalizers.Normalizer]) -> Steps:
    steps: list[normalizers.Normalizer] = [normalizers.Replace(quotes, '"') for quotes in ("``", "''")]
    steps += [] if settings.get("keep_accents") else [normalizers.NFKD(), normalizers.StripAccents()]
    steps += [normalizers.Lowercase()] if settings.get("do_lower_case", True) else []
    return _xlm_roberta(settings, steps + own)


def _deberta_v2(settings: Settings, own: list[normalizers.Normalizer]) -> Steps:
    steps: list[normalizers.Normalizer] = [normalizers.Lowercase()] if settings.get("do_lower_case") else []
    strip = normalizers.Strip(left=False, right=True)
    if own:
        steps += [*own, strip, normalizers.Replace(Regex(" {2,}"), " ")]
    else:
        steps += [normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip]
    marks = [pre_tokenizers.Punctuation()] if settings.get("split_by_punct") else []
    scheme = "always" if settings.get("add_prefix_space", True) else "first"
    return steps, [*marks, pre_tokenizers.Metaspace(prepend_scheme=scheme)]


_BRACKETS = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}
_ANGLES = {"cls": "<s>", "sep": "</s>", "bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}
_MERGES = "vocab.json", "merges.txt"
_TYPED = "{cls} $A {sep}", "{cls} $A {sep} $B:1 {sep}:1"
_TWO_SEPARATORS = "{cls} $A {sep}", "{cls} $A {sep} {sep} $B {sep}"
_WORD_PIECES = TokenizerClass("WordPiece", ("vocab.txt",), _BRACKETS, *_TYPED, _bert, typed=True)
_ROBERTA = TokenizerClass("BPE", _MERGES, _ANGLES, *_TWO_SEPARATORS, _bytes)

CLASSES = {
    "AlbertTokenizer": TokenizerClass(
        "Unigram",
        ("spiece.model",),
        _BRACKETS | {"unk": "<unk>", "pad": "<pad>"},
        *_TYPED,
        _albert,
        keeps_template=True,
    ),
    "BartTokenizer": _ROBERTA,
    "BertTokenizer": _WORD_PIECES,
    "DebertaTokenizer": TokenizerClass("BPE", _MERGES, _BRACKETS, *_TWO_SEPARATORS, _bytes, typed=True),
    "DebertaV2Tokenizer": TokenizerClass("Unigram", ("spm.model",), _BRACKETS, *_TYPED, _deberta_v2, typed=True),
    "DistilBertTokenizer": _WORD_PIECES._replace(typed=False),
    "GPT2Tokenizer": TokenizerClass("BPE", _MERGES, {"eos": "<|endoftext|>"}, "$A", "$A $B:1", _bytes),
    "RobertaTokenizer": _ROBERTA,
    "T5Tokenizer": TokenizerClass(
        "Unigram",
        ("spiece.model",),
        {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
        "$A {eos}",
        "$A {eos} $B {eos}",
        _t5,
    ),
    "XLMRobertaTokenizer": TokenizerClass(
        "Unigram",
        ("sentencepiece.bpe.model",),
        _ANGLES,
        "{bos} $A {eos}",
        "{bos} $A {eos} {eos} $B {eos}",
        _xlm_roberta,
    ),
}
AS_WRITTEN = ("PreTrainedTokenizer", "TokenizersBackend")
"""The classes that follow tokenizer.json to the letter."""
