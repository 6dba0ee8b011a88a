"""Find where a natural language inference model breaks logic, and train it to stop.

The names in `__all__` are the public interface. Submodules are internal.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nli_jax.auditing.tally import audit
    from nli_jax.checkpoints.wrapped import wrap
    from nli_jax.data.pairs import Pair
    from nli_jax.data.sources import read_pairs
    from nli_jax.errors import InputError
    from nli_jax.evidence.scorer import with_evidence
    from nli_jax.jobs.compare import compare
    from nli_jax.jobs.repair import repair
    from nli_jax.jobs.score import score
    from nli_jax.logic.standalone import rule_loss
    from nli_jax.scoring.decoding import consistent
    from nli_jax.scoring.groups import decode_group
    from nli_jax.scoring.loading import load, load_lm
    from nli_jax.search.attack import attack
    from nli_jax.search.proposals import Proposer

if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # else JAX takes 75% of a GPU that torch or stanza may share
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Pair",
    "Proposer",
    "attack",
    "audit",
    "compare",
    "consistent",
    "decode_group",
    "load",
    "load_lm",
    "read_pairs",
    "repair",
    "rule_loss",
    "score",
    "with_evidence",
    "wrap",
]

_MODULES = {
    "InputError": "errors",
    "Pair": "data.pairs",
    "Proposer": "search.proposals",
    "attack": "search.attack",
    "audit": "auditing.tally",
    "compare": "jobs.compare",
    "consistent": "scoring.decoding",
    "decode_group": "scoring.groups",
    "load": "scoring.loading",
    "load_lm": "scoring.loading",
    "read_pairs": "data.sources",
    "repair": "jobs.repair",
    "rule_loss": "logic.standalone",
    "with_evidence": "evidence.scorer",
    "wrap": "checkpoints.wrapped",
    "score": "jobs.score",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `nli-jax --help` does not wait for JAX."""
    if name not in _MODULES:
        raise AttributeError(f"module 'nli_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nli_jax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
