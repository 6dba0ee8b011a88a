"""The architecture of GPT-2 (Radford et al. 2019), which serves as a language model that measures fluency."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from nli_jax.models.configs import SupportedValues
from nli_jax.models.layers import ACTIVATIONS, TokenRow, attend, split_heads
from nli_jax.models.weights import Weights

_TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
"""The matrices that GPT-2 stores transposed, compared with PyTorch's linear layers."""


@dataclass(frozen=True)
class Gpt2:
    """A `CausalNetwork`. Its fields are the keys of config.json, with the defaults of `transformers`."""

    SUPPORTED: ClassVar[SupportedValues] = {
        "activation_function": ACTIVATIONS,
        "is_causal": [True],
        "scale_attn_weights": [True],
        "scale_attn_by_inverse_layer_idx": [False],
        "tie_word_embeddings": [True],
    }

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int = 0
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    bos_token_id: int = 50256

    @staticmethod
    def arranged(stored: Mapping[str, Any]) -> dict[str, Any]:
        """Renames and transposes a checkpoint's weights into the form that this network takes."""
        weights = {
            name.removeprefix("transformer."): w.T if name.endswith(_TRANSPOSED) else w for name, w in stored.items()
        }
        return weights | ({"lm_head.weight": weights["wte.weight"]} if "wte.weight" in weights else {})

    def next_token_logits(self, weights: Weights, row: TokenRow) -> Float[Array, "tokens vocabulary"]:
        """Computes the logits of the token that follows each of a row's tokens."""
        size, epsilon = self.n_embd, self.layer_norm_epsilon
        x = weights.table("wte", self.vocab_size, size)[row.ids]
        x += weights.table("wpe", self.n_positions, size)[row.positions]
        for w in (weights.under(f"h.{depth}") for depth in range(self.n_layer)):
            projected = w.linear("attn.c_attn", w.norm("ln_1", x, epsilon), 3 * size)
            queries, keys, values = (split_heads(part, self.n_head) for part in jnp.split(projected, 3, axis=-1))
            x += w.linear("attn.c_proj", attend(queries, keys, values, row.causal_mask), size)
            inner = w.linear("mlp.c_fc", w.norm("ln_2", x, epsilon), self.n_inner or 4 * size)
            x += w.linear("mlp.c_proj", ACTIVATIONS[self.activation_function](inner), size)
        return weights.linear("lm_head", weights.norm("ln_f", x, epsilon), self.vocab_size, bias=False)
