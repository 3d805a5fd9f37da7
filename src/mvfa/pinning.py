"""How a stored model names the pretrained models that it needs."""

from pathlib import Path

from huggingface_hub import resolve_revision
from huggingface_hub.utils import validate_repo_id


def pin(name: str, revision: str | None = None) -> tuple[str, str | None]:
    """A reference that keeps its meaning: an absolute folder, or a Hub id with a commit."""
    if Path(name).is_dir():
        return str(Path(name).resolve()), None
    try:
        return name, resolve_revision(name, revision=revision).resolved
    except (OSError, ValueError) as error:
        raise ValueError(f"{name!r} is neither a folder nor a model that the Hub gives access to.") from error


def is_local(name: str | None, revision: str | None) -> bool:
    """Whether a config's reference to a model is a path, also one of another machine."""
    if not name:
        return False
    try:
        validate_repo_id(name)
    except ValueError:
        return True
    return not revision and Path(name).is_dir()
