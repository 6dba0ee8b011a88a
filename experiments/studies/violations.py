"""Table 4: how often each model breaks each rule, before and after. On test pairs; the paper counts training pairs.

nli-jax study violations --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import Row, Study, Violations


def get_study(preset: Preset) -> Study:
    rows = [
        Row({"model": model, "stage": stage}, run, [Violations(preset.test)])
        for model in preset.models
        for stage, run in preset.stages(model).items()
    ]
    return Study(f"Violations on {preset.test}", rows, control={"stage": "λ = 0"})
