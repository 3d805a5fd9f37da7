from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
import transformers

import mvfa
from mvfa.models.transitions import PLACES
from mvfa.prediction.loop import predict_examples

ROWS = tiny.make_rows(12)
COLUMNS = ["p_anger", "p_joy", "p_sadness"]


def moody_rows(count, stays):
    """Dialogues of eight turns with a faint voice, in which each speaker keeps their emotion or draws it anew."""
    random, rows = np.random.default_rng(0), []
    for index in range(count):
        kind = rows[-2]["kind"] if stays and index % 8 >= 2 else int(random.integers(3))
        row = {"dialogue": index // 8, "speaker": "AB"[index % 2], "kind": kind, "label": list(tiny.WORDS)[kind]}
        rows.append(row | {"audio": random.normal(size=(1, 3)) + 1.5 * np.eye(3)[kind]})
    return rows


@pytest.fixture
def with_prior(build):
    model, processor = build(ROWS, transition_prior=True)
    model.config.calibration = {"temperature": 0.5, "conflict_share": 0.0, "transition_strength": 2.0}
    return model, processor


def probabilities(model, processor, rows):
    return mvfa.predict(model, processor, rows).table()[COLUMNS].to_numpy()


def test_a_class_loses_by_its_distance_from_what_was_predicted_for_the_speakers_previous_turn(with_prior):
    found = probabilities(*with_prior, ROWS)
    with_prior[0].config.calibration["transition_strength"] = 0.0
    own = probabilities(*with_prior, ROWS)
    places = torch.tensor([PLACES[label] for label in tiny.WORDS])
    usual = np.mean([[row["label"] == label for label in tiny.WORDS] for row in ROWS], axis=0)
    expected = own.copy()
    # Each dialogue has four turns, and its two speakers alternate.
    for row in (2, 3, 6, 7, 10, 11):
        expected[row] *= np.exp(-2 * (own[row - 2] - usual) @ torch.cdist(places, places).numpy())
    np.testing.assert_allclose(found, expected / expected.sum(1, keepdims=True), atol=1e-5)
    assert np.abs(found - own).max() > 0.05


def test_the_prior_is_the_same_however_the_turns_are_given_and_whatever_their_labels(with_prior):
    model, processor = with_prior
    rows = [row | {"turn": at} for at, row in enumerate(ROWS)]
    rows[4] = {name: rows[4][name] for name in ("id", "dialogue", "speaker", "turn")}
    expected = probabilities(model, processor, rows)
    pipe = transformers.pipeline("multimodal-affect", model=model, processor=processor)
    relabelled = processor.encode([row | {"label": "joy"} for row in rows])
    one_by_one = [predict_examples(model, processor, [example]).table().iloc[0] for example in relabelled]
    turn_by_turn = [
        result for at in (0, 4, 8) for result in mvfa.Conversation(pipe, details=True).extend(rows[at : at + 4])
    ]
    for results in (
        pipe(rows[::-1], details=True)[::-1],
        list(pipe(iter(rows), details=True)),
        one_by_one,
        turn_by_turn,
    ):
        np.testing.assert_allclose([[row[name] for name in COLUMNS] for row in results], expected, atol=1e-5)


def test_a_modality_that_is_hidden_is_hidden_in_the_previous_turn_too(with_prior):
    model, processor = with_prior
    hidden = [example.without(["audio"]) for example in processor.encode(ROWS)]
    together, alone = (predict_examples(model, processor, each).arrays["logits"] for each in (hidden, hidden[2:3]))
    np.testing.assert_allclose(alone[0], together[2], atol=1e-5)


@pytest.mark.parametrize("stays", [True, False])
def test_the_validation_rows_choose_a_prior_only_if_emotions_last(tmp_path, stays):
    rows = moody_rows(720, stays)
    config = mvfa.LMFConfig.from_data(rows, transition_prior=True, hidden_size=8, stream_noise=0)
    model = mvfa.LMFModel.for_run(config, {}, seed=0)
    args = mvfa.MVFATrainingArguments(
        tmp_path, num_train_epochs=2, learning_rate=1e-2, save_strategy="no", disable_tqdm=True
    )
    trainer = mvfa.MVFATrainer(model, args, rows[:160], rows[160:400])
    trainer.train()
    if stays:
        unseen = trainer.processor.encode(rows[400:])
        alone = [replace(example, previous=None) for example in unseen]
        assert trainer.evaluate(unseen)["eval_accuracy"] > trainer.evaluate(alone)["eval_accuracy"] + 0.02
    else:
        assert model.config.calibration["transition_strength"] < 0.3


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row | {"label": row["label"].replace("joy", "pride")} for row in ROWS], "no valence and arousal for 'pride'"),
        ([row | {"dialogue": None} for row in ROWS], "needs dialogues"),
        (tiny.make_rows(12, "scores"), "for a model of classes"),
    ],
)
def test_a_prior_that_could_do_nothing_is_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        mvfa.LMFConfig.from_data(rows, transition_prior=True, modalities=["audio"])


def test_synonyms_have_a_place_but_a_run_without_calibration_has_no_strength(tmp_path):
    rows = [row | {"label": row["label"].replace("joy", "Happy")} for row in ROWS]
    config = mvfa.LMFConfig.from_data(rows, transition_prior=True, modalities=["audio"])
    with pytest.raises(ValueError, match="Leave out --no_calibrate"):
        mvfa.MVFATrainer(mvfa.LMFModel(config), mvfa.MVFATrainingArguments(tmp_path, calibrate=False), rows)
