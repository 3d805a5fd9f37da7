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


def download(name: str) -> Path:
    """Return the local file or folder of a published data set, downloading it the first time."""
    repository, patterns = PUBLISHED[name]
    try:
        root = Path(snapshot_download(repository, repo_type="dataset", allow_patterns=["*.pkl", "*_sent_emo.csv"]))
    except OSError as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"Cannot download {name} from {repository}; give the path of a copy. {reason}") from None
    for pattern in patterns:
        if len(files := list(root.rglob(pattern))) == 1:
            return files[0].parent if pattern.endswith("_train.pkl") else files[0]
    raise ValueError(f"{repository} does not hold one {patterns[0]}. Download it yourself and give the path.")
