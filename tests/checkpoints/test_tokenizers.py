"""Every setting that changes a transformer's tokens gives those of `transformers`, or is refused by name."""

import json
import shutil

import pytest
import transformers
from tokenizers import models, processors

from nli_jax import InputError
from nli_jax.checkpoints.hub.source import ModelFiles
from nli_jax.checkpoints.hub.tokenizer_files import read_subwords
from nli_jax.text.prompts import Judge
from nli_jax.text.subwords import PromptTokenizer, SegmentTokenizer
from tests.pretrained import byte_pairs, edit_json, sample_texts, sentence_pieces

LIMIT = 40
PAIRS = [
    ("A man walks.", "The Dog, café 早上?"),
    ("  É ``a''  ﬁ\tdog\n", "dogs, 12 zebra"),
    ("A woman is reading in the park. " * 9, "A cat sleeps."),
    ("Two dogs run. " * 9, "The children are playing near a lake. " * 9),
]
_BRACKETS = {"bos_piece": "[CLS]", "eos_piece": "[SEP]", "control_symbols": ["[MASK]"]}
_PIECES = {
    "AlbertTokenizer": _BRACKETS | {"pad_id": 0, "unk_id": 1, "bos_id": 2, "eos_id": 3},
    "DebertaV2Tokenizer": _BRACKETS | {"pad_id": 0, "unk_id": 3, "pad_piece": "[PAD]", "unk_piece": "[UNK]"},
    "T5Tokenizer": {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    "XLMRobertaTokenizer": {},
}
_IN_BRACKETS = "[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"
_IN_ANGLES = "<s>", "</s>", "<unk>", "<pad>", "<mask>"
_MERGES = {"DebertaTokenizer": _IN_BRACKETS, "GPT2Tokenizer": ("<|endoftext|>",), "RobertaTokenizer": _IN_ANGLES}
CLASSES = [*_PIECES, *_MERGES, "BertTokenizer", "DistilBertTokenizer"]
SETTINGS = [
    {},
    {"do_lower_case": False, "add_prefix_space": True, "strip_accents": True, "keep_accents": True},
    {"do_lower_case": True, "add_prefix_space": False, "tokenize_chinese_chars": False, "split_by_punct": True},
    {"truncation_side": "left", "model_input_names": ["input_ids", "attention_mask"]},
    {"model_input_names": ["input_ids", "token_type_ids"], "padding_side": "left", "add_bos_token": True},
    {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": False},
]


@pytest.fixture(scope="module", params=CLASSES)
def saved(request, tmp_path_factory):
    """A folder with only the older files of that class, and the same saved again by `transformers`."""
    name, older, newer = request.param, tmp_path_factory.mktemp("older"), tmp_path_factory.mktemp("newer")
    if name in _PIECES:
        file = getattr(transformers, name).vocab_files_names["vocab_file"]
        (older / file).write_bytes(sentence_pieces(**_PIECES[name]))
    elif name in _MERGES:
        byte_pairs(_MERGES[name]).model.save(str(older))
    else:
        letters = sorted({*"".join(sample_texts()), *"早上éÉ[]"} - {" "})
        words = [*_IN_BRACKETS, *letters, *(f"##{letter}" for letter in letters), "dog", "Dog", "The", "the"]
        models.WordPiece({word: n for n, word in enumerate(words)}).save(str(older))
    edit_json(older / "tokenizer_config.json", tokenizer_class=name, model_max_length=LIMIT)
    for folder in (older, newer):
        edit_json(folder / "config.json", model_type="bert")
    transformers.AutoTokenizer.from_pretrained(older).save_pretrained(newer)
    return older, newer


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "copy")


def subwords(folder, vocab_size=1000):
    return read_subwords(ModelFiles(folder), "BertTokenizer", vocab_size, 512)


def assert_as_in_transformers(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if isinstance(tokenizer, transformers.DebertaTokenizer):  # as version 4 built it, and the models were trained
        tokenizer.backend_tokenizer.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    theirs = tokenizer(*map(list, zip(*PAIRS, strict=True)), truncation=True)
    ours = subwords(folder)
    ids, types, _ = SegmentTokenizer(ours)(PAIRS)
    assert ids == theirs["input_ids"]
    assert (types if ours.typed else None) == theirs.get("token_type_ids")


def test_the_older_files_are_enough(saved):
    assert not (saved[0] / "tokenizer.json").exists()
    assert_as_in_transformers(saved[0])


def test_the_settings_come_before_tokenizer_json(folder):
    original = (folder / "tokenizer_config.json").read_text()
    for settings in SETTINGS:
        (folder / "tokenizer_config.json").write_text(json.dumps(json.loads(original) | settings))
        assert_as_in_transformers(folder)


def test_a_tokenizer_json_that_disagrees_with_its_class(folder):
    cut = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
    edit_json(folder / "tokenizer.json", post_processor=None, normalizer={"type": "Lowercase"}, truncation=cut)
    assert_as_in_transformers(folder)


def test_an_added_token_is_read_unless_it_has_no_embedding(folder):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    theirs.add_tokens(["zebra"])
    theirs.save_pretrained(folder)
    assert_as_in_transformers(folder)
    too_small = SegmentTokenizer(subwords(folder, vocab_size=len(theirs) - 1))
    assert too_small(PAIRS[:1])
    with pytest.raises(InputError, match="'zebra', a token added to the tokenizer beyond"):
        too_small(PAIRS)


@pytest.mark.parametrize("generic", [False, True])
def test_a_special_token_in_a_sentence_is_text(folder, generic):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    special = set(theirs.all_special_ids) - {theirs.unk_token_id} or set(theirs.all_special_ids)
    text = "a " + " ".join(f"{token} x{token}" for token in theirs.all_special_tokens)
    assert special <= set(theirs(text, add_special_tokens=False).input_ids)
    if generic:
        edit_json(folder / "tokenizer_config.json", tokenizer_class="TokenizersBackend")
    assert not special & set(subwords(folder).ids([text])[0])


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_nothing(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert_as_in_transformers(tiny_bert)
    (kept,) = tmp_path.rglob("*.json")
    kept.write_text("{")
    assert_as_in_transformers(tiny_bert)
    monkeypatch.setenv("XDG_CACHE_HOME", str(kept))
    assert_as_in_transformers(tiny_bert)


def test_a_prompt_that_is_too_long_loses_the_end_of_its_sentences_and_never_its_question(tiny_bert):
    judge, theirs = Judge("Is {hypothesis} so, if {premise}?"), transformers.AutoTokenizer.from_pretrained(tiny_bert)
    (ids,), _, cut = PromptTokenizer(subwords(tiny_bert), judge)(PAIRS[2:3])
    start, _, end = theirs.decode(ids).partition(" so, if ")
    assert (len(ids), start, cut) == (48, "[CLS]Is A cat sleeps.", {PAIRS[2]})
    assert end.endswith("?[SEP]") and PAIRS[2][0].startswith(end.removesuffix("?[SEP]"))
