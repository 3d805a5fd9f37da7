import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

import mvfa
from mvfa.models.mvfa import modeling_mvfa
from mvfa.prediction import predictions
from mvfa_cli import COMMANDS, main

ROOT = Path(__file__).parents[1]


@pytest.fixture
def cli(capsys):
    """Run a command, and return what it printed: its output, or its one line of error."""

    def run(*arguments, code=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == code, capsys.readouterr().err
        printed = capsys.readouterr()
        assert not code or printed.err.count("\n") == 1
        return printed.err if code else printed.out + printed.err

    return run


def test_help_imports_no_torch():
    script = "import sys, mvfa_cli; mvfa_cli.main(['--help']); assert 'torch' not in sys.modules"
    assert "predict" in tiny.run_python("-c", script)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert COMMANDS[command] in capsys.readouterr().out


def test_the_example_script_takes_the_flags_of_train_and_leaves_a_whole_folder(cli, backbone, table, tmp_path):
    flags = ["--data", table(), "--backbone", backbone(), "--views", "max", "mean", "--no_use_enqf", "--max_steps=2"]
    tiny.run_python(ROOT / "examples" / "run_mvfa.py", *flags, "--output_dir", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["views"], config["use_enqf"]) == (["max", "mean"], False)
    assert "model-index" in (tmp_path / "README.md").read_text()
    page = (tmp_path / "report.html").read_text()
    assert "without audio" in page
    (tmp_path / "report.html").unlink()
    cli("report", "--model", tmp_path)
    assert (tmp_path / "report.html").read_text() == page


def test_predict_needs_no_labels_and_keeps_the_order_of_the_rows(cli, trained, tmp_path):
    rows = [row | {"label": None} for row in tiny.make_rows(10)[::-1]]
    rows[1] |= {"audio": None, "label": "unheard of"}
    rows[2] = {"id": "=1+1"}
    data, output = tiny.write_rows(tmp_path / "new.jsonl", rows), tmp_path / "out.csv"
    printed = cli("predict", "--model", trained().folder, "--data", data, "--output", output, "--review", 0.3)
    table = pd.read_csv(output)
    assert table["id"].tolist() == [row["id"].replace("=", "'=") for row in rows]
    assert table.columns.tolist()[:6] == ["id", "prediction", "status", "review", "confidence", "review_score"]
    assert table["status"][1] == "no audio" and "1 with the status: no audio" in printed
    assert table["review"].sum() == 3 and table["review"][2]
    assert table["review_score"][table["review"]].min() > table["review_score"][~table["review"]].max()
    assert "would replace the input" in cli(
        "predict", "--model", trained().folder, "--data", data, "--output", data, code=1
    )


def test_an_interrupted_prediction_continues_and_appears_whole(trained, table, tmp_path, monkeypatch):
    predictor, batches = mvfa.Predictor(trained().folder, dtype="float32"), []
    predictor.predict_file(table(), tmp_path / "whole.csv", batch_size=16)
    arrays = predictions.output_arrays

    def interrupt_once(output):
        batches.append(output)
        if len(batches) == 7:
            raise KeyboardInterrupt
        return arrays(output)

    monkeypatch.setattr(predictions, "output_arrays", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        predictor.predict_file(table(), tmp_path / "out.csv", batch_size=16)
    assert not (tmp_path / "out.csv").exists()
    predictor.predict_file(table(), tmp_path / "out.csv", batch_size=16)
    assert len(batches) == 11
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out.csv", "whole.csv"]
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_evaluate_leaves_out_the_training_rows_and_takes_new_data_whole(cli, trained, table, tmp_path):
    run, output = trained(), tmp_path / "metrics.json"
    flags = ["evaluate", "--model", run.folder, "--dtype", "float32", "--output", output]
    printed = cli(*flags, "--data", table(), "--robustness")
    metrics = json.loads(output.read_text())
    assert (metrics["rows"], metrics["nll"]) == pytest.approx(
        (run.results["test_rows"], run.results["test_nll"]), abs=1e-4
    )
    assert all(word in printed for word in ("Test rows", "majority_accuracy", "invalid_rows", "uncalibrated"))
    conditions = {row["condition"]: row["ece"] for row in metrics["robustness"]}
    assert conditions["all modalities"] not in (conditions["without text"], conditions["noise 2 on audio"])
    cli(*flags, "--data", tiny.write_rows(tmp_path / "new.jsonl", tiny.make_rows(30, seed=3)))
    assert json.loads(output.read_text())["rows"] == 30


def test_identical_predictions_get_a_warning(cli, trained, tmp_path):
    data = tiny.write_rows(tmp_path / "same.jsonl", [{"text": "same", "label": label} for label in tiny.WORDS])
    assert "every row got the same prediction" in cli("evaluate", "--model", trained().folder, "--data", data)


def test_study_reads_variants_as_flags(cli, backbone, table, tmp_path):
    flags = ["--data", table(), "--backbone", backbone(), "--max_steps=1", "--seeds", 0, "--output_dir", tmp_path]
    assert "| views=max,mean dropout=0 |" in cli("study", *flags, "--variants", "views=max,mean dropout=0")
    [config] = tmp_path.glob("dropout*/seed-0/config.json")
    assert json.loads(config.read_text())["views"] == ["max", "mean"]


TABLE = "text,label,split,audio\na,0.5,train,a.npy\nb,-0.5,train,a.npy\nc,0.1,validation,a.npy\nd,0.2,test,a.npy\n"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (TABLE.replace("label", "emotion"), [], "t.csv has no labels"),
        (TABLE.replace("test,a", "test,gone"), [], "t.csv, row 5, column 'audio'"),
        (TABLE.replace("test,a", "test,wide"), [], "t.csv, row 5, column 'audio'"),
        (TABLE.replace("0.2", "7.5"), [], "t.csv, row 5, column 'label': the score 7.5 is outside -1 to 1"),
        (TABLE, ["--labels", "0.5", "0.1", "0.2"], "t.csv, row 3, column 'label': unknown label"),
        (TABLE, ["--modalities", "text", "video"], "no 'video' in any row"),
        (TABLE, ["--learning_rat", "1"], "did you mean --learning_rate"),
        (TABLE, ["--kl_weight", "1"], "'kl_weight' is not a setting of a model of type mvfa"),
        (TABLE, ["--fusion", "best"], "fusion 'best' is unknown"),
        (TABLE, ["--recipe", "none"], "There is no recipe"),
        (TABLE, ["--audio_layer", "2"], "names none"),
        (TABLE, ["--metric_for_best_model", "f2"], "metric_for_best_model"),
        (TABLE, ["--train_sampling_strategy", "group_by_length"], "train_sampling_strategy"),
        (TABLE, ["--label_smoothing_factor", "0.1"], "label_smoothing_factor"),
    ],
)
def test_bad_input_gives_one_line_before_the_backbone_loads(
    cli, backbone, tmp_path, monkeypatch, content, flags, message
):
    monkeypatch.setattr(modeling_mvfa, "load_backbone", lambda *args, **kwargs: pytest.fail("loaded the backbone"))
    np.save(tmp_path / "a.npy", np.ones((2, 3)))
    np.save(tmp_path / "wide.npy", np.ones((2, 4)))
    (tmp_path / "t.csv").write_text(content)
    common = ["--data", tmp_path / "t.csv", "--output_dir", tmp_path / "out", "--backbone", backbone()]
    assert message in cli("train", *common, *flags, code=1)
    assert not (tmp_path / "out").exists()
