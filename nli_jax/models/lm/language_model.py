"""What the fluency bound needs of a language model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from nli_jax.models.network import Example, Network, Params, whole_batch
from nli_jax.runtime.devices import precise
from nli_jax.text.encoding import Encoded, TokenArrays


@dataclass(frozen=True, eq=False)
class LanguageModel(Network):
    """Parameters, and pure functions of them. `encode`, `apply` and `params` are as a `Model`'s."""

    tokenise: Callable[[Sequence[str]], Encoded]
    apply_one: Callable[[Params, Example, PRNGKeyArray | None], tuple[Float[Array, ""], Float[Array, ""]]]
    """A sentence's negative log-likelihood, and the number of tokens that it is summed over."""
    sample: Callable[[Params, int, PRNGKeyArray], list[str]] | None = None
    """That many sentences, from a model that was trained on single sentences."""
    words: tuple[str, ...] = ()
    """The words that it knows, commonest first, if it is a word-level model."""

    def encode(self, texts: Sequence[str]) -> TokenArrays:
        """Arrays with one row for each sentence."""
        return whole_batch(self.tokenise, [texts] if isinstance(texts, str) else list(texts))

    def apply(self, params: Params, batch: TokenArrays) -> tuple[Float[Array, " rows"], Float[Array, " rows"]]:
        """Each sentence's negative log-likelihood and number of tokens. Its perplexity is `exp` of their ratio."""
        return precise(jax.vmap(self.apply_one, (None, 0, None)))(params, batch, None)
