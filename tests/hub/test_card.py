import html
import json
import re

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import mvfa
from mvfa.hub.card import write_card

ODD = [
    "<script>x</script>",
    "a | b",
    "[x](y) ![x](y)",
    "**c** _d_ `e` ~~f~~ &amp; \\",
    '"\n```\n---\n# g: {{ h }}',
    "高兴",
]


def card_of(folder, results, dataset=None, arguments=None, **settings):
    mvfa.MVFAConfig(**{"labels": ["a", "b"]} | settings).save_pretrained(folder)
    write_card(folder, results, dataset=dataset, arguments=arguments)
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


def test_a_card_without_results_shows_none(tmp_path):
    arguments = {"seed": 3, "output_dir": "/home/secret", "hub_token": "secret"}
    card = card_of(tmp_path, {"test_accuracy": float("nan")}, arguments=arguments)
    assert card.data.eval_results is None and "No result" in card.text
    assert "seed=3" in card.text and "secret" not in card.content


def test_a_card_says_if_predictions_favour_rare_classes(tmp_path):
    assert "class_balance=0.3" in card_of(tmp_path, {}, class_balance=0.3, label_counts=[9, 1]).text
    assert "class_balance" not in card_of(tmp_path, {}, label_counts=[9, 1]).text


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
