"""What users do on an accelerator, done on the simulated one. `test_devices.py` runs this in its own process."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from devices import simulated
from huggingface_hub import constants

import mvfa

FIRST, SECOND = "sim:0", "sim:1"
# The last of the tiny LLM's three layers, and all that follows it, is on the second device.
SPREAD = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.layers.1"], FIRST)
SPREAD |= dict.fromkeys(["model.layers.2", "model.norm", "lm_head"], SECOND)
# As on a machine with GPUs, the Trainer takes the first device unless it is told otherwise.
os.environ["ACCELERATE_TORCH_DEVICE"] = FIRST

MODELS = {
    "mvfa": {},
    "mvfa-scores": {"task": "scores"},
    "mvfa-paper": {"layout": "paper"},
    "mvfa-lora": {"lora_rank": 2},
    "almt": {"model_type": "almt", "task": "scores"},
    "emtds": {"model_type": "emtds"},
    "self_mm": {"model_type": "self_mm"},
}
# These are only trained. Their prediction takes the same ways as the others'.
FURTHER_MODELS = {
    "labels": {"task": "labels"},
    "affect": {"task": "affect"},
    "emoeus": {"model_type": "emtds", "fusion": "emoeus"},
    "class_wise": {"model_type": "emtds", "fusion": "class_wise"},
}
RATINGS = {"anger": (1.5, 4.5), "joy": (4.5, 3.5), "sadness": (2.0, 1.5)}


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    """Every test starts with empty caches, so that it does its own reading."""
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    simulated.products.clear()


def devices_used():
    """Return where matrices were multiplied since the last call, apart from the CPU, and empty the caches."""
    shutil.rmtree(constants.HF_ASSETS_CACHE, ignore_errors=True)
    used = set(simulated.products)
    simulated.products.clear()
    return used


@pytest.fixture(scope="module")
def settings(backbone, tmp_path_factory):
    """`settings(name)` trains one of `MODELS` for a few steps, on enough validation rows to be calibrated."""
    folder = tmp_path_factory.mktemp("rows")
    tables = {}
    for task in ("classes", "scores", "labels", "affect"):
        rows = tiny.make_rows(88, "scores" if task == "scores" else "classes")
        for index, row in enumerate(rows):
            if task == "affect":
                row["label"] = dict(zip(("valence", "arousal"), RATINGS[row["label"]], strict=True))
            row["split"] = "train" if index < 24 else "test" if index >= 80 else "validation"
        tables[task] = tiny.write_rows(folder / f"{task}.jsonl", rows)

    def settings(name):
        model = (MODELS | FURTHER_MODELS)[name]
        family = "bert" if "model_type" in model else "llama"
        data = tables[model.get("task", "classes")]
        return tiny.QUICK | model | {"data": data, "backbone": backbone(family), "num_train_epochs": 1}

    return settings


@pytest.fixture(scope="module")
def saved(settings, tmp_path_factory):
    """`saved(name)` is the folder of a model that was trained on the CPU."""
    folders = {}

    def saved(name):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            mvfa.train(output_dir=folders[name], device_map="cpu", **settings(name))
        return folders[name]

    return saved


def assert_same_table(ours, expected):
    pd.testing.assert_frame_equal(ours, expected, atol=1e-4, check_dtype=False)


def predicted(folder, data, device_map):
    predictor = mvfa.Predictor(folder, dtype="float32", device_map=device_map)
    return predictor.predict(predictor.read(data, split="test")).table(input_columns=False)


def assert_predicts_as_on_the_cpu(folder, data):
    results = pd.read_csv(folder / "test_predictions.csv")
    numbers = predicted(folder, data, "cpu").select_dtypes("float")
    assert_same_table(results[numbers.columns], numbers)


def test_the_simulation_refuses_what_cuda_refuses():
    first, second = torch.ones(2, device=FIRST), torch.tensor([1.0, 2.0], device=SECOND)
    for other in (second, torch.ones(2)):
        with pytest.raises(RuntimeError, match="got tensors on"):
            first + other
    with pytest.raises(RuntimeError, match="got tensors on"):
        first[torch.arange(1, device=SECOND)]
    with pytest.raises(TypeError, match="copied to the CPU"):
        np.asarray(first)
    assert (first.to(SECOND) + second * torch.tensor(2))[torch.arange(2)].tolist() == [3, 5]


@pytest.mark.parametrize("name", MODELS | FURTHER_MODELS)
def test_training_runs_on_the_device_that_was_asked_for(settings, tmp_path, name):
    mvfa.train(output_dir=tmp_path / "run", device_map=SECOND, **settings(name))
    assert devices_used() == {SECOND}
    assert_predicts_as_on_the_cpu(tmp_path / "run", settings(name)["data"])


def test_a_probe_is_fitted_on_the_device_that_was_asked_for(saved, tmp_path):
    source = saved("mvfa")
    rows = [
        row | {"id": f"new{at}", "label": row["label"][:2], "split": "train" if at < 24 else "test"}
        for at, row in enumerate(tiny.make_rows(32, seed=1))
    ]
    data = tiny.write_rows(tmp_path / "rows.jsonl", rows)
    found = mvfa.train(
        data=data, model=source, output_dir=tmp_path / "run", device_map=SECOND, dtype="float32", report=False
    )
    assert found["probe_kept"] and devices_used() == {SECOND}
    assert_predicts_as_on_the_cpu(tmp_path / "run", data)


def test_training_on_the_cpu_leaves_the_accelerator_alone(settings, tmp_path):
    mvfa.train(output_dir=tmp_path / "run", device_map="cpu", **settings("mvfa"))
    assert devices_used() == set()


@pytest.mark.parametrize("name", ["mvfa", "mvfa-paper"])
def test_an_llm_that_is_spread_over_two_devices_trains_and_predicts(settings, tmp_path, name):
    data = settings(name)["data"]
    rows = mvfa.load_dataset(data)
    config = mvfa.MVFAConfig.from_data(rows["train"], settings(name)["backbone"], hidden_size=32, **MODELS[name])
    model, processor = mvfa.MVFAModel(config, dtype="float32", device_map=SPREAD), mvfa.MVFAProcessor(config)
    before = {key: weights.cpu().clone() for key, weights in model.named_parameters() if weights.requires_grad}
    args = mvfa.MVFATrainingArguments(tmp_path / "run", max_steps=2, disable_tqdm=True)
    trainer = mvfa.MVFATrainer(model, args, rows["train"], rows["validation"], processing_class=processor)
    trainer.train()
    trainer.save_model()
    assert devices_used() == {FIRST, SECOND}
    after = dict(model.named_parameters())
    assert sum(not after[key].cpu().equal(weights) for key, weights in before.items()) > len(before) / 2
    spread = predicted(tmp_path / "run", data, SPREAD)
    assert devices_used() == {FIRST, SECOND}
    assert_same_table(spread, predicted(tmp_path / "run", data, "cpu"))


@pytest.mark.parametrize("name", ["mvfa", "emtds"])
def test_prediction_the_pipeline_and_a_plain_call_equal_the_cpus(settings, saved, name):
    folder, data, rows = str(saved(name)), settings(name)["data"], tiny.make_rows(3)
    expected = predicted(folder, data, "cpu")
    on_cpu = transformers.pipeline("multimodal-affect", model=folder, dtype="float32", device="cpu")
    entries, logits = on_cpu(rows), on_cpu.model(**on_cpu.processor(rows)).logits
    assert devices_used() == set()

    assert_same_table(predicted(folder, data, SECOND), expected)
    assert devices_used() == {SECOND}
    for placement in ({"device": SECOND}, {"device_map": SECOND}):
        pipe = transformers.pipeline("multimodal-affect", model=folder, dtype="float32", **placement)
        for ours, theirs in zip(pipe(rows), entries, strict=True):
            assert ours == [entry | {"score": pytest.approx(entry["score"], abs=1e-4)} for entry in theirs]
        for batch in (pipe.processor(rows), pipe.processor(rows).to(SECOND)):
            torch.testing.assert_close(pipe.model(**batch).logits.cpu(), logits, atol=1e-4, rtol=0)
        assert devices_used() == {SECOND}


def test_a_study_runs_on_the_device_that_was_asked_for(settings, tmp_path):
    mvfa.study(output_dir=tmp_path / "study", seeds=[0], ablations=["head"], device_map=SECOND, **settings("mvfa"))
    assert devices_used() == {SECOND}
    runs = list((tmp_path / "study").glob("*/seed-0"))
    assert len(runs) == 2
    for run in runs:
        assert_predicts_as_on_the_cpu(run, settings("mvfa")["data"])


def test_extraction_runs_on_the_models_device_and_equals_the_cpus(tmp_path, monkeypatch):
    samples = pytest.importorskip("media.samples")
    from mvfa.media.extraction import Extractor

    monkeypatch.setattr("mvfa.media.encoders.fastest_dtype", lambda device: torch.float32)
    samples.save_encoders(tmp_path)
    face = [samples.scene((80, 20, 140))] * 2
    clips = [samples.write(tmp_path / f"{seed}.mp4", samples.babble(0.6, seed), face) for seed in range(6)]
    splits = ["train", "train", "validation", "validation", "test", "test"]
    data = tmp_path / "clips.csv"
    pd.DataFrame({"video": clips, "label": ["a", "b"] * 3, "split": splits}).to_csv(data)
    encoders = {"audio_encoder": str(tmp_path / "whisper"), "video_encoder": str(tmp_path / "vit")}
    more = {"model_type": "emtds", "modalities": ["audio", "video"], "device_map": SECOND}

    placed, load = [], Extractor.__init__

    def note_device(extractor, *args, **kwargs):
        load(extractor, *args, **kwargs)
        placed.append(str(extractor.device))

    monkeypatch.setattr(Extractor, "__init__", note_device)
    mvfa.train(output_dir=tmp_path / "run", data=data, **tiny.QUICK | encoders | more)
    assert devices_used() == {SECOND}
    on_first = predicted(tmp_path / "run", data, FIRST)
    assert devices_used() == {FIRST}
    transformers.pipeline("multimodal-affect", model=str(tmp_path / "run"), device=SECOND)(clips[0])
    assert devices_used() == {SECOND}
    assert_same_table(on_first, predicted(tmp_path / "run", data, "cpu"))
    assert placed == [SECOND, FIRST, SECOND, "cpu"]
