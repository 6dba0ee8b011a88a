"""Table 5: every model's accuracy on the adversarial sets of every model, the published ones and ours.

nli-jax study transfer --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import Accuracy, Row, Selected, Study, sweep


def get_study(preset: Preset) -> Study:
    sets = list(sweep(model=list(preset.models), k=preset.set_sizes))
    published = [Accuracy("published {model} {k}".format(**s), preset.published.format(**s)) for s in sets]
    ours = [
        Accuracy("our {model} {k}".format(**s), Selected(preset.trained(s["model"]), preset.test, s["k"])) for s in sets
    ]
    measures = (published if preset.published else []) + ours
    rows = [
        Row({"model": model, "stage": stage}, run, measures)
        for model in preset.models
        for stage, run in preset.stages(model).items()
    ]
    title = f"Accuracy on adversarial sets from {preset.test}, whose reversed labels are mostly heuristic"
    return Study(title, [*rows, Row({"model": "majority label"}, None, measures)], control={"stage": "λ = 0"})
