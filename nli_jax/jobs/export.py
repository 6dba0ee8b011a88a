"""Writing a model in other formats."""

from pathlib import Path

from nli_jax.errors import InputError
from nli_jax.jobs.inputs import GivenModel, trainable
from nli_jax.jobs.output import out_model
from nli_jax.settings.base import job
from nli_jax.settings.measuring import ExportSettings
from nli_jax.training.rare_words import without_rare_words


@job
def export(model: GivenModel, *, settings: ExportSettings) -> list[Path]:
    """Writes a model as safetensors, which `load` opens, and as StableHLO or ONNX, which run without nli-jax.

    It gives the files that it wrote, as in `export("runs/quickstart", out="runs/exported")`.
    """
    _, stored = trainable(model, settings)
    formats = [settings.format] if settings.format else stored.formats
    names = stored.file_names(formats)
    with out_model(settings, names, [model]) as staging:
        if not (staging and settings.out):
            raise InputError("`out` is required")
        without_rare_words(stored).save(staging, formats)
    return [settings.out / name for name in names]
