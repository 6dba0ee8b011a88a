"""Repeats Tables 6 and 8 of Minervini & Riedel 2018: adversarial examples for each model, with the edits marked.

nli-jax study examples --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import Row, Run, Study


def get_study(preset: Preset) -> Study:
    rows = []
    for model in preset.models:
        trained = preset.trained(model)
        # The attack needs a language model. This run takes no training step, and only stores the two together.
        sources = {"init_from": trained, "lm_from": preset.language_model(), "train.epochs": 0}
        with_language_model = Run(f"{trained.name}-with-lm", {**trained.settings, **sources})
        rows.append(Row({"model": model}, with_language_model, [preset.attack(examples=9)]))
    return Study(f"Adversarial examples made from {preset.test}, marked [-removed-]{{+added+}}", rows)
