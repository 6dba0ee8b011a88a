"""Repeats Figure 1 of Minervini & Riedel 2018: violation rates and accuracy against λ, the weight of the rules.

nli-jax study weights --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import NO_RULES, Plot, Row, Study, Violations


def get_study(preset: Preset) -> Study:
    rows = []
    for weight in preset.weights:
        run = preset.fine_tuned(preset.weights_model, NO_RULES | dict.fromkeys(preset.weight_keys, weight))
        rows.append(Row({"model": preset.weights_model, "λ": weight}, run, [Violations(preset.test)]))
    plots = {
        "violations": Plot("λ", "model", ["R1", "R2", "R3", "R4", "R5"]),
        "accuracy": Plot("λ", "model", ["accuracy"]),
    }
    return Study(f"Violations on {preset.test} against λ ({', '.join(preset.weight_keys)})", rows, plots)
