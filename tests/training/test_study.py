import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy import stats
from transformers import AutoConfig

import mvfa
from mvfa.backbone.reading import Reader
from mvfa.models.mvfa import modeling_mvfa
from mvfa.tasks import Classes
from mvfa.training import run
from mvfa.training.comparison import Outcome, compare
from mvfa.training.study_tables import Comparisons
from mvfa.utterance import Utterance


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or function(*args, **kwargs))
    return calls


def test_runs_share_the_data_a_backbone_and_a_read_and_a_stopped_study_resumes(backbone, tmp_path, monkeypatch):
    data = tiny.write_rows(tmp_path / "data" / "rows.jsonl", tiny.make_rows(96, seed=11))
    settings = tiny.QUICK | {"data": data, "backbone": backbone(), "output_dir": tmp_path, "num_train_epochs": 1}
    reads = count_calls(monkeypatch, Reader, "_run")
    mvfa.study(seeds=[0], **settings)
    one_read = sum(len(tokens) for _, tokens, *_ in reads)
    reads.clear()
    loads = count_calls(monkeypatch, modeling_mvfa, "load_backbone")
    trainings = count_calls(monkeypatch, mvfa.MVFATrainer, "train")
    openings = count_calls(monkeypatch, mvfa.reading, "open_data")
    baselines = count_calls(monkeypatch, run, "score_baseline")

    [comparison] = mvfa.study(seeds=[0, 1], ablations=["head"], variants={"MSE": {"fusion": "mse"}}, **settings).tables
    assert (len(trainings), len(loads), len(openings), len(baselines)) == (5, 1, 1, 3)
    assert sum(len(tokens) for _, tokens, *_ in reads) < 0.2 * one_read
    assert comparison.summary["variant"].tolist() == ["full", "linear head", "MSE"]
    assert len(list(tmp_path.glob("*/seed-*/model.safetensors"))) == len(pd.read_csv(tmp_path / "runs.csv")) == 6
    assert not list(tmp_path.glob("*/seed-*/checkpoint-*"))
    assert "rows were carved" in (tmp_path / "results.md").read_text()

    (tmp_path / "results.md").write_text("with my notes")
    with pytest.raises(ValueError, match=r"results\.md exists"):
        mvfa.study(seeds=[2], **settings)
    assert len(trainings) == 5


def test_runs_with_lora_share_the_backbone_and_leave_nothing_in_it(backbone, table, tmp_path, monkeypatch):
    settings = tiny.QUICK | {"data": table(), "backbone": backbone(), "num_train_epochs": 1, "learning_rate": 1e-2}
    variants = {"other rank": {"lora_rank": 4}, "none": {"lora_rank": 0}}
    alone = [mvfa.train(output_dir=tmp_path / name, seed=0, **settings | each) for name, each in variants.items()]
    loads = count_calls(monkeypatch, modeling_mvfa, "load_backbone")
    [comparison] = mvfa.study(output_dir=tmp_path / "study", seed=0, lora_rank=2, variants=variants, **settings).tables
    assert len(loads) == 1
    np.testing.assert_allclose(comparison.runs["nll"][1:], [each["test_nll"] for each in alone], atol=1e-4)


def test_cross_validation_tests_every_row_once_and_pools_them(tmp_path):
    rows = [{name: row[name] for name in ("id", "group", "label", "audio", "video")} for row in tiny.make_rows(32)]
    settings = tiny.QUICK | {"data": tiny.write_rows(tmp_path / "rows.jsonl", rows), "model_type": "emtds"}
    [comparison] = mvfa.study(output_dir=tmp_path / "study", folds="all", ablations=["modalities"], **settings).tables
    tested = pd.concat(map(pd.read_csv, tmp_path.glob("study/full/seed-0/fold-*/test_predictions.csv")))
    assert sorted(tested["id"]) == sorted(row["id"] for row in rows)
    assert comparison.summary["variant"].tolist() == ["full", "audio", "video"]
    assert comparison.summary["accuracy_mean"][0] == (tested["prediction"] == tested["label"]).mean()


