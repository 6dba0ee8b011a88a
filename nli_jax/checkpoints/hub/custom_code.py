"""The Python files that a model such as HHEM ships for `transformers`. nli-jax copies them, and never runs them."""

import re
from collections.abc import Iterator

from nli_jax.checkpoints.hub.source import ModelFiles

_LOCAL_CLASS = re.compile(r"(?P<module>\w+)\.\w+")
"""A class in the model's own folder. One in another repository is written `owner/name--module.Class`."""


def custom_code_files(source: ModelFiles) -> list[str]:
    """Lists the files that `transformers` imports to load a model with `trust_remote_code=True`.

    Args:
        source: The model's folder or hub repository. Files on the hub are downloaded.

    Returns:
        The names of the modules in the `auto_map` of the model and of its tokenizer, and of the modules that those
        import from the same folder. For HHEM they are `configuration_hhem_v2.py` and `modeling_hhem_v2.py`.
    """
    configs = source.config, source.settings("tokenizer_config.json")
    pending = [module for config in configs for module in _modules_in(config.get("auto_map"))]
    files: set[str] = set()
    while pending:
        name = f"{pending.pop()}.py"
        source.require(name)
        if name not in files and source.present(name):
            from transformers.dynamic_module_utils import get_relative_imports  # slow to import, and rarely needed

            files.add(name)
            pending += filter(str.isidentifier, get_relative_imports(source.folder / name))
    return sorted(files)


def _modules_in(auto_map: object) -> Iterator[str]:
    """An `auto_map` is a dict of class names. For a tokenizer, it has a list of a slow and a fast class, or is one."""
    if isinstance(auto_map, dict | list):
        for value in auto_map.values() if isinstance(auto_map, dict) else auto_map:
            yield from _modules_in(value)
    elif isinstance(auto_map, str) and (reference := _LOCAL_CLASS.fullmatch(auto_map)):
        yield reference["module"]
