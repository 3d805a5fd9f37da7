import os
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from media.samples import RATE, babble, tone, write

from mvfa.media.languages import Transcript, agreed_languages
from mvfa.media.recipe import FeatureRecipe
from mvfa.media.transcription import Transcriber, _cut_loop, _Decoder
from mvfa.utterance import Utterance

TINY = "openai/whisper-tiny"


def row(path, **fields):
    return Utterance(id="1", media={"audio": str(path)}, **fields)


@pytest.fixture(scope="module")
def transcriber():
    transcriber = Transcriber(FeatureRecipe(transcriber=TINY), torch.device("cpu"))
    # Rounding to 16 bits may tip a close choice between words, and babble has no end for Whisper.
    transcriber.model.float().config.max_target_positions = 10
    return transcriber


@pytest.fixture
def heard(monkeypatch):
    """Lets a passage's transcript be its length and language, which seems German if it is short. Lists the lengths."""
    lengths = []

    def transcribe(self, passages, language):
        for passage in passages:
            seconds = round(len(passage) / RATE)
            lengths.append(seconds)
            found = language or ("de" if seconds < 2 else "en")
            yield Transcript(f" {seconds}s {found}", found, 1.0, seconds)

    monkeypatch.setattr(Transcriber, "__init__", lambda self, *rest: vars(self).update(language_tokens={"en", "de"}))
    monkeypatch.setattr(Transcriber, "_transcribe", lambda *arguments: list(transcribe(*arguments)))
    return lengths


def test_rows_without_text_are_transcribed_if_they_hold_speech(extractor, talk, tmp_path, heard):
    long = write(tmp_path / "long.wav", np.concatenate([babble(3), np.zeros(28 * RATE), babble(4)]))
    rows = [row(talk), row(write(tmp_path / "hum.wav", tone(1))), row(long), row(talk, text="Given")]
    for _ in ("computed", "cached"):
        assert [(r.text, r.language, r.notes) for r in extractor(cache="c", transcriber=TINY)(rows, ["text"])] == [
            ("2s en", "en", ("transcribed",)),
            ("", "", ("no speech",)),
            ("3s en 4s en", "en", ("transcribed",)),
            ("Given", "", ()),
        ]
    assert sorted(heard) == [2, 3, 4]


def test_nothing_is_transcribed_unless_text_is_wanted(extractor, talk, heard):
    [extracted] = extractor(transcriber=TINY)([row(talk)], ["audio"])
    assert "audio" in extracted.streams and not extracted.text and not heard


@pytest.mark.parametrize(
    ("settings", "languages"),
    [({}, ["en", "en"]), ({"language": "German"}, ["de", "de"]), ({"version": 1}, ["en", "de"])],
)
def test_a_short_turn_takes_the_language_of_its_recording(extractor, tmp_path, heard, settings, languages):
    path = write(tmp_path / "a.wav", babble(4))
    rows = extractor(transcriber=TINY, **settings)([row(path, start=0, end=3), row(path, start=3, end=4)], ["text"])
    assert [(each.text[-2:], each.language) for each in rows] == list(zip(languages, languages, strict=True))


def test_languages_are_agreed_within_a_file_and_then_across_files():
    clips = [
        ("english.wav", Transcript("", "en", 0.99, 60), "en"),
        ("english.wav", Transcript("", "de", 0.95, 0.5), "en"),
        ("english.wav", Transcript("", "fr", 0.99, 3), "fr"),
        ("english.wav", Transcript("", "fr", 0.5, 3), "en"),
        ("german.wav", Transcript("", "de", 0.99, 4), "de"),
        ("german.wav", Transcript("", "en", 0.6, 1), "de"),
        ("both.wav", Transcript("", "en", 0.99, 5), "en"),
        ("both.wav", Transcript("", "es", 0.99, 4), "es"),
        ("both.wav", Transcript("", "es", 0.6, 1), "es"),
        ("word.wav", Transcript("", "nl", 0.6, 1), "en"),
    ]
    files, transcripts, expected = zip(*clips, strict=True)
    assert agreed_languages(transcripts, files) == list(expected)