def test_variants_share_their_test_rows_where_only_a_file_ties_the_rows(tmp_path):
    rows = [{name: row[name] for name in ("id", "label", "audio", "video")} for row in tiny.make_rows(80)]
    table = pd.read_json(tiny.write_rows(tmp_path / "rows.jsonl", rows), lines=True)
    table["audio"] = table["audio"][table.index // 2 * 2].to_numpy()
    table.to_csv(tmp_path / "rows.csv", index=False)
    settings = tiny.QUICK | {"data": tmp_path / "rows.csv", "model_type": "emtds"}
    mvfa.study(output_dir=tmp_path / "study", seed=0, ablations=["modalities"], max_steps=1, **settings)
    tested = [pd.read_csv(file)["id"].tolist() for file in tmp_path.glob("study/*/seed-0/test_predictions.csv")]
    assert len(tested) == 3 and tested[0] == tested[1] == tested[2]


def test_all_models_are_compared_with_the_flags_that_each_can_take(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("mvfa.training.comparison.RESAMPLES", 10)
    monkeypatch.setattr(mvfa.MVFAConfig, "default_backbone", backbone())
    plan = tmp_path / "plan.toml"
    plan.write_text(f"[[tables]]\nablations = ['models']\nsettings.backbone = '{backbone('bert')}'")
    flags = {"model_type": "almt", "encoder_lr_scale": 0, "hyper_layers": 1}
    settings = tiny.QUICK | flags | {"data": tiny.make_rows(40, "scores"), "max_steps": 1, "seed": 0}
    [comparison] = mvfa.study(output_dir=tmp_path, plan=str(plan), **settings).tables
    names = ["almt", "mvfa", "tfn", "lmf", "mult", "misa", "self_mm"]  # EMT-DS cannot learn scores.
    assert comparison.summary["variant"].tolist() == names
    assert comparison.summary["difference"][1:].notna().all()

    configs = {each.model_type: each for each in map(AutoConfig.from_pretrained, tmp_path.glob("*/seed-0"))}
    assert configs.pop("mvfa").base_model_name_or_path == backbone()
    assert {(each.base_model_name_or_path, each.encoder_lr_scale) for each in configs.values()} == {
        (backbone("bert"), 0)
    }
    results = json.loads(Path(configs["almt"].name_or_path, "all_results.json").read_text())
    costs = pd.read_csv(tmp_path / "costs.csv").iloc[0]
    assert all(costs[name] == results[name] for name in ("train_runtime", "trainable_parameters"))
    assert f"| {results['trainable_parameters']:,} " in comparison.markdown()
    assert not (tmp_path / "report.html").exists()


def test_rows_without_a_label_are_not_scored_even_if_a_fold_has_no_others(tmp_path):
    rows = [{name: row[name] for name in ("id", "group", "label", "video")} for row in tiny.make_rows(32)]
    for row in [*rows[8:16], rows[-1]]:
        row["label"] = None
    settings = tiny.QUICK | {"data": tiny.write_rows(tmp_path / "rows.jsonl", rows), "model_type": "lmf"}
    [comparison] = mvfa.study(output_dir=tmp_path / "study", folds="all", **settings).tables
    tables = {file.parent.name: pd.read_csv(file) for file in tmp_path.glob("study/full/*/*/test_predictions.csv")}
    scored = {fold: table.dropna(subset="label") for fold, table in tables.items() if table["label"].notna().any()}
    scored["all"] = pd.concat(scored.values())
    assert (len(tables), len(scored["all"])) == (4, 23)
    accuracies = {fold: (table["prediction"] == table["label"]).mean() for fold, table in scored.items()}
    assert comparison.runs.set_index("fold")["accuracy"].to_dict() == accuracies


@pytest.mark.parametrize(
    ("task", "labels", "column"),
    [
        ("labels", ["anger;fear", "joy", "none"], "macro_precision"),
        (
            "scores",
            [{"valence": 1, "acceptance": 2}, {"valence": 5}, {"valence": 3, "acceptance": 5}],
            "corr.acceptance",
        ),
        ("affect", [{"valence": valence, "arousal": 6 - valence} for valence in (1, 5, 3)], "ccc.arousal"),
    ],
    ids=["labels", "scores", "affect"],
)
def test_a_study_compares_models_on_every_kind_of_label(tmp_path, monkeypatch, task, labels, column):
    monkeypatch.setattr("mvfa.training.comparison.RESAMPLES", 10)
    label_of = dict(zip(tiny.WORDS, labels, strict=True))
    rows = [
        {"label": label_of[row["label"]], "group": row["group"], "video": row["video"]} for row in tiny.make_rows(64)
    ]
    settings = tiny.QUICK | {"data": rows, "task": task, "model_type": "lmf", "seed": 0, "max_steps": 1}
    [comparison] = mvfa.study(output_dir=tmp_path, variants={"Self-MM": {"model_type": "self_mm"}}, **settings).tables
    figures = comparison.summary.iloc[1]
    assert figures["difference_low"] <= figures["difference_high"]
    percent = 100 if task == "labels" else 1
    assert float(comparison.cells()[column][1]) == pytest.approx(percent * figures[f"{column}_mean"], abs=0.01)


def test_rows_in_memory_give_the_study_that_their_file_gives(tmp_path):
    rows = [{name: row[name] for name in ("id", "label", "audio")} for row in tiny.make_rows(40, "scores")]
    forms = {"file": tiny.write_rows(tmp_path / "rows.jsonl", rows), "frame": pd.DataFrame(rows)}
    settings = tiny.QUICK | {"model_type": "lmf", "seed": 0}
    studies = [mvfa.study(data=data, output_dir=tmp_path / name, **settings) for name, data in forms.items()]
    pd.testing.assert_frame_equal(*(study.tables[0].runs for study in studies))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"ablations": ["view"]}, "is not an ablation"),
        ({"variants": {"x": {"fusoin": "mse"}}}, "Did you mean 'fusion'"),
        ({"variants": {"x": {"fusion": "best"}}}, "fusion 'best' is unknown"),
        ({"variants": {"x": {"hidden_size": 33}}}, "multiple of num_attention_heads"),
        ({"variants": {"x": {"learning_rate": -1}}}, "must be above 0"),
        ({"variants": {"x": {"modalities": ["eeg"]}}}, "no 'eeg' in any row"),
        ({"variants": {"x": {"fusion": "mse", "views": ["max"]}}}, "has no effect"),
        ({"variants": {"x": {"seed": 3}}}, "cannot set seed"),
        ({"variants": {"x": {"data": [{"text": "a"}]}}}, "must be a path"),
        ({"variants": {"x": {"model_type": "lmf", "views": ["max"]}}}, "not a setting of a model of type lmf"),
        ({"ablations": ["models"], "recipe": "baseline-meld"}, "takes no --recipe"),
        ({"decoding": "median"}, "has no effect"),
        ({"push_to_hub": True}, "mvfa push"),
        ({"seeds": [1, 1]}, "twice"),
        ({"variants": ["fusion=mse"]}, "maps each name to its settings"),
    ],
)
def test_a_mistake_in_any_variant_is_refused_before_any_training(backbone, table, tmp_path, mistake, message):
    with pytest.raises(ValueError, match=message):
        mvfa.study(data=table(), backbone=backbone(), output_dir=tmp_path, **mistake)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("plan", "flags", "message"),
    [
        ("[[tables]", {}, r"plan\.toml: Expected"),
        ('title = "Mine"', {}, "has no"),
        ('[[tables]]\nablation = ["views"]', {}, "Did you mean 'ablations'"),
        ('[[tables]]\nablations = ["views"]', {"ablations": ["head"]}, "its own ablations"),
    ],
)
def test_a_plan_that_would_not_do_what_it_says_is_refused(plan, flags, message, tmp_path):
    (tmp_path / "plan.toml").write_text(plan)
    with pytest.raises(ValueError, match=message):
        mvfa.study(data="sample", output_dir=tmp_path / "study", plan=str(tmp_path / "plan.toml"), **flags)


