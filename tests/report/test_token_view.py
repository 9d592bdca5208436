import json

import pytest
from support import released_run
from support.pages import MARKUP, Page

from gift_verl.report.token_records import read_record
from gift_verl.report.token_view import write_token_view

RECORD = read_record(released_run.FIXTURE)  # one response of 8 tokens, from a group with equal rewards
MIXED = {"advantage": 1.0, "a": [-0.1, 0.2] * 4, "b": [0.3] * 8, "score": [-0.1, 0.3] * 4}


def view(folder, *changes, **header):
    responses = [RECORD["responses"][0] | change for change in changes]
    write_token_view(RECORD | header | {"responses": responses}, folder / "view.html")
    return Page(folder / "view.html")


def test_a_released_record_opens_and_equal_rewards_are_explained(tmp_path):
    page = view(tmp_path, {})
    assert "has the same reward, so there is no RL gradient" in page.text and "Ties go by position" in page.text
    assert "level with its group" in page.text and "a, along the RL gradient" not in page.text
    assert page.data["coverage"] == [3, 4] and page.data["responses"][0]["rank"] == list(range(6, 14))


def test_ties_are_not_blamed_where_another_score_ranks(tmp_path):
    page = view(tmp_path, {"score": [0.5] * 8, "advantage": 1.0}, variant="no_rl-score_random")
    assert "This variant has no RL gradient" in page.text
    assert "Ties go by position" not in page.text and "same reward" not in page.text


def test_conflicts_and_untaught_responses_are_counted(tmp_path):
    page = view(tmp_path, MIXED, {"teacher_prompt": "", "advantage": -1.0})
    assert "conflicts with the RL gradient at 4 of 8 tokens. For 1 of the 2 responses there was nothing" in page.text
    assert "above its group advantage 1.00, 8 tokens, 4 conflicts" in page.text
    assert "below its group advantage -1.00, 8 tokens, not taught" in page.text and "same reward" not in page.text


def test_prompts_stay_text_and_lose_their_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "not-a-real-key")
    prompts = {"student_prompt": MARKUP, "teacher_prompt": "The judge refused not-a-real-key."}
    page = view(tmp_path, prompts, title=MARKUP, texts=dict.fromkeys(RECORD["texts"], MARKUP))
    assert f"The student sees {MARKUP}" in page.text and not page.tags & {"img", "b"}
    assert "not-a-real-key" not in (tmp_path / "view.html").read_text() and "refused $JUDGE_API_KEY" in page.text


@pytest.mark.parametrize(
    ("contents", "message"),
    [("{", "damaged"), ('{"format_version": 1}', "not a token"), (json.dumps(RECORD | {"format_version": 2}), "Upgr")],
    ids=["cut", "other", "newer"],
)
def test_what_is_not_a_record_is_refused(tmp_path, contents, message):
    (tmp_path / "step_1.json").write_text(contents)
    with pytest.raises(ValueError, match=message):
        read_record(tmp_path)
