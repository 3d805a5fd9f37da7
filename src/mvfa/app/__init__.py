"""A web app for a trained model."""

from mvfa.extras import require

require("gradio", extra="app")

from mvfa.app.interface import build_app, launch  # noqa: E402

__all__ = ["build_app", "launch"]
