"""Ablates the rules. DAM is fine-tuned with some of them, and audited on all eight.

nli-jax study rule_sets --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import CONTROL_LABEL, NO_RULES, Row, Study, Violations

VARIANTS = {
    CONTROL_LABEL: NO_RULES,
    "R1 to R5": {},
    "R1 to R5, without pools": {"in_batch.pool_weight": 0.0},
    "R1 to R8": {"rules": "extended"},
    "R2": {"rules": "R2"},
    "R3,R4": {"rules": "R3,R4"},
    "R5": {"rules": "R5"},
    "R2 to R4, by a symmetric head": NO_RULES | {"model.head": "symmetric"},
}


def get_study(preset: Preset) -> Study:
    measures = [Violations(preset.test, "extended")]
    rows = [Row({"rules": name}, preset.fine_tuned("dam", changes), measures) for name, changes in VARIANTS.items()]
    return Study(f"Rule sets, on {preset.test}", rows)
