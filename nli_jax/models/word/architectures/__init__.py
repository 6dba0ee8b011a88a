"""The built-in word-level architectures: DAM, ESIM and cBiLSTM.

Each is a Flax module over one example. It takes the word vectors of the premise and of the hypothesis, their masks, and
whether to train. It returns the pair's logits and, if its `both_ways` is true, those of the reverse too.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from nli_jax.models.word.architectures.cbilstm import ConditionalBiLSTM
from nli_jax.models.word.architectures.dam import DecomposableAttention
from nli_jax.models.word.architectures.esim import ESIM

Architecture: TypeAlias = Callable[[int, float, int], Any]
"""The class of a Flax module that maps a pair's word vectors, their masks and `train` to logits.

A Linen class takes (size, dropout, labels). An NNX class takes (dimensions, size, dropout, labels, rngs=...)."""

ARCHITECTURES: dict[str, Architecture] = {"cbilstm": ConditionalBiLSTM, "dam": DecomposableAttention, "esim": ESIM}
