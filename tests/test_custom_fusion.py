import runpy
from pathlib import Path

import pandas as pd
import pytest
import tiny
from safetensors.torch import load_file

import mvfa
from mvfa.models.mvfa.fusions import FUSIONS

EXAMPLE = Path(__file__).parents[1] / "examples/custom_fusion.py"


def test_a_users_fusion_trains_joins_a_study_and_reloads(backbone, tmp_path):
    data = tiny.write_rows(tmp_path / "data/rows.jsonl", tiny.make_rows(64))
    example = runpy.run_path(str(EXAMPLE))
    try:
        model = example["main"](tmp_path, data=data, backbone=backbone(), **tiny.QUICK | {"num_train_epochs": 1})
    finally:
        del FUSIONS["concat"]

    runs = pd.read_csv(tmp_path / "study/runs.csv")
    assert list(runs["variant"]) == ["full", "full", "concat", "concat"]
    assert isinstance(model.fusion, example["ConcatFusion"])
    scale = model.fusion.layers[3].weight
    assert scale.equal(load_file(tmp_path / "model/model.safetensors")["fusion.layers.3.weight"])
    assert (scale != 1).all()  # a LayerNorm starts at one
    with pytest.raises(ValueError, match="Import the code that registers it"):
        mvfa.MVFAModel.from_pretrained(tmp_path / "model")
