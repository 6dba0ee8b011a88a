"""Stanford's GloVe vectors (Pennington, Socher & Manning 2014), by name."""

from pathlib import Path

from nli_jax.base.paths import local_path
from nli_jax.data.downloads import fetch_zip

URL = "https://nlp.stanford.edu/data"
ARCHIVES = {
    "glove.6B.zip": "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
    "glove.42B.300d.zip": "03d5d7fa28e58762ace4b85fb71fe86a345ef0b5ff39f5390c14869da0fc1970",
    "glove.840B.300d.zip": "c06db255e65095393609f19a4cfca20bf3a71e20cc53e892aafa490347e3849f",
}
NAMES = {
    **{f"glove.6B.{dimensions}d": "glove.6B.zip" for dimensions in (50, 100, 200, 300)},
    **{name: f"{name}.zip" for name in ("glove.42B.300d", "glove.840B.300d")},
}


def vector_file(name: str, root: str) -> Path:
    """Returns the file of the named GloVe vectors, and downloads it if need be. Any other name is under `root`."""
    if name not in NAMES:
        return local_path(root) / local_path(name)
    archive, member = NAMES[name], f"{name}.txt"
    advice = "without a network, give a file in GloVe's text format: `data.vectors=FILE`"
    return fetch_zip(f"{URL}/{archive}", ARCHIVES[archive], advice, [member]) / member
