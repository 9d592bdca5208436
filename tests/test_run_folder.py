import os
import zipfile

import pytest

from gift_verl.run_folder import RunFolder, require_intact


def save(folder, step, files=("actor/model_world_size_1_rank_0.pt", "data.pt")):
    checkpoint = folder / f"global_step_{step}"
    (checkpoint / "actor").mkdir(parents=True)
    for name in files:
        with zipfile.ZipFile(checkpoint / name, "w") as archive:
            archive.writestr("data.pkl", "state")
    return checkpoint


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-30])


@pytest.mark.parametrize(("pointer", "step"), [(None, 10), ("", 10), ("\0\0", 10), ("10\n", 10), ("9", 9), ("50", 10)])
def test_the_latest_checkpoint_is_the_last_save_that_finished(tmp_path, pointer, step):
    save(tmp_path, 9), save(tmp_path, 10)
    cut_short(save(tmp_path, 11) / "data.pt")
    save(tmp_path, 12, files=())
    save(tmp_path, "13_copy")
    folder = RunFolder(tmp_path)
    if pointer is not None:
        folder.pointer.write_text(pointer)
    assert folder.latest_checkpoint() == tmp_path / f"global_step_{step}"


def test_a_run_that_finished_no_save_has_no_checkpoint(tmp_path):
    save(tmp_path, 1, files=())
    assert RunFolder(tmp_path).latest_checkpoint() is None
    assert RunFolder(tmp_path / "missing").latest_checkpoint() is None


def test_a_truncated_file_is_named(tmp_path):
    require_intact(checkpoint := save(tmp_path, 1))
    cut_short(checkpoint / "actor" / "model_world_size_1_rank_0.pt")
    with pytest.raises(ValueError, match=r"rank_0\.pt is cut short"):
        require_intact(checkpoint)


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(ValueError, match=f"in use by process {os.getpid()} on"):
        RunFolder(tmp_path).locked().__enter__()
    with RunFolder(tmp_path).locked():
        pass
