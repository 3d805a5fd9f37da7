"""The timeline as one HTML page, which holds its own style, script and pictures."""

import json
import os
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from mvfa.prediction.predictions import Predictions
from mvfa.tasks.tables import prediction_of
from mvfa.timeline.legend import scales_of
from mvfa.timeline.sections import Section, sections_of, shown_turns
from mvfa.utterance import Utterance


def render_page(
    predictions: Predictions,
    rows: Sequence[Utterance],
    source: str | os.PathLike[str],
    review: float | None = None,
) -> str:
    """Return the page of a recording, a folder of clips or a table. It names files, but never the folders above.

    Args:
        rows: The rows as they were read, which still name their media.
        source: The file or folder that they were read from. Its name is the page's title.
        review: Also flag the least trusted turns, until this share of all turns is flagged.
    """
    source = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100
    kinds, turns = shown_turns(predictions, rows, review)
    notes = Counter(note for turn in turns for note in turn.notes)
    script = files(__package__).joinpath("page.js").read_text("utf-8")
    return _TEMPLATES.get_template("page.html.jinja").render(
        title=source.name,
        task=predictions.task,
        scales=list(scales_of(predictions.task.scales).values()),
        modalities=list(dict.fromkeys(name for turn in turns for name in turn.modalities)),
        is_calibrated=predictions.config.calibration is not None,
        kinds={kind: f"k{number}" for number, kind in enumerate(kinds)},
        sections=sections_of(turns),
        count=len(turns),
        warnings=Counter(note for turn in turns for note in turn.warnings).most_common(),
        # What holds for every turn is said once, and not under each.
        common_notes=[note for note, count in notes.items() if count == len(turns)],
        portraits=_portraits,
        addresses=lambda file: json.dumps(_addresses_beside(source, Path(file)) if file else []),
        script=script,
        script_digest=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _addresses_beside(source: Path, file: Path) -> list[str]:
    """Return where a media file is if the page lies beside the source, or inside it if it is a folder."""
    folder = source if source.is_dir() else source.parent
    inside = file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name
    paths = [f"{source.name}/{inside}", inside] if source.is_dir() else [inside]
    return [quote(os.fsencode(path)) for path in paths]


def _portraits(section: Section) -> dict[str, str]:
    """Return the face that was followed for each speaker, as a data URL."""
    has_faces = any("video" in turn.modalities and "video" in turn.row.media for turn in section.turns)
    if not (section.is_timed and has_faces):
        return {}
    from mvfa.media.portraits import speaker_portraits

    pictures = speaker_portraits([turn.row for turn in section.turns])
    return {name: f"data:image/jpeg;base64,{b64encode(jpeg).decode()}" for name, jpeg in pictures.items()}


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, undefined=StrictUndefined
)
_TEMPLATES.filters |= {
    "clock": _clock,
    "counted": _counted,
    "file_name": lambda path: Path(path).name,
    "prediction": prediction_of,
}
