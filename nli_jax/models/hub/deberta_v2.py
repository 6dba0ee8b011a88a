"""DeBERTa-v2 and v3 (He et al. 2021, 2023): far distances share embeddings, and projections may be shared too."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from nli_jax.models.hub.deberta import Deberta, Heads
from nli_jax.models.layers import ACTIVATIONS, split_heads
from nli_jax.models.weights import Weights


@dataclass(frozen=True)
class DebertaV2(Deberta):
    vocab_size: int = 128100
    hidden_size: int = 1536
    num_hidden_layers: int = 24
    num_attention_heads: int = 24
    intermediate_size: int = 6144
    position_buckets: int = -1
    share_att_key: bool = False
    norm_rel_ebd: str = "none"
    conv_kernel_size: int = 0
    conv_groups: int = 1
    conv_act: str = "tanh"

    @property
    def packs(self) -> bool:
        return not self.conv_kernel_size

    def distance_vectors(self, w: Weights, distances: Int[np.ndarray, " n"]) -> Float[Array, "n hidden"]:
        """Looks up the embeddings of distances. Beyond half the buckets, distances share them on a log scale."""
        span = self.position_buckets if self.position_buckets > 0 else self.reach
        if self.position_buckets > 0:
            half = span // 2
            size = np.abs(distances).clip(min=half).astype(np.float32)  # as in training, where `ceil` is a close call
            far = np.ceil(np.log(size / half) / np.log(np.float32((self.reach - 1) / half)) * (half - 1)) + half
            distances = np.where(np.abs(distances) <= half, distances, np.sign(distances) * far.astype(int))
        vectors = w.table("rel_embeddings", 2 * span, self.hidden_size)[(distances + span).clip(0, 2 * span - 1)]
        return (
            w.norm("LayerNorm", vectors, self.layer_norm_eps) if "layer_norm" in self.norm_rel_ebd.lower() else vectors
        )

    def content_heads(self, w: Weights, x: Float[Array, "tokens hidden"]) -> Sequence[Heads]:
        projected = (w.linear(f"{name}_proj", x, self.hidden_size) for name in ("query", "key", "value"))
        return [split_heads(projection, self.num_attention_heads) for projection in projected]

    def project(self, w: Weights, term: str, vectors: Float[Array, "n hidden"]) -> Float[Array, "n hidden"]:
        name = "key_proj" if term == "c2p" else "query_proj"
        return w.linear(name if self.share_att_key else f"pos_{name}", vectors, self.hidden_size)

    def after_first_layer(
        self, w: Weights, x: Float[Array, "tokens hidden"], embedded: Float[Array, "tokens hidden"]
    ) -> Float[Array, "tokens hidden"]:
        """Adds a convolution of the embeddings, which only the larger v2 models have."""
        if not self.conv_kernel_size:
            return x
        size, groups = self.hidden_size, self.conv_groups
        kernel = w.array("conv.conv.weight", size, size // groups, self.conv_kernel_size)
        convolved = jax.lax.conv_general_dilated(embedded.T[None], kernel, (1,), "SAME", feature_group_count=groups)
        activated = ACTIVATIONS[self.conv_act](convolved[0].T + w.array("conv.conv.bias", size))
        return w.norm("conv.LayerNorm", x + activated, self.layer_norm_eps)
