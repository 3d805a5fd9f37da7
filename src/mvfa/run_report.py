"""What `mvfa report` does: build a run's page and figures again, under the rule for all outputs."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from mvfa.outputs import Outputs
from mvfa.report import figure_files, rebuild_report
from mvfa.report.page import CONTENTS_NAME, PAGE_NAME
from mvfa.run_files.folder import RunFolder, locked


def rebuild_run_report(folder: Path, figures: str | None = None, overwrite: bool = False) -> Path:
    """Write a run's `report.html` from its `report.json`, and return the page's path.

    Args:
        figures: A folder for each figure as PNG and PDF.
        overwrite: Whether to replace files that mvfa did not write, or that were edited since.
    """
    names = figure_files(folder)
    with locked(folder), TemporaryDirectory() as scratch:
        inputs = [folder / CONTENTS_NAME]
        guards = {folder / PAGE_NAME: Outputs(inputs, overwrite or RunFolder(folder).owns(PAGE_NAME))}
        if figures is not None:
            guards |= {Path(figures, name): Outputs([*inputs, folder], overwrite) for name in names}
        for path, guard in guards.items():
            guard.check(path)

        shutil.copy(folder / CONTENTS_NAME, scratch)
        rebuild_report(scratch, None if figures is None else scratch)
        for path, guard in guards.items():
            with guard.writing(path) as staged:
                shutil.copyfile(Path(scratch, path.name), staged)
    return folder / PAGE_NAME
