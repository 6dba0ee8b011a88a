"""The `LanguageModel` type, which the fluency bound uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from nli_jax.models.network import EncodedExample, Network, Params, whole_batch
from nli_jax.runtime.devices import precise
from nli_jax.text.encoding import Encoded, TokenArrays


@dataclass(frozen=True, eq=False)
class LanguageModel(Network):
    """A language model: its parameters, and pure functions of them, as in a `Model`."""

    tokenise: Callable[[Sequence[str]], Encoded]
    apply_one: Callable[[Params, EncodedExample, PRNGKeyArray | None], tuple[Float[Array, ""], Float[Array, ""]]]
    """Computes a sentence's negative log-likelihood, and the number of tokens that it is summed over."""
    sample: Callable[[Params, int, PRNGKeyArray], list[str]] | None = None
    """Samples a number of sentences. Only a model that was trained on single sentences has it."""
    words: tuple[str, ...] = ()
    """The vocabulary of a word-level model, most frequent first."""

    def encode(self, texts: Sequence[str]) -> TokenArrays:
        """Tokenises sentences into arrays with one row each."""
        return whole_batch(self.tokenise, [texts] if isinstance(texts, str) else list(texts))

    def apply(self, params: Params, batch: TokenArrays) -> tuple[Float[Array, " rows"], Float[Array, " rows"]]:
        """Returns each sentence's negative log-likelihood and token count. The perplexity is `exp` of their ratio."""
        return precise(jax.vmap(self.apply_one, (None, 0, None)))(params, batch, None)
