"""The interface of a family of transformers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from jaxtyping import Array, Float

from nli_jax.models.configs import SupportedValues
from nli_jax.models.layers import TokenRow
from nli_jax.models.weights import Weights
from nli_jax.text.prompts import Judge

ENCODER: SupportedValues = {"is_decoder": [False], "is_causal": [False]}


class Family(ABC):
    """A transformer architecture, as a dataclass of config.json's keys with the defaults of `transformers`.

    Its `body` must take each layer's weights `under` that layer's depth, because freezing goes by the depth. The head
    is never frozen.
    """

    SUPPORTED: ClassVar[SupportedValues]
    TIED: ClassVar[tuple[str, ...]] = ()
    """The names of the word embeddings and of their tied copies. A checkpoint needs to hold only one of them."""
    JUDGE: ClassVar[Judge | None] = None
    """The prompt and the answers for NLI that a generative family was trained on, if there are such."""
    KEEPS_16_BITS: ClassVar[bool] = False
    """Whether weights that are stored in 16 bits stay so in memory, and are widened only for each use."""

    vocab_size: int

    @classmethod
    def standardised(cls, config: Mapping[str, Any]) -> Mapping[str, Any]:
        """Rewrites the contents of config.json into the keys that this class has."""
        return config

    @property
    def generates(self) -> bool:
        """Whether its outputs are the tokens of answers to a prompt, and not classes."""
        return self.JUDGE is not None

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
        """Whether several texts can share a row without affecting each other."""
        return True

    @abstractmethod
    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        """Computes the vector of each text that the head classifies."""

    @abstractmethod
    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        """Computes the logits of `outputs`, which are a classifier's classes or a generative model's answer tokens."""
