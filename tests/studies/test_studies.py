import csv
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import is_dataclass, replace
from statistics import mean, stdev

import jax
import numpy as np
import pytest
from nli_jax.experiments import studies
from nli_jax.experiments.studies.presets import PRESETS
from scipy.stats import ttest_rel

import nli_jax
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.logic.analysis import satisfying_constants
from nli_jax.models.word.classifier import WordClassifier
from nli_jax.scoring.local import ModelScorer
from nli_jax.studies import runner, workspace
from nli_jax.studies.spec import Accuracy, Row, Run, Selected, Study, Violations
from nli_jax.text.vocabulary import Vocabulary
from nli_jax.training.config import load_config
from nli_jax.training.recipes import in_batch_rules
from tests.support import FunctionScorer, certain, read_json_lines

NAMES = [module.name for module in pkgutil.iter_modules(studies.__path__) if module.name != "presets"]
SMALL = {"data.limit": 128, "model.size": 16, "lm.epochs": 0, "train.epochs": 2, "search.weight": 0}


def configured(settings):
    """Another run stands for its folder."""
    return load_config({key: str(value) if is_dataclass(value) else value for key, value in settings.items()})


@pytest.fixture(autouse=True)
def compilations_are_kept(monkeypatch):
    """A study frees them after each run, which would make every later test compile again."""
    monkeypatch.setattr(jax, "clear_caches", lambda: None)


@pytest.fixture(scope="module")
def shared_run(tmp_path_factory):
    """A working folder, and the run's folder as given to each of two studies that asked for it at once."""
    path, run = tmp_path_factory.mktemp("studies"), PRESETS["synthetic"].trained("dam")
    with ThreadPoolExecutor() as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "clear_caches", lambda: None)
        return path, *pool.map(lambda _: workspace.Workspace(path, SMALL).finished(run, 0), range(2))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_study_expands_to_valid_configs_and_a_name_means_one_run(preset):
    named = {}
    for name in NAMES:
        runs = [row.run for row in runner.load_study(name, preset).rows if row.run]
        assert len({run.name for run in runs}) == len(runs) > 1, name
        for run in runs:
            assert configured(run.settings).data.train
            assert named.setdefault(run.name, run) == run


def test_every_file_that_the_cpu_preset_names_can_be_read(real_data):
    rows = [row for name in NAMES for row in runner.load_study(name, "cpu").rows if row.run]
    names = {measure.data for row in rows for measure in row.measures if isinstance(measure.data, str)}
    names |= {row.run.settings["data.train"] for row in rows}
    names -= {"mscoco_triples/test.tsv", "sick/both_directions.tsv"}  # the manual says how to make them
    labels = {name: ["equivalent", "forward", "backward", "other"] for name in names if name.startswith("phrasis/")}
    sizes = {name: len(nli_jax.read_pairs(real_data / name, labels.get(name), limit=2001)) for name in names}
    assert sizes["multinli/multinli_1.0_train.jsonl.gz"] == 2001
    assert sizes["published/snli_genadv_dam_1000_test.jsonl.gz"] == 2000


@pytest.mark.parametrize(("model", "published"), [("dam", 381_803), ("esim", 4_326_303), ("cbilstm", 3_066_003)])
def test_the_paper_preset_builds_models_of_the_published_sizes(model, published):
    settings = configured(PRESETS["paper"].fine_tuned(model).settings).model
    classifier = WordClassifier(Vocabulary([], 1), settings.architecture, settings.size, settings.dropout)
    shapes = jax.eval_shape(classifier.init, jax.random.key(0), np.zeros((3, 300), np.float32))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == published


def test_the_authors_preset_alone_trains_on_rules_that_no_model_can_satisfy():
    paper, authors = (configured(PRESETS[name].fine_tuned("esim").settings) for name in ("paper", "authors"))
    assert satisfying_constants(in_batch_rules(paper))
    assert not satisfying_constants(in_batch_rules(authors))


@pytest.mark.parametrize(
    ("preset", "rules", "on_pairs"),
    [("gpu", "default", "R1 R2 R3 R4"), ("gpu", "R2", "R2"), ("gpu", "R5", ""), ("cpu", "default", "R2 R3 R4")],
)
def test_an_ablation_trains_the_pairs_on_its_own_rules_alone(preset, rules, on_pairs):
    config = configured(PRESETS[preset].fine_tuned("dam", {"rules": rules}).settings)
    assert [rule.name for rule in in_batch_rules(config)] == on_pairs.split()


