"""The word-level networks. A file here that defines `Network` is an architecture, under the file's name.

`Network(size, dropout, labels)` is a Flax module over one example: the word vectors of premise and hypothesis, their
masks, and whether to train. It returns the pair's logits and, if its `both_ways` is true, those of the reverse too.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeAlias

Architecture: TypeAlias = Callable[[int, float, int], Any]
"""A Flax module's class. The module maps a pair's word vectors, their masks and `train` to logits.

A Linen class takes (size, dropout, labels). An NNX class takes (dimensions, size, dropout, labels, rngs=...).
"""

ARCHITECTURES: dict[str, Architecture] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").Network
    for module in pkgutil.iter_modules(__path__)
}
