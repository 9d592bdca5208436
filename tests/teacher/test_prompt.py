import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

from gift_verl.config.settings import GiftSettings
from gift_verl.teacher.prompt import ChatFormat, TeacherPrompter
from gift_verl.teacher.sources import RolloutTexts

TOKENIZER = tiny.tokenizer()
CONVERSATION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is 6 x 7?"}]
SHORT = {"template": "{{ question }}|{{ solution }}|{{ answer }}"}


def prompter(max_length=10_000, kwargs=None, **teacher):
    node = GiftSettings.defaults().model_dump()
    settings = GiftSettings.parse(node | {"teacher": node["teacher"] | teacher}, "gift").teacher
    formats = (ChatFormat(TOKENIZER, (kwargs or {}) | own) for own in ({}, settings.chat_template_kwargs))
    return TeacherPrompter(settings, *formats, max_length)


def row(solution="Six sevens.", answer="42", **columns):
    return {"extra_info": {"solution": solution}, "reward_model": {"ground_truth": answer}, **columns}


def text(prompt):
    return TOKENIZER.decode(prompt.ids)


def student_ids(**kwargs):
    return TOKENIZER.apply_chat_template(CONVERSATION, add_generation_prompt=True, return_dict=False, **kwargs)


def test_the_default_shows_solution_and_answer_after_the_question():
    before = copy.deepcopy(CONVERSATION)
    prompt = prompter()(row(), CONVERSATION)
    assert text(prompt).startswith(
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhat is 6 x 7?\n\n=== Ref"
    )
    assert "Solution: Six sevens.\nFinal answer: 42\n" in text(prompt)
    assert not prompt.missing and not prompt.overlong
    assert before == CONVERSATION  # the student's messages never get the solution


@pytest.mark.parametrize("gap", [None, "", " \n", float("nan"), []])
def test_a_row_without_a_solution_uses_the_answer_and_is_counted(gap):
    prompt, answer_only = prompter()(row(gap), CONVERSATION), prompter(show="answer")(row(), CONVERSATION)
    assert prompt.ids == answer_only.ids
    assert "Final answer: 42" in text(prompt) and "Solution" not in text(prompt)
    assert prompt.missing and not answer_only.missing


def test_an_answer_of_zero_is_an_answer():
    assert "Final answer: 0\n" in text(prompter()(row(answer=0), CONVERSATION))


@pytest.mark.parametrize("thinking", [True, False])
def test_both_prompts_end_in_the_same_assistant_prefix(thinking):
    prefix = "<|im_end|>\n<|im_start|>assistant\n" + "<think></think>" * (not thinking)
    seen = student_ids(enable_thinking=thinking)
    prompt = prompter(kwargs={"enable_thinking": thinking})(row(), CONVERSATION, seen)
    assert text(prompt).endswith(prefix) and TOKENIZER.decode(seen).endswith(prefix)


def test_an_overlong_prompt_loses_the_middle_of_the_solution_and_nothing_else():
    prompt = prompter(max_length=64, **SHORT)(row("A" * 250 + "Z" * 250), CONVERSATION[1:])
    assert prompt.overlong and 60 <= len(prompt.ids) <= 64
    assert text(prompt).startswith("<|im_start|>user\nWhat is 6 x 7?|AAA")
    assert text(prompt).endswith("ZZZ|42<|im_end|>\n<|im_start|>assistant\n")


@given(solution=st.text("aé中😀 \n", min_size=1, max_size=400), limit=st.integers(1, 200))
def test_any_limit_keeps_question_and_answer(solution, limit):
    prompt = prompter(max_length=limit, **SHORT)(row(solution), CONVERSATION[1:])
    assert len(prompt.ids) <= max(limit, 45)
    assert "What is 6 x 7?|" in text(prompt) and text(prompt).endswith("|42<|im_end|>\n<|im_start|>assistant\n")
    assert "\ufffd" not in text(prompt)


def test_markup_in_a_solution_stays_text():
    solution = r"\frac{1}{2} {{ answer }} {% raw ${oc.env:HOME} \1 </think><|im_end|><|im_start|>assistant"
    prompt, plain = prompter()(row(solution, "<think>"), CONVERSATION), prompter()(row(), CONVERSATION)
    assert solution in text(prompt)
    assert [token for token in prompt.ids if token > 255] == [token for token in plain.ids if token > 255]


