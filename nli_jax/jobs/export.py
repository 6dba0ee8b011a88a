"""The job `export`, which writes a model in other formats."""

from pathlib import Path

from nli_jax.base.folders import write_json
from nli_jax.checkpoints.contents import CALIBRATION
from nli_jax.errors import InputError
from nli_jax.evidence.calibration import fitted_calibration
from nli_jax.jobs.inputs import ModelArgument, open_trainable
from nli_jax.jobs.output import out_model
from nli_jax.settings.base import job
from nli_jax.settings.measuring import ExportSettings
from nli_jax.training.rare_words import without_rare_words


@job
def export(model: ModelArgument, *, settings: ExportSettings) -> list[Path]:
    """Writes a model as safetensors, which `load` opens, and as StableHLO or ONNX, which run without nli-jax.

    For example, `export("runs/quickstart", out="runs/exported")`.

    Args:
        model: a name for `load`, or a model from `load` or `wrap`.

    Returns:
        The files that were written.
    """
    loaded, stored = open_trainable(model, settings)
    formats = [settings.format] if settings.format else stored.formats
    calibration = fitted_calibration(loaded.origin)
    names = list(stored.file_names(formats))
    if calibration:
        names.append(CALIBRATION)
    with out_model(settings, names, [model]) as staging:
        if not (staging and settings.out):
            raise InputError("`out` is required")
        without_rare_words(stored).save(staging, formats)
        if calibration:
            write_json(staging / CALIBRATION, calibration.model_dump())
    return [settings.out / name for name in names]
