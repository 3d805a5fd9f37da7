"""Finding faces in a clip's pictures and following one of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mvfa.media.decoding import MediaError
from mvfa.media.requirements import Image, dlib

# The detector finds faces from about 70 pixels up, so a picture is searched at these sizes until one shows.
_SEARCH_SIDES = (640, 1280)
_MIN_SCORE = 0.1
_MARGIN = 1.4  # the detector's box ends at the brows and the lower lip


@dataclass(frozen=True)
class Face:
    """A face's centre and width in pixels, and its square crop."""

    x: float
    y: float
    width: float
    crop: np.ndarray

    def distance(self, other: "Face") -> float:
        """How far apart two sightings are in place and size, in face widths."""
        return math.dist((self.x, self.y, self.width), (other.x, other.y, other.width)) / max(self.width, other.width)


Track = dict[int, Face]  # one person's sightings, by frame


@cache
def _detector() -> Any:
    return dlib.get_frontal_face_detector()


def find_faces(picture: np.ndarray, size: int, thorough: bool = False) -> list[Face]:
    """Detect the faces of an RGB picture. `thorough` looks for small ones even if there is a large one."""
    image = Image.fromarray(picture)
    grey = image.convert("L")
    faces = []
    for side in _SEARCH_SIDES[-1:] if thorough else _SEARCH_SIDES:
        scale = side / max(image.size)
        searched = grey.resize(
            (math.ceil(image.width * scale), math.ceil(image.height * scale)), Image.Resampling.BILINEAR
        )
        for box in _detector().run(np.array(searched), 0, _MIN_SCORE)[0]:
            x, y, width = box.dcenter().x / scale, box.dcenter().y / scale, box.width() / scale
            reach, middle = width * _MARGIN / 2, y - width / 20
            crop = image.crop((x - reach, middle - reach, x + reach, middle + reach)).resize((size, size))
            faces.append(Face(x, y, width, np.array(crop)))
        if faces:
            break
    return faces


def follow_face(
    pictures: Iterable[np.ndarray], size: int, choice: int | None = None
) -> tuple[list[np.ndarray | None], list[str]]:
    """Give one person's crop in each picture, `None` where they are not seen, and notes for the row's status.

    `choice` counts people from 0 at the left. Without it, the face that is largest for longest is taken.
    """
    tracks: list[Track] = []
    count = 0
    for count, picture in enumerate(pictures, start=1):
        _extend(tracks, count - 1, find_faces(picture, size, thorough=choice is not None))
    if not tracks:
        raise MediaError("no face")
    longest = max(map(len, tracks))
    people = [track for track in tracks if len(track) * 4 >= longest]  # not passers-by and false alarms
    people.sort(key=lambda track: sum(face.x for face in track.values()) / len(track))
    if choice is None:
        choice = int(np.argmax([sum(face.width for face in track.values()) for track in people]))
    elif not 0 <= choice < len(people):
        raise MediaError(f"no face {choice} ({len(people)} found)")
    track = people[choice]
    notes = [f"followed face {choice} of {len(people)} faces"] if len(people) > 1 else []
    if len(track) * 2 < count:
        notes.append(f"face in {len(track)} of {count} frames")
    return [track[frame].crop if frame in track else None for frame in range(count)], notes


def _extend(tracks: list[Track], frame: int, faces: list[Face]) -> None:
    """Give each face to the track last seen nearest to it, closest pairs first, or else start a track."""
    pairs = [(face.distance(track[max(track)]), f, t) for f, face in enumerate(faces) for t, track in enumerate(tracks)]
    unclaimed = dict(enumerate(faces))
    for distance, f, t in sorted(pairs):
        if distance < 1.2 and f in unclaimed and frame not in tracks[t]:
            tracks[t][frame] = unclaimed.pop(f)
    tracks.extend({frame: face} for face in unclaimed.values())
