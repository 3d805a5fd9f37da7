import numpy as np
import pandas as pd
import pytest
import tiny
from scipy import stats

import mvfa
from mvfa.backbone.preambles import Preambles
from mvfa.models.mvfa import modeling_mvfa
from mvfa.training.comparison import Comparisons, compare


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or function(*args, **kwargs))
    return calls


def test_runs_share_a_backbone_and_a_read_and_a_stopped_study_resumes(backbone, table, tmp_path, monkeypatch):
    loads, trainings = (
        count_calls(monkeypatch, modeling_mvfa, "load_backbone"),
        count_calls(monkeypatch, mvfa.MVFATrainer, "train"),
    )
    reads = count_calls(monkeypatch, Preambles, "_run")
    settings = tiny.QUICK | {"data": table(), "backbone": backbone(), "output_dir": tmp_path, "num_train_epochs": 1}
    mvfa.study(seeds=[0], **settings)
    one_run = sum(len(ids) for _, ids, _ in reads)
    del loads[:], reads[:], trainings[:]

    [comparison] = mvfa.study(seeds=[0, 1], ablations=["head"], variants={"MSE": {"fusion": "mse"}}, **settings).tables
    assert (len(trainings), len(loads)) == (5, 1)
    assert sum(len(ids) for _, ids, _ in reads) < 1.1 * one_run
    assert comparison.summary["variant"].tolist() == ["full", "linear head", "MSE"]
    assert len(list(tmp_path.glob("*/seed-*/model.safetensors"))) == len(pd.read_csv(tmp_path / "runs.csv")) == 6
    assert "linear head" in (tmp_path / "results.md").read_text()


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


def test_a_misspelt_variant_is_refused_before_any_training(table, tmp_path):
    for mistake in ({"ablations": ["view"]}, {"variants": {"x": {"fusoin": "mse"}}}):
        with pytest.raises(ValueError, match="is not a"):
            mvfa.study(data=table(), output_dir=tmp_path, **mistake)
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


def test_tables_give_the_spread_and_a_paired_interval_and_keep_names_as_text(tmp_path):
    scores = {"full": [0.5, 0.6, 0.7], "=a_b & 50% | <b>": [0.52, 0.63, 0.71]}
    results = {
        name: pd.DataFrame({"seed": [0, 1, 2], "fold": "all", "weighted_f1": each}) for name, each in scores.items()
    }
    comparison = compare("T", results, {"full": {"weighted_f1": 0.6603}})
    interval = stats.ttest_rel(*list(scores.values())[::-1]).confidence_interval()
    np.testing.assert_allclose(comparison.summary.loc[1, ["difference_low", "difference_high"]].tolist(), interval)
    Comparisons([comparison]).save(tmp_path)
    markdown = (tmp_path / "results.md").read_text()
    assert "| full | 60.00 ± 10.00 (published 66.03) |" in markdown
    assert r"| =a_b \& 50% \| \<b> | 62.00 ± 9.54 | +2.00 [-0.48, +4.48] |" in markdown
    assert r"=a\_b \& 50\% \textbar{} \textless{}b\textgreater{} &" in (tmp_path / "results.tex").read_text()
    assert "'=a_b" in (tmp_path / "results.csv").read_text()
