"""Training a stanza tagger and constituency parser from trees, for machines that cannot download stanza's own."""

import json
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from jaxtyping import Float

from nli_jax.text.sentence import Sentence

_NAME = "custom"
_HELD_OUT = 0.05
_MODELS = {part: f"en/{part}/{_NAME}.pt" for part in ("pretrain", "pos", "constituency")}
_RESOURCES = "resources.json"
PARSER_FILES = (_RESOURCES, *_MODELS.values())


def train_parser(
    sentences: Sequence[Sentence],
    words: Sequence[str],
    vectors: Float[np.ndarray, "words dimensions"],
    folder: Path,
    size: int,
    epochs: int,
) -> None:
    """Trains both models, and fills `folder` as `stanza.download` would.

    The last 5% of the sentences choose the epoch. The files list no word other than `words`.
    """
    import torch
    from stanza.models.common.pretrain import Pretrain, PretrainedWordVocab
    from stanza.models.common.vocab import VOCAB_PREFIX

    parsed = [sentence for sentence in sentences if sentence.tree]
    cut = len(parsed) - max(int(_HELD_OUT * len(parsed)), 1)
    model = {part: folder.resolve() / name for part, name in _MODELS.items()}
    for path in model.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    table = torch.tensor(np.pad(vectors, ((len(VOCAB_PREFIX), 0), (0, 0))), dtype=torch.float32)
    Pretrain(vocab=PretrainedWordVocab(list(words), lower=True), emb=table).save(str(model["pretrain"]))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shared = {"lang": "en", "shorthand": f"en_{_NAME}", "wordvec_pretrain_file": model["pretrain"], "seed": 1}
        _train_tagger(parsed[:cut], parsed[cut:], scratch, shared | {"save_dir": model["pos"].parent}, size, epochs)
        trees = _anonymous(parsed, set(words))
        _train_constituency(trees[:cut], trees[cut:], scratch, shared | {"save_dir": scratch}, size, epochs)
        model["constituency"].write_bytes((scratch / f"{_NAME}.pt").read_bytes())
    entry = {_NAME: {"dependencies": [{"model": "pretrain", "package": _NAME}]}}
    default = dict.fromkeys(("tokenize", "pos", "constituency"), _NAME)
    english = {"pretrain": {_NAME: {}}, "tokenize": {_NAME: {}}, "pos": entry, "constituency": entry}
    (folder / _RESOURCES).write_text(json.dumps({"en": english | {"packages": {"default": default}}}))


def bracket_f1(pairs: Iterable[tuple[Sentence, Sentence]]) -> float:
    """Computes the labelled bracket F1 of (gold, predicted) parses, without punctuation and the root.

    Brackets are compared by the letters and digits that they cover, so the two may split tokens differently.
    """
    matched = total = 0
    for gold, predicted in pairs:
        expected, actual = _brackets(gold), _brackets(predicted)
        matched += (expected & actual).total()
        total += expected.total() + actual.total()
    return 2 * matched / total if total else 0.0


def _brackets(sentence: Sentence) -> Counter[tuple[str, int, int]]:
    before = [0, *accumulate(sum(map(str.isalnum, token)) for token in sentence.tokens)]
    nodes = sentence.tree.nodes if sentence.tree else ()
    return Counter((n.label, before[n.start], before[n.end]) for n in nodes if n.children and n.label != "ROOT")


