"""Goes from the paper's method towards the default recipe one part at a time, at equal steps.

    nli-jax study methods --preset cpu --config.data.root=$DATA

The paper applies the rules only to searched edits. The other rows apply them to the batch's own pairs, with and without
a teacher, or use no rules and train on reversed pairs instead.
"""

from nli_jax.experiments.studies.presets import PAPERS_METHOD, Preset

from nli_jax.studies.spec import CONTROL_LABEL, NO_RULES, Row, Study, Violations

IN_BATCH = {"in_batch.weight": 0.5}
VARIANTS = {
    CONTROL_LABEL: NO_RULES,
    "reversed pairs": NO_RULES | {"swap": 0.25},
    "search": {},
    "in-batch": NO_RULES | IN_BATCH,
    "in-batch and search": IN_BATCH,
    "in-batch and a teacher": NO_RULES | IN_BATCH | {"in_batch.method": "teach"},
}


def get_study(preset: Preset) -> Study:
    measures = (Violations(preset.test), preset.attack("random"), preset.attack("beam"))
    rows = [
        Row({"method": name}, preset.fine_tuned("dam", changes, recipe=PAPERS_METHOD), measures)
        for name, changes in VARIANTS.items()
    ]
    return Study(f"Ways to fine-tune DAM with the rules, on {preset.test}", rows)
