"""Tells which files of a folder belong to the run or the model in it. All others are the user's, and are left alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nli_jax.base.folders import locked, staged, undo_swap
from nli_jax.base.paths import local_path
from nli_jax.checkpoints.hub.custom_code import custom_code_files
from nli_jax.checkpoints.hub.source import ModelFiles
from nli_jax.checkpoints.manifest import read_json
from nli_jax.errors import InputError

RUN_MANIFEST = "run.json"
CALIBRATION = "calibration.json"
"""The file that says how `check` weighs the predictions of the model beside it."""
RUN_FILES = (
    *(RUN_MANIFEST, "config.json", "versions.json", "networks.json", "metrics.jsonl"),
    *("results.json", "violations.jsonl", "worst.jsonl", "adversarial_examples.jsonl", "report.html"),
)
_CONFIG = "config.json"
_MODEL_FILES = {
    "export.json": ("networks.json", "model.safetensors", "model.jaxexport"),
    _CONFIG: (
        *("model.safetensors", "model.safetensors.index.json", "model-?????-of-?????.safetensors"),
        *("model.onnx*", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
        *("added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "spm.model", "sentencepiece.bpe.model"),
        *("spiece.model", "generation_config.json"),
        *("modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"),
    ),
    "repair.json": ("report.html",),
    CALIBRATION: (),
}
"""For the file that marks each kind of result, the patterns of the files that come with it."""


@contextmanager
def replacing_model(
    folder: Path, names: Sequence[str], overwrite: bool, inputs: Sequence[Path] = (), scratch: Sequence[str] = ()
) -> Iterator[Path]:
    """Yields a staging folder for a model's files. They replace every file of the model that is in `folder`."""
    folder = local_path(folder)
    check_place(folder, names, inputs)
    with locked(folder):
        undo_swap(folder)
        names = [*names, *files_of_old_model(folder, names)]
        check_place(folder, names, inputs)
        with staged(folder, names, overwrite, scratch) as staging:
            yield staging


def check_place(folder: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
    if (folder / RUN_MANIFEST).exists() and set(names) & set(RUN_FILES):
        raise InputError(f"{folder} is a run folder, whose own files this would replace; choose another `out`")
    for path in (folder / name for name in names):
        if path.is_file() and any(map(path.samefile, inputs)):
            raise InputError(f"{path} is an input of this command, so it cannot be replaced; choose another `out`")


def files_of_old_model(folder: Path, arriving: Sequence[str]) -> list[str]:
    """Lists the files of the model in `folder`. Left beside a new model, they would be loaded with it."""
    marks = [mark for mark in _MODEL_FILES if _marks_a_model(folder / mark)]
    if (folder / _CONFIG).exists() and _CONFIG not in (*marks, *arriving):
        raise InputError(f"{folder / _CONFIG} would make the folder load as a transformer; choose another `out`")
    patterns = [*marks, *(pattern for mark in marks for pattern in _MODEL_FILES[mark])]
    if _CONFIG in marks:
        with suppress(InputError):  # a damaged model can still be replaced
            patterns += custom_code_files(ModelFiles(folder))
    return [file.relative_to(folder).as_posix() for pattern in patterns for file in sorted(folder.glob(pattern))]


def _marks_a_model(path: Path) -> bool:
    """Tells by its contents whether a file with a common name, such as config.json, belongs to a model."""
    with suppress(InputError):
        stored = read_json(path)
        return "model_type" in stored if path.name == _CONFIG else str(stored.get("format")).startswith("nli-jax")
    return False
