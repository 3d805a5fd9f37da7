import numpy as np
import pytest
import tiny
import torch

import mvfa
from mvfa.models.emtds.opinions import FUSION_RULES
from mvfa.models.emtds.weighted_fusions import WEIGHTED_FUSIONS

ROWS = [{name: row[name] for name in ("label", "audio", "video")} for row in tiny.make_rows(48)]
FUSIONS = [{"fusion": name} for name in (*FUSION_RULES, *WEIGHTED_FUSIONS)] + [
    {"fusion": name, "evidential": evidential} for name in ("concat", "attention") for evidential in (True, False)
]


def build(rows=ROWS, **settings):
    config = mvfa.EMTDSConfig.from_data(rows, hidden_size=16, **settings)
    torch.manual_seed(0)
    return mvfa.EMTDSModel(config).eval(), mvfa.EMTDSProcessor(config)


@pytest.mark.parametrize("settings", [*FUSIONS, {"risk": "squared_error"}], ids=str)
def test_every_fusion_learns_without_any_text_or_backbone(tmp_path, settings):
    model, processor = build(**settings)
    args = mvfa.MVFATrainingArguments(tmp_path, max_steps=30, learning_rate=2e-2, save_strategy="no")
    mvfa.MVFATrainer(model, args, ROWS, processing_class=processor).train()
    assert model.config.base_model_name_or_path is None
    assert mvfa.predict(model, processor, ROWS, labels=True).metrics()["accuracy"] > 0.85


@pytest.mark.parametrize("settings", FUSIONS, ids=str)
def test_every_fusion_takes_raters_votes(settings):
    model, processor = build(**settings)

    def loss(label):
        return model(**processor([row | {"label": label} for row in ROWS[:4]])).loss.item()

    assert loss({"joy": 3, "anger": 0}) == pytest.approx(loss("joy"))
    assert loss({"joy": 3, "anger": 1}) == pytest.approx(0.75 * loss("joy") + 0.25 * loss("anger"), rel=0.01)


def test_a_missing_modality_is_a_vacuous_opinion():
    model, processor = build()
    output = model(**processor([ROWS[0], ROWS[0] | {"video": None}]))
    details = output.details
    torch.testing.assert_close(output.logits[1].exp(), details["audio"][1])
    assert details["uncertainty"][1] > details["uncertainty"][0]
    assert details["conflict"][0] > details["conflict"][1] == 0


def test_the_kl_term_is_annealed_over_epochs():
    model, processor = build(dropout=0, stream_noise=0, kl_weight=1.0)
    losses = []
    for epoch in (0, 5, 10, 20):
        losses.append(model.train()(**processor(ROWS), epoch=epoch).loss.item())
    assert losses[0] < losses[1] < losses[2] == losses[3]


def test_long_narrow_streams_get_the_convolutional_encoder():
    rows = [row | {"eda": np.zeros((240, 1))} for row in ROWS]
    assert build(rows)[0].config.signals == ["eda"]


def test_scores_are_refused():
    with pytest.raises(ValueError, match="EMT-DS model predicts classes"):
        build(tiny.make_rows(3, "scores"), modalities=["audio"])
