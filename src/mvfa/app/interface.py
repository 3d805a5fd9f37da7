"""The app's page and its server."""

from collections.abc import AsyncIterator, Callable, Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr

from mvfa.app.jobs import KEPT_SECONDS, SWEEP_SECONDS
from mvfa.app.results import render
from mvfa.app.service import Service, View
from mvfa.app.uploads import example_table, feature_streams, media_suffixes
from mvfa.data.tables import READERS
from mvfa.data.writing import write_table
from mvfa.inference import Predictor
from mvfa.media.suffixes import SUBTITLE_SUFFIXES

MAX_UPLOAD = "2gb"
_ENCODINGS = {
    "UTF-8 or UTF-16": "",
    "Western, Excel's plain CSV": "cp1252",
    "Central European": "cp1250",
    "Cyrillic": "cp1251",
    "Chinese": "gb18030",
    "Japanese": "cp932",
}
# Events have no public endpoint, and show the job's own progress in place of Gradio's clock.
_EVENT: dict[str, Any] = {
    "api_visibility": "private",
    "show_progress": "hidden",
    "concurrency_limit": None,
    "trigger_mode": "multiple",
}
# The page can scroll that far only once the result below has been drawn too.
_SCROLL_TO_IT = 'watch("value", () => props.value && setTimeout(() => element.scrollIntoView({block: "center"}), 100))'

# The inputs of a tab, by the name of the argument that each gives.
Fields = Mapping[str, Any]


def build_app(predictor: Predictor) -> gr.Blocks:
    """Return the app, with the inputs that this model can take. A faulty model fails here, as it is loaded."""
    return _Page(Service(predictor)).app


