"""Saying in one sentence why the Hub did not give a model."""

from http import HTTPStatus

from huggingface_hub import constants
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
    RevisionResolutionError,
)

# What `huggingface_hub` and `transformers` raise when a model cannot be had.
HUB_ERRORS = (OSError, ValueError, RevisionResolutionError)


def hub_failure(error: BaseException) -> str:
    """Return the reason for one of `HUB_ERRORS`, with what to do about it, to follow the model's name and a colon.

    Example:
        >>> except HUB_ERRORS as error:
        ...     raise ValueError(f"Cannot load {name}: {hub_failure(error)}") from error
    """
    # `transformers` wraps each error of the Hub in a plain `OSError`.
    causes = [error]
    while causes[-1].__cause__ is not None:
        causes.append(causes[-1].__cause__)

    def is_due_to(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if is_due_to(GatedRepoError):
        return "it is gated. Ask for access on its page on the Hub, and log in with `hf auth login`."
    if is_due_to(RevisionNotFoundError):
        return "it has no such branch, tag or commit."
    if is_due_to(HFValidationError):
        return "there is no such folder."
    if is_due_to(RepositoryNotFoundError):
        return "there is no such folder, or model on the Hub. If it is private, log in with `hf auth login`."
    for cause in causes:
        if isinstance(cause, HfHubHTTPError):
            return _refusal(cause.response.status_code)
    if is_due_to(LocalEntryNotFoundError, RevisionResolutionError):
        why = "HF_HUB_OFFLINE is set" if constants.is_offline_mode() else "the Hub cannot be reached. Check the network"
        return f"it is not a folder and has not been downloaded, and {why}."
    return " ".join(str(error).split())


def _refusal(status: int) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"the Hub refused access (HTTP {status}). Log in with `hf auth login`, with a token that allows it."
    return f"the Hub answered with an error (HTTP {status}). Try again later."
