import pytest

from gift_verl.outputs import PAGE, PARQUET, json_result, require_replaceable

SCORES = json_result("eval", "benchmarks")
FILES = {
    "page": (b"<!doctype html>\n<html>", PAGE),
    "parquet": (b"PAR1\x15\x04\xff", PARQUET),
    "scores": (b'{"benchmarks": {}}', SCORES),
    "model config": (b'{"model_type": "qwen3"}', None),
    "metrics": (b'{"step": 1}\n{"step": 2}\n', None),
    "weights": (b"{\x00\xff\xfe\x80", None),
}


@pytest.mark.parametrize("kind", [PAGE, PARQUET, SCORES], ids=lambda kind: kind.name)
@pytest.mark.parametrize("name", FILES)
def test_only_a_file_of_the_same_kind_may_be_replaced(tmp_path, name, kind):
    contents, its_kind = FILES[name]
    (out := tmp_path / "out").write_bytes(contents)
    if kind is its_kind:
        require_replaceable(out, kind)
    else:
        with pytest.raises(ValueError, match=f"is not {kind.name}"):
            require_replaceable(out, kind)
    assert out.read_bytes() == contents


def test_a_place_that_cannot_take_a_file_is_refused(tmp_path):
    (tmp_path / "empty").touch()
    require_replaceable(tmp_path / "empty", PAGE)
    require_replaceable(tmp_path / "new" / "page.html", PAGE)
    with pytest.raises(ValueError, match="is a folder"):
        require_replaceable(tmp_path, PAGE)
    with pytest.raises(ValueError, match="empty is not a writable folder"):
        require_replaceable(tmp_path / "empty" / "page.html", PAGE)
