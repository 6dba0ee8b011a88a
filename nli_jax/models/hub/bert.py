"""BERT (Devlin et al. 2019), and RoBERTa and XLM-R, which differ from it in their positions and their head."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nli_jax.models.layers import ACTIVATIONS, Embedding, LayerNorm, Linear, attend, from_config, head_products
from nli_jax.text.encoding import PAD


@dataclass(frozen=True)
class BertConfig:
    """The keys of config.json, with the defaults of `transformers`."""

    model_type: str
    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    pad_token_id: int = 1

    @property
    def first_position(self) -> int:
        return self.pad_token_id + 1 if "roberta" in self.model_type else 0

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings - self.first_position


class _Weights(nn.Module):
    """Those of a square `Linear`."""

    size: int

    @nn.compact
    def __call__(self) -> tuple[Float[Array, "size size"], Float[Array, " size"]]:
        zeros = nn.initializers.zeros
        return self.param("weight", zeros, (self.size, self.size)), self.param("bias", zeros, (self.size,))


class Layer(nn.Module):
    """With `first_only` it computes the first position alone: all that a classifier reads of the last layer."""

    config: BertConfig
    first_only: bool

    @nn.compact
    def __call__(self, x: Float[Array, "tokens hidden"], real: Bool[Array, " tokens"]) -> Float[Array, "_kept hidden"]:
        if self.first_only:
            return self.mix(x[:1], self._attend_from_first(x, real))
        queries, keys, values = (self.heads(name, x) for name in ("query", "key", "value"))
        return self.mix(x, attend(head_products(queries, keys) / keys.shape[-1] ** 0.5, values, real))

    def _attend_from_first(
        self, x: Float[Array, "tokens hidden"], real: Bool[Array, " tokens"]
    ) -> Float[Array, "1 hidden"]:
        """No token needs a key or a value: the query goes back through one matrix, and the mean through the other.

        The keys' bias adds the same to every score, and so changes nothing.
        """
        query = self.heads("query", x[:1])[0]
        (keys, _), (values, bias) = (_Weights(x.shape[1], name=f"attention.self.{name}")() for name in ("key", "value"))
        scores = jnp.einsum("hd,hdi->hi", query, keys.reshape(*query.shape, -1)) @ x.T / query.shape[1] ** 0.5
        means = nn.softmax(scores, where=real) @ x
        return jnp.einsum("hi,hdi->hd", means, values.reshape(*query.shape, -1)).reshape(1, -1) + bias

    def heads(self, name: str, x: Float[Array, "tokens hidden"]) -> Float[Array, "tokens heads size"]:
        projected = Linear(self.config.hidden_size, name=f"attention.self.{name}")(x)
        return projected.reshape(len(x), self.config.num_attention_heads, -1)

    def mix(
        self, x: Float[Array, "tokens hidden"], attended: Float[Array, "tokens hidden"]
    ) -> Float[Array, "tokens hidden"]:
        """All of the layer that follows attention."""
        size, epsilon = self.config.hidden_size, self.config.layer_norm_eps
        x += Linear(size, name="attention.output.dense")(attended)
        x = LayerNorm(epsilon, name="attention.output.LayerNorm")(x)
        inner = ACTIVATIONS[self.config.hidden_act](Linear(self.config.intermediate_size, name="intermediate.dense")(x))
        return LayerNorm(epsilon, name="output.LayerNorm")(x + Linear(size, name="output.dense")(inner))


class Bert(nn.Module):
    config: BertConfig
    labels: int

    @staticmethod
    def read_config(config: Mapping[str, Any]) -> BertConfig:
        supported = {"hidden_act": ACTIVATIONS, "position_embedding_type": ["absolute"], "is_decoder": [False]}
        return from_config(BertConfig, config, supported)

    @nn.compact
    def __call__(
        self, ids: Int[Array, " tokens"], types: Int[Array, " tokens"], nudge: Float[Array, "tokens hidden"] | int = 0
    ) -> Float[Array, " labels"]:
        config, size = self.config, self.config.hidden_size
        base = "bert" if config.model_type == "bert" else "roberta"
        positions = jnp.arange(len(ids)) + config.first_position
        x = Embedding(config.vocab_size, size, name=f"{base}.embeddings.word_embeddings")(ids) + nudge
        x += Embedding(config.type_vocab_size, size, name=f"{base}.embeddings.token_type_embeddings")(types)
        x += Embedding(config.max_position_embeddings, size, name=f"{base}.embeddings.position_embeddings")(positions)
        x = LayerNorm(config.layer_norm_eps, name=f"{base}.embeddings.LayerNorm")(x)
        for number in range(config.num_hidden_layers):
            last = number == config.num_hidden_layers - 1
            x = Layer(config, last, name=f"{base}.encoder.layer.{number}")(x, ids != PAD)
        pooler, output = (
            ("bert.pooler.dense", "classifier") if base == "bert" else ("classifier.dense", "classifier.out_proj")
        )
        return Linear(self.labels, name=output)(jnp.tanh(Linear(size, name=pooler)(x[0])))
