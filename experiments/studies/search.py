"""Asks whether search pays. DAM is fine-tuned with no edits, random edits and searched edits, in similar time.

    nli-jax study search --preset cpu --config.data.root=$DATA

A step that scores eight edits of each pair costs more, so that row takes fewer epochs. A step without edits is no
cheaper than one with random edits, because it applies R1 to every sentence of the batch instead. The control takes the
steps of the row with random edits, which is the default recipe. Each run's metrics.jsonl has its actual time.
"""

from dataclasses import replace

from nli_jax.experiments.studies.presets import DEFAULT_RECIPE, Preset

from nli_jax.studies.spec import CONTROL_LABEL, NO_RULES, Row, Study, Violations

VARIANTS = {
    CONTROL_LABEL: (NO_RULES, 1.0),
    "none": ({"search.weight": 0.0}, 1.0),
    "one at random": ({}, 1.0),
    "the worst of 8": ({"search.edits_per_seed": 8}, 2.0),
}
"""For each row, its changes to the recipe, and the expected time of one of its steps relative to the default's."""


def get_study(preset: Preset) -> Study:
    preset = replace(preset, recipes={DEFAULT_RECIPE: preset.recipes.get(DEFAULT_RECIPE, {})})  # under any preset
    measures = [Violations(preset.test), preset.attack()]
    rows = []
    for name, (changes, step_time) in VARIANTS.items():
        epochs = round(preset.fine_tuning["regularise.epochs"] / step_time, 3)
        rows.append(Row({"edits": name}, preset.fine_tuned("dam", changes | {"regularise.epochs": epochs}), measures))
    return Study(f"No edits, random edits and searched edits in similar time, on {preset.test}", rows)
