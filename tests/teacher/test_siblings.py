import pytest

from gift_verl.teacher.siblings import CorrectResponse, Siblings, without_thinking


@pytest.mark.parametrize(
    ("response", "shown"),
    [
        ("<think>a\nb</think>\nIt is 4. <think>c</think>", "It is 4."),
        ("opened in the prompt</think>It is 4.", "It is 4."),
        ("It is 4. <think>cut off", "It is 4. <think>cut off"),
        ("So <think>a</think>4", "So 4"),
    ],
)
def test_whole_thoughts_are_removed(response, shown):
    assert without_thinking(response) == shown


def test_the_first_correct_response_that_is_not_the_row_itself():
    siblings = Siblings(
        map(CorrectResponse._make, [("a", 5, ""), ("a", 2, "first"), ("b", 0, "alone"), ("a", 1, "second")])
    )
    assert [siblings.of(*row) for row in [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("c", 0)]] == [
        "first",
        "first",
        "second",
        "",
        "",
    ]
