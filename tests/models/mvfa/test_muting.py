"""A stream that does not help must not hurt."""

import numpy as np
import pytest
import torch

import mvfa


def reviews(groups, seed, voice_tells):
    """Ten rows for each person. The words tell a row's score in part, and the person's own bias does the rest.

    The voice is wide, and says who is speaking. It says nothing else, unless `voice_tells` the bias.
    """
    random, rows = np.random.default_rng(seed), []
    for _ in range(groups):
        # As in real features, the many values follow from a few traits.
        bias, voice = random.normal(0, 1), random.normal(size=8).repeat(8)
        if voice_tells:
            voice[:48] = 3 * bias
        for level in random.integers(3, size=10):
            text = f"{random.integers(1000)} {['stop it now', 'i miss them', 'what a lovely day'][level]}"
            frames = voice + 0.3 * random.normal(size=(2, 64))
            rows.append({"text": text, "label": float(np.clip(level - 1 + bias, -3, 3)), "audio": frames})
    return rows


@pytest.fixture
def train(build, tmp_path):
    def train(voice_tells, **settings):
        rows, validation, test = (reviews(count, seed, voice_tells) for seed, count in enumerate((16, 30, 40)))
        model, processor = build(rows, score_range=[-3, 3], **settings)
        schedule = {"max_steps": 120, "learning_rate": 5e-3, "eval_strategy": "no", "save_strategy": "no"}
        args = mvfa.MVFATrainingArguments(tmp_path, **schedule)
        mvfa.MVFATrainer(model, args, rows, validation, processing_class=processor).train()
        return model, processor, lambda: mvfa.predict(model, processor, test, labels=True).metrics()["mae"]

    return train


def test_a_stream_that_only_identifies_the_group_leaves_the_result_of_text_alone(train, tmp_path):
    text_alone = train(voice_tells=False, modalities=["text"])[2]()
    model, processor, error = train(voice_tells=False)
    assert model.config.muted_streams == ["audio"]
    assert error() < text_alone + 0.03

    model.save_pretrained(tmp_path / "saved")
    reloaded = mvfa.MVFAModel.from_pretrained(tmp_path / "saved", dtype="float32")
    rows = [{"text": text, "audio": np.full((1, 64), value)} for text in ("stop it now", "") for value in (-1, 1)]
    scores = reloaded(**processor(rows)).predictions
    assert torch.isclose(scores[0], scores[1], atol=1e-5) and not torch.isclose(scores[2], scores[3], atol=1e-3)
    model.config.muted_streams = []
    assert error() > text_alone + 0.06


def test_a_stream_that_helps_is_kept(train):
    model, _, error = train(voice_tells=True)
    with_voice = error()
    assert model.config.muted_streams == []
    model.config.muted_streams = ["audio"]
    assert with_voice < error() - 0.1
