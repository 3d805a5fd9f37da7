import hashlib
import json
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from huggingface_hub import constants
from media.samples import RATE, babble, scene, tone, write
from transformers import PreTrainedModel, WhisperFeatureExtractor, WhisperModel

from mvfa.media import extraction, results
from mvfa.media.decoding import Clip
from mvfa.media.encoders import AudioEncoder, feature_dtype
from mvfa.media.recipe import FeatureRecipe
from mvfa.media.stages import Stage
from mvfa.utterance import Utterance

BOTH = ["audio", "video"]


def row(path, modality="video", **fields):
    return Utterance(id=Path(path).name, media={modality: str(path)}, **fields)


@pytest.fixture
def sounds(tmp_path):
    lengths = [1, 1.1, 0.01, 2.5, 1.2]
    return [row(write(tmp_path / f"{i}.wav", tone(s, 200 + 150 * i)), "audio") for i, s in enumerate(lengths)]


@pytest.fixture
def encoded(monkeypatch):
    """Every sound that reaches the audio encoder."""
    seen, call = [], AudioEncoder.__call__
    monkeypatch.setattr(AudioEncoder, "__call__", lambda self, sounds: seen.extend(sounds) or call(self, sounds))
    return seen


@pytest.mark.parametrize(("audio", "video"), [("whisper", "vit"), ("wav2vec2", "resnet")])
def test_a_video_gives_both_streams_the_same_alone_and_in_a_batch(extractor, talk, sounds, audio, video):
    rows = [row(talk, text="Hello", label="joy"), *sounds, row(talk, start=1)]
    together, single = extractor(audio, video)(rows, BOTH), extractor(audio, video)
    first = together[0]
    assert (first.text, first.label, first.media, first.notes) == ("Hello", "joy", {}, ())
    assert [(s.shape, s.dtype) for s in first.streams.values()] == [((7, 16), np.float32), ((4, 16 + 288), np.float32)]
    for source, batched in zip(rows, together, strict=True):
        [alone] = single([source], BOTH)
        assert alone.streams.keys() == batched.streams.keys() >= {"audio"}
        for name, features in alone.streams.items():
            np.testing.assert_allclose(features, batched.streams[name], atol=1e-4)


def test_a_full_window_equals_the_stock_encoders_block(extractor, encoders, tmp_path, monkeypatch):
    monkeypatch.setattr("mvfa.media.encoders.feature_dtype", lambda device: torch.float32)
    path = write(tmp_path / "a.wav", np.tile(babble(3), 10))
    [ours] = extractor(audio_frame_ms=200)([row(path, "audio")], ["audio"])
    inputs = WhisperFeatureExtractor()(Clip(path).sound(), sampling_rate=RATE, return_tensors="pt").input_features
    states = WhisperModel.from_pretrained(encoders / "whisper").encoder(inputs, output_hidden_states=True).hidden_states
    np.testing.assert_allclose(ours.streams["audio"], states[2].view(150, 10, 16).mean(1).detach(), atol=1e-4)


@pytest.mark.parametrize("encoder", ["whisper", "wav2vec2"])
def test_several_audio_blocks_give_each_ones_features_side_by_side(extractor, talk, encoder):
    def features(layer):
        return extractor(encoder, audio_layer=layer)([row(talk, "audio")], ["audio"])[0].streams["audio"]

    np.testing.assert_array_equal(features([2, 1]), np.hstack([features(1), features(2)]))
    assert FeatureRecipe(audio_layer=[2]) == FeatureRecipe(audio_layer=2)


def test_later_frames_matter_and_a_frame_without_a_face_is_missing(extractor, tmp_path):
    opening = [scene()] * 2 + [scene((80, 20, 140))] * 2
    rows = [
        row(write(tmp_path / f"{tint}.webm", None, opening + [scene((80, 20, 140, tint))] * 2, codecs=["libvpx"]))
        for tint in ("red", "blue")
    ]
    red, blue = (result.streams["video"] for result in extractor()(rows, ["video"]))
    assert np.isnan(red).all(axis=1).tolist() == [True, False, False]
    assert abs(red[2] - blue[2]).max() > 10 * abs(red[1] - blue[1]).max()


