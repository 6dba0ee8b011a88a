"""Repeats Table 5 of Minervini & Riedel 2018: each model's accuracy on the adversarial set of each model.

    nli-jax study transfer --preset cpu --config.data.root=$DATA

A model's adversarial set holds the k test pairs on which it is least consistent before fine-tuning, and their reverses.
The columns named "our" are the sets of the models trained here, so a model's own set is on the diagonal. The columns
named "published" are the paper's sets. Those were ranked by R2 alone, and so are our sets that are marked "by R2". The
others are ranked by R1 to R4, as the paper describes. The labels of the reversed pairs are mostly heuristic, so the
last row gives the accuracy of always predicting the most frequent label.
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import CONTROL_LABEL, Accuracy, Row, Selected, Study


def get_study(preset: Preset) -> Study:
    our_sets, published_sets = [], []
    for model in preset.models:
        for k in preset.set_sizes:
            our_sets.append(Accuracy(f"our {model} {k}", Selected(preset.trained(model), preset.test, k)))
            our_sets.append(Accuracy(f"our {model} {k} by R2", Selected(preset.trained(model), preset.test, k, "R2")))
            if preset.published_sets:
                file = preset.published_sets.format(model=model, k=k)
                published_sets.append(Accuracy(f"published {model} {k}", file))

    measures = our_sets + published_sets
    rows = [row for model in preset.models for row in preset.before_and_after(model, measures)]
    rows.append(Row({"corpus": preset.corpus, "model": "majority label"}, None, measures))
    title = f"Accuracy on adversarial sets from {preset.test}, whose reversed labels are mostly heuristic"
    return Study(title, rows, control={"stage": CONTROL_LABEL})
