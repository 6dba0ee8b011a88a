"""DAM regularised under each t-norm, at the same λ.

nli-jax study tnorms --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import NO_RULES, Row, Study, Violations


def get_study(preset: Preset) -> Study:
    variants = {
        "λ = 0": NO_RULES,
        "godel": {},
        "product": {"tnorm": "product"},
        "lukasiewicz": {"tnorm": "lukasiewicz"},
    }
    rows = [
        Row({"t-norm": name}, preset.tuned("dam", changes), [Violations(preset.test)])
        for name, changes in variants.items()
    ]
    return Study(f"T-norms, on {preset.test}", rows)