def test_bad_clips_get_their_cause_and_shift_no_other_row(extractor, talk, tmp_path):
    data = Path(talk).read_bytes()
    (tmp_path / "corrupt.mp4").write_bytes(data[: data.index(b"moov") - 4])
    (tmp_path / "empty.mp4").touch()
    face = [scene((80, 20, 140))] * 2
    cases = [
        (row(tmp_path / "corrupt.mp4"), [], "unreadable file: corrupt.mp4 (damaged, or not audio or video)"),
        (row(tmp_path / "empty.mp4"), [], "empty file"),
        (row(tmp_path / "absent.mp4"), [], "file not found"),
        (row(talk, start=1, end=1), [], "zero-length clip"),
        (row(write(tmp_path / "mute.mp4", None, face)), ["video"], "no audio track"),
        (row(write(tmp_path / "silent.mp4", np.zeros(8000), face)), ["video"], "silent"),
        (row(write(tmp_path / "sound.m4a", tone(1))), ["audio"], "no video track"),
        (row(write(tmp_path / "wall.mp4", tone(0.4), [scene()])), ["audio"], "no face"),
        (row(write(tmp_path / "long.wav", tone(305)), "audio"), ["audio"], "long clip"),
    ]
    plain = Utterance(id="plain", text="No media")
    *results, untouched, good = extractor()([case[0] for case in cases] + [plain, row(talk)], BOTH)
    assert [(r.id, list(r.streams), r.notes) for r in results] == [(r.id, s, (note,)) for r, s, note in cases]
    assert len(results[-1].streams["audio"]) == 954
    assert untouched is plain
    np.testing.assert_allclose(
        good.streams["audio"], extractor()([row(talk)], ["audio"])[0].streams["audio"], atol=1e-4
    )


def test_it_is_an_error_if_every_clip_fails(extractor, tmp_path):
    rows = [row(tmp_path / "a.mp4"), row(tmp_path / "b.mp4")]
    with pytest.raises(ValueError, match=r"None of the 2 clips.*a\.mp4: file not found"):
        extractor()(rows, BOTH)
    assert extractor()(rows[:1], BOTH)[0].notes == ("file not found",)


def test_only_what_is_asked_for_and_lacking_is_extracted(extractor, talk):
    own = np.ones((1, 3), np.float32)
    [result] = extractor(transcriber="absent/model")([row(talk, text="Hi", streams={"audio": own})], ["text", "audio"])
    assert (result.text, list(result.streams), result.media) == ("Hi", ["audio"], {})
    assert result.streams["audio"] is own


def test_a_broken_or_unsuitable_encoder_is_an_error(extractor, encoders, talk, tmp_path):
    model = WhisperModel.from_pretrained(encoders / "whisper")
    model.encoder.conv1.bias.data.fill_(torch.nan)
    model.save_pretrained(shutil.copytree(encoders / "whisper", tmp_path / "broken"))
    for settings, message in [
        ({"audio": tmp_path / "broken"}, "non-finite"),
        ({"audio": "vit"}, "neither a Whisper nor"),
        ({"audio_layer": 5}, "has 4 blocks"),
        ({"video": "wav2vec2"}, "not an image encoder"),
    ]:
        with pytest.raises(ValueError, match=message):
            extractor(**settings)([row(talk, end=0.5)], BOTH)


def test_an_interrupted_run_resumes_to_the_same_result(extractor, sounds, encoded, monkeypatch):
    expected = extractor()(sounds, ["audio"])
    read = Clip.sound

    def interrupt(clip, channel):
        if clip.path.name == "3.wav":
            raise KeyboardInterrupt
        return read(clip, channel)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stage, "batch_seconds", 1)
        patch.setattr(Clip, "sound", interrupt)
        extractor(cache="shared")(sounds, ["audio"])
    encoded.clear()
    resumed = extractor(cache="shared")(sounds, ["audio"])
    assert len(encoded) == 2
    for before, after in zip(expected, resumed, strict=True):
        np.testing.assert_allclose(before.streams["audio"], after.streams["audio"], atol=1e-4)