def outcome(right, groups=None, uncalibrated=0):
    """`right[seed][fold][row]` says whether a prediction is right. The labels alternate."""
    tables = {}
    for seed, folds in enumerate(right):
        labels = [np.arange(len(fold)) % 2 for fold in folds]
        tables[seed] = [
            pd.DataFrame(
                {"label": np.array(["a", "b"])[own], "prediction": np.array(["a", "b"])[own ^ ~np.array(fold, bool)]}
            )
            for own, fold in zip(labels, folds, strict=True)
        ]
    labels = pd.concat(tables[0])["label"]
    rows = [Utterance(str(at), label=label, group=groups[at] if groups else "") for at, label in enumerate(labels)]
    return Outcome(Classes(("a", "b")), tables, rows, "Rows were given.", uncalibrated)


def first(count, of=100):
    return np.arange(of) < count


def test_tables_give_the_spread_and_a_paired_interval_and_keep_names_as_text(tmp_path):
    scores = {"full": [50, 60, 70], "=a_b & 50% | <b>": [52, 64, 70]}
    outcomes = {name: outcome([[first(count)] for count in counts]) for name, counts in scores.items()}
    comparison = compare("T", outcomes, {"full": {"weighted_f1": 0.6603}})
    interval = stats.ttest_rel(*list(scores.values())[::-1]).confidence_interval()
    np.testing.assert_allclose(
        100 * comparison.summary.loc[1, ["difference_low", "difference_high"]].astype(float), interval
    )
    Comparisons([comparison]).save(tmp_path)
    markdown = " ".join((tmp_path / "results.md").read_text().split())
    assert "| full | 60.00 ± 10.00 (published 66.03) |" in markdown
    assert r"| =a_b \& 50% \| \<b> | 62.00 ± 9.17 |" in markdown and "| +2.00 [-2.97, +6.97] |" in markdown
    latex = (tmp_path / "results.tex").read_text()
    assert r"=a\_b \& 50\% \textbar{} \textless{}b\textgreater{} &" in latex and r"\hline" in latex
    assert "'=a_b" in (tmp_path / "results.csv").read_text()
    assert all("Rows were given." in (tmp_path / f"results.{suffix}").read_text() for suffix in ("md", "tex", "csv"))


