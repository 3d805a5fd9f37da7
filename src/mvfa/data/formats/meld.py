"""MELD's own CSVs, alone, beside the raw clips, or beside MSE-Adapter's features."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

from mvfa.data.columns import read_rows
from mvfa.data.formats.mse_adapter import MSEAdapterSource
from mvfa.data.options import ReadOptions
from mvfa.data.sheets import read_sheet
from mvfa.data.source import Source
from mvfa.data.splits import split_name
from mvfa.utterance import Utterance

_CLIP_FOLDERS = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}
_COLUMNS = {
    "text": "Utterance",
    "label": "Emotion",
    "speaker": "Speaker",
    "dialogue": "Dialogue_ID",
    "turn": "Utterance_ID",
}
_SECOND_CUT = "final_videos_test"
_MATCHED = 0.99
# The older revision stores Windows-1252 punctuation as control characters.
_REPAIR = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)} | {0xA0: " "}


class MELDSource(Source):
    def recognised(self) -> bool:
        return bool(self._tables())

    def files(self) -> Iterator[Path]:
        yield from self._tables().values()
        yield from self._features().files() if self.path.is_dir() else ()
        for folder in filter(None, map(self._clip_folder, _CLIP_FOLDERS)):
            yield from (folder, *sorted(folder.glob(f"{_SECOND_CUT}*")))

    def read(self) -> list[Utterance]:
        pickles = self._features().by_split() if self.path.is_dir() else {}
        if absent := set(pickles) - set(map(split_name, self._tables())):
            raise ValueError(
                f"{self.path} has {min(absent)} features, but not their CSV. Add it, or remove the others."
            )
        rows = []
        for split, table in self._tables().items():
            part, durations = self._read_table(split, table, self.options)
            if pickles:
                if split_name(split) not in pickles:
                    raise ValueError(f"{self.path} has feature files, but none for {table.name}.")
                file = pickles[split_name(split)]
                emotions, _ = self._read_table(split, table, replace(self.options, columns=None))
                part = _join(part, emotions, self._features().read_file(file), f"{file} and {table.name}")
            elif any(map(self._clip_folder, _CLIP_FOLDERS)):
                folder = self._clip_folder(split) or table.parent / _CLIP_FOLDERS[split]
                part = [self._with_cut(row, folder, seconds) for row, seconds in zip(part, durations, strict=True)]
            rows += part
        return rows

    def _tables(self) -> dict[str, Path]:
        if not self.path.is_dir():
            return {split: self.path for split in _CLIP_FOLDERS if self.path.name == f"{split}_sent_emo.csv"}
        places = [(s, self.path / sub / f"{s}_sent_emo.csv") for s in _CLIP_FOLDERS for sub in (s, "")]
        return {split: table for split, table in places if table.is_file()}

    def _features(self) -> MSEAdapterSource:
        return MSEAdapterSource(self.path, self.options)

    def _clip_folder(self, split: str) -> Path | None:
        root = self.path if self.path.is_dir() else self.path.parent
        return next((f for sub in ("", split) if (f := root / sub / _CLIP_FOLDERS[split]).is_dir()), None)

    def _read_table(self, split: str, table: Path, options: ReadOptions) -> tuple[list[Utterance], list[float]]:
        """Return the rows, and each one's duration in the episode."""
        cells = read_sheet(table, replace(options, columns={**_COLUMNS, **(options.columns or {})}))
        cells.columns["text"] = [text.translate(_REPAIR) for text in cells.texts("text")]
        pairs = zip(cells.texts("dialogue"), cells.texts("turn"), strict=True)
        cells.columns["id"] = [f"{split}_dia{dialogue}_utt{turn}" for dialogue, turn in pairs]
        cells.columns["split"] = [split if self.path.is_dir() else ""] * len(cells.origins)
        durations = cells.numbers("endtime", clock=True) - cells.numbers("starttime", clock=True)
        return read_rows(cells, {}, options, table.parent), durations.tolist()

    def _with_cut(self, row: Utterance, folder: Path, seconds: float) -> Utterance:
        """Some test clips come in two cuts. Take the one that lasts as long as the CSV says."""
        clip = folder / f"{row.id.partition('_')[2]}.mp4"
        second = clip.with_name(_SECOND_CUT + clip.name)
        if second.is_file() and abs(_duration(second) - seconds) < abs(_duration(clip) - seconds):
            return self.with_clip(replace(row, notes=(f"used the {_SECOND_CUT} cut, which fits the times",)), second)
        return self.with_clip(row, clip)


def _duration(clip: Path) -> float:
    """Return the seconds that an mp4's header states, or infinity."""
    try:
        data = clip.read_bytes()
        scale, length = struct.unpack_from(">II", data, data.index(b"mvhd\0") + 16)
        return length / scale
    except (OSError, ValueError, struct.error, ZeroDivisionError):
        return float("inf")


def _runs(rows: Sequence[Utterance]) -> list[tuple[tuple[str, str, int], list[int]]]:
    """Group equal neighbours under one key, since nothing tells them apart if one of them is missing."""
    keys = [(re.sub(r"[^a-z0-9]", "", row.text.lower()), str(row.label).lower()) for row in rows]
    runs = [(key, list(positions)) for key, positions in groupby(range(len(rows)), keys.__getitem__)]
    return [((*key, len(positions)), positions) for key, positions in runs]


def _join(rows: list[Utterance], emotions: list[Utterance], records: list[Utterance], files: str) -> list[Utterance]:
    """Give each row the features of the record with its words and emotion, in order. Records have no id."""
    ours, theirs = _runs(emotions), _runs(records)
    matcher = SequenceMatcher(None, [key for key, _ in ours], [key for key, _ in theirs], autojunk=False)
    paired = {
        position: records[other]
        for start, other_start, size in matcher.get_matching_blocks()
        for step in range(size)
        for position, other in zip(ours[start + step][1], theirs[other_start + step][1], strict=True)
    }
    if len(paired) < _MATCHED * len(rows):
        stray = next(row for position, row in enumerate(rows) if position not in paired)
        raise ValueError(
            f"{files} agree on the words and emotion of only {len(paired):,} of {len(rows):,} rows; the first without "
            f"a record is {stray.origin}. Move the CSVs away to use the features without speakers and context."
        )
    return [
        replace(row, streams=paired[position].streams, notes=paired[position].notes)
        if position in paired
        else replace(row, notes=("no features match this row",))
        for position, row in enumerate(rows)
    ]
