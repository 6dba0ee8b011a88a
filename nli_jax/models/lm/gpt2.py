"""GPT-2 (Radford et al. 2019) and its family, as a judge of fluency."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from tokenizers import Tokenizer

from nli_jax.models.layers import ACTIVATIONS, SHAPES, Embedding, LayerNorm, Named, attend, from_config, head_products
from nli_jax.models.lm.language_model import Example, LanguageModel, Params
from nli_jax.text.encoding import PAD, Encoded, pad
from nli_jax.text.subwords import subword_ids

_SHAPES = SHAPES._replace(widths=(8, *SHAPES.widths), chunk_tokens=512)
_SUPPORTED = {
    "activation_function": ACTIVATIONS,
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "tie_word_embeddings": [True],
}


@dataclass(frozen=True)
class Config:
    """The keys of config.json, with the defaults of `transformers`."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int = 0
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    bos_token_id: int = 50256


class Projection(nn.Module):
    """A linear layer with its weight transposed, as GPT-2 stores it."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens features"]:
        weight = self.param("weight", nn.initializers.zeros, (x.shape[-1], self.features))
        return jnp.dot(x, weight) + self.param("bias", nn.initializers.zeros, (self.features,))


class Decoder(nn.Module):
    config: Config

    @nn.compact
    def __call__(self, ids: Int[Array, " tokens"]) -> Float[Array, "tokens vocabulary"]:
        config, size, epsilon = self.config, self.config.n_embd, self.config.layer_norm_epsilon
        words = Embedding(config.vocab_size, size, name="wte")
        x = words(ids) + Embedding(config.n_positions, size, name="wpe")(jnp.arange(len(ids)))
        for layer in (f"h.{number}" for number in range(config.n_layer)):
            projected = Projection(3 * size, name=f"{layer}.attn.c_attn")(LayerNorm(epsilon, name=f"{layer}.ln_1")(x))
            queries, keys, values = jnp.unstack(projected.reshape(len(ids), 3, config.n_head, -1), axis=1)
            scores = head_products(queries, keys) / keys.shape[-1] ** 0.5
            x += Projection(size, name=f"{layer}.attn.c_proj")(attend(scores, values, jnp.tri(len(ids), dtype=bool)))
            inner = Projection(config.n_inner or 4 * size, name=f"{layer}.mlp.c_fc")
            activated = ACTIVATIONS[config.activation_function](inner(LayerNorm(epsilon, name=f"{layer}.ln_2")(x)))
            x += Projection(size, name=f"{layer}.mlp.c_proj")(activated)
        return jnp.einsum("td,vd->tv", LayerNorm(epsilon, name="ln_f")(x), words.weight)


class Gpt2:
    """A sentence is scored as the start of a document, with no end mark: the end of a document would be a surprise."""

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        self._config, self._tokenizer = from_config(Config, config, _SUPPORTED), tokenizer
        self._network = Named(Decoder(self._config), np.zeros(1, np.int32))
        self.shapes = self._network.shapes

    def with_weights(self, weights: Mapping[str, Any]) -> LanguageModel:
        return LanguageModel({"params": dict(weights)}, self.encode, self.apply)

    def encode(self, texts: Sequence[str]) -> Encoded:
        ids, limit = subword_ids(self._tokenizer, texts), min(self._config.n_positions, _SHAPES.widths[-1])
        truncated = frozenset(text for text, row in zip(texts, ids, strict=True) if len(row) > limit)
        return Encoded({"ids": pad([row[:limit] for row in ids])}, truncated, _SHAPES)

    def apply(
        self, params: Params, example: Example, key: PRNGKeyArray | None = None
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        ids = example["ids"]
        logits = self._network(params["params"], jnp.roll(ids, 1).at[0].set(self._config.bos_token_id))
        losses = jax.nn.logsumexp(logits, axis=-1) - logits[jnp.arange(len(ids)), ids]
        return losses.sum(where=ids != PAD), (ids != PAD).sum(dtype=jnp.float32)
