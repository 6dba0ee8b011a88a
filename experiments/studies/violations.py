"""Repeats Table 4 of Minervini & Riedel 2018: how often each model violates each rule, before and after fine-tuning.

    nli-jax study violations --preset cpu --config.data.root=$DATA

The rates are on test pairs, where the paper counts on training pairs.
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import CONTROL_LABEL, Study, Violations


def get_study(preset: Preset) -> Study:
    rows = [
        row
        for corpus, test in preset.tests.items()
        for model in preset.models
        for row in preset.before_and_after(model, [Violations(test)], corpus)
    ]
    columns = ["accuracy", "log loss", "entailment recall", "R1", "R2", "R3", "R4", "R5", "confident violations"]
    return Study("Violation rates on test pairs", rows, control={"stage": CONTROL_LABEL}, columns=columns)
