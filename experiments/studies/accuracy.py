"""Table 3: accuracy before and after regularising, beside the control, on each corpus.

nli-jax study accuracy --preset cpu --config.data.root=$DATA
"""

from nli_jax.experiments.studies.presets import Preset

from nli_jax.studies.spec import Accuracy, Row, Study


def get_study(preset: Preset) -> Study:
    rows = []
    for corpus, test in preset.tests.items():
        data = preset.corpora[corpus]
        dev = data.get("data.dev", preset.training.get("data.dev"))
        measures = [Accuracy("dev", dev), Accuracy("test", test)] if dev else [Accuracy("test", test)]
        for model in preset.models if corpus == preset.corpus else preset.further_corpus_models:
            for stage, run in preset.stages(model, corpus).items():
                rows.append(Row({"corpus": corpus, "model": model, "stage": stage}, run, measures))
    return Study("Accuracy before and after regularising", rows, control={"stage": "λ = 0"})
