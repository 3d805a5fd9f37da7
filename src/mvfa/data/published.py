"""The data sets that a bare name downloads: the features that MSE-Adapter's authors put on the Hub."""

from pathlib import Path

from huggingface_hub import snapshot_download

# For each name, the repository and the feature file to look for in it, best first.
PUBLISHED = {
    "meld": ("AZYoung/MELD_processed", ("meld_train.pkl",)),
    "cherma": ("AZYoung/CHERMA0723_processed", ("cherma_train.pkl",)),
    "ch-sims-v2": ("AZYoung/SIMSV2_processed", ("ch-simsv2s.pkl", "*.pkl")),
    "mosei": ("AZYoung/MOSEI_processed", ("unaligned_50.pkl", "*.pkl")),
}
_FILES = ["*.pkl", "*_sent_emo.csv"]


def download(reference: str) -> tuple[Path, str]:
    """Download a published data set, unless it is in the Hub's cache already.

    Args:
        reference: A name in `PUBLISHED`, which `@<commit>` may follow to pin it.

    Returns:
        Its local file or folder, and the `repository@commit` that it came from.
    """
    name, _, revision = reference.partition("@")
    repository, patterns = PUBLISHED[name]
    try:
        root = Path(
            snapshot_download(repository, repo_type="dataset", revision=revision or None, allow_patterns=_FILES)
        )
    except OSError as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"Cannot download {reference} from {repository}; give the path of a copy. {reason}") from None
    for pattern in patterns:
        files = list(root.rglob(pattern))
        if len(files) == 1:
            # The Hub's cache names a snapshot's folder by its commit.
            return files[0].parent if pattern.endswith("_train.pkl") else files[0], f"{repository}@{root.name}"
    raise ValueError(f"{repository} does not hold one {patterns[0]}. Download it yourself and give the path.")
