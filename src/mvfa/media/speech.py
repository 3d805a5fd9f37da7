"""Finding where someone speaks, with Silero's voice activity detector."""

from collections.abc import Iterable, Iterator

import numpy as np

from mvfa.media.decoding import SAMPLE_RATE
from mvfa.media.requirements import SileroVAD

STEP = 512  # samples that the detector judges at a time
STEP_SECONDS = STEP / SAMPLE_RATE
_PAUSE = 16  # steps: half a second of quiet ends a turn
_SHORTEST = 5
_MARGIN = 5
_LONGEST = 625  # 20 s


def steps_of(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Regroup blocks of samples into whole steps."""
    rest = None
    for block in blocks:
        rest = block if rest is None else np.concatenate([rest, block])
        while len(rest) >= STEP:
            yield rest[:STEP]
            rest = rest[STEP:]


def speech_chances(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The probability of speech in each step of mono sound."""
    detector = SileroVAD(SAMPLE_RATE)
    return np.fromiter((detector.process(step.astype(np.float32).data) for step in steps_of(blocks)), np.float32)


def speech_spans(chances: np.ndarray) -> list[tuple[float, float]]:
    """The start and end, in seconds, of each stretch of speech. Long ones are cut where speech is least likely."""
    voiced = np.flatnonzero(chances > 0.35)
    spans = []
    for run in np.split(voiced, np.flatnonzero(np.diff(voiced) > _PAUSE) + 1):
        if len(run) < _SHORTEST or chances[run].max() < 0.5:
            continue
        start, end = max(int(run[0]) - _MARGIN, 0), min(int(run[-1]) + 1 + _MARGIN, len(chances))
        while end - start > _LONGEST:
            earliest, latest = start + _LONGEST // 4, min(start + _LONGEST, end - _LONGEST // 4)
            cut = earliest + int(chances[earliest:latest].argmin())
            spans.append((start, cut))
            start = cut
        spans.append((start, end))
    return [(round(start * STEP_SECONDS, 3), round(end * STEP_SECONDS, 3)) for start, end in spans]
