"""The Llama architecture (Touvron et al. 2023), which SmolLM2, Mistral, Qwen2 and Qwen3 share with small changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nli_jax.errors import InputError
from nli_jax.models.configs import SupportedValues
from nli_jax.models.hub.family import Family
from nli_jax.models.layers import ACTIVATIONS, TokenRow, attend
from nli_jax.models.weights import Weights
from nli_jax.runtime.memory import as_layer

_ROPE_TYPES = ("default", "linear", "llama3")
_DEFAULT_WINDOW, _DEFAULT_FULL_LAYERS = 4096, 28
"""The defaults of `transformers` for `sliding_window`, and for Qwen's `max_window_layers`."""


class KeysAndValues(NamedTuple):
    """One layer's attention keys and values for some tokens, which later tokens attend to. They form a KV cache."""

    keys: Float[Array, "tokens kv_heads size"]
    values: Float[Array, "tokens kv_heads size"]


Cache = Sequence[KeysAndValues]
"""The keys and values of a prefix, for each layer. It is empty if there is no prefix."""


@dataclass(frozen=True)
class Llama(Family):
    """A decoder with RMS normalisation, rotary positions, grouped-query attention and a gated feed-forward network.

    As a generative model, its outputs are the logits of some tokens after the text. As a sequence classifier, they are
    those of a linear layer on the text's last token.
    """

    SUPPORTED: ClassVar[SupportedValues] = {
        "hidden_act": ACTIVATIONS,
        "is_causal": [True],
        "partial_rotary_factor": [1],
    }
    TIED: ClassVar[tuple[str, ...]] = ("model.embed_tokens.weight", "lm_head.weight")
    KEEPS_16_BITS: ClassVar[bool] = True

    model_type: str = "llama"
    architectures: Sequence[str] = ()
    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int = 0
    head_dim: int = 0
    hidden_act: str = "silu"
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    pad_token_id: int | None = None
    rope_parameters: Mapping[str, Any] = field(default_factory=dict)
    windows: Sequence[int | None] = ()
    """For each layer, how many tokens its attention reaches back, or None for all."""

    @classmethod
    def standardised(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """Gathers the settings of rotary positions and sliding windows, which configs spell in several ways."""
        rope = {"rope_theta": config.get("rope_theta") or 10_000.0}
        rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
        rope["rope_type"] = rope.get("rope_type") or rope.get("type") or "default"
        if rope["rope_type"] not in _ROPE_TYPES:
            raise InputError(f"rope_type is {rope['rope_type']!r}, and only {', '.join(_ROPE_TYPES)} can be run in JAX")
        defaults: dict[str, Any] = {"head_dim": 128} if config["model_type"] == "qwen3" else {}
        defaults |= {"partial_rotary_factor": rope.get("partial_rotary_factor", 1)}
        windows = _windows(config, config.get("num_hidden_layers", cls.num_hidden_layers))
        return {**defaults, **config, "rope_parameters": rope, "windows": windows}

    @property
    def generates(self) -> bool:
        return not any(name.endswith("ForSequenceClassification") for name in self.architectures)

    @property
    def layers(self) -> int:
        return self.num_hidden_layers

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings

    @property
    def _head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    def body(self, weights: Weights, row: TokenRow, cache: Cache = ()) -> Float[Array, "slots hidden"]:
        """Computes the state of each text's last token. With a `cache`, each text continues that prefix."""
        is_read = row.members
        if not self.generates and self.pad_token_id is not None:  # `transformers` skips padding tokens at the end
            is_read &= row.ids != self.pad_token_id
        last_tokens = jnp.where(is_read, jnp.arange(len(row.ids)), 0).max(axis=1)
        return self._run(weights, row, cache, last_tokens)[0]

    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        x = self._norm(weights, "model.norm", x)
        if not self.generates:
            return weights.linear("score", x, len(outputs), bias=False)
        return x @ weights.rows("lm_head", np.array(outputs), self.vocab_size, self.hidden_size).T

    def cache_of(self, weights: Weights, ids: Sequence[int]) -> Cache:
        """Computes the keys and values of a prefix that all texts share."""
        return self._run(weights, TokenRow.of({"ids": np.array(ids, np.int32)}), (), np.zeros(1, int))[1]

    def next_token_logits(self, weights: Weights, row: TokenRow) -> Float[Array, "tokens vocabulary"]:
        """Computes the logits of the token that follows each of a row's tokens."""
        x = self._norm(weights, "model.norm", self._run(weights, row, (), slice(None))[0])
        return weights.linear("lm_head", x, self.vocab_size, bias=False)

    def _run(
        self, weights: Weights, row: TokenRow, cache: Cache, wanted: Int[Array, " kept"] | np.ndarray | slice
    ) -> tuple[Float[Array, "kept hidden"], Cache]:
        """Applies all layers. The last one computes only the `wanted` tokens, since nothing attends to its outputs."""
        prefix_length = len(cache[0].keys) if cache else 0
        positions = prefix_length + row.positions
        angles = positions[:, None] * self._frequencies()
        rotation = jnp.cos(angles)[:, None], jnp.sin(angles)[:, None]
        visible = jnp.hstack([jnp.ones((len(positions), prefix_length), bool), row.causal_mask])
        distances = positions[:, None] - jnp.concatenate([jnp.arange(prefix_length), positions])

        x, new_cache = weights.rows("model.embed_tokens", row.ids, self.vocab_size, self.hidden_size), []
        for depth, window in enumerate(self.windows):
            layer = partial(
                self._layer,
                weights.under(f"model.layers.{depth}", depth),
                rotation=rotation,
                visible=visible if window is None else visible & (distances < window),
                earlier=cache[depth] if cache else None,
                wanted=wanted if depth == self.layers - 1 else slice(None),
            )
            x, keys_and_values = as_layer(layer, x)
            new_cache.append(keys_and_values)
        return x, new_cache

    def _layer(
        self,
        w: Weights,
        x: Float[Array, "tokens hidden"],
        *,
        rotation: tuple[Array, Array],
        visible: Bool[Array, "tokens sources"],
        earlier: KeysAndValues | None,
        wanted: Int[Array, " kept"] | np.ndarray | slice,
    ) -> tuple[Float[Array, "kept hidden"], KeysAndValues]:
        attention, normalised = w.under("self_attn"), self._norm(w, "input_layernorm", x)
        heads, kv_heads = self.num_attention_heads, self.num_key_value_heads or self.num_attention_heads
        has_bias = self.attention_bias and self.model_type in ("llama", "qwen3")

        def projected(name: str, tokens: Float[Array, "rows hidden"], count: int) -> Float[Array, "rows heads size"]:
            y = attention.linear(
                f"{name}_proj", tokens, count * self._head_size, has_bias or self.model_type == "qwen2"
            )
            y = y.reshape(len(tokens), count, self._head_size)
            return self._norm(attention, f"{name}_norm", y) if self.model_type == "qwen3" and name != "v" else y

        cos, sin = rotation
        queries = _rotated(projected("q", normalised[wanted], heads), cos[wanted], sin[wanted])
        own = KeysAndValues(
            _rotated(projected("k", normalised, kv_heads), cos, sin), projected("v", normalised, kv_heads)
        )
        keys, values = map(jnp.concatenate, zip(earlier, own, strict=True)) if earlier else own
        attended = _attend_in_groups(queries, keys, values, visible[wanted])
        x = x[wanted] + attention.linear("o_proj", attended, self.hidden_size, has_bias)

        normalised, mlp_bias = (
            self._norm(w, "post_attention_layernorm", x),
            self.mlp_bias and self.model_type == "llama",
        )
        gate, up = (
            w.linear(f"mlp.{name}_proj", normalised, self.intermediate_size, mlp_bias) for name in ("gate", "up")
        )
        return x + w.linear("mlp.down_proj", ACTIVATIONS[self.hidden_act](gate) * up, self.hidden_size, mlp_bias), own

    def _norm(self, w: Weights, name: str, x: Float[Array, "*rows features"]) -> Float[Array, "*rows features"]:
        return w.norm(name, x, self.rms_norm_eps, bias=False, centre=False)

    def _frequencies(self) -> Float[np.ndarray, " half_size"]:
        """Returns the angle by which each two dimensions of a head turn from one position to the next."""
        rope = self.rope_parameters
        frequencies = float(rope["rope_theta"]) ** -(np.arange(0, self._head_size, 2) / self._head_size)
        if rope["rope_type"] == "linear":
            frequencies /= rope["factor"]
        elif rope["rope_type"] == "llama3":  # it slows the low frequencies, keeps the high ones, and blends the rest
            turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            frequencies *= kept + (1 - kept) / rope["factor"]
        return frequencies.astype(np.float32)


def _windows(config: Mapping[str, Any], layers: int) -> list[int | None]:
    """Returns each layer's sliding window. Mistral has one in all layers, and Qwen may have one in its upper layers."""
    window = config.get("sliding_window", _DEFAULT_WINDOW)
    if config["model_type"] == "mistral":
        return [window] * layers
    if config["model_type"] == "llama" or not config.get("use_sliding_window"):
        return [None] * layers
    if kinds := config.get("layer_types"):
        return [window if kinds[depth] == "sliding_attention" else None for depth in range(layers)]
    return [
        window if depth >= config.get("max_window_layers", _DEFAULT_FULL_LAYERS) else None for depth in range(layers)
    ]


def _rotated(
    x: Float[Array, "tokens heads size"],
    cos: Float[Array, "tokens 1 half_size"],
    sin: Float[Array, "tokens 1 half_size"],
) -> Float[Array, "tokens heads size"]:
    """Applies rotary position embeddings (Su et al. 2021). A dimension is paired with the one half a head away."""
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _attend_in_groups(
    queries: Float[Array, "m heads size"],
    keys: Float[Array, "n kv_heads size"],
    values: Float[Array, "n kv_heads size"],
    visible: Bool[Array, "m n"],
) -> Float[Array, "m features"]:
    """Computes grouped-query attention. The heads that share a key head count as further queries of that one head."""
    (tokens, heads, size), kv_heads = queries.shape, keys.shape[1]
    group = heads // kv_heads
    stacked = queries.reshape(tokens, kv_heads, group, size).transpose(1, 0, 2, 3).reshape(kv_heads, -1, size)
    attended = attend(stacked, keys.swapaxes(0, 1), values.swapaxes(0, 1), jnp.repeat(visible, group, axis=0))
    return attended.reshape(tokens, group, kv_heads, size).swapaxes(1, 2).reshape(tokens, -1)
