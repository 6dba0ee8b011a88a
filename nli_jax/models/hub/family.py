"""What a family of transformers declares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from jaxtyping import Array, Float

from nli_jax.models.configs import Supported
from nli_jax.models.layers import Row
from nli_jax.models.weights import Weights
from nli_jax.text.prompts import Judge

ENCODER: Supported = {"is_decoder": [False], "is_causal": [False]}


class Family(ABC):
    """A dataclass whose fields are keys of config.json, with the defaults of `transformers`.

    Its `body` puts each layer's weights `under` that layer's depth, which is what freezing goes by. The head is never
    frozen.
    """

    SUPPORTED: ClassVar[Supported]
    TIED: ClassVar[tuple[str, ...]] = ()
    """Names of the word embeddings and their copies, of which a checkpoint need hold only one."""
    JUDGE: ClassVar[Judge | None] = None
    """The default prompt and answers of a family that writes its answer. Its outputs are then tokens."""

    vocab_size: int

    @property
    @abstractmethod
    def layers(self) -> int: ...

    @property
    @abstractmethod
    def max_tokens(self) -> int: ...

    @property
    def is_unbounded(self) -> bool:
        """Whether it has only relative positions, so that it can be given more than `max_tokens`."""
        return False

    @property
    def packs(self) -> bool:
        """Whether texts can share a row without touching each other."""
        return True

    @abstractmethod
    def body(self, weights: Weights, row: Row) -> Float[Array, "slots hidden"]:
        """What the head reads of each text."""

    @abstractmethod
    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        """The logits of those `outputs`: a classifier's own, in order, or a judge's answer tokens."""
