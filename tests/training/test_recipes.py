import json
import math
import os
import tomllib
import wave
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers

import mvfa
from mvfa.backbone.loading import load_config
from mvfa.evaluation.metrics import class_metrics, sims_metrics
from mvfa.training.recipe_files import RECIPES, read_recipe
from mvfa.training.settings import Settings
from mvfa.training.study_plan import StudyOptions, read_plan

# The widths of the published audio and video features.
WIDTHS = {"ch-sims-v2": (25, 177), "meld": (64, 64), "cherma": (1024, 2048)}
MVFA = [f"mvfa-{llm}-{data}" for llm in ("chatglm3", "llama2", "qwen3") for data in WIDTHS]
EMTDS = [f"emtds-{data}" for data in ("iemocap", "deap", "mosei", "kemdy20")]
PAPERS = [*MVFA, "almt-mosi", "almt-mosei", "almt-ch-sims", *EMTDS]
FAMILIES = {"chatglm3": "glm", "llama2": "llama", "qwen3": "qwen3", "smollm2": "llama"}
OURS = "mvfa-smollm2-meld"
TRAINING = {
    *("learning_rate", "per_device_train_batch_size", "gradient_accumulation_steps", "num_train_epochs", "max_steps"),
    *("optim", "adam_beta1", "adam_beta2", "adam_epsilon", "weight_decay", "max_grad_norm", "lr_scheduler_type"),
    *("warmup_steps", "eval_strategy", "metric_for_best_model", "early_stopping_patience", "weight_averaging"),
    *("calibrate", "seed", "dtype", "bf16", "fp16"),
}


def settings_of(name):
    return Settings.of({"recipe": name, "data": "rows", "output_dir": "out"})


