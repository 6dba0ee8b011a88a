"""Ablates the kinds of edit in the paper's method. DAM is fine-tuned with one kind, and attacked with all three.

nli-jax study edits --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import PAPERS_METHOD, Preset

from nli_jax.studies.spec import CONTROL_LABEL, NO_RULES, Row, Study, Violations
from nli_jax.text.edits import KINDS


def get_study(preset: Preset) -> Study:
    variants = {CONTROL_LABEL: NO_RULES, "all": {}} | {kind: {"search.edits": kind} for kind in KINDS}
    measures = (Violations(preset.test), preset.attack())
    rows = [
        Row({"edits": name}, preset.fine_tuned("dam", changes, recipe=PAPERS_METHOD), measures)
        for name, changes in variants.items()
    ]
    return Study(f"Kinds of edit, on {preset.test}", rows)
