"""What the fluency bound needs of a language model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jaxtyping import Array, Float, PRNGKeyArray

from nli_jax.models.network import Example, Network, Params
from nli_jax.text.encoding import Encoded


@dataclass(frozen=True, eq=False)
class LanguageModel(Network):
    """Parameters, and pure functions of them. Like those of a `Model`, `apply` takes one example."""

    encode: Callable[[Sequence[str]], Encoded]
    apply: Callable[[Params, Example, PRNGKeyArray | None], tuple[Float[Array, ""], Float[Array, ""]]]
    """A sentence's negative log-likelihood, and the number of tokens that it is summed over."""
    sample: Callable[[Params, int, PRNGKeyArray], list[str]] | None = None
    """That many sentences, from a model that was trained on single sentences."""
    words: tuple[str, ...] = ()
    """The words that it knows, commonest first, if it is a word-level model."""
