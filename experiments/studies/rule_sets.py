"""Which rules matter: DAM regularised with some of them, and audited on all eight.

nli-jax study rule_sets --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import NO_RULES, Row, Study, Violations

CHAINS = {"rules": "R5", "search.strategy": "chains", "search.edits_per_seed": 3, "search.weight": 1.0}


def get_study(preset: Preset) -> Study:
    variants = {"none": NO_RULES, "R1 to R5": {}, "R1 to R8": {"rules": "extended"}}
    variants |= {names: {"rules": names, "in_batch.rules": names} for names in ("R2", "R3,R4")}
    variants["R5"] = {"rules": "R5", "in_batch.weight": 0.0, "search.weight": preset.search_weight}
    variants["R5, on chains"] = CHAINS | {"in_batch.weight": 0.0}
    variants["R1 to R4, and R5 on chains"] = CHAINS | {"in_batch.rules": "R1,R2,R3,R4", "in_batch.weight": 0.5}
    variants["R2 to R4, by a symmetric head"] = NO_RULES | {"model.head": "symmetric"}
    measures = [Violations(preset.test, "extended")]
    rows = [Row({"rules": name}, preset.tuned("dam", changes), measures) for name, changes in variants.items()]
    return Study(f"Rule sets, on {preset.test}", rows)
