"""DeBERTa-v2 and v3 (He et al. 2021): attention also compares each token's content with relative positions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nli_jax.models.hub.bert import BertConfig, Layer
from nli_jax.models.layers import ACTIVATIONS, Embedding, LayerNorm, Linear, attend, from_config, head_products
from nli_jax.text.encoding import PAD


@dataclass(frozen=True)
class DebertaConfig(BertConfig):
    vocab_size: int = 128100
    hidden_size: int = 1536
    num_hidden_layers: int = 24
    num_attention_heads: int = 24
    intermediate_size: int = 6144
    type_vocab_size: int = 0
    layer_norm_eps: float = 1e-7
    relative_attention: bool = False
    max_relative_positions: int = -1
    position_buckets: int = -1
    position_biased_input: bool = True
    pos_att_type: str | Sequence[str] = ""
    share_att_key: bool = False
    norm_rel_ebd: str = "none"
    conv_kernel_size: int = 0
    conv_groups: int = 1
    conv_act: str = "tanh"
    pooler_hidden_act: str = "gelu"

    @property
    def first_position(self) -> int:
        return 0

    @property
    def reach(self) -> int:
        return self.max_relative_positions if self.max_relative_positions > 0 else self.max_position_embeddings

    @property
    def span(self) -> int:
        """Half the number of relative position embeddings."""
        return self.position_buckets if self.position_buckets > 0 else self.reach


def _position_rows(config: DebertaConfig, queries: int, keys: int) -> Int[np.ndarray, "queries keys"]:
    """Which embedding stands for each distance. Past half the span, distances share buckets on a log scale."""
    distances = np.arange(queries)[:, None] - np.arange(keys)
    if config.position_buckets > 0:
        half = config.position_buckets // 2
        size = (
            np.abs(distances).clip(min=half).astype(np.float32)
        )  # float32 as in training, where `ceil` is a close call
        far = np.ceil(np.log(size / half) / np.log(np.float32((config.reach - 1) / half)) * (half - 1)) + half
        distances = np.where(np.abs(distances) <= half, distances, np.sign(distances) * far.astype(int))
    return (distances + config.span).clip(0, 2 * config.span - 1)


class DisentangledLayer(Layer):
    config: DebertaConfig

    @nn.compact
    def __call__(  # type: ignore[override]
        self,
        x: Float[Array, "tokens hidden"],
        real: Bool[Array, " tokens"],
        positions: Float[Array, "rows hidden"] | None,
    ) -> Float[Array, "_kept hidden"]:
        config, kept = self.config, x[:1] if self.first_only else x
        projections: dict[str, Linear] = {}

        def heads(name: str, inputs: Float[Array, "n hidden"]) -> Float[Array, "n heads size"]:
            if name not in projections:
                projections[name] = Linear(config.hidden_size, name=f"attention.self.{name}_proj")
            return projections[name](inputs).reshape(len(inputs), config.num_attention_heads, -1)

        queries, keys = heads("query", kept), heads("key", x)
        scores = head_products(queries, keys)
        if positions is not None:
            used, rows = np.unique(_position_rows(config, len(kept), len(x)), return_inverse=True)
            own = "" if config.share_att_key else "pos_"
            if "c2p" in config.pos_att_type:
                products = head_products(queries, heads(f"{own}key", positions[used]))
                scores += products[:, np.arange(len(kept))[:, None], rows]
            if "p2c" in config.pos_att_type:
                products = head_products(keys, heads(f"{own}query", positions[used]))
                scores += products[:, np.arange(len(x)), rows]
        terms = 1 + sum(kind in config.pos_att_type for kind in ("c2p", "p2c"))
        return self.mix(kept, attend(scores / (terms * keys.shape[-1]) ** 0.5, heads("value", x), real))


class Convolution(nn.Module):
    """v2's larger models add a convolution of the embeddings to the first layer's output."""

    config: DebertaConfig

    @nn.compact
    def __call__(self, x: Float[Array, "tokens hidden"]) -> Float[Array, "tokens hidden"]:
        size, width, groups = self.config.hidden_size, self.config.conv_kernel_size, self.config.conv_groups
        weight = self.param("weight", nn.initializers.zeros, (size, size // groups, width))
        convolved = jax.lax.conv_general_dilated(x.T[None], weight, (1,), "SAME", feature_group_count=groups)
        return ACTIVATIONS[self.config.conv_act](convolved[0].T + self.param("bias", nn.initializers.zeros, (size,)))


class Deberta(nn.Module):
    config: DebertaConfig
    labels: int

    @staticmethod
    def read_config(config: Mapping[str, Any]) -> DebertaConfig:
        activations = dict.fromkeys(("hidden_act", "conv_act", "pooler_hidden_act"), ACTIVATIONS)
        return from_config(DebertaConfig, config, activations)

    @nn.compact
    def __call__(
        self, ids: Int[Array, " tokens"], types: Int[Array, " tokens"], nudge: Float[Array, "tokens hidden"] | int = 0
    ) -> Float[Array, " labels"]:
        config, size, epsilon, real = self.config, self.config.hidden_size, self.config.layer_norm_eps, ids != PAD
        x = Embedding(config.vocab_size, size, name="deberta.embeddings.word_embeddings")(ids) + nudge
        if config.position_biased_input:
            table = Embedding(config.max_position_embeddings, size, name="deberta.embeddings.position_embeddings")
            x += table(jnp.arange(len(ids)))
        if config.type_vocab_size:
            x += Embedding(config.type_vocab_size, size, name="deberta.embeddings.token_type_embeddings")(types)
        x = embedded = LayerNorm(epsilon, name="deberta.embeddings.LayerNorm")(x) * real[:, None]

        positions = None
        if config.relative_attention:
            positions = jnp.asarray(Embedding(2 * config.span, size, name="deberta.encoder.rel_embeddings").weight)
            if "layer_norm" in config.norm_rel_ebd:
                positions = LayerNorm(epsilon, name="deberta.encoder.LayerNorm")(positions)
        for number in range(config.num_hidden_layers):
            last = number == config.num_hidden_layers - 1
            x = DisentangledLayer(config, last, name=f"deberta.encoder.layer.{number}")(x, real, positions)
            if number == 0 and config.conv_kernel_size:
                x += Convolution(config, name="deberta.encoder.conv.conv")(embedded)[: len(x)]
                x = LayerNorm(epsilon, name="deberta.encoder.conv.LayerNorm")(x)
        pooled = ACTIVATIONS[config.pooler_hidden_act](Linear(size, name="pooler.dense")(x[0]))
        return Linear(self.labels, name="classifier")(pooled)
