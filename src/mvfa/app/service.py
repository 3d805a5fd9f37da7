"""What the server does for the page: it starts jobs, tells how far they are, and writes their downloads."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gradio.utils import get_upload_folder

from mvfa.app.downloads import Downloads
from mvfa.app.jobs import Job, Jobs
from mvfa.app.results import Result, address, framed_page, render, show_rows, show_utterance
from mvfa.app.uploads import Upload, read_files, read_form
from mvfa.app.workers import SharedPredictor
from mvfa.inference import Predictor

logger = logging.getLogger(__name__)

_REFRESH_SECONDS = 0.15
_UPLOADS, _DOWNLOADS = "uploads", "downloads"
# These flags, which messages name, have a field on the page.
_OPTIONS = re.compile(r"--(?:columns|decimal|encoding|sheet|speakers|time_unit)\b")


class View(NamedTuple):
    """A job's token, and the HTML of the three places in which the page shows it. `None` leaves one as it is."""

    token: str | None = ""
    progress: str = ""
    status: str | None = ""
    result: str | None = ""


class Service:
    """Runs a model for any number of visitors."""

    def __init__(self, predictor: Predictor) -> None:
        self.config = predictor.model.config
        # Gradio serves the files in this folder to whoever knows their path.
        self.jobs: Jobs[Result] = Jobs(Path(get_upload_folder()).absolute())
        self._predict = SharedPredictor(predictor)
        self._is_starter = predictor.is_starter
        self._stored_columns = predictor.record.columns if predictor.record else None

    def start_form(self, features: Mapping[str, str | None], **given: Any) -> str:
        """Start to predict an utterance or a recording, and return the job's token. Arguments as for `read_form`."""
        read = partial(read_form, features=features, **given)
        return self.jobs.start(partial(self._work, read), has_files="recording" in given).token

    def start_files(self, **given: Any) -> str:
        """Start to predict a table or clips, and return the job's token. Arguments as for `read_files`."""
        read = partial(read_files, config=self.config, stored_columns=self._stored_columns, **given)
        return self.jobs.start(partial(self._work, read), has_files=True).token

    def _work(self, read: Callable[[Path], Upload], folder: Path) -> Result:
        upload = read(folder / _UPLOADS)
        predictions = self._predict(upload.rows, opinions=not upload.is_table)
        if len(upload.rows) == 1 and not upload.is_table:
            return show_utterance(upload, predictions)
        return show_rows(upload, predictions, self._is_starter)

    async def follow(self, token: str) -> AsyncIterator[View]:
        """Yield a job's progress until it ends, and then its result, unless it has been cancelled."""
        job = self.jobs.get(token)
        if job is None:
            return
        while not (job.is_cancelled or job.future.done()):
            yield View(token, progress=render("progress", job.step))
            await asyncio.sleep(_REFRESH_SECONDS)
        # By now the page may show the job that replaced a cancelled one.
        yield View(token=None, status=None, result=None) if job.is_cancelled else _outcome(job)

    def download(self, request: Mapping[str, Any]) -> dict[str, str]:
        """Answer the page's script with the `address` of a file, or with a `problem`.

        Args:
            request: The job's `token`, the file's `name`, and the visitor's `corrections`.
        """
        try:
            downloads, folder = self._downloads(request["token"])
            return {"address": address(downloads.write(request["name"], request["corrections"], folder))}
        except ValueError as error:
            return {"problem": _without_folders(str(error))}

    def timeline(self, request: Mapping[str, Any]) -> dict[str, str]:
        """Answer the page's script with the `page` that has the visitor's speakers, or with a `problem`.

        Args:
            request: The job's `token`, and the visitor's `corrections`.
        """
        try:
            downloads, _ = self._downloads(request["token"])
            return {"page": framed_page(downloads.corrected(request["corrections"]))}
        except ValueError as error:
            return {"problem": _without_folders(str(error))}

    def _downloads(self, token: str) -> tuple[Downloads, Path]:
        """Return a job's files, and the folder to write them into."""
        job = self.jobs.get(token)
        downloads = job.future.result().downloads if job else None
        if job is None or downloads is None:
            raise ValueError("The server no longer has this result. Predict the file again: your corrections stay.")
        return downloads, job.folder / _DOWNLOADS


def _outcome(job: Job[Result]) -> View:
    try:
        result = job.future.result()
    except (ValueError, ImportError) as error:
        message = _without_folders(str(error), *(job.folder / _UPLOADS).glob("*/"))
        return View(job.token, status=render("problem", message, bool(_OPTIONS.search(message))))
    except Exception:
        logger.exception("A job failed.")
        return View(job.token, status=render("problem", "The prediction failed. The server's log says why.", False))
    return View(job.token, status=render("sentence", result.sentence), result=result.html)


def _without_folders(message: str, *own: Path) -> str:
    """A visitor is told a file's name, and not where the server keeps it.

    Args:
        own: Further folders that the app has made within a job's.
    """
    for folder in own:
        message = message.replace(f"{folder}{os.sep}", "")
    return re.sub(
        rf"{re.escape(str(Path(get_upload_folder()).absolute()))}[/\\]\w+[/\\](?:{_UPLOADS}[/\\])?", "", message
    )
