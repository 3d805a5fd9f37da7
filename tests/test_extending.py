"""A new model and a new task each take one definition and one registration, and then work everywhere."""

import json
import math
import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers

import mvfa
from mvfa.models.registry import MODEL_TYPES
from mvfa.tasks import TASKS, Task

EXAMPLE = Path(__file__).parents[1] / "examples/custom_model.py"
WORDS_AS_PAIRS = {"anger": "0/1", "joy": "1/1", "sadness": "0/0"}


@pytest.fixture
def pooled():
    runpy.run_path(str(EXAMPLE))
    yield
    del MODEL_TYPES["pooled"]


class PairHead(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.classifier = torch.nn.Linear(width, 2)

    def forward(self, features, labels):
        pairs = self.classifier(features)
        return None if labels is None else (pairs - labels).square().mean(), {"predictions": pairs}


@dataclass(frozen=True)
class Pairs(Task):
    """Two bits for each row, written as `0/1`. Its targets are vectors, unlike those of any built-in task."""

    name, subject, noun, main_metric = "pairs", "pair prediction", "Pair", "hits"
    shown_metrics = robustness_metrics = ("hits",)
    calibration_metrics, number_columns = (), ("review_score",)
    templates = {(layout, "en"): "One of {answers}.{text} is{pseudo}" for layout in ("fast", "paper")}
    answers = ("0", "1", "2", "3")

    @classmethod
    def recognises(cls, rows):
        return all("/" in str(row.label) for row in rows)

    @classmethod
    def from_rows(cls, rows, **given):
        return cls()

    @classmethod
    def from_config(cls, config):
        return cls()

    def settings(self):
        return {"task": self.name}

    def describe(self):
        return {"Pairs": "two bits"}

    def target(self, row):
        return tuple(map(float, row.label.split("/")))

    def written(self, target):
        return "/".join(str(int(bit > 0.5)) for bit in target)

    def label_cells(self, target):
        return {"label": self.written(target)}

    def collate_targets(self, targets):
        return torch.tensor(targets)

    def list_answers(self, language):
        return ", ".join(self.answers)

    def answer_indices(self, labels, training):
        return (2 * labels[:, 0] + labels[:, 1]).long()

    def answer_weights(self, labels):
        return torch.eye(4)[self.answer_indices(labels, False)]

    def answer_values(self):
        return ["0/0", "0/1", "1/0", "1/1"]

    def read_answers(self, logits, greedy):
        return {"predictions": logits.softmax(-1) @ torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])}

    def build_head(self, width):
        return PairHead(width)

    def conclude(self, estimates, present, calibration):
        return {"predictions": estimates["predictions"] + calibration.get("offset", 0)}

    def fit_calibration(self, rows, hiding):
        return {"offset": (rows.targets - rows.outputs["predictions"]).mean().item(), "review_threshold": 0.0}

    def columns(self, outputs):
        pairs = outputs["predictions"]
        return {"prediction": np.array([*map(self.written, pairs)], object), "review_score": -abs(pairs - 0.5).min(1)}

    def metrics(self, table):
        return {"hits": float((table["prediction"] == table["label"]).mean())}

    def metric_names(self):
        return ["hits"]

    def entries(self, row):
        return [{"label": row["prediction"], "score": 1.0}]

    def caption(self, prediction):
        return prediction

    def report_contents(self, table):
        return {"metrics": self.metrics(table)}


@pytest.fixture
def pairs_table(tmp_path):
    mvfa.register_task(Pairs)
    rows = [row | {"label": WORDS_AS_PAIRS[row["label"]]} for row in tiny.make_rows(192)]
    rows = [row | {"split": ["train", "validation", "test"][at // 64]} for at, row in enumerate(rows)]
    yield tiny.write_rows(tmp_path / "data" / "rows.jsonl", rows)
    del TASKS["pairs"]


@pytest.mark.parametrize("model_type", ["mvfa", "pooled"])
def test_a_new_task_trains_calibrates_reports_and_loads(pooled, pairs_table, backbone, tmp_path, model_type):
    folder, llm = tmp_path / "run", backbone("llama" if model_type == "mvfa" else "bert")
    settings = tiny.QUICK | {"learning_rate": 2e-2, "num_train_epochs": 8, "report": True}
    results = mvfa.train(data=pairs_table, output_dir=folder, model_type=model_type, backbone=llm, **settings)
    assert results["test_hits"] > 0.6
    assert math.isfinite(json.loads((folder / "config.json").read_text())["calibration"]["offset"])
    assert "hits" in (folder / "report.html").read_text() and "hits" in (folder / "README.md").read_text()
    pipe = transformers.pipeline("multimodal-affect", model=str(folder), dtype="float32")
    labels = [entries[0]["label"] for entries in pipe(mvfa.load_dataset(pairs_table)["test"])]
    assert labels == Pairs().read_table(folder / "test_predictions.csv")["prediction"].tolist()


def test_a_new_model_and_a_new_task_join_a_study(pooled, pairs_table, tmp_path):
    settings = tiny.QUICK | {"data": pairs_table, "model_type": "pooled", "modalities": ["audio", "video"]}
    study = mvfa.study(output_dir=tmp_path / "study", seeds=[0], ablations=["modalities"], **settings)
    assert study.tables[0].summary["variant"].tolist() == ["full", "audio", "video"]
    assert "hits" in study.markdown()
