"""How a stored model names the pretrained models that it needs."""

from pathlib import Path

from huggingface_hub import resolve_revision
from huggingface_hub.utils import validate_repo_id

from mvfa.hub_errors import HUB_ERRORS, hub_failure


def pin(name: str, revision: str | None = None) -> tuple[str, str | None]:
    """Turn a reference to a model into one that keeps its meaning.

    Args:
        name: A folder or a Hub id.
        revision: A branch, tag or commit of a Hub model.

    Returns:
        The absolute folder and `None`, or the Hub id and a commit.
    """
    if Path(name).is_dir():
        return str(Path(name).resolve()), None
    try:
        return name, resolve_revision(name, revision=revision).resolved
    except HUB_ERRORS as error:
        raise ValueError(f"{name!r} cannot be loaded: {hub_failure(error)}") from error


def is_local(name: str | None, revision: str | None) -> bool:
    """Whether a config's reference to a model is a path, also one of another machine."""
    if not name:
        return False
    try:
        validate_repo_id(name)
    except ValueError:
        return True
    return not revision and Path(name).is_dir()


def refuse_moved_backbone(model: str, backbone: str | None, revision: str | None) -> None:
    """Raise a `ValueError` if the backbone that a saved model names is a folder that is no longer there."""
    if backbone and is_local(backbone, revision) and not Path(backbone).is_dir():
        raise ValueError(
            f"The backbone of {model} was the folder {backbone}, which is not there. "
            "Give its new place, or its Hub id, as --backbone."
        )
