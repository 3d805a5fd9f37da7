"""What a model learns of its streams beside its weights: their scale, and what is unlike them."""

import numpy as np
import pytest
import torch

import mvfa
from mvfa.models import streams
from mvfa.models.familiarity import common_scripts, is_in_another_script


def rows_of(arrays):
    return [{"label": "ab"[index % 2], "audio": frames} for index, frames in enumerate(arrays)]


def fitted(arrays, model=None):
    config = mvfa.EMTDSConfig.from_data(rows_of(arrays), hidden_size=8, signals=[])
    model, processor = model or mvfa.EMTDSModel(config), mvfa.EMTDSProcessor(config)
    examples = processor.encode(rows_of(arrays))
    model.fit_statistics(examples, processor)
    model.fit_familiarity(examples)
    return model, processor


def test_statistics_come_from_all_frames_however_many_there_are(monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_VALUES", 16_000)
    clips = np.random.default_rng(0).normal(size=(600, 20, 16))
    clips[:, 0] += 3  # A clip's first frame is unlike its others, as an encoder's is.
    standardizer = fitted(clips)[0].standardizers["audio"]
    np.testing.assert_allclose(standardizer.mean, clips.mean((0, 1)), atol=0.02)
    np.testing.assert_allclose(standardizer.std, clips.std((0, 1)), rtol=0.03)


def test_fine_tuning_refits_the_values_whose_units_changed_and_keeps_the_others():
    random = np.random.default_rng(0)
    model, _ = fitted(random.normal(200, 30, size=(200, 1, 4)) * [1, 1, 1, 0])
    old = model.standardizers["audio"].std.clone()
    fitted(random.normal(200, 30, size=(100, 1, 4)) * [1, 1e-3, 100, 1], model)
    new = model.standardizers["audio"].std
    assert new[0] == old[0]
    torch.testing.assert_close(new[1:], torch.tensor([0.03, 3000, 30]), rtol=0.25, atol=0)


def voices(count, seed):
    """Clips of pitch, energy and six correlated values, from people who differ."""
    random, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 6))
    people = random.normal(size=(count, 1, 4)) + 0.5 * random.normal(size=(count, 5, 4))
    spectrum = people[..., 2:] @ mixing + 0.1 * random.normal(size=(count, 5, 6))
    return np.concatenate([180 + 25 * people[..., :1], 0.3 * np.exp(0.4 * people[..., 1:2]), spectrum], axis=-1)


@pytest.fixture(scope="module")
def share_flagged():
    model, processor = fitted(voices(400, seed=1))

    def share(arrays):
        table = mvfa.predict(model, processor, rows_of(arrays)).table()
        assert (table["review"] == (table["status"] == "audio unlike the training data")).all()
        return table["review"].mean()

    return share


def test_new_rows_of_the_same_kind_are_seldom_flagged(share_flagged):
    assert share_flagged(voices(500, seed=2)) <= 0.03


@pytest.mark.parametrize("units", [100, 0.01, [1e-3, *[1] * 7], [1, 100, *[1] * 6]], ids=str)
def test_rows_in_other_units_are_flagged(share_flagged, units):
    assert share_flagged(voices(200, seed=2) * units) >= 0.9


def test_noise_of_the_usual_size_is_flagged(share_flagged):
    clips = voices(200, seed=2)
    clips[..., 2:] = np.random.default_rng(3).normal(size=(200, 1, 6)) * 2 * clips[..., 2:].std((0, 1))
    assert share_flagged(clips) >= 0.9


@pytest.mark.parametrize(
    ("training", "familiar", "other"),
    [
        (
            ["It broke again."],
            ["Ça va très bien", "123 !!! 🙂", "Ｏｋ", "He said 好 and left"],
            ["OK，我不想去", "Это ужасно"],
        ),
        (["今天真好", "それは本当"], ["これは", "我不想去 OK"], ["It broke again."]),
    ],
)
def test_text_in_another_script_is_told_from_accents_symbols_and_single_words(training, familiar, other):
    known = common_scripts([*training * 500, "один"])
    assert not any(is_in_another_script(text, known) for text in familiar)
    assert all(is_in_another_script(text, known) for text in other)
