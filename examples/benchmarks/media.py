"""Time feature extraction side by side with the plain way, on the same encoders.

The plain way is what a model card shows: the stock preprocessor and the whole encoder in float32, one clip at a time.
For video it turns every frame into a picture, keeps as many as mvfa does, and runs the same face detector on each at
full size. Models are loaded and warmed up before timing, and mvfa starts from an empty cache.

    python examples/benchmarks/media.py [--audio CLIP ...] [--video CLIP ...]

Without clips it makes its own, which needs scikit-image for a face.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import dlib
import numpy as np
import torch
from PIL import Image
from transformers import AutoFeatureExtractor, AutoImageProcessor, AutoModel

import mvfa
from mvfa.media.decoding import SAMPLE_RATE, Clip
from mvfa.media.extraction import Extractor
from mvfa.media.recipe import FeatureRecipe
from mvfa.utterance import Utterance

RECIPE = FeatureRecipe()
TRANSCRIPT = "I did not think that it would end like this, but in a way I am glad that it did."


def make_clip(path: Path, seconds: float, seed: int) -> str:
    """Write noise as sound and, into an mp4, a head that sways over a grainy 720p background at 30 frames/s."""
    random = np.random.default_rng(seed)
    with av.open(str(path), "w") as file:
        audio = file.add_stream("aac", 44100, layout="mono")
        if path.suffix == ".mp4":
            from skimage.data import astronaut

            video = file.add_stream("libx264", 30, {"preset": "veryfast"}, width=1280, height=720)
            still = random.integers(90, 110, (720, 1400, 3), np.uint8)
            still[:, 340:1060] = Image.fromarray(astronaut()).crop((64, 0, 384, 320)).resize((720, 720))
            for index in range(round(seconds * 30)):
                left = round(60 + 50 * np.sin(index / 15))
                file.mux(video.encode(av.VideoFrame.from_ndarray(still[:, left : left + 1280].copy(), "rgb24")))
            file.mux(video.encode())
        noise = random.normal(0, 0.1, (1, round(seconds * 44100))).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
        frame.sample_rate = 44100
        file.mux([*audio.encode(frame), *audio.encode()])
    return str(path)


def plain_audio() -> Callable[[str], None]:
    preprocess = AutoFeatureExtractor.from_pretrained(RECIPE.audio_encoder)
    encoder = AutoModel.from_pretrained(RECIPE.audio_encoder).encoder

    def extract(path: str) -> None:
        inputs = preprocess(Clip(path).sound(), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        encoder(inputs.input_features, output_hidden_states=True)

    return extract


def plain_video() -> Callable[[str], None]:
    preprocess = AutoImageProcessor.from_pretrained(RECIPE.video_encoder)
    encoder, detector = AutoModel.from_pretrained(RECIPE.video_encoder), dlib.get_frontal_face_detector()

    def extract(path: str) -> None:
        with av.open(path) as file:
            step = round((file.streams.video[0].average_rate or 30) / RECIPE.video_fps)
            for index, frame in enumerate(file.decode(video=0)):
                picture = frame.to_ndarray(format="rgb24")
                if index % step == 0 and (boxes := detector(picture)):
                    box = boxes[0].left(), boxes[0].top(), boxes[0].right(), boxes[0].bottom()
                    crop = Image.fromarray(picture).crop(box).resize((RECIPE.face_size, RECIPE.face_size))
                    encoder(**preprocess(crop, do_resize=False, do_center_crop=False, return_tensors="pt"))

    return extract


def speed(paths: list[str], extract: Callable[[list[str]], object]) -> float:
    """Seconds of media per second. The first clip only warms up."""
    extract(paths[:1])
    began = time.perf_counter()
    extract(paths[1:])
    elapsed = time.perf_counter() - began
    return sum(Clip(path).seconds for path in paths[1:]) / elapsed


def compare(modality: str, paths: list[str], plain: Callable[[str], None], extractor: Extractor) -> None:
    def ours(paths: list[str]) -> None:
        rows = extractor([Utterance(id=path, media={modality: path}) for path in paths], [modality])
        if failed := [row for row in rows if modality not in row.streams]:
            raise SystemExit(f"{failed[0].id}: {', '.join(failed[0].notes)}")

    slow, fast = speed(paths, lambda paths: list(map(plain, paths))), speed(paths, ours)
    print(f"{modality}: plain {slow:.1f}× real time, mvfa {fast:.1f}× real time, ratio {fast / slow:.1f}")


def file_to_label(paths: list[str], extractor: Extractor) -> None:
    """One clip at a time with its transcript, through an untrained adapter, which is as fast as a trained one."""
    rows = [Utterance(id=path, text=TRANSCRIPT, label=str(path == paths[0]), media={"video": path}) for path in paths]
    config = mvfa.MVFAConfig.from_data(extractor(rows[:1], ["audio", "video"]), labels=["True", "False"])
    model, processor = mvfa.MVFAModel(config), mvfa.MVFAProcessor(config)

    def label(paths: list[str]) -> None:
        for row in (row for row in rows if row.id in paths):
            model.engine.prefixes.clear()
            mvfa.predict(model, processor, extractor([row], ["audio", "video"]))

    print(f"file to label: {speed(paths, label):.1f}× real time")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--audio", nargs="+", help="two or more different clips of up to 30 s")
    parser.add_argument("--video", nargs="+", help="two or more different clips of up to 16 s, each showing a face")
    clips = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        audio = clips.audio or [make_clip(folder / f"{i}.m4a", s, i) for i, s in enumerate([3, 1.5, 2.5, 3, 4, 6, 10])]
        video = clips.video or [make_clip(folder / f"{i}.mp4", s, i) for i, s in enumerate([1, 3, 5, 10])]
        extractor = Extractor(RECIPE, folder / "cache", device="cpu")
        compare("audio", audio, plain_audio(), extractor)
        compare("video", video, plain_video(), extractor)
        file_to_label(video, Extractor(RECIPE, folder / "another cache", device="cpu"))


if __name__ == "__main__":
    main()
