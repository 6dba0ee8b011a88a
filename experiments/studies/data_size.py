"""Plots DAM's accuracy against the number of training pairs.

    nli-jax study data_size --preset cpu --config.data.root=$DATA

Each model is trained for the same number of epochs on a random share of the labelled pairs. The curve shows how much of
the gap to a published accuracy is explained by having less data.
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import Accuracy, Plot, Row, Run, Study

SHARES = (0.125, 0.25, 0.5)


def get_study(preset: Preset) -> Study:
    on_all_pairs = preset.trained("dam")
    runs = {}
    for share in SHARES:
        subset = {"data.labels": share, "data.labelled_only": True}
        runs[f"{100 * share:g}%"] = Run(f"{on_all_pairs.name}+data.labels={share}", {**on_all_pairs.settings, **subset})
    runs["100%"] = on_all_pairs

    measures = [Accuracy("accuracy", preset.test)]
    rows = [Row({"model": "dam", "training pairs": share}, run, measures) for share, run in runs.items()]
    plots = {"accuracy": Plot("training pairs", "model", ["accuracy"])}
    title = f"Accuracy on {preset.test} against the share of the training pairs"
    return Study(title, rows, plots, control={"training pairs": "100%"})