def rows_for(name, count=12):
    """Rows with the recipe's labels and streams, and their splits."""
    recipe = read_recipe(name)
    rows = tiny.make_rows(count, recipe["task"])
    for index, row in enumerate(rows):
        row |= {"split": ["train", "validation", "test"][index // 4], "group": None}
        if labels := recipe.get("labels"):
            row["label"] = labels[index % len(labels)]
    return rows


@pytest.mark.parametrize("name", PAPERS)
def test_a_recipe_leaves_nothing_to_the_defaults(name):
    recipe, options = read_recipe(name), {each.name for each in settings_of(name).config_class.options()}
    # TOML cannot say that something is off.
    off = {"quantization", "lora_target_modules", "center_by"}
    off |= {"labels"} if recipe["task"] == "scores" else {"score_range", "benchmark_metrics"}
    assert (options - off | TRAINING) - recipe.keys() == set()
    assert not any(recipe[each] for each in ("modality_dropout", "stream_noise", "weight_averaging"))


def test_our_own_recipe_leaves_only_the_data_and_the_machine_open():
    options = {each.name for each in mvfa.MVFAConfig.options()} | TRAINING
    open_ = options - read_recipe(OURS).keys() - {"benchmark_metrics"}  # It is a setting of scores.
    off = {"quantization", "lora_target_modules", "center_by"}
    assert open_ == {"labels", "score_range", "modalities", "dtype"} | off


def test_every_value_says_whether_its_paper_gives_it():
    names = list(PAPERS)
    for name in names:
        text = (RECIPES / f"{name}.toml").read_text(encoding="utf-8")
        names += tomllib.loads(text).get("extends", [])
        for paragraph in text.split("\n\n"):
            if tomllib.loads(paragraph).keys() - {"extends"}:
                assert paragraph.startswith(("# From the paper", "# Not in the paper")), name


@pytest.mark.parametrize("name", MVFA)
def test_the_mvfa_recipes_use_none_of_our_additions(name):
    config = mvfa.MVFAConfig(**settings_of(name).config)
    assert (config.layout, config.decoding, config.num_virtual_tokens, config.enhancement) == (
        "paper",
        "greedy",
        4,
        0.3,
    )
    additions = ("use_context", "use_speakers", "context_dropout", "score_jitter", "stream_shortcut", "lora_rank")
    assert not any(getattr(config, each) for each in additions)


@pytest.mark.parametrize("data", WIDTHS)
def test_the_chatglm3_recipes_have_the_papers_number_of_parameters(data):
    settings = settings_of(f"mvfa-chatglm3-{data}")
    streams = {name: {"width": width} for name, width in zip(("audio", "video"), WIDTHS[data], strict=True)}
    config = mvfa.MVFAConfig(streams=streams, backbone_hidden_size=4096, backbone_layers=28, **settings.config)
    assert settings.run.backbone.endswith("chatglm3-6b-base")
    assert 6.0e6 <= mvfa.MVFAModel(config, backbone=False).get_nb_trainable_parameters()[0] <= 6.3e6


def as_speech(rows, folder):
    """Put a sound file in each row, and return the flags for a tiny encoder."""
    pytest.importorskip("av")
    with wave.open(str(folder / "clip.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((8000 * np.sin(np.arange(8000) / 9)).astype("<i2").tobytes())
    for row in rows:
        row["audio"] = "clip.wav"
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embeddings=16, **shape)
    transformers.Wav2Vec2Model(config).save_pretrained(folder / "encoder")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder / "encoder")
    return {"audio_encoder": folder / "encoder", "audio_layer": 1}


@pytest.mark.parametrize("name", [*PAPERS, OURS, "baseline-ch-sims-v2"])
def test_a_recipe_trains_with_flags_overriding_it(name, backbone, tmp_path):
    rows, data = rows_for(name), tmp_path / "rows.jsonl"
    family = FAMILIES.get(name.split("-")[1], "bert")
    flags = tiny.QUICK | {"backbone": backbone(family), "max_steps": 1, "warmup_steps": 0}
    tiny.write_rows(data, rows)
    if name.startswith("emtds"):
        rows = [{key: row[key] for key in ("text", "label", "split")} for row in rows]
        np.save(tmp_path / "signal.npy", np.random.default_rng(0).normal(size=(256, 4)))
        signals = dict.fromkeys(read_recipe(name)["signals"], "signal.npy")
        flags |= as_speech(rows, tmp_path) if "audio" in read_recipe(name)["modalities"] else {}
        signals |= {"video": "signal.npy"} if "video" in read_recipe(name)["modalities"] else {}
        data.write_text("".join(json.dumps(row | signals) + "\n" for row in rows))

    results = mvfa.train(recipe=name, data=data, output_dir=tmp_path / "run", **flags)
    assert 0 < results["train_loss"] < math.inf
    assert results.keys() & {"test_mae", "test_accuracy"}
    config = json.loads((tmp_path / "run/config.json").read_bytes())
    expected = settings_of(name).config | {"hidden_size": 32}
    assert {key: config[key] for key in expected} == expected


@pytest.mark.parametrize("llm", ["llama2", "qwen3"])
def test_the_recipes_work_on_the_real_configs_of_their_backbones(llm, tmp_path):
    if not (root := os.environ.get("MVFA_TEST_BACKBONES")):
        pytest.skip("MVFA_TEST_BACKBONES is not set")
    name = f"mvfa-{llm}-meld"
    settings, rows = settings_of(name), rows_for(name)
    folder = str(Path(root) / settings.run.backbone.split("/")[1])
    config = mvfa.MVFAConfig.from_data(rows, backbone=folder, **settings.config)
    assert config.backbone_hidden_size == 4096
    assert 6.0e6 <= mvfa.MVFAModel(config, backbone=False).get_nb_trainable_parameters()[0] <= 6.3e6

    # Depth, heads and rotary settings stay real.
    narrow = load_config(folder, hidden_size=64, head_dim=8, intermediate_size=16, vocab_size=384, eos_token_id=2)
    narrow.bos_token_id, narrow.initializer_range = 1, 0.2
    transformers.AutoModelForCausalLM.from_config(narrow, dtype=torch.float32).save_pretrained(tmp_path)
    tiny.make_tokenizer().save_pretrained(tmp_path)
    config = mvfa.MVFAConfig.from_data(rows, backbone=str(tmp_path), **settings.config)
    model = mvfa.MVFAModel(config, dtype="float32").train()
    model(**mvfa.MVFAProcessor(config)(rows[:2])).loss.backward()
    assert 0 < model.fusion.enqf.queries.grad.norm() < math.inf


def test_the_papers_plan_is_valid():
    tables = StudyOptions(plan="paper").tables()
    metrics = {
        "scores": sims_metrics(predictions=[0, 1], references=[0, 1]),
        "classes": class_metrics(predictions=["a"], references=["a"], labels=["a"]),
    }
    recipes = set()
    for table in tables:
        variants = table.rows("mvfa", list, str)
        assert len(variants) > 1 and table.published.keys() <= variants.keys()
        for row, own in variants.items():
            changes = table.settings | own
            streams = {"audio": {"width": 2}, "video": {"width": 2}}
            settings = Settings.of(changes | {"output_dir": "out"})
            config = settings.config_class(streams=streams, **settings.config)
            first = Settings.of(table.settings | {"output_dir": "out"})
            assert (settings.data, settings.reading) == (first.data, first.reading)
            assert all(settings.config.get(name) == first.config.get(name) for name in ("labels", "score_range"))
            published = table.published.get(row, {})
            assert published.keys() <= metrics[config.task].keys()
            assert all(0 < value < 1 for value in published.values())
            recipes.add(changes["recipe"])
    assert recipes == {*MVFA, *(f"baseline-{data}" for data in WIDTHS)}
    for table in tables[:3]:
        types = {changes.get("model_type") for changes in table.variants.values()}
        assert types == {None, "tfn", "lmf", "mult", "misa", "self_mm"}
    assert len({table.title for table in tables}) == len(tables)


def test_the_papers_plan_has_emt_dss_tables_only_where_their_data_is(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data" / "kemdy20").mkdir(parents=True)
    recipes = {table.settings["recipe"] for table in StudyOptions(plan="paper").tables()}
    assert recipes & {*EMTDS} == {"emtds-kemdy20"}
    assert "its data is not at data/cmu-mosei/CMU_MOSEI_Labels.csd" in caplog.text
    for table in read_plan("paper")[-2:]:
        for own in table.rows("emtds", list, str).values():
            mvfa.EMTDSConfig(**Settings.of(table.settings | own | {"output_dir": "out"}).config).refuse_unused(own)
    assert StudyOptions().seeds == [0, 1111, 2222, 3333, 4444]
