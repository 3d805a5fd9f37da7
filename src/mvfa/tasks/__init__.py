"""What a model predicts. A task owns all that depends on the kind of label, and nothing else asks which task it is."""

from collections.abc import Sequence
from typing import Any

from mvfa.tasks.affect import Affect
from mvfa.tasks.classes import Classes
from mvfa.tasks.labels import Labels
from mvfa.tasks.scores import Scores
from mvfa.tasks.several_scores import SeveralScores
from mvfa.tasks.task import Estimates, Task, ValidationRows
from mvfa.utterance import Utterance

__all__ = [
    "TASKS",
    "TASK_SETTINGS",
    "Affect",
    "Classes",
    "Estimates",
    "Labels",
    "Scores",
    "SeveralScores",
    "Task",
    "ValidationRows",
    "find_task",
    "infer_task",
    "named_task",
    "reads_several_labels",
    "register_task",
]

TASKS: dict[str, type[Task]] = {}
# These config fields say what is predicted.
TASK_SETTINGS = ("task", "labels", "score_range", "task_details")


def register_task(task: type[Task]) -> type[Task]:
    """Make a task available as `--task NAME`. Tasks that are registered later are offered the labels first."""
    TASKS[task.name] = task
    return task


register_task(Classes)
register_task(Labels)
register_task(Scores)
register_task(Affect)


def find_task(name: str) -> type[Task]:
    """Return the task that is registered under this name."""
    if name not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}, not {name!r}.")
    return TASKS[name]


def named_task(task: str | None, **given: Any) -> type[Task] | None:
    """Return the task that is named, or that a given setting such as `labels` belongs to, or else `None`."""
    settings = [name for name, value in given.items() if value]
    if task is None and not settings:
        return None
    for candidate in [find_task(task)] if task else TASKS.values():
        if all(name in candidate.defined_by for name in settings):
            return candidate
    uses = [f"--{name} goes with --task {each.name}" for each in TASKS.values() for name in each.defined_by]
    raise ValueError(f"{', and '.join(uses)}. Give one of them.")


def reads_several_labels(task: str | None) -> bool:
    """Whether a cell such as `joy;anger` is a list of labels, for the task of this name or for an open one."""
    return task is not None and find_task(task).reads_several_labels


def infer_task(rows: Sequence[Utterance], **stated: Any) -> Task:
    """Complete what was stated about the task from the labels of the training rows.

    Args:
        rows: The training rows. Those without a label are passed over.
        stated: Config fields, of which only the `TASK_SETTINGS` are read.

    Example:
        >>> infer_task([Utterance("1", label="joy"), Utterance("2", label="anger")]).labels
        ('anger', 'joy')
    """
    labelled = [row for row in rows if row.label is not None]
    if not labelled:
        source = rows[0].origin.rpartition(",")[0] if rows else ""
        raise ValueError(f"{source or 'The training data'}: no training row has a value in the column 'label'.")
    given = {name: stated.get(name) for name in ("labels", "score_range")}
    kind = named_task(stated.get("task"), **given)
    kind = kind or next(each for each in reversed(TASKS.values()) if each.recognises(labelled))
    own = {name: given[name] for name in kind.defined_by}
    return kind.from_rows(labelled, task_details=stated.get("task_details") or {}, **own)
