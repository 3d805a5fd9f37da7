import copy
import gc
import os
import stat
import subprocess
import sys

import pytest
from huggingface_hub import constants

from mvfa.cache import CACHES, FEATURES, STATES, TABLES, Usage, size_cap

KEYS = [f"{number:x}" * 64 for number in range(6)]


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    monkeypatch.setenv("MVFA_CACHE_GB", "3.5e-6")


def fill(cache, keys, folder=None):
    """Write entries of 1,000 bytes, files and folders in turn, each used later than the one before."""
    with cache.lease(folder) as lease:
        for age, key in enumerate(keys):
            with lease.writing(key) as scratch:
                if age % 2:
                    scratch.mkdir()
                    scratch /= "part"
                scratch.write_bytes(bytes(1000))
            os.utime(lease.path(key), (age, age))


def present(cache):
    return [key for key in KEYS if any(cache.folder.rglob(f"{key}*"))]


@pytest.mark.parametrize("cache", CACHES.values(), ids=CACHES)
def test_the_entries_used_longest_ago_go_whole(cache):
    fill(cache, KEYS)
    with cache.lease() as lease:
        lease.path(KEYS[0])
    assert cache.usage() == Usage(6, 6000)
    assert cache.trim() == Usage(3, 3000)
    assert present(cache) == [KEYS[0], *KEYS[4:]]


def test_a_job_keeps_its_entries_though_they_pass_the_cap():
    fill(STATES, KEYS)
    lease = STATES.lease()
    lease.paths(KEYS[:5])
    lease.trim()
    copy.deepcopy(lease).close()
    assert STATES.clear() == Usage(0, 0)
    assert present(STATES) == KEYS[:5]
    del lease
    gc.collect()
    assert STATES.clear() == Usage(5, 5000)


def test_another_process_holds_its_entries_until_it_is_killed():
    fill(STATES, KEYS)
    program = f"from mvfa.cache import STATES; lease = STATES.lease(); print(lease.path({KEYS[1]!r})); input()"
    with subprocess.Popen([sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        STATES.clear()
        assert present(STATES) == [KEYS[1]]
        job.kill()
    STATES.clear()
    assert present(STATES) == []


def test_only_what_mvfa_wrote_is_removed(tmp_path):
    fill(FEATURES, KEYS)
    fill(FEATURES, KEYS, tmp_path / "mine")
    foreign = [FEATURES.folder / "notes.txt", FEATURES.folder / "00" / "cafe.npz", tmp_path / "elsewhere" / "a.txt"]
    for file in foreign:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    (FEATURES.folder / "00" / ("0" * 32)).symlink_to(tmp_path / "elsewhere")
    FEATURES.lease(tmp_path / "mine").trim()
    assert FEATURES.clear() == Usage(6, 6000)
    assert [file.read_text() for file in foreign] == ["mine"] * 3
    assert len(list((tmp_path / "mine").glob("*/*"))) == 6


def test_a_failed_write_leaves_no_entry():
    with STATES.lease() as lease, pytest.raises(RuntimeError), lease.writing(KEYS[0], ".npy") as scratch:
        scratch.write_bytes(b"half")
        raise RuntimeError
    assert STATES.usage() == Usage(0, 0)


def test_a_cache_becomes_private():
    TABLES.folder.mkdir(mode=0o755, parents=True)
    TABLES.lease().close()
    assert stat.S_IMODE(TABLES.folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("value", ["20GB", "-1", "nan"])
def test_a_cap_that_is_no_size_is_refused(monkeypatch, value):
    monkeypatch.setenv("MVFA_CACHE_GB", value)
    with pytest.raises(ValueError, match="MVFA_CACHE_GB must be a number of gigabytes"):
        size_cap()
