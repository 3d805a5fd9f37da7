import gc
import os
import tempfile
from functools import cache
from types import SimpleNamespace

import pytest

# Before the libraries are imported: tests leave nothing in the user's caches, and tiny models run best on one thread.
_CACHES = tempfile.TemporaryDirectory()
os.environ |= {"HF_DATASETS_CACHE": _CACHES.name, "HF_ASSETS_CACHE": _CACHES.name, "OMP_NUM_THREADS": "1"}

# The garbage collector would search the libraries' lasting objects again and again. The Trainer calls it in each run.
gc.disable()

import tiny  # noqa: E402

import mvfa  # noqa: E402
from mvfa_cli import main  # noqa: E402


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(autouse=True, scope="module")
def _freeze_what_lasts():
    """Libraries that a module imports late, and the session's fixtures, are set aside from the collector too."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """`backbone(family)` is the folder of a tiny random model."""
    return cache(lambda family="llama", **more: tiny.save_backbone(tmp_path_factory.mktemp(family), family, **more))


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """`table(task)` is the path of a table of 160 rows with no splits."""
    return cache(
        lambda task="classes": tiny.write_rows(tmp_path_factory.mktemp(task) / "rows.jsonl", tiny.make_rows(160, task))
    )


@pytest.fixture(scope="session")
def trained(backbone, table, tmp_path_factory):
    """`trained(model_type, task)` is a finished run, with its `folder`, `results` and `settings`. Do not change it."""

    @cache
    def run(model_type="mvfa", task="classes"):
        folder = tmp_path_factory.mktemp(f"{model_type}-{task}")
        settings = tiny.QUICK | {
            "data": table(task),
            "model_type": model_type,
            "backbone": backbone("llama" if model_type == "mvfa" else "bert"),
            "learning_rate": 1e-2,
            "num_train_epochs": 4,
        }
        return SimpleNamespace(folder=folder, results=mvfa.train(output_dir=folder, **settings), settings=settings)

    return run


@pytest.fixture(scope="session")
def calibrated(backbone, tmp_path_factory):
    """`calibrated(model_type, task)` is like `trained`, with noisy labels and enough validation rows to calibrate."""

    @cache
    def run(model_type="mvfa", task="classes"):
        folder, rows = tmp_path_factory.mktemp("calibrated"), tiny.with_label_noise(tiny.make_rows(256, task))
        rows = [row | {"split": ["train", "train", "validation", "test"][at // 64]} for at, row in enumerate(rows)]
        settings = tiny.QUICK | {
            "data": tiny.write_rows(folder / "data" / "rows.jsonl", rows),
            "model_type": model_type,
            "backbone": backbone("llama" if model_type == "mvfa" else "bert"),
            "learning_rate": 1e-2,
        }
        results = mvfa.train(output_dir=folder / "run", **settings)
        return SimpleNamespace(folder=folder / "run", results=results, settings=settings)

    return run


@pytest.fixture
def build(backbone):
    """`build(rows, family, **settings)` is a float32 MVFA model in evaluation mode, and its processor.

    `llm` holds changes to the backbone's config.
    """

    def build(rows, family="llama", llm=None, **settings):
        config = mvfa.MVFAConfig.from_data(rows, backbone(family, **llm or {}), **{"hidden_size": 32} | settings)
        tiny.torch.manual_seed(0)
        return mvfa.MVFAModel(config, dtype="float32").eval(), mvfa.MVFAProcessor(config)

    return build


@pytest.fixture
def cli(capsys):
    """Run a command, and return what it printed: its output, or its one line of error."""

    def run(*arguments, code=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == code, capsys.readouterr().err
        printed = capsys.readouterr()
        if not code:
            return printed.out + printed.err
        # The log of what was read may come before it.
        error = printed.err[printed.err.index("mvfa: ") :]
        assert error.count("\n") == 1
        return error

    return run
