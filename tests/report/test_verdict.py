import pytest

from gift_verl.report.verdict import Comparison, Outcome


def side(right, stopped=1.0):
    return Outcome([1.0] * right + [0.0] * (32 - right), stopped, length=10)


@pytest.mark.parametrize(
    ("student", "teacher", "nothing_to_show", "kind", "phrase"),
    [
        (side(6), side(28), 0, "good", "right in 88% of its responses, and the student in 19%"),
        (side(0), side(32), 0, "good", "worth training with"),
        (side(6), side(28), 5, "good", "For 5 of the 32 responses there was nothing to show"),
        (side(6), side(8), 0, "unclear", "may be chance"),
        (side(6), side(6), 0, "bad", "no more accurate"),
        (side(32), side(32), 0, "bad", "harder prompts"),
        (side(6), side(28, stopped=0.6), 0, "bad", "runs on"),
        (side(0, stopped=0.3), side(0, stopped=0.1), 0, "unclear", "--max-new-tokens"),
        (side(6), side(28), 32, "bad", "Nothing would be taught"),
    ],
)
def test_the_verdict(student, teacher, nothing_to_show, kind, phrase):
    verdict = Comparison(student, teacher, nothing_to_show).verdict
    assert verdict.kind == kind and phrase in f"{verdict.headline} {verdict.reason}"
