"""Folders in the layout of `transformers`, on disk or on the Hugging Face hub. No code in them is run."""

from nli_jax.checkpoints.hub.source import CONFIG, is_hub_name
from nli_jax.checkpoints.hub.weight_files import WEIGHTS

__all__ = ["CONFIG", "WEIGHTS", "is_hub_name"]