def test_a_study_measures_with_the_reader_options_of_its_runs(tmp_path, monkeypatch):
    (tmp_path / "test.tsv").write_text("a\tb\t0\nc\td\t0\ne\tf\t1\ng\th\t2\n")
    options = {"premise_column": 1, "hypothesis_column": 2, "label_column": 3, "label_order": "c,n,e", "root": tmp_path}
    space = workspace.Workspace(tmp_path, {f"data.{key}": value for key, value in options.items()})
    monkeypatch.setattr(space, "finished", lambda run, seed: tmp_path)
    RunFolder(tmp_path).write_manifest("")
    monkeypatch.setattr(runner, "load", lambda folder, **_: FunctionScorer(lambda *pair: certain("contradiction")))
    study = Study("", [Row({}, Run("any", {}), [Accuracy("test", "test.tsv")])])
    assert runner.run_study(study, space, [0])[0][0]["figures"] == {"test": 2 / 4}


def test_a_measure_follows_the_text_of_its_rules_and_two_audits_keep_their_own_columns(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("def shout(text):\n    return text.upper()")
    space, file = workspace.Workspace(tmp_path, {"data.limit": 20}), tmp_path / "a.rules"
    monkeypatch.setattr(space, "finished", lambda run, seed: tmp_path)
    RunFolder(tmp_path).write_manifest("")
    monkeypatch.setattr(runner, "load", lambda folder, **_: FunctionScorer(lambda *pair: certain("neutral")))
    measures = [Violations(f"synthetic:{split}", str(file)) for split in ("dev", "test")]
    study = Study("", [Row({}, Run("any", {"transforms": tmp_path / "mine.py"}), measures)])
    for label, rate in (("neu", 0), ("ent", 1)):
        file.write_text(f"r: true -> {label}(X, shout(Y))")
        figures = runner.run_study(study, space, [0])[0][0]["figures"]
        assert (figures["r (synthetic:dev)"], figures["r (synthetic:test)"]) == (rate, rate)


def test_a_sweep_over_seeds_writes_tables_and_plots_and_is_not_run_twice(cli, tmp_path, monkeypatch):
    shipped = PRESETS["synthetic"]
    one_epoch = shipped.fine_tuning | {"regularise.epochs": 1}
    monkeypatch.setitem(
        PRESETS, "synthetic", replace(shipped, training=SMALL, fine_tuning=one_epoch, weights=(0.0, 1.0))
    )
    command = ("study", "weights", "--preset", "synthetic", "--workdir", tmp_path, "--seeds", "0,1")
    command += ("--config.data.limit=128",)
    first = cli(*command)
    assert first.status == 0, first.err
    with (tmp_path / "weights" / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["λ"], row["seed"]) for row in rows] == [(weight, seed) for weight in ("0.0", "1.0") for seed in "01"]
    folder = tmp_path / "runs" / "synthetic-dam-default+in_batch.weight=1.0+search.weight=1.0" / "seed-1"
    assert (
        float(rows[-1]["accuracy"])
        == nli_jax.audit(nli_jax.load(folder), nli_jax.read_pairs("synthetic:test", limit=128)).accuracy
    )
    last = [100 * float(row["accuracy"]) for row in rows[-2:]]
    assert f"| dam | 1.0 | {mean(last):.2f} ± {stdev(last):.2f} |" in (tmp_path / "weights" / "results.md").read_text()
    assert (tmp_path / "weights" / "violations.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.delattr("nli_jax.training.phases.fit")
    monkeypatch.delattr(runner, "_measure")
    assert cli(*command).out == first.out
    lines = first.out.splitlines()
    assert [line for line in cli(*command, "--rows", "1.0").out.splitlines() if "| dam" in line] == [lines[7]]
    gaps = ttest_rel(last, [100 * float(row["accuracy"]) for row in rows[:2]]).confidence_interval()
    assert f"| dam | 1.0 | {sum(gaps) / 2:+.2f} ({gaps.low:+.2f} to {gaps.high:+.2f}) |" in first.out


def test_a_study_chooses_its_columns_and_its_precision_and_a_misspelt_column_is_refused(tmp_path, monkeypatch):
    precisions = []

    def load(folder, transforms, precision):
        precisions.append(precision)
        return FunctionScorer(lambda *pair: certain("neutral"))

    monkeypatch.setattr(runner, "load", load)
    monkeypatch.setattr(workspace.Workspace, "finished", lambda self, run, seed: tmp_path)
    RunFolder(tmp_path).write_manifest("")
    row = Row(
        {"model": "constant"},
        Run("any", {"data.train": "synthetic:dev", "data.dev": "synthetic:dev"}),
        [Violations("synthetic:test", limit=9)],
    )

    def results(**options):
        monkeypatch.setattr("nli_jax.studies.study.load_study", lambda name, preset: Study("", [row], **options))
        return nli_jax.study("any", workdir=tmp_path)

    chosen = results(columns=["R1", "confident violations"])
    assert "| model | R1 | confident violations |\n| --- | ---: | ---: |\n| constant | 100.00 | 18 |" in chosen.table
    assert chosen.rows[0]["figures"]["predicted neutral"] == 1
    results(precision="bfloat16")
    assert precisions == ["float32", "bfloat16"]
    with pytest.raises(nli_jax.InputError, match="no measure gives the column 'acuracy'; choose from 'accuracy'"):
        results(columns=["acuracy"])
    assert len(precisions) == 2  # the measure came from its cache


def test_rows_are_chosen_by_any_of_their_labels(cli):
    chosen = runner.with_rows(runner.load_study("transfer", "synthetic"), ["Majority label", "ESIM"])
    assert [row.labels["model"] for row in chosen.rows] == ["esim"] * 5 + ["majority label"]
    chosen = runner.with_rows(runner.load_study("violations", "cpu"), ["MultiNLI, dam", "snli,esim,before"])
    corpora_and_models = [(row.labels["corpus"], row.labels["model"]) for row in chosen.rows]
    assert corpora_and_models == [("snli", "esim"), *[("multinli", "dam")] * 5]
    assert "no row has all of" in cli("study", "violations", "--preset", "synthetic", "--rows", "dam,esim").error
    refused = cli("study", "violations", "--preset", "synthetic", "--rows", "dam", "--rows", "bert")
    assert (
        "no row has the label 'bert'; choose from 'synthetic', 'dam', 'none', 'before', 'default', 'λ = 0'"
        in refused.error
    )


def test_accuracy_on_a_selected_set_beside_the_majority_label(shared_run):
    path, run = shared_run[0], PRESETS["synthetic"].trained("dam")
    measures = [Accuracy("all", "synthetic:test"), Accuracy("hardest", Selected(run, "synthetic:test", 10))]
    study = Study("", [Row({}, run, measures), Row({}, None, measures)])
    (model,), (majority,) = runner.run_study(study, workspace.Workspace(path, SMALL), [0])
    (selected,) = path.rglob("selected-10-*.jsonl")
    pairs = nli_jax.read_pairs(selected)
    assert model["figures"]["hardest"] == nli_jax.audit(nli_jax.load(selected.parent), pairs).accuracy
    commonest = max(sum(pair.label == other.label for pair in pairs) for other in pairs)
    assert majority["figures"] == {"all": 43 / 128, "hardest": commonest / 20}


def test_a_set_is_ranked_by_its_own_rules_and_studies_side_by_side_share_it(shared_run):
    path, run = shared_run[0], PRESETS["synthetic"].trained("dam")

    def selected(rules):
        data = Selected(run, "synthetic:test", 5, rules)
        return workspace.Workspace(path, SMALL).pairs(data, 0, workspace.DataSource(""))

    with ThreadPoolExecutor(2) as pool:
        by_r2, again, by_r1 = pool.map(selected, ["R2", "R2", "R1"])
    assert by_r2 == again != by_r1

    pairs = [*dict.fromkeys(pair.texts for pair in nli_jax.read_pairs("synthetic:test", limit=128))]
    model = nli_jax.load(shared_run[1])
    forward, backward = (ModelScorer(model)([pair[::step] for pair in pairs])[:, -1] for step in (1, -1))
    assert by_r2[0].texts == pairs[np.abs(forward - backward).argmax()]


def test_studies_side_by_side_wait_for_the_run_that_they_share(shared_run):
    _, first, second = shared_run
    assert first == second
    assert [row["step"] for row in read_json_lines(first / "metrics.jsonl")] == [4]


def test_a_missing_file_is_noticed_before_any_training(cli, tmp_path):
    assert (
        "snli_1.0_test.jsonl.gz: No such file"
        in cli("study", "violations", "--preset", "cpu", "--workdir", tmp_path, f"--config.data.root={tmp_path}").error
    )
    assert not list(tmp_path.iterdir())
    assert "choose one of accuracy" in cli("study", "table3", "--preset", "cpu").error


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_study_calls_a_run_a_control_only_if_both_of_its_rule_weights_are_zero(name):
    study = runner.load_study(name, "synthetic")
    baselines = [study.rows[index].run for row in study.rows if (index := study.control_of(row)) is not None]
    for run in baselines:
        config = configured(run.settings)
        assert run.is_control == (config.search.weight == config.in_batch.weight == 0 and config.regularise.is_on)
    assert baselines
