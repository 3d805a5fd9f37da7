"""Models that a release saved open in every later one, and predict the same.

`stored/<format version>/` is never regenerated. A change that breaks it needs a new version and a migration.
"""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from safetensors.numpy import load_file

import mvfa
from mvfa import hardware
from mvfa.models.migrations import FORMAT_VERSION
from mvfa.models.registry import MODEL_TYPES

STORED = Path(__file__).with_name("stored")
MODELS = sorted(file.parent for file in STORED.glob("*/*/expected.json"))


def test_every_model_type_is_stored_in_the_current_format():
    configs = [json.loads((folder / "config.json").read_text()) for folder in MODELS]
    assert {each["model_type"] for each in configs if each["format_version"] == FORMAT_VERSION} == set(MODEL_TYPES)


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture
def load(monkeypatch):
    """`load(folder)` is a stored model's pipeline and its rows, with everything in float32 as when it was stored."""
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: False)

    def load(folder):
        monkeypatch.chdir(folder.parent)  # The configs name the backbone and the encoders that lie beside them.
        own_rows = folder / "rows.json"
        rows = read_json(own_rows if own_rows.exists() else Path("rows.json"))
        return transformers.pipeline("multimodal-affect", model=str(folder), dtype="float32"), rows

    return load


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_stored_model_predicts_the_same(folder, load):
    pipe, rows = load(folder)
    for entries, stored in zip(pipe(rows), read_json(folder / "expected.json"), strict=True):
        assert [entry["label"] for entry in entries] == [entry["label"] for entry in stored]
        for name in stored[0].keys() & {"score", "low", "high"}:
            np.testing.assert_allclose([entry[name] for entry in entries], [entry[name] for entry in stored], atol=1e-4)


@pytest.mark.parametrize("file", sorted(STORED.glob("*/*/table.json")), ids=lambda file: file.parent.name)
def test_a_stored_model_gives_the_same_table(file, load):
    pipe, rows = load(file.parent)
    stored = pd.DataFrame(read_json(file)).drop(columns="status")
    table = mvfa.predict(pipe.model, pipe.processor, rows).table()
    pd.testing.assert_frame_equal(table[stored.columns], stored, atol=1e-4, check_dtype=False)


def test_a_stored_feature_recipe_gives_the_same_features(load):
    pipe, rows = load(STORED / "1" / "mvfa-media")
    examples = pipe.processor.encode(rows)
    features = {f"{row}.{name}": frames for row, each in enumerate(examples) for name, frames in each.streams.items()}
    stored = load_file("mvfa-media/features.safetensors")
    assert features.keys() == stored.keys()
    for name, frames in stored.items():
        np.testing.assert_allclose(features[name], frames, atol=1e-3)


def test_the_current_format_stores_every_field():
    """A new field would take its default in every model that is stored already. It needs a new format version."""
    for folder in MODELS:
        stored = read_json(folder / "config.json")
        if stored["format_version"] == FORMAT_VERSION:
            assert MODEL_TYPES[stored["model_type"]].config.stored_fields() <= stored.keys()


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_no_default_reaches_a_stored_model(folder, monkeypatch):
    config_class = MODEL_TYPES[read_json(folder / "config.json")["model_type"]].config
    expected = transformers.AutoConfig.from_pretrained(folder).to_dict()
    for field in dataclasses.fields(config_class):
        if field.name in config_class.stored_fields():
            monkeypatch.setattr(field, "default", object())  # No field would accept it.
    assert transformers.AutoConfig.from_pretrained(folder).to_dict() == expected


def test_a_model_of_format_1_is_saved_again_in_the_current_format(load, tmp_path):
    pipe, rows = load(STORED / "1" / "almt-scores")
    pipe.save_pretrained(tmp_path)
    assert read_json(tmp_path / "config.json")["format_version"] == FORMAT_VERSION
    assert transformers.pipeline("multimodal-affect", model=str(tmp_path), dtype="float32")(rows) == pipe(rows)


def test_a_model_of_format_1_flags_features_far_out_of_its_range(load):
    pipe, rows = load(STORED / "1" / "mvfa-classes")
    assert not any("review" in entries[0] for entries in pipe(rows))
    assert pipe(rows[0] | {"audio": np.array(rows[0]["audio"]) * 100})[0]["status"] == "audio unlike the training data"
