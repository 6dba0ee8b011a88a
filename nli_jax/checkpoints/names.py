"""Resolves a model's name to a run folder, an export, a `transformers` folder or a model on the hub."""

import re
from os import PathLike
from pathlib import Path

from nli_jax.checkpoints import hub
from nli_jax.checkpoints.contents import RUN_MANIFEST
from nli_jax.checkpoints.hub.pretrained import DEFAULT_OPTIONS, LoadOptions, read_classifier
from nli_jax.errors import InputError
from nli_jax.logic.plugins import Transforms
from nli_jax.models.model import StoredModel

Name = str | PathLike[str]
_WITHOUT_OWNER = re.compile(r"\w[\w.-]*(@[\w./-]+)?")


def load_stored(model: Name, options: LoadOptions = DEFAULT_OPTIONS, transforms: Transforms = None) -> StoredModel:
    """Loads a model in the form that can be fine-tuned and saved again."""
    if is_transformer(model):
        return read_classifier(as_given(model), options)
    if options.labels or options.judge:
        raise InputError(f"{'`labels`' if options.labels else 'a prompt'} is for transformers; {model} needs none")
    if options.shard:
        raise InputError(
            f"`shard_weights` is for a transformer's own folder; write one from {model} with `nli-jax export`"
        )
    from nli_jax.checkpoints import export  # Flax and orbax take seconds to import, and a transformer needs neither
    from nli_jax.checkpoints.networks import WordNetworks
    from nli_jax.checkpoints.run_folder import RunFolder

    path = Path(model)
    if isinstance(model, str) and _WITHOUT_OWNER.fullmatch(model) and not path.exists():
        raise InputError(
            f"{model} does not exist here. A model on the Hugging Face hub needs its owner too, as its page shows it: "
            "FacebookAI/roberta-large-mnli, not roberta-large-mnli"
        )
    if (path / export.MANIFEST).is_file():
        return WordNetworks.from_export(path, transforms)
    if run := run_of_checkpoint(path):
        series, *step = path.resolve().relative_to(run / "checkpoints").parts
        return RunFolder(run, transforms).load_checkpoint(series, int(step[0]) if step else None)
    return RunFolder(path, transforms).load_latest()


def run_of_checkpoint(path: Name) -> Path | None:
    """Returns the run folder if `path` is RUN/checkpoints/PHASE or RUN/checkpoints/PHASE/STEP, or else None."""
    whole = Path(path).resolve()
    checkpoints = (whole.parent if whole.name.isdecimal() else whole).parent
    is_checkpoint = checkpoints.name == "checkpoints" and (checkpoints.parent / RUN_MANIFEST).is_file()
    return checkpoints.parent if is_checkpoint else None


def is_transformer(name: Name) -> bool:
    return hub.is_hub_name(name) or ((Path(name) / hub.CONFIG).is_file() and not Path(name, RUN_MANIFEST).exists())


def as_given(name: Name) -> str | Path:
    return name if isinstance(name, str) else Path(name)
