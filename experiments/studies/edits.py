"""DAM regularised by search alone with each kind of edit, then attacked with all three.

nli-jax study edits --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import NO_RULES, Row, Study, Violations
from nli_jax.text.edits import KINDS


def get_study(preset: Preset) -> Study:
    search = NO_RULES | {"search.weight": preset.search_weight}
    variants = {"λ = 0": NO_RULES, "all": search} | {kind: search | {"search.edits": kind} for kind in KINDS}
    measures = (Violations(preset.test), preset.attack())
    rows = [Row({"edits": name}, preset.tuned("dam", changes), measures) for name, changes in variants.items()]
    return Study(f"Kinds of edit, on {preset.test}", rows)
