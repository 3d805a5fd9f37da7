import os
import pickle
import random
import tracemalloc
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
import torch

from mvfa.data.loading import load_utterances
from mvfa.data.pickles import load_pickle


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_tensors_load_as_pickle_would(write, protocol):
    cube = np.arange(600.0).reshape(5, 10, 12)
    arrays = [cube, cube.T, cube.transpose(1, 0, 2), cube.astype(">f4"), cube[:0], np.float32(0.5), np.str_("中")]
    arrays += [np.array(["a", "中文"]), np.array(["a", 1], dtype=object), np.array([b"a"]), np.array([True])]
    tensors = [torch.tensor(cube)[1:, 2].T, torch.tensor(3), torch.ones(0, 2), torch.ones(2).half()]
    content = OrderedDict(arrays=arrays, tensors=defaultdict(list, all=tensors))
    loaded = load_pickle(write("a.pkl", pickle.dumps(content, protocol)))
    for ours, theirs in zip(loaded["arrays"] + loaded["tensors"]["all"], arrays + tensors, strict=True):
        assert ours.shape == theirs.shape and ours.tolist() == theirs.tolist()


def test_a_python_2_pickle_loads(write):
    def string(data):
        return b"U" + bytes([len(data)]) + data

    dtype = b"cnumpy\ndtype\n" + string(b"f8") + b"K\0K\1\x87R(K\3" + string(b"<") + b"NNNK\0K\0K\0tb"
    empty = b"\x80\2cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + string(b"b") + b"\x87R"
    state = b"(K\1K\2\x85" + dtype + b"\x89" + string(np.array([-0.1, 2.0]).tobytes()) + b"tb."
    assert load_pickle(write("s01.dat", empty + state)).tolist() == [-0.1, 2.0]


def test_code_in_a_pickle_never_runs(write, tmp_path):
    mkdir = Calls(os.mkdir, (str(tmp_path / "ran"),))
    nested = Calls(torch.storage._load_from_bytes, (pickle.dumps(mkdir),))
    pointers = Calls(np.ndarray, ((1,), np.dtype(object), b"\1" * 8))
    for content in mkdir, nested, pointers:
        with pytest.raises(ValueError, match=r"a\.pkl"):
            load_pickle(write("a.pkl", pickle.dumps(content)))
    assert not (tmp_path / "ran").exists()


def test_a_cut_pickle_is_refused(write):
    whole = pickle.dumps({"train": {"audio": np.ones((2, 3, 4)), "vision": torch.ones(2, 3, 4)}})
    for size in random.Random(0).sample(range(len(whole)), 40):
        with pytest.raises(ValueError, match=r"a\.pkl"):
            load_pickle(write("a.pkl", whole[:size]))


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_converting_takes_little_more_memory_than_the_file(write, kind):
    path = write("a.pkl", pickle.dumps({"train": {"audio": kind(np.ones((120, 500, 100)))}}, 4))
    tracemalloc.start()
    rows = load_utterances(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == 120 and peak < 1.5 * path.stat().st_size