def _train_tagger(
    train: list[Sentence], dev: list[Sentence], scratch: Path, flags: dict[str, Any], size: int, epochs: int
) -> None:
    from stanza.models import tagger

    logging.getLogger("stanza").setLevel(logging.ERROR)
    batch = 32
    steps = epochs * (len(train) // batch + 1)
    flags = flags | {
        "train_file": _write(scratch / "train.conllu", map(_conllu, train)),
        "eval_file": _write(scratch / "dev.conllu", map(_conllu, dev)),
        **{"save_name": f"{_NAME}.pt", "batch_size": batch, "max_steps": steps, "eval_interval": steps // epochs},
        **{"hidden_dim": size, "deep_biaff_hidden_dim": size, "char_hidden_dim": size // 2, "char_emb_dim": size // 4},
        **{"num_layers": 1, "dropout": 0.2, "word_dropout": 0.1},
        "word_cutoff": 2**31,  # it keeps no words of its own, and goes by their vectors and letters
    }
    tagger.main([*_arguments(flags), "--fix_eval_interval", "--no_feature_confusion"])


def _anonymous(sentences: Sequence[Sentence], known: set[str]) -> list[str]:
    """Returns the trees with each word that is not `known` replaced by a number, as stanza stores every word."""
    numbers: dict[str, int] = {}

    def hidden(leaf: re.Match[str]) -> str:
        return leaf[0] if leaf[0].lower() in known else f"<{numbers.setdefault(leaf[0], len(numbers))}>"

    return [re.sub(r"[^\s()]+(?=\s*\))", hidden, str(sentence.brackets)) for sentence in sentences]


def _train_constituency(
    train: list[str], dev: list[str], scratch: Path, flags: dict[str, Any], size: int, epochs: int
) -> None:
    """Trains as stanza's own command does, without its Java evaluator and its retagging, which downloads a tagger."""
    from stanza.models import constituency_parser
    from stanza.models.common.foundation_cache import FoundationCache
    from stanza.models.common.utils import set_random_seed
    from stanza.models.constituency import parser_training, tree_reader

    flags = flags | {"save_name": f"{_NAME}.pt", "hidden_size": size, "epochs": epochs, "epoch_size": len(train)}
    flags |= {"optim": "adamw", "learning_rate": 2e-3, "learning_weight_decay": 0.01, "train_batch_size": 32}
    flags |= {"num_lstm_layers": 1, "num_output_layers": 2, "oracle_frequency": 0, "oracle_forced_errors": 0}
    switches = ["--retag_method=xpos", "--no_multistage", "--no_checkpoint", "--no_strict_check_constituents"]
    settings = constituency_parser.parse_args([*_arguments(flags), *switches])
    set_random_seed(settings["seed"])
    for name in ("stanza", "stanza.constituency.trainer"):
        logging.getLogger(name).setLevel(logging.ERROR)
    train_trees, dev_trees = (tree_reader.read_treebank(str(_write(scratch / "trees", part))) for part in (train, dev))
    train_trees = parser_training.remove_singleton_trees(train_trees)
    cache = FoundationCache()
    trainer, sequences, _, transitions = parser_training.build_trainer(
        settings, train_trees, dev_trees, [], cache, None
    )
    parser_training.iterate_training(
        settings,
        trainer,
        train_trees,
        sequences,
        transitions,
        dev_trees,
        [],
        [],
        cache,
        SimpleNamespace(process=_score),
    )


def _score(results: Sequence[Any]) -> SimpleNamespace:
    """Scores parses in the form that stanza's Java evaluator would."""
    trees = ((result.gold, result.predictions[0].tree) for result in results)
    f1 = bracket_f1((_sentence(gold), _sentence(predicted)) for gold, predicted in trees)
    return SimpleNamespace(f1=f1, treeF1=0.0, HasField=lambda name: False)


def _sentence(tree: Any) -> Sentence:
    return Sentence(" ".join(tree.leaf_labels()), str(tree))


def _conllu(sentence: Sentence) -> str:
    assert sentence.tree
    tagged = enumerate(zip(sentence.tokens, sentence.tree.tags, strict=True))
    rows = (
        f"{i + 1}\t{word or '.'}\t_\tX\t{tag}\t_\t{i}\t{'dep' if i else 'root'}\t_\t_\n" for i, (word, tag) in tagged
    )
    return "".join(rows)


def _write(path: Path, lines: Iterable[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def _arguments(flags: dict[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in flags.items()]
