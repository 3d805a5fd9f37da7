"""Models that a release saved open in every later one, and predict the same.

`stored/<format version>/` is never regenerated. A change that breaks it needs a new version and a migration.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import transformers

from mvfa.models.configuration import FORMAT_VERSION
from mvfa.models.registry import MODEL_TYPES

STORED = Path(__file__).with_name("stored")
MODELS = sorted(file.parent for file in STORED.glob("*/*/expected.json"))


def test_every_model_type_is_stored_in_the_current_format():
    configs = [json.loads((folder / "config.json").read_text()) for folder in MODELS]
    assert {each["model_type"] for each in configs if each["format_version"] == FORMAT_VERSION} == set(MODEL_TYPES)


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_stored_model_predicts_the_same(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)  # the configs name the backbone that lies beside them
    pipe = transformers.pipeline("multimodal-affect", model=str(folder), dtype="float32")
    rows, expected = json.loads(Path("rows.json").read_text()), json.loads((folder / "expected.json").read_text())
    for entries, stored in zip(pipe(rows), expected, strict=True):
        assert [entry["label"] for entry in entries] == [entry["label"] for entry in stored]
        for name in stored[0].keys() & {"score", "low", "high"}:
            np.testing.assert_allclose([entry[name] for entry in entries], [entry[name] for entry in stored], atol=1e-4)