def test_a_language_that_is_only_guessed_is_undetermined(extractor, talk, heard, monkeypatch):
    guess = Transcript("Yen resen", "en", 0.4, 2)
    monkeypatch.setattr(Transcriber, "_transcribe", lambda self, passages, language: [guess] * len(passages))
    [alone] = extractor(transcriber=TINY)([row(talk)], ["text"])
    assert (alone.text, alone.language) == ("Yen resen", "und")
    assert agreed_languages([guess, Transcript("Yes", "en", 0.8, 1)], ["a.wav", "b.wav"]) == ["en", "en"]


def test_the_whole_window_gives_the_words_of_the_stock_model(transcriber, monkeypatch):
    monkeypatch.setattr(transcriber, "hears_whole_window", True)
    inputs = transcriber.processor(babble(2), sampling_rate=RATE, return_attention_mask=True, return_tensors="pt")
    tokens = transcriber.model.generate(**inputs, task="transcribe", language="en", max_new_tokens=6)
    [transcript] = transcriber([[babble(2)]], "en")
    assert transcript.text == transcriber.processor.decode(tokens[0], skip_special_tokens=True).strip() != ""


@torch.inference_mode()
def test_a_few_positions_stand_for_the_whole_window(transcriber):
    states, log_counts = transcriber._encode(babble(2))
    assert len(states) < 1500 / 5 and log_counts.exp().sum() == pytest.approx(1500)
    assert not log_counts[:100].any()  # those of the sound itself

    copies = states.repeat_interleave(log_counts.exp().round().long(), dim=0)
    decoder = _Decoder(transcriber.model, [(states, log_counts), (copies, torch.zeros(1500))])
    weighted, repeated = decoder.step([transcriber.tokens.decoder_start_token_id] * 2)
    torch.testing.assert_close(weighted, repeated, atol=1e-3, rtol=1e-3)


@torch.inference_mode()
def test_the_decoder_gives_the_states_of_the_stock_one(transcriber):
    torch.manual_seed(0)
    model = deepcopy(transcriber.model).float()
    # A new model's biases are zero and its attention is even, which would hide a mistake in either.
    for weights in model.parameters():
        weights.normal_(std=0.3)
    heard, tokens = torch.randn(2, 9, model.config.d_model), torch.tensor([[1, 2, 3], [4, 5, 6]])
    expected = model.get_decoder()(tokens, encoder_hidden_states=heard).last_hidden_state
    decoder = _Decoder(model, [(states, torch.zeros(9)) for states in heard])
    decoder.step([1, 4])
    torch.testing.assert_close(decoder.step([2, 5]), expected[:, 1], atol=1e-4, rtol=1e-4)
    decoder.keep([1])
    torch.testing.assert_close(decoder.step([6]), expected[1:, 2], atol=1e-4, rtol=1e-4)


def test_a_transcript_is_the_same_alone_and_in_a_batch(transcriber):
    clips = [[babble(3, seed=1)], [babble(1)]]
    together = [(each.text, each.language) for each in transcriber(clips)]
    assert together == [(each.text, each.language) for clip in clips for each in transcriber([clip])]
    assert all(text for text, _ in together)


def test_an_unknown_language_is_refused(transcriber):
    with pytest.raises(ValueError, match="knows no language 'Klingon'"):
        transcriber([[babble(1)]], "Klingon")


def test_an_endless_phrase_is_kept_once_but_a_spoken_repetition_stays():
    endless, spoken = [1, 2, *[3, 4, 5] * 8], [7] * 14
    assert _cut_loop(endless, seconds=2) and endless == [1, 2, 3, 4, 5]
    assert not _cut_loop(spoken, seconds=2) and len(spoken) == 14


@pytest.mark.skipif("MVFA_TEST_DATA" not in os.environ, reason="needs RAVDESS")
def test_whisper_transcribes_real_speech(extractor):
    clip = Path(os.environ["MVFA_TEST_DATA"], "ravdess/clips/03-01-01-01-01-01-01.flac")
    [result] = extractor(transcriber=TINY)([row(clip)], ["text"])
    assert (result.text.lower().strip("."), result.language) == ("kids are talking by the door", "en")
