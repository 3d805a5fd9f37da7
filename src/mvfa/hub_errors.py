"""Saying in one sentence why a call to the Hub failed."""

from http import HTTPStatus

from huggingface_hub import constants
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    LocalEntryNotFoundError,
    LocalTokenNotFoundError,
    OfflineModeIsEnabled,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
    RevisionResolutionError,
)

NETWORK_ERRORS = (HTTPError, OfflineModeIsEnabled)
# `huggingface_hub` and `transformers` raise one of these when a model cannot be had.
HUB_ERRORS = (OSError, ValueError, RevisionResolutionError, *NETWORK_ERRORS)

_REASONS: dict[type[BaseException], str] = {
    GatedRepoError: "it is gated. Ask for access on its page on the Hub, and log in with `hf auth login`.",
    RevisionNotFoundError: "it has no such branch, tag or commit.",
    RemoteEntryNotFoundError: "a file that it needs is missing from its repository.",
    HFValidationError: "there is no such folder.",
    RepositoryNotFoundError: "there is no such folder, or model on the Hub. If it is private, use `hf auth login`.",
    LocalTokenNotFoundError: "there is no token. Log in with `hf auth login`.",
}


def hub_failure(error: BaseException) -> str:
    """Return the reason for one of `HUB_ERRORS`, with what to do about it, to follow the model's name and a colon.

    Example:
        >>> try:
        ...     config = AutoConfig.from_pretrained(name)
        ... except HUB_ERRORS as error:
        ...     raise ValueError(f"Cannot load {name}: {hub_failure(error)}") from error
    """
    # `transformers` wraps each error of the Hub in a plain `OSError`.
    causes = [error]
    while causes[-1].__cause__ is not None:
        causes.append(causes[-1].__cause__)

    for kind, reason in _REASONS.items():
        if any(isinstance(cause, kind) for cause in causes):
            return reason
    for cause in causes:
        if isinstance(cause, HfHubHTTPError):
            return _refusal(cause)

    unreachable = "HF_HUB_OFFLINE is set" if constants.is_offline_mode() else "the Hub cannot be reached"
    if any(isinstance(cause, LocalEntryNotFoundError | RevisionResolutionError) for cause in causes):
        return f"it is not a folder and has not been downloaded, and {unreachable}."
    if any(isinstance(cause, NETWORK_ERRORS) for cause in causes):
        return f"{unreachable}."
    return " ".join(str(error).split())


def _refusal(error: HfHubHTTPError) -> str:
    status = error.response.status_code
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"the Hub refused access (HTTP {status}). Log in with `hf auth login`, with a token that allows it."
    return f"the Hub answered with an error (HTTP {status}). {error.server_message or 'Try again later.'}"
