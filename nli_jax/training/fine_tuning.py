"""Choosing which parts of a loaded transformer are trained."""

import dataclasses

from nli_jax.models.model import Model
from nli_jax.models.trees import widened


def for_fine_tuning(model: Model, freeze: int = 0, rank: int = 0, dropout: float = 0.0) -> Model:
    """Moves the parameters that are not to be trained out of the collection "params" of a transformer.

    Args:
        model: a transformer from `load`, in which everything is trainable and there is no dropout.
        freeze: how many of the lowest layers stay as they are, and with them the embeddings.
        rank: if not 0, low-rank adapters of this rank are trained in place of the matrices. `export` merges them.
        dropout: the rate of dropout on the hidden states.

    Returns:
        A model with the same predictions, whose trainable parameters are in float32.

    >>> import nli_jax
    >>> model = for_fine_tuning(nli_jax.load("cross-encoder/nli-MiniLM2-L6-H768"), freeze=6)
    >>> sorted(model.params["params"])[:2]
    ['classifier.dense.bias', 'classifier.dense.weight']
    """
    trainable = model.as_stored().model(freeze, rank, dropout)
    params = trainable.params | {"params": widened(trainable.params["params"])}
    return dataclasses.replace(trainable, params=params, lm=model.lm, precision=model.precision, origin=model.origin)
