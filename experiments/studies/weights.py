"""Figure 1: violations and accuracy against λ, with one rule term alone.

nli-jax study weights --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import NO_RULES, Plot, Row, Study, Violations, sweep


def get_study(preset: Preset) -> Study:
    rows = [
        Row(point, preset.tuned(point["model"], NO_RULES | {preset.weight_key: point["λ"]}), [Violations(preset.test)])
        for point in sweep(model=[preset.weights_model], λ=preset.weights)
    ]
    plots = {"violations": Plot("λ", "model", ["R1", "R2", "R3", "R4"]), "accuracy": Plot("λ", "model", ["accuracy"])}
    return Study(f"Violations on {preset.test} against λ ({preset.weight_key})", rows, plots)
