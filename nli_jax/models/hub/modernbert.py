"""ModernBERT (Warner et al. 2024): rotary positions, gated feed-forward layers, and mostly local attention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nli_jax.errors import InputError
from nli_jax.models.configs import SupportedValues
from nli_jax.models.hub.family import ENCODER, Family
from nli_jax.models.layers import ACTIVATIONS, TokenRow, attend, split_heads
from nli_jax.models.weights import Weights
from nli_jax.runtime.memory import as_layer

_FULL, _SLIDING = "full_attention", "sliding_attention"


@dataclass(frozen=True)
class ModernBert(Family):
    SUPPORTED: ClassVar[SupportedValues] = {
        **ENCODER,
        **dict.fromkeys(("hidden_activation", "classifier_activation"), ACTIVATIONS),
        **dict.fromkeys(("rope_scaling", "head_dim", "sliding_window"), ()),
        "classifier_pooling": ["cls", "mean"],
    }

    vocab_size: int = 50368
    hidden_size: int = 768
    intermediate_size: int = 1152
    num_hidden_layers: int = 22
    num_attention_heads: int = 12
    hidden_activation: str = "gelu"
    max_position_embeddings: int = 8192
    norm_eps: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    layer_types: Sequence[str] = ()
    global_attn_every_n_layers: int = 3
    local_attention: int = 128
    rope_parameters: Mapping[str, Mapping[str, Any] | None] = field(default_factory=dict)
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    classifier_pooling: str = "cls"
    classifier_bias: bool = False
    classifier_activation: str = "gelu"

    @property
    def layers(self) -> int:
        return self.num_hidden_layers

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings

    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        size, places = self.hidden_size, jnp.arange(len(row.ids))
        x = weights.table("model.embeddings.tok_embeddings", self.vocab_size, size)[row.ids]
        x = self._norm(weights, "model.embeddings.norm", x)
        near = jnp.abs(places[:, None] - places) <= self.local_attention // 2
        visible = {_FULL: row.attention_mask, _SLIDING: row.attention_mask & near}
        angles = {kind: row.positions[:, None] * self._frequencies(kind) for kind in visible}
        default_layer_types = [
            _SLIDING if depth % self.global_attn_every_n_layers else _FULL for depth in range(self.layers)
        ]

        def layer(depth: int, kind: str, x: Float[Array, "tokens hidden"]) -> Float[Array, "tokens hidden"]:
            w = weights.under(f"model.layers.{depth}", depth)
            normalised = self._norm(w, "attn_norm", x) if depth else x
            projected = w.linear("attn.Wqkv", normalised, 3 * size, self.attention_bias)
            queries, keys, values = (
                split_heads(part, self.num_attention_heads) for part in jnp.split(projected, 3, -1)
            )
            attended = attend(_rotate(queries, angles[kind]), _rotate(keys, angles[kind]), values, visible[kind])
            x += w.linear("attn.Wo", attended, size, self.attention_bias)
            inner = w.linear("mlp.Wi", self._norm(w, "mlp_norm", x), 2 * self.intermediate_size, self.mlp_bias)
            inputs, gates = jnp.split(inner, 2, axis=-1)
            return x + w.linear("mlp.Wo", ACTIVATIONS[self.hidden_activation](inputs) * gates, size, self.mlp_bias)

        for depth, kind in enumerate(self.layer_types or default_layer_types):
            x = as_layer(partial(layer, depth, kind), x)
        x = self._norm(weights.under(depth=self.layers), "model.final_norm", x)
        if self.classifier_pooling == "cls":
            return x[row.starts]
        return row.members / row.members.sum(axis=1, keepdims=True).clip(min=1) @ x

    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        x = ACTIVATIONS[self.classifier_activation](
            weights.linear("head.dense", x, self.hidden_size, self.classifier_bias)
        )
        return weights.linear("classifier", self._norm(weights, "head.norm", x), len(outputs))

    def _norm(self, w: Weights, name: str, x: Float[Array, "rows hidden"]) -> Float[Array, "rows hidden"]:
        return w.norm(name, x, self.norm_eps, self.norm_bias)

    def _frequencies(self, kind: str) -> Float[np.ndarray, " half"]:
        settings, size = self.rope_parameters.get(kind) or {}, self.hidden_size // self.num_attention_heads
        if settings.get("rope_type", "default") != "default":
            raise InputError(f"rope_type is {settings['rope_type']!r}, and only 'default' can be run in JAX")
        base = settings.get("rope_theta", self.global_rope_theta if kind == _FULL else self.local_rope_theta)
        return 1 / base ** (np.arange(0, size, 2, dtype=np.float32) / size)


def _rotate(
    x: Float[Array, "heads tokens size"], angles: Float[Array, "tokens half"]
) -> Float[Array, "heads tokens size"]:
    (first, second), cosines, sines = jnp.split(x, 2, axis=-1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cosines - second * sines, second * cosines + first * sines], axis=-1)
