"""The base class of NLI models and language models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

from jaxtyping import Array, Int

from nli_jax.errors import InputError
from nli_jax.runtime import buckets
from nli_jax.runtime.precision import FLOAT32
from nli_jax.text.encoding import Encoded, TokenArrays

Params = dict[str, Any]
"""Flax variables: training changes the collection "params" and leaves the others alone."""

EncodedExample = dict[str, Int[Array, " _tokens"]]
"""One row of a batch."""


@dataclass(frozen=True, eq=False)
class Network:
    """Parameters, with the hooks that let a model run packed and in reduced precision."""

    params: Params
    """The variables. They are in float32, except that a decoder's stay in the 16 bits that they were stored in."""
    _: KW_ONLY
    apply_packed: Callable[[Params, EncodedExample, None], Any] | None = None
    """The function for a row of several texts, with a result for each slot. See `runtime.packing`."""
    convert: Callable[[Params, str], Params] | None = None
    """Converts the parameters to a reduced precision once. Without it, every call converts its operands."""
    precompute: Callable[[Params], Params] | None = None
    """Computes further collections that depend on the variables alone, so that scoring does not repeat that work."""
    is_large: bool = False
    """Whether its matrices are large enough for reduced precision to pay."""

    def with_params(self, params: Params) -> Self:
        """Returns the same network with other variables, which scoring, training and `export` then use."""
        if not isinstance(params, Mapping) or "params" not in params:
            raise InputError('with_params takes all collections, as in model.params | {"params": trained}')
        return replace(self, params=params)

    def params_in(self, precision: str) -> Params:
        """Returns the parameters in a precision. They are converted once, and kept as long as this network is."""
        if not self.convert or precision == FLOAT32:
            return self.params
        if precision not in self._converted:
            self._converted.setdefault(precision, self.convert(self.params, precision))
        return self._converted[precision]

    @cached_property
    def _converted(self) -> dict[str, Params]:
        return {}


def whole_batch(tokenise: Callable[[Any], Encoded], inputs: Sequence[Any]) -> TokenArrays:
    """Tokenises and pads inputs, and refuses any that the model cannot read whole."""
    if not inputs:
        raise InputError("there is nothing to encode")
    if cut := (encoded := tokenise(inputs)).truncated:
        raise InputError(f"{len(cut)} inputs are longer than the model reads, such as {min(cut)!r:.80}")
    return buckets.take(encoded)
