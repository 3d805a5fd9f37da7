"""The app's page and its server."""

import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from mvfa.app.results import flagged, render, show_table, show_turns
from mvfa.app.uploads import feature_streams, form_rows, media_suffixes, table_rows
from mvfa.data.tables import READERS
from mvfa.data.writing import write_table
from mvfa.inference import Predictor
from mvfa.media.suffixes import SUBTITLE_SUFFIXES
from mvfa.run_files.record import RunRecord

MAX_UPLOAD = "2gb"
KEPT_SECONDS = 3600
_SWEEP_SECONDS = 600
_STYLE = """
table { width: 100%; margin: .5rem 0; border: 0 !important; }
tr, th, td { border: 0 !important; text-align: left; vertical-align: middle; }
th, td { padding: .3rem .5rem !important; border-bottom: 1px solid var(--border-color-primary) !important; }
small { color: var(--neutral-500); }
.said { overflow-wrap: anywhere; unicode-bidi: isolate; }
.scroll { max-height: 32rem; overflow: auto; }
.track { position: relative; height: .9rem; background: var(--border-color-primary); border-radius: 3px; }
.track span { position: absolute; height: 100%; background: #2563a8; border-radius: 3px; }
.timeline { height: 2rem; }
.ends { display: flex; justify-content: space-between; }
.flag { padding: .1rem .5rem; background: #fde9c8; color: #7a3e00; border-radius: 1rem; font-weight: 600; }
.problem { padding: .8rem; background: #fde8e8; color: #8a1c1c; border-radius: 6px; overflow-wrap: anywhere; }
"""


def build_app(predictor: Predictor) -> gr.Blocks:
    """Return the app, with the inputs that this model can take. A faulty model fails here, as it is loaded."""
    config, lock = predictor.model.config, Lock()
    with gr.Blocks(title="mvfa", analytics_enabled=False, delete_cache=(_SWEEP_SECONDS, KEPT_SECONDS)) as app:
        gr.HTML(render("heading", config.get_task().noun, config.modalities))
        with gr.Tab("Utterance or recording" if media_suffixes(config) else "Utterance"):
            _form(predictor, lock)
        with gr.Tab("Table"):
            _table(predictor, lock)
    return app


def launch(predictor: Predictor, host: str = "127.0.0.1", port: int | None = None, share: bool = False) -> None:
    """Serve the app until interrupted.

    Args:
        predictor: The model.
        host: The address to listen on.
        port: By default the first free one from 7860.
        share: Whether Gradio's servers relay a public link to it.
    """
    build_app(predictor).launch(
        server_name=host,
        server_port=port,
        share=share,
        max_file_size=MAX_UPLOAD,
        theme=gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"]),
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
    )


def _form(predictor: Predictor, lock: Lock) -> None:
    config, fields = predictor.model.config, {}
    with gr.Row():
        with gr.Column(scale=2):
            if config.uses_text:
                fields["text"] = gr.Textbox(label="Text", lines=2)
                if getattr(config, "use_speakers", False):
                    fields["speaker"] = gr.Textbox(label="Speaker (optional)")
                if getattr(config, "use_context", False):
                    label, hint = "Earlier turns, one on each line (optional)", "Bo: It broke again."
                    fields["context"] = gr.Textbox(label=label, placeholder=hint, lines=2)
            suffixes = media_suffixes(config)
            if suffixes:
                label = "Audio or video" if ".wav" in suffixes else "Video"
                fields["recording"] = _upload(label, suffixes, elem_id="recording")
                fields["subtitles"] = _upload(
                    "Its subtitles (optional)", sorted(SUBTITLE_SUFFIXES), elem_id="subtitles"
                )
            features = {
                name: _upload(
                    f"{name}: .npy of shape (frames, {config.streams[name]['width']})",
                    [".npy"],
                    elem_classes="features",
                )
                for name in feature_streams(config)
            }
            button = gr.Button("Predict", variant="primary")
        with gr.Column(scale=3):
            result = gr.HTML(css_template=_STYLE, elem_id="result")

    def predict(values: dict[Any, Any]) -> str:
        given = {name: values[field] for name, field in fields.items() if values[field]}
        rows = form_rows(config, {name: values[field] for name, field in features.items()}, **given)
        return show_turns(predictor, predictor.processor.encode(rows, labels=False))

    button.click(_guarded(predict, lock), {*fields.values(), *features.values()}, result, api_visibility="private")


def _table(predictor: Predictor, lock: Lock) -> None:
    config = predictor.model.config
    record = RunRecord.read(predictor.name)
    stored_columns = record.columns if record else None
    suffixes = [".npy", *media_suffixes(config)] if config.streams else media_suffixes(config)
    with gr.Row():
        with gr.Column(scale=2):
            table = _upload(f"Table ({', '.join(READERS)})", list(READERS), elem_id="table")
            files = _upload("The files that its cells name", suffixes, file_count="multiple", elem_id="files")
            button = gr.Button("Predict the table", variant="primary")
        with gr.Column(scale=3):
            download = gr.DownloadButton("Download predictions.csv", visible=False)
            result = gr.HTML(css_template=_STYLE, elem_id="table-result")

    def predict(values: dict[Any, Any]) -> tuple[str, Any]:
        rows, usage = table_rows(config, values[table], values[files] or (), stored_columns)
        examples = predictor.processor.encode(rows, labels=False)
        predictions = predictor.predict(examples)
        with TemporaryDirectory() as folder:
            path = Path(folder) / "predictions.csv"
            write_table(flagged(predictions, input_columns=True), path)
            kept = download.move_resource_to_block_cache(path)
        return show_table(predictions, usage), gr.update(value=kept, visible=True)

    hidden = gr.update(value=None, visible=False)
    button.click(_guarded(predict, lock, hidden), {table, files}, [result, download], api_visibility="private")


def _upload(label: str, suffixes: list[str], **options: Any) -> gr.File:
    return gr.File(label=label, file_types=suffixes, height=170, **options)


def _guarded(predict: Callable[[dict[Any, Any]], Any], lock: Lock, *cleared: Any) -> Callable[[dict[Any, Any]], Any]:
    """Run one prediction at a time. Bad input puts its message in place of the last result.

    Args:
        cleared: The updates that reset any further outputs after bad input.
    """

    def run(values: dict[Any, Any]) -> Any:
        try:
            with lock:
                return predict(values)
        except (ValueError, ImportError) as error:
            # A visitor is told a file's name, and not where the server keeps it.
            message = re.sub(rf"{re.escape(get_upload_folder())}[/\\]\w+[/\\]", "", str(error))
            problem = render("problem", message)
            if not cleared:
                return problem
            # Gradio changes an update that it is given, so it gets a copy.
            return problem, *(dict(update) for update in cleared)

    return run
