"""Repeats Table 3 of Minervini & Riedel 2018: accuracy before and after fine-tuning with rules, on each corpus.

    nli-jax study accuracy --preset cpu --config.data.root=$DATA

Add `--rows snli` or `--rows multinli` to run one corpus only.
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import CONTROL_LABEL, Accuracy, Study


def get_study(preset: Preset) -> Study:
    rows = []
    for corpus, test in preset.tests.items():
        measures = [Accuracy("test", test)]
        if dev := preset.trained("dam", corpus).settings.get("data.dev"):
            measures.insert(0, Accuracy("dev", dev))
        for model in preset.models:
            rows += preset.before_and_after(model, measures, corpus)
    return Study("Accuracy before and after fine-tuning with rules", rows, control={"stage": CONTROL_LABEL})
