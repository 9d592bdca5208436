import pytest

from gift_verl.files import written_whole


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    (file := tmp_path / "result.json").write_text("old")
    with pytest.raises(KeyError), written_whole(file) as partial:
        partial.write_text("half")
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_appears_only_when_it_is_whole(tmp_path):
    with written_whole(folder := tmp_path / "new" / "model") as partial:
        partial.mkdir()
        (partial / "config.json").write_text("{}")
        assert not folder.exists()
    assert [path.name for path in folder.parent.rglob("*")] == ["model", "config.json"]
