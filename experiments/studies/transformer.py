"""Which rules matter on a pretrained model: MiniLM, taught one rule at a time for an epoch.

nli-jax study transformer --preset cpu --config.data.root=$DATA --config.data.limit=2000 --seeds 0,1,2

For another model, add --config.init_from=NAME and a --workdir of its own.
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import Row, Run, Study, Violations

TEACHING = {
    **{"init_from": "cross-encoder/nli-MiniLM2-L6-H768", "model.freeze": 3, "precision": "auto"},
    **{"train.epochs": 0, "search.weight": 0.0, "tnorm": "godel", "regularise.clip_norm": 1.0},
    "data.dev_from_train": 80,  # nothing is chosen on them, so a few will do
}


def get_study(preset: Preset) -> Study:
    common = TEACHING | {"data.train": preset.trained("dam").settings["data.train"]}
    variants = {"none": {"rules": "R2", "in_batch.weight": 0.0}} | {
        rule: {"rules": rule, "in_batch.weight": 2.0} for rule in ("R2", "R3", "R4")
    }
    measures = [Violations(preset.test, "R2,R3,R4")]
    rows = [
        Row({"rules": name}, Run(f"transformer-{name}", common | changes, is_control=name == "none"), measures)
        for name, changes in variants.items()
    ]
    return Study(f"A transformer taught one rule, on {preset.test}", rows)