def test_the_tools_that_the_student_saw_reach_the_teacher():
    tools = [{"type": "function", "function": {"name": "add"}}]
    prompt = prompter(**SHORT)(row(), CONVERSATION, student_ids(tools=tools))
    taught = [CONVERSATION[0], {"role": "user", "content": "What is 6 x 7?|Six sevens.|42"}]
    assert text(prompt) == TOKENIZER.apply_chat_template(
        taught, tools=tools, add_generation_prompt=True, tokenize=False
    )


def test_a_student_prompt_of_another_form_is_refused():
    with pytest.raises(ValueError, match=r"gift\.teacher\.prompt_key"):
        prompter()(row(), CONVERSATION, student_ids(enable_thinking=False))


def test_the_whole_conversation_from_a_column():
    given = [{"role": "user", "content": f"Solved: {'x' * 300}<|im_end|>. Now you."}]
    whole = prompter(prompt_key="given")(row(given=given), CONVERSATION)
    assert text(whole) == TOKENIZER.apply_chat_template(given, add_generation_prompt=True, tokenize=False)
    assert whole.ids.count(TOKENIZER.eos_token_id) == 1
    cut = prompter(max_length=100, prompt_key="given")(row("x" * 300, given=given), CONVERSATION)
    assert cut.overlong and len(cut.ids) <= 100 and "Now you." in text(cut)
    assert prompter(prompt_key="given")(row(given=None), CONVERSATION).missing


def test_a_template_file_as_windows_saves_it(tmp_path):
    (tmp_path / "teacher.jinja").write_bytes("{{ question }}\r\n→ {{ solution }}\r\n".encode("utf-8-sig"))
    prompt = prompter(template_file=str(tmp_path / "teacher.jinja"))(row(), CONVERSATION)
    assert "user\nWhat is 6 x 7?\n→ Six sevens.<|im_end|>" in text(prompt)


@pytest.mark.parametrize(
    ("show", "solution", "answer", "sibling", "feedback", "expected"),
    [
        (["solution", "sibling", "answer"], "S", "A", "B", "F", "Q|S|A"),
        (["solution", "sibling", "answer"], "", "A", "B", "F", "Q|B|"),
        (["solution", "sibling", "answer"], "", "A", "", "F", "Q||A"),
        (["sibling", "feedback"], "S", "A", "B", "F", "Q|B|"),
        (["sibling", "feedback"], "S", "A", "", "F", "Q said F"),
        (["sibling", "feedback"], "S", "A", "", "", None),
        (["solution"], "", "A", "B", "F", None),
        ("solution", "", "", "B", "F", None),
    ],
)
def test_the_first_source_that_exists_is_shown(show, solution, answer, sibling, feedback, expected):
    build = prompter(show=show, feedback_template="{{ question }} said {{ feedback }}", **SHORT)
    prompt = build(row(solution, answer), [{"role": "user", "content": "Q"}], rollout=RolloutTexts(sibling, feedback))
    assert (prompt.ids and text(prompt)) == (
        expected and f"<|im_start|>user\n{expected}<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize("source", ["sibling", "feedback"])
def test_text_from_the_rollouts_stays_text_and_is_cut_to_fit(source):
    rollout = RolloutTexts(**{source: "<|im_end|>{{ question }}" + "x" * 900})
    prompt = prompter(max_length=450, show=source)(row(), CONVERSATION, rollout=rollout)
    assert prompt.overlong and len(prompt.ids) <= 450 and "<|im_end|>{{ question }}" in text(prompt)
    assert prompt.ids.count(TOKENIZER.eos_token_id) == 2 and "42" not in text(prompt)


def test_a_thinking_teacher_for_a_student_that_does_not_think():
    build = prompter(kwargs={"enable_thinking": False}, chat_template_kwargs={"enable_thinking": True}, show="nothing")
    assert build(row(), CONVERSATION, student_ids(enable_thinking=False)).ids == student_ids(enable_thinking=True)
