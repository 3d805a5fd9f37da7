import errno
import os
import stat

import pytest
import torch
from safetensors.torch import save_file

from mvfa.files import DiskFullError, naming_full_disk
from mvfa.outputs import Outputs


def write(outputs, path, text):
    outputs.check(path)
    with outputs.writing(path) as scratch:
        scratch.write_text(text)


def test_an_earlier_output_is_replaced_until_somebody_edits_it(tmp_path):
    path = tmp_path / "out.csv"
    write(Outputs(), path, f"first of {tmp_path}")
    write(Outputs(), path, f"second of {tmp_path}")
    path.write_text(path.read_text() + ",joy")
    with pytest.raises(ValueError, match=r"edited since.*--overwrite"):
        write(Outputs(), path, "third")
    assert path.read_text().endswith(",joy")
    write(Outputs(overwrite=True), path, "third")
    assert path.read_text() == "third"


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("given_as", ["file", "folder"])
def test_an_input_is_never_replaced_under_any_name(tmp_path, link, given_as):
    source = tmp_path / "model" / "config.json"
    source.parent.mkdir()
    source.write_text("mine")
    path = tmp_path / "other.json" if link else source
    if link:
        link(source, path)
    with pytest.raises(ValueError, match="would replace the input"):
        write(Outputs([source if given_as == "file" else source.parent], overwrite=True), path, "new")
    assert source.read_text() == "mine"


def test_an_earlier_output_that_is_now_the_input_stays(tmp_path):
    write(Outputs(), tmp_path / "turns.csv", "turns")
    with pytest.raises(ValueError, match="would replace the input"):
        Outputs([tmp_path / "turns.csv"]).check(tmp_path / "turns.csv")


def test_replacing_keeps_the_mode_and_writes_through_a_link(tmp_path):
    target, link = tmp_path / "private.txt", tmp_path / "out.csv"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    write(Outputs(overwrite=True), link, "new")
    assert link.is_symlink() and target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_file_that_appears_during_the_work_stays(tmp_path):
    path = tmp_path / "out.csv"
    with pytest.raises(ValueError, match="did not write it"), Outputs().writing(path) as scratch:
        scratch.write_text("predictions")
        path.write_text("saved meanwhile")
    assert path.read_text() == "saved meanwhile"


def test_a_place_that_cannot_hold_a_file_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "file" / "a" / "out.csv", "file is a file")):
        with pytest.raises(ValueError, match=message):
            Outputs(overwrite=True).check(path)


class FullDisk:
    def write(self, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    flush = write


def raise_as_safetensors():
    with pytest.raises(Exception) as failure:
        save_file({}, "no/such/folder/weights")
    raise failure.type(f"Error while serializing: I/O error: {os.strerror(errno.ENOSPC)} (os error 28)")


@pytest.mark.parametrize("fail", [lambda: torch.save(torch.ones(9), FullDisk()), raise_as_safetensors])
def test_a_full_disk_is_named_whichever_library_met_it(tmp_path, fail):
    with (
        pytest.raises(DiskFullError, match=f"no space left for {tmp_path / 'run'}"),
        naming_full_disk(tmp_path / "run"),
    ):
        fail()


def test_other_errors_pass_as_they_are(tmp_path):
    with pytest.raises(PermissionError), naming_full_disk(tmp_path):
        raise PermissionError(errno.EACCES, "denied")
