"""The attack with which a run or a repair ends, to measure its models on adversarial examples that are new to them."""

from collections.abc import Mapping, Sequence
from typing import Any

from nli_jax.data.pairs import Pair
from nli_jax.jobs.attack import attack
from nli_jax.models.model import Model
from nli_jax.search.result import Attack
from nli_jax.settings.run import RunSettings


def final_attacks(
    config: RunSettings, models: Mapping[str, Model], pairs: Sequence[Pair], lm: Any = None
) -> dict[str, Attack]:
    """Attacks each stage's model with the edits of training. It uses training's fluency bound, if that was set."""
    search, final = config.search, config.attack
    settings = {
        **{name: getattr(config, name) for name in ("rules", "transforms", "seed")},
        **{name: getattr(search, name) for name in ("edits", "proposers", "parser")},
        **{name: value for name, value in search.given().items() if name in ("max_ratio", "max_perplexity")},
        **{"preset": final.preset, "max_seeds": final.seeds, "budget": final.budget or None},
        **{"lm": lm, "mlm": search.mlm or None, "evidence": "auto"},
        "minimise": False,  # every query goes to breaking seeds, which is what is measured
    }
    return {when: attack(model, pairs, **settings) for when, model in models.items() if final.seeds}
