"""Compares the t-norms that turn a rule into a loss. DAM is fine-tuned with each of them, at the same λ.

nli-jax study tnorms --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.logic.losses import TNORMS
from nli_jax.studies.spec import CONTROL_LABEL, NO_RULES, Row, Study, Violations


def get_study(preset: Preset) -> Study:
    variants = {CONTROL_LABEL: NO_RULES} | {name: {"tnorm": name} for name in TNORMS}
    measures = [Violations(preset.test)]
    rows = [Row({"t-norm": name}, preset.fine_tuned("dam", changes), measures) for name, changes in variants.items()]
    return Study(f"T-norms, on {preset.test}", rows)
