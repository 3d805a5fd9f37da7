"""Figures as SVG for the page, and as PNG and PDF files. Some of what matters here can be set only through
matplotlib's `rc_context`, which puts the caller's settings back."""

import io
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, findSystemFonts
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from mvfa.files import staged_folder


def to_svg(figure: Figure) -> str:
    """An `<svg>` element. Its text stays text, so that the reader's browser supplies fonts that this machine lacks."""
    svg = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "svg.image_inline": True}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def save_figures(figures: dict[str, Figure], folder: str | Path) -> None:
    """Save each figure as `<name>.png` and `<name>.pdf`, or none if a label cannot be drawn."""
    usual = FT2Font(findfont(FontProperties()))
    texts = [text for figure in figures.values() for text in figure.findobj(Text)]
    foreign = [text for text in texts if not _covers(usual, text.get_text())]
    fonts: list[str] = []
    for text in foreign:
        fonts.append(_font_for(text.get_text(), fonts[-1:]))
        text.set_fontproperties(FontProperties(fname=fonts[-1], size=text.get_fontsize()))
    # Publishers ask for TrueType (42), but many Chinese fonts have outlines that only Type 3 can hold.
    settings: Any = {"pdf.fonttype": 3 if foreign else 42}
    with staged_folder(folder) as scratch, rc_context(settings):
        for name, figure in figures.items():
            figure.savefig(scratch / f"{name}.png", dpi=300)
            figure.savefig(scratch / f"{name}.pdf")


def _covers(font: FT2Font, text: str) -> bool:
    return all(font.get_char_index(ord(character)) for character in text)


def _font_for(text: str, preferred: Collection[str]) -> str:
    """The system is searched, because matplotlib's own list lacks fonts that were installed after its first run."""
    for path in [*preferred, *sorted(findSystemFonts())]:
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        if font.scalable and "lastresort" not in font.family_name.lower().replace(" ", "") and _covers(font, text):
            return path
    raise ValueError(
        f"No installed font has the characters of {text!r}, so no figure was saved. Install one: for Chinese, "
        "Japanese and Korean, `apt install fonts-noto-cjk`; for most other scripts, `apt install fonts-noto-core`."
    )
