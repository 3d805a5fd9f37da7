"""The libraries of the `media` extra, imported in one place so that a missing one names what to install.

The speech detector is not among them, since some platforms lack it. See `mvfa.media.speech`.
"""

from mvfa.extras import require

require("av", "dlib", "PIL", extra="media")

import av  # noqa: E402
import dlib  # noqa: E402
from PIL import Image  # noqa: E402

__all__ = ["Image", "av", "dlib"]
