"""What the paper never measured: search against in-batch losses against swapped pairs, at equal steps.

nli-jax study methods --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import NO_RULES, Row, Study, Violations

REPLAY = {"search.strategy": "beam", "search.every": 10, "search.seeds": 64, "search.edits_per_seed": 16}


def get_study(preset: Preset) -> Study:
    search = {"search.weight": preset.search_weight}
    in_batch = {"in_batch.weight": preset.tuning["in_batch.weight"] or 0.5}
    variants = {
        "λ = 0": {},
        "swapped pairs": {"swap": 0.25},
        "in-batch": in_batch,
        "search": search,
        "in-batch and search": search | in_batch,
        "in-batch and a replayed beam": search | in_batch | REPLAY,
        "in-batch and a teacher": in_batch | {"in_batch.method": "teach"},
    }
    measures = (Violations(preset.test), preset.attack("random"), preset.attack("beam"))
    rows = [
        Row({"method": name}, preset.tuned("dam", NO_RULES | changes), measures) for name, changes in variants.items()
    ]
    return Study(f"Ways to teach DAM the rules, on {preset.test}", rows)
