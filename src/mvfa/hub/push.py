"""Uploading a saved model: a fixed list of files, with no local path in them."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, HfApi
from huggingface_hub.errors import RepositoryNotFoundError
from transformers.utils import CONFIG_NAME, PROCESSOR_NAME, SAFE_WEIGHTS_NAME

from mvfa.files import write_json
from mvfa.hub.card import CARD_NAME, for_repository, write_card
from mvfa.hub.checkpoint import SAVED_FILES, read_config
from mvfa.pinning import is_local

# Whatever else lies in a run's folder may hold users' text, local paths or pickles.
UPLOADED = (*SAVED_FILES, CARD_NAME)
# The settings of a feature recipe that name a model, each with that of its revision.
_FEATURE_MODELS = {
    "audio_encoder": "audio_revision",
    "video_encoder": "video_revision",
    "transcriber": "transcriber_revision",
}


def push_folder(
    folder: str | os.PathLike[str],
    repo_id: str,
    *,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
    backbone: str | None = None,
    **kwargs: Any,
) -> CommitInfo:
    """Upload the `UPLOADED` files of a saved model or processor in one commit. The folder is left as it is.

    Args:
        revision: The branch, which is created if need be.
        backbone: The Hub id of a backbone that the config names as a local folder.
        kwargs: For `HfApi.create_commit`, such as `create_pr`.
    """
    api = HfApi(token=token)
    files: dict[str, Path | bytes] = {name: file for name in UPLOADED if (file := Path(folder) / name).is_file()}
    card = pinned = None
    if files.keys() & {CONFIG_NAME, SAFE_WEIGHTS_NAME} or PROCESSOR_NAME not in files:
        if not files.keys() >= {CONFIG_NAME, SAFE_WEIGHTS_NAME}:
            raise ValueError(f"{folder} is not the folder of a whole model that mvfa saved.")
        config = read_config(str(folder), {})
        pinned = replace_paths(config, backbone, api)
        with TemporaryDirectory() as scratch:
            write_json(config, Path(scratch, CONFIG_NAME))
            files[CONFIG_NAME] = Path(scratch, CONFIG_NAME).read_bytes()
            if CARD_NAME not in files:
                write_card(scratch, {})
            card = Path(folder if CARD_NAME in files else scratch, CARD_NAME).read_text(encoding="utf-8-sig")

    repo_id = _open_repository(api, repo_id, private)
    if revision and not revision.startswith("refs/pr/") and not kwargs.get("create_pr"):
        api.create_branch(repo_id, branch=revision, exist_ok=True)
    if card is not None:
        files[CARD_NAME] = for_repository(card, repo_id, pinned).encode()
    return api.create_commit(
        repo_id,
        [CommitOperationAdd(name, content) for name, content in files.items()],
        commit_message=commit_message or f"Upload the {'processor' if card is None else 'model'}",
        revision=revision,
        **kwargs,
    )


def push_saved(save: Callable[[str], None], repo_id: str, **kwargs: Any) -> CommitInfo:
    with TemporaryDirectory() as folder:
        save(folder)
        return push_folder(folder, repo_id, **kwargs)


def replace_paths(config: dict[str, Any], backbone: str | None, api: HfApi) -> tuple[str, str] | None:
    """Make the config mean the same on any machine, or refuse. Returns the id and commit of a new backbone."""
    recipe = config.get("feature_recipe") or {}
    for name, revision in _FEATURE_MODELS.items():
        if is_local(recipe.get(name), recipe.get(revision)):
            raise ValueError(
                f"The model's {name} is the local folder {recipe[name]}, which other machines lack. Train with "
                f"--{name} HUB_ID, or under feature_recipe in config.json set {name} to that model's Hub id and "
                f"{revision} to its commit."
            )
    for settings in (config, config.get("encoder_config") or {}):
        settings.pop("_name_or_path", None)

    stored = config.get("base_model_name_or_path")
    if not is_local(stored, config.get("base_model_revision")):
        if backbone not in (None, stored):
            raise ValueError(f"--backbone replaces a local folder, but this model's backbone is {stored or 'absent'}.")
        return None
    if backbone is None:
        if not config.get("encoder_config"):  # an encoder is stored whole, and an LLM is not
            raise ValueError(
                f"The backbone is the local folder {stored}, which other machines lack. "
                "Give --backbone HUB_ID, the id of the same model on the Hub."
            )
        config |= {"base_model_name_or_path": None, "base_model_revision": None}
        return None
    try:
        commit = str(api.model_info(backbone).sha)
    except (RepositoryNotFoundError, ValueError) as error:
        raise ValueError(f"--backbone {backbone} is not a model that the Hub gives access to.") from error
    config |= {"base_model_name_or_path": backbone, "base_model_revision": commit}
    return backbone, commit


def _open_repository(api: HfApi, repo_id: str, private: bool | None) -> str:
    """Create the repository if need be, and return its id with the owner's name."""
    repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    if private and not api.model_info(repo_id).private:
        raise ValueError(f"{repo_id} exists and is public. Make it private on the Hub, or choose another name.")
    return repo_id