def test_with_folds_the_difference_is_that_of_the_figures_beside_it():
    unequal = {"full": [first(2, 10), first(80, 90)], "other": [first(10, 10), first(60, 90)]}
    comparison = compare("T", {name: outcome([folds], uncalibrated=2) for name, folds in unequal.items()}, {})
    assert comparison.summary["weighted_f1_mean"].tolist() == pytest.approx([0.82, 0.70])
    assert comparison.summary["difference"][1] == pytest.approx(-0.12)
    assert "4 of the 4 runs are uncalibrated" in comparison.markdown()


def test_one_seed_gets_a_bootstrap_interval_that_draws_groups_whole():
    widths = {}
    for unit, groups in (("200 test rows", None), ("10 test groups", [str(row // 20) for row in range(200)])):
        outcomes = {name: outcome([[first(count, 200)]], groups) for name, count in (("full", 100), ("more", 140))}
        comparison = compare("T", outcomes, {})
        low, high = comparison.summary.loc[1, ["difference_low", "difference_high"]]
        assert low < 0.2 < high and unit in comparison.markdown()
        widths[unit] = high - low
    assert widths["200 test rows"] == pytest.approx(2 * 1.96 * np.sqrt(0.2 * 0.8 / 200), rel=0.15)
    assert widths["10 test groups"] > 3 * widths["200 test rows"]