def launch(predictor: Predictor, host: str = "127.0.0.1", port: int | None = None, share: bool = False) -> None:
    """Serve the app until interrupted.

    Args:
        predictor: The model.
        host: The address to listen on.
        port: By default the first free one from 7860.
        share: Whether Gradio's servers relay a public link to it.
    """
    service = Service(predictor)
    try:
        _Page(service).app.launch(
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
    finally:
        service.jobs.discard_all()


class _Page:
    """A tab for each kind of input, above the one place in which the latest job is shown."""

    def __init__(self, service: Service) -> None:
        self.service, self.config = service, service.config
        self.app = gr.Blocks(title="mvfa", analytics_enabled=False, delete_cache=(SWEEP_SECONDS, KEPT_SECONDS))
        with self.app:
            self._make_outputs()
            gr.HTML(render("heading", self.config.get_task().noun, self.config.modalities), js_on_load=None)
            suffixes = media_suffixes(self.config)
            with gr.Tab("Text or recording" if suffixes else "Utterance"):
                self._form(suffixes)
            if ".wav" in suffixes:
                with gr.Tab("Microphone"):
                    self._recorder(_microphone())
            if suffixes:
                with gr.Tab("Camera"):
                    self._recorder(_camera())
            with gr.Tab("Table or clips" if suffixes else "Table"):
                self._table()
            token, progress, status, result, cancel = self.outputs
            for output in (token, progress, cancel, status, result):
                output.render()
            self.cancel.click(self._clear, self.token, self.outputs, **_EVENT)
            self._remember(self.token, "job").then(self._follow, self.token, self.outputs, **_EVENT)

    def _make_outputs(self) -> None:
        # The result's script calls these. Gradio marks them with an attribute, which a method cannot take.
        def download(request: dict[str, Any]) -> dict[str, str]:
            return self.service.download(request)

        def timeline(request: dict[str, Any]) -> dict[str, str]:
            return self.service.timeline(request)

        def keep(token: str) -> None:
            self.service.jobs.get(token)

        style, script = (files(__package__).joinpath(f"results.{kind}").read_text("utf-8") for kind in ("css", "js"))
        shared = {"css_template": style, "apply_default_css": False, "render": False}
        self.token = gr.Textbox(visible="hidden", render=False)
        self.cancel = gr.Button("Cancel", visible=False, render=False)
        self.outputs = [
            self.token,
            gr.HTML(elem_id="progress", js_on_load=None, **shared),
            gr.HTML(
                elem_id="status", html_template='<div role="status">${value}</div>', js_on_load=_SCROLL_TO_IT, **shared
            ),
            gr.HTML(
                elem_id="result",
                js_on_load=script,
                server_functions=[download, timeline, keep],
                **shared,
            ),
            self.cancel,
        ]

    def _form(self, suffixes: list[str]) -> None:
        config, fields = self.config, {}
        if config.uses_text:
            fields["text"] = gr.Textbox(label="Text", max_lines=6)
            if getattr(config, "use_speakers", False):
                fields["speaker"] = gr.Textbox(label="Speaker (optional)")
            if getattr(config, "use_context", False):
                label, hint = "Earlier turns, one on each line (optional)", "Bo: It broke again."
                fields["context"] = gr.Textbox(label=label, placeholder=hint, lines=2)
        features: dict[str, gr.File] = {}
        with gr.Row():
            if suffixes:
                label = "Audio or video" if ".wav" in suffixes else "Video"
                fields["recording"] = _upload(label, "recording", suffixes)
                transcripts = [*sorted(SUBTITLE_SUFFIXES), *READERS]
                fields["subtitles"] = _upload("Its subtitles or transcript (optional)", "subtitles", transcripts)
                # The subtitles of one recording must not be applied to the next.
                fields["recording"].clear(None, None, fields["subtitles"], js="() => null")
            for name in feature_streams(config):
                label = f"{name}: .npy of shape (frames, {config.streams[name]['width']})"
                features[name] = _upload(label, f"features-{len(features)}", [".npy"])
        if suffixes:
            with gr.Accordion("Options", open=False), gr.Row():
                counts = {"Find out": 0} | {str(count): count for count in range(1, 11)}
                fields["speakers"] = _choice("Number of speakers (--speakers)", counts)
                fields["encoding"] = _encoding("Encoding of the subtitles")

        def start(given: dict[str, Any]) -> str:
            arrays = {name: given.pop(f"features.{name}", None) for name in features}
            return self.service.start_form(arrays, **given)

        fields |= {f"features.{name}": field for name, field in features.items()}
        self._predict_button("Predict", fields, start, "form")

    def _recorder(self, recorder: Any) -> None:
        def start(given: dict[str, Any]) -> str:
            if not given:
                raise gr.Error("Record something first.", print_exception=False)
            features = dict.fromkeys(feature_streams(self.config))
            return self.service.start_form(features, from_camera=isinstance(recorder, gr.Video), **given)

        gr.on([recorder.start_recording, recorder.clear], self._clear, self.token, self.outputs, **_EVENT)
        self._predict_button("Predict what was recorded", {"recording": recorder}, start)

    def _table(self) -> None:
        with gr.Row():
            fields = {
                "table": _upload("A table, or a zip of a table and its files", "table", [*READERS, ".zip"]),
                "files": _upload("Its files, or clips alone, loose or in a zip", "files", None, file_count="multiple"),
            }
        with gr.Accordion("Options", open=False):
            with gr.Row():
                hint = 'text=Utterance speaker="Who spoke"'
                fields["columns"] = gr.Textbox(label="Your names for our columns (--columns)", placeholder=hint)
                fields["encoding"] = _encoding("Encoding")
            with gr.Row():
                fields["sheet"] = gr.Textbox(label="Sheet of a workbook (--sheet)")
                fields["decimal"] = _choice("Decimal mark (--decimal)", {"Find out": "", ".": ".", ",": ","})
                units = {"Find out": "", "Seconds": "s", "Milliseconds": "ms"}
                fields["time_unit"] = _choice("Unit of start and end (--time_unit)", units)
        with TemporaryDirectory() as folder:
            example = Path(folder, "example.csv")
            write_table(example_table(self.config), example)
            gr.DownloadButton("Download an example table", str(example), size="sm")
        self._predict_button("Predict the files", fields, lambda given: self.service.start_files(**given), "table")

    def _predict_button(
        self, label: str, fields: Fields, start: Callable[[dict[str, Any]], str], remembered_as: str = ""
    ) -> None:
        """Add the button that starts a job from a tab's fields. Enter in a text field does the same.

        Args:
            start: Takes the values of the fields that are filled, and returns the job's token.
            remembered_as: The name under which the browser keeps the fields' values. Without one it keeps none.
        """

        async def predict(values: dict[Any, Any]) -> AsyncIterator[tuple[Any, ...]]:
            token = start({name: values[each] for name, each in fields.items() if values[each]})
            self.service.jobs.discard(values[self.token])
            async for update in self._follow(token):
                yield update

        triggers = [gr.Button(label, variant="primary").click]
        for name, field in fields.items():
            if remembered_as:
                self._remember(field, f"{remembered_as}-{name}")
            if isinstance(field, gr.Textbox):
                triggers.append(field.submit)
            if isinstance(field, gr.File):
                gr.on([field.upload, field.clear, field.delete], self._clear, self.token, self.outputs, **_EVENT)
        gr.on(triggers, predict, {self.token, *fields.values()}, self.outputs, **_EVENT)

    def _remember(self, field: Any, name: str) -> Any:
        """Keep a field's value in the browser's tab, so that it outlasts a reload and a lost connection.

        Returns:
            The event that puts the value back.
        """
        field.change(None, field, js=f"(value) => sessionStorage.setItem({f'mvfa-{name}'!r}, JSON.stringify(value))")
        restore = f"(value) => JSON.parse(sessionStorage.getItem({f'mvfa-{name}'!r})) ?? value"
        return self.app.load(None, field, field, js=restore)

    async def _follow(self, token: str) -> AsyncIterator[tuple[Any, ...]]:
        async for view in self.service.follow(token):
            yield _values(view)

    def _clear(self, token: str) -> tuple[Any, ...]:
        self.service.jobs.discard(token)
        return _values(View())


def _values(view: View) -> tuple[Any, ...]:
    """Return a value for each of the page's `outputs`."""
    return (*(gr.skip() if value is None else value for value in view), gr.update(visible=bool(view.progress)))


def _upload(label: str, name: str, suffixes: list[str] | None, **options: Any) -> gr.File:
    return gr.File(label=label, elem_id=name, file_types=suffixes, height=150, min_width=280, **options)


def _microphone() -> gr.Audio:
    return gr.Audio(sources="microphone", type="filepath", editable=False, label="Your voice", buttons=["download"])


def _camera() -> gr.Video:
    # Gradio would need FFmpeg's command to mirror a video or to drop its sound.
    options = gr.WebcamOptions(mirror=False, constraints={"video": {"width": 640, "height": 480}})
    return gr.Video(sources="webcam", webcam_options=options, include_audio=True, height=360, label="Your video")


def _choice(label: str, choices: Mapping[str, Any], **options: Any) -> gr.Dropdown:
    """Return a list whose first entry is chosen."""
    return gr.Dropdown(list(choices.items()), value=next(iter(choices.values())), label=label, **options)


def _encoding(label: str) -> gr.Dropdown:
    choices = {f"{name} ({code})" if code else name: code for name, code in _ENCODINGS.items()}
    return _choice(f"{label} (--encoding)", choices, allow_custom_value=True)
