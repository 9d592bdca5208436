import pytest

from gift_verl.rows import as_text, field_at, field_names

ROW = {"prompt": "Q", "extra_info": {"solution": "S", "source": {"year": 2024}}}


def test_every_listed_field_can_be_read():
    fields = {name: field_at(ROW, name) for name in field_names(ROW)}
    assert fields == {"prompt": "Q", "extra_info.solution": "S", "extra_info.source.year": 2024}
    assert field_at(ROW, "prompt.text") is None and field_at(ROW, "answer") is None


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (" a ", "a"),
        (0, "0"),
        (None, ""),
        (float("nan"), ""),
        (["a", None, "b"], "a\nb"),
        ({"name": "é"}, '{"name": "é"}'),
        ({"name": None}, ""),
    ],
)
def test_values_as_text(value, text):
    assert as_text(value) == text