def test_the_cache_goes_by_content_and_recipe(extractor, tmp_path, encoded):
    def computes(path, **settings):
        encoded.clear()
        assert extractor(cache="shared", **settings)([row(path, "audio")], ["audio"])[0].streams
        return bool(encoded)

    path = write(tmp_path / "a.wav", tone(1))
    assert computes(path)
    assert not computes(shutil.copy(path, tmp_path / "copy.wav"), video_fps=5)
    for entry in (tmp_path / "shared").rglob("*.npz"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert computes(path)
    assert computes(path, audio_layer=1)
    assert computes(write(tmp_path / "a.wav", tone(1, 500)))


def test_features_that_the_first_release_cached_are_found(extractor, encoders, tmp_path):
    path = Path(write(tmp_path / "a.wav", tone(1)))
    recipe = FeatureRecipe(audio_encoder=str(encoders / "whisper")).pinned(["audio"])
    settings = {"audio_encoder": recipe.audio_encoder, "audio_revision": recipe.audio_revision}
    settings |= {"audio_frame_ms": 320, "audio_layer": None, "version": 1}
    dtype = str(feature_dtype(torch.device("cpu")))
    parts = [hashlib.sha256(path.read_bytes()).hexdigest(), [None, None], "None", [settings, dtype]]
    key = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
    (tmp_path / "old" / key[:2]).mkdir(parents=True)
    fields = json.dumps({"text": None, "notes": ["damaged file"]})
    np.savez(tmp_path / "old" / key[:2] / f"{key}.npz", fields=fields, features=np.float32([[1, 2]]))
    [result] = extractor(cache="old")([row(path, "audio")], ["audio"])
    assert (result.streams["audio"].tolist(), result.notes) == (
        [[1, 2]],
        ("damaged file: parts of a.wav were skipped",),
    )


def test_extraction_keeps_the_cache_within_its_cap(encoders, sounds, tmp_path, monkeypatch, encoded):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setenv("MVFA_CACHE_GB", "0")
    recipe = FeatureRecipe(audio_encoder=str(encoders / "whisper"))
    for job, computed in ((sounds[:3], 3), (sounds[:3], 0), (sounds[3:], 2), (sounds, 3)):
        encoded.clear()
        assert all(each.streams for each in extraction.Extractor(recipe)(job, ["audio"]))
        assert len(encoded) == computed


def test_threads_share_an_extractor(extractor, sounds):
    expected, shared = extractor()(sounds, ["audio"]), extractor()
    with ThreadPoolExecutor(len(sounds)) as pool:
        results = list(pool.map(lambda each: shared([each], ["audio"])[0], sounds))
    for ours, alone in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours.streams["audio"], alone.streams["audio"], atol=1e-4)


def test_many_features_are_views_of_one_mapped_file(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "MOST_BYTES_IN_MEMORY", 100_000)
    descriptors = psutil.Process().num_fds()
    tracemalloc.start()
    made = ((clip, results.Result(np.full((4 + clip % 3, 1000), clip, np.float32), ("note",))) for clip in range(2000))
    collected = results.collect(made, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(result.value.nbytes for result in collected.values()) / 10
    assert psutil.Process().num_fds() <= descriptors + 1 and not list(tmp_path.iterdir())
    for clip, result in collected.items():
        assert result.value.shape == (4 + clip % 3, 1000) and (result.value == clip).all() and result.notes == ("note",)


TWO_PROCESSES = """
import pathlib, pickle, sys
from mvfa.media.encoders import AudioEncoder
from mvfa.media.extraction import Extractor
from mvfa.processes import Processes

folder = pathlib.Path(sys.argv[1])
recipe, rows = pickle.loads((folder / "job").read_bytes())
seen, call = [], AudioEncoder.__call__
AudioEncoder.__call__ = lambda self, sounds: seen.extend(sounds) or call(self, sounds)
processes = Processes.launched()
rows = Extractor(recipe, folder / "both", processes=processes)(rows, ["audio"])
(folder / f"result{processes.index}").write_bytes(pickle.dumps((len(seen), rows)))
"""


def test_two_processes_share_the_clips_and_each_gets_the_result_of_one(extractor, sounds, tmp_path):
    alone = extractor()
    rows = [*sounds, row(tmp_path / "absent.wav", "audio")]
    (tmp_path / "job").write_bytes(pickle.dumps((alone.recipe, rows)))
    (tmp_path / "job.py").write_text(TWO_PROCESSES)
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0"]
    subprocess.run([sys.executable, *launch, "--local_addr=127.0.0.1", tmp_path / "job.py", tmp_path], check=True)
    outcomes = [pickle.loads((tmp_path / f"result{index}").read_bytes()) for index in (0, 1)]
    assert [count for count, _ in outcomes] == [3, 2]
    for _, shared in outcomes:
        for ours, expected in zip(shared, alone(rows, ["audio"]), strict=True):
            assert ours.notes == expected.notes
            np.testing.assert_allclose(ours.streams.get("audio", 0), expected.streams.get("audio", 0), atol=1e-4)


def test_no_encoder_is_loaded_with_kernels_from_the_hub(extractor, talk, monkeypatch):
    asked = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda model, use, *rest, **more: asked.append(use))
    extractor()([row(talk, end=0.5)], BOTH)
    assert asked == [False, False]
