import html
import json
import re

import pytest
import tiny
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from transformers import AutoModel

import mvfa
from mvfa.hub.card import write_card
from mvfa.models.processing import AffectProcessor

ODD = [
    "<script>x</script>",
    "a | b",
    "[x](y) ![x](y)",
    "**c** _d_ `e` ~~f~~ &amp; \\",
    '"\n```\n---\n# g: {{ h }}',
    "高兴",
]


def card_of(folder, results, dataset=None, arguments=None, facts=None, **settings):
    mvfa.MVFAConfig(**{"labels": ["a", "b"]} | settings).save_pretrained(folder)
    write_card(folder, results, dataset=dataset, arguments=arguments, **facts or {})
    return ModelCard.load(folder / "README.md")


def snippet_of(card):
    return re.search("```python(.*?)```", card.text, re.S)[1]


@pytest.mark.parametrize(("task", "metric"), [("classes", "weighted_f1"), ("scores", "mae")])
def test_a_runs_card_has_its_results_and_a_snippet_that_runs(trained, task, metric, monkeypatch):
    run = trained(task=task)
    card = ModelCard.load(run.folder / "README.md")
    shown = {(each.dataset_split, each.metric_type): each.metric_value for each in card.data.eval_results}
    assert shown["test", metric] == round(run.results[f"test_{metric}"], 4)
    assert shown["validation", metric] == round(run.results[f"eval_{metric}"], 4)
    assert str(run.folder.parent) not in card.content
    monkeypatch.chdir(run.folder)
    exec(snippet_of(card), names := {})
    assert names["pipe"](names["row"])[0]["label"] in ("anger", "joy", "sadness", "sentiment")


def test_a_users_own_model_type_gets_a_card_and_loads(tmp_path, monkeypatch):
    monkeypatch.setattr("mvfa.models.registry.MODEL_TYPES", {})

    class WhistleConfig(mvfa.ALMTConfig):
        model_type = "whistle"
        title = "Whistle <model>"

    class WhistleModel(mvfa.ALMTModel):
        config: WhistleConfig
        config_class = WhistleConfig

    mvfa.register_model(WhistleConfig, WhistleModel)
    config = WhistleConfig.from_data(tiny.make_rows(), modalities=["audio", "video"], hidden_size=32)
    WhistleModel(config).save_pretrained(tmp_path)
    AffectProcessor(config).save_pretrained(tmp_path)
    write_card(tmp_path, {})
    card = ModelCard.load(tmp_path / "README.md")
    assert "# Whistle \\<model\\> for" in card.text and "import the module that defines" in card.text
    monkeypatch.chdir(tmp_path)
    exec(snippet_of(card), names := {})
    assert type(names["pipe"].model) is WhistleModel
    assert type(AutoModel.from_pretrained(tmp_path, trust_remote_code=True)) is WhistleModel


def test_a_card_without_results_shows_none(tmp_path):
    arguments = {"seed": 3, "output_dir": "/home/secret", "hub_token": "secret"}
    card = card_of(tmp_path, {"test_accuracy": float("nan")}, arguments=arguments)
    assert card.data.eval_results is None and "No result" in card.text
    assert "seed=3" in card.text and "secret" not in card.content


def test_a_card_says_if_predictions_favour_rare_classes(tmp_path):
    assert "rare classes" in card_of(tmp_path, {}, class_balance=0.3, label_counts=[9, 1]).text
    assert "rare classes" not in card_of(tmp_path, {}, label_counts=[9, 1]).text


def test_a_card_gives_the_protocol_the_statuses_and_the_baseline(tmp_path):
    facts = {"protocol": "No test speaker was in training.", "statuses": {"test": {"ok": 6, "file not found": 1034}}}
    card = card_of(tmp_path, {"test_accuracy": 0.5, "test_linear_accuracy": 0.625}, facts=facts)
    assert facts["protocol"] in card.text and "| test | file not found (1,034), ok (6) |" in card.text
    assert "| Metric | test | test, linear baseline |" in card.text and "| `accuracy` | 0.5000 | 0.6250 |" in card.text
    assert [result.metric_value for result in card.data.eval_results] == [0.5]


def test_a_card_shows_no_calibration_figure_of_the_rows_it_was_fitted_to(tmp_path):
    results = {"eval_accuracy": 0.5, "eval_ece": 0.0123, "eval_nll": 0.0456, "test_ece": 0.0789}
    assert "0.0123" in card_of(tmp_path, results).content
    card = card_of(tmp_path, results, calibration={"temperature": 2.0})
    assert "0.0789" in card.content and "0.0123" not in card.content and "0.0456" not in card.content


def test_a_card_names_hub_models_and_no_folder(tmp_path):
    recipe = {"modalities": ["audio", "video"], "audio_encoder": "org/ears", "video_encoder": "/home/secret"}
    streams = {"audio": {"width": 7, "names": None}, "video": {"width": 9, "names": None}}
    backbone = {"base_model_name_or_path": "org/llm", "base_model_revision": "abc123"}
    card = card_of(tmp_path, {}, feature_recipe=recipe, streams=streams, **backbone)
    assert card.data.base_model == "org/llm" and "secret" not in card.content
    assert all(part in card.text for part in ("abc123", "org/ears", "7 values"))


@pytest.mark.parametrize("text", ODD)
def test_users_text_stays_text(tmp_path, text):
    def rendered(name):
        streams = {name: {"width": 1, "names": [name]}}
        card = card_of(tmp_path, {"test_accuracy": 0.5}, name, labels=[name, "other"], streams=streams)
        return card, MarkdownIt("js-default", {"html": True}).render(card.text)

    (card, page), (_, plain) = rendered(text), rendered("plain")
    assert re.findall("<[^>]*>", page) == re.findall("<[^>]*>", plain)
    assert html.unescape(page.partition("<pre>")[0]).count(" ".join(text.split())) == 5
    assert card.data.eval_results[0].dataset_name == text
    assert json.loads(re.search(r'(".*"): np\.zeros', snippet_of(card))[1]) == text
