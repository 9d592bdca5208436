"""`gift-verl inspect`, in this process and without a browser."""

import os
import pickle
import re
import sys
from functools import cache
from unittest.mock import patch

import pytest
import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from support import released_run, tiny
from support.config import composed
from support.pages import MARKUP, Page

from gift_verl.cli import main
from gift_verl.run.inspect_teacher import inspect

REWARDS = """
def generous(**_):
    return {"score": 0.1, "acc": 0}

def by_parity(solution_str, extra_info, **_):
    right = extra_info["index"] in MIXED_ROWS and sum(solution_str.encode()) % 2 == 0
    return {"score": 5.0 * right - 1, "acc": right, "feedback": "" if extra_info["index"] % 2 else "Try again."}
"""


@cache
def _recipe(preset):
    return pickle.dumps(composed(f"gift={preset}", name="recipe/inspect"))


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):
        yield


@pytest.fixture
def inspected(models, tmp_path):
    def run(*overrides, model="qwen3", preset="default", reward="by_parity", rows=None, mixed=(0, 1), groups=2):
        (tmp_path / "reward.py").write_text(f"MIXED_ROWS = {mixed}\n{REWARDS}")
        config = pickle.loads(_recipe(preset))
        if reward:
            config.reward.custom_reward_function.merge_with({"path": str(tmp_path / "reward.py"), "name": reward})
        for override in OverridesParser.create().parse_overrides(list(overrides)):
            OmegaConf.update(config, override.key_or_group, override.value(), force_add=True)
        data = tiny.write_rows(tmp_path / "rows.parquet", rows or [tiny.data_row(n) for n in range(groups)])
        sizes = {"groups": groups, "samples": 6, "max_new_tokens": 4}
        inspect(config, tmp_path / "view.html", model=models(model), data=data, **sizes)
        return Page(tmp_path / "view.html")

    return run


def command(*words):
    with patch.object(sys, "argv", ["gift-verl", "inspect", *map(str, words)]):
        main()


def taught(page):
    return [max(one["rank"]) >= 0 for one in page.data["responses"]]


def test_right_and_wrong_come_from_the_rewards_acc(inspected, capsys):
    page = inspected(reward="generous")
    assert "Student: 0% right" in capsys.readouterr().out and "Student 0 %" in page.text and "Teacher 0 %" in page.text
    assert page.text.count("wrong reward 0.1,") == 12 and "Ties go by position" in page.text


def test_without_a_reward_only_prompts_that_ask_for_a_box_can_be_graded(inspected):
    boxed = tiny.data_row(0, prompt=[{"role": "user", "content": "0 + 0, in \\boxed{}?"}])
    assert inspected(reward=None, rows=[boxed], groups=1).text.count("wrong reward 0,") == 6
    with pytest.raises(SystemExit, match=r"Add reward\.custom_reward_function\.path"):
        inspected(reward=None)


def test_groups_with_mixed_rewards_are_preferred(inspected):
    page = inspected(rows=[tiny.data_row(n) for n in range(6)], mixed=(2, 4))
    assert sorted(re.findall(r"The student sees \S+ (\d) \+", page.text)) == ["2", "4"]
    assert "right reward 4," in page.text and "wrong reward -1," in page.text and "same reward" not in page.text
    assert "12 responses each" in page.text and "nothing to teach" not in page.text


@pytest.mark.parametrize("model", ["qwen3", "qwen3_5", "gemma3", "mistral3", "granite", "cohere", "phi"])
def test_the_page_has_the_probabilities_of_plain_transformers(inspected, models, model):
    page = inspected("gift.teacher.template='{{ solution }}: {{ question }}'", model=model, groups=1)
    assert_probabilities(page, "student", models(model), "0 + 0?")
    assert_probabilities(page, "teacher", models(model), "add them up: 0 + 0?")


def assert_probabilities(page, side, folder, question, rtol=1e-3, **template_kwargs):
    tokenizer, model = tiny.tokenizer(), tiny.load_model(folder)
    conversation = [{"role": "user", "content": question}]
    text = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, tokenize=False, **template_kwargs)
    for response in page.data["responses"][:2]:
        with torch.no_grad():
            logits = model(torch.tensor([tokenizer.encode(text) + response["ids"][:-1]])).logits[0]
        expected = logits[-len(response["ids"]) :, :264].softmax(-1).topk(3)
        assert response[f"{side}_ids"] == expected.indices.tolist()
        torch.testing.assert_close(torch.tensor(response[f"{side}_probs"]), expected.values, rtol=rtol, atol=0)


@pytest.mark.parametrize(("teacher", "rtol"), [("llama_large", 1e-3), ("llama_unpadded", 0.02)])  # it gains four rows
def test_a_separate_teacher_with_its_own_template_options(inspected, models, teacher, rtol):
    options = "gift.teacher.chat_template_kwargs={enable_thinking:false}"
    page = inspected(f"gift.teacher.model_path={models(teacher)}", "gift.teacher.show=nothing", options, groups=1)
    assert_probabilities(page, "student", models("qwen3"), "0 + 0?")
    assert_probabilities(page, "teacher", models(teacher), "0 + 0?", rtol, enable_thinking=False)


def test_a_group_without_a_correct_sibling_is_not_taught_and_is_counted(inspected, capsys):
    page = inspected("gift.teacher.show=sibling", mixed=(0,))
    assert taught(page) == [True] * 6 + [False] * 6
    assert page.text.count("not taught: there was nothing to show") == 6 and "add them up" not in page.text
    assert all("For 6 of the 12 responses there was nothing" in text for text in (page.text, capsys.readouterr().out))


def test_a_list_falls_back_in_its_order(inspected):
    rows = [tiny.data_row(0, solution=""), tiny.data_row(1, solution=""), tiny.data_row(2, solution=MARKUP)]
    page = inspected("gift.teacher.show=[solution,feedback]", rows=rows, groups=3)
    assert page.text.count("Try again.") == page.text.count(MARKUP) == 1 and not page.tags & {"img", "b"}
    assert sum(taught(page)) == 12 and "For 6 of the 18 responses" in page.text


def test_a_teacher_with_nothing_to_see_gets_that_verdict(inspected):
    page = inspected("gift.teacher.show=sibling", reward="generous")
    assert "Nothing would be taught." in page.text and not any(taught(page))


def test_a_teacher_that_is_the_student_has_nothing_to_teach(inspected, models):
    page = inspected(f"gift.teacher.model_path={models('qwen3')}", "gift.teacher.show=nothing", groups=1)
    assert "agrees with the student at every token" in page.text and "no RL gradient" not in page.text


@pytest.mark.parametrize(("preset", "coverage"), [("default", [1, 2]), ("sdpo", [1, 1]), ("rlsd", [1, 1])])
def test_presets(inspected, preset, coverage):
    page = inspected(preset=preset)
    assert (f"the variant {preset}," in page.text) == (preset != "default")
    assert page.data["coverage"] == coverage and all(taught(page))
    assert all(row == sorted(row, reverse=True) for one in page.data["responses"] for row in one["teacher_probs"])


def test_a_recipe_gives_the_model_the_data_and_the_length(models, tmp_path):
    data = {"train_files": tiny.write_rows(tmp_path / "rows.parquet", [tiny.data_row(7)]), "max_response_length": 2}
    recipe = {"defaults": ["qwen3_4b", "_self_"], "actor_rollout_ref": {"model": {"path": models("phi")}}, "data": data}
    OmegaConf.save(recipe, tmp_path / "mine.yaml")
    command("--recipe", "mine.yaml", "--samples", 2)
    page = Page(tmp_path / "view.html")
    assert "Token view: phi" in page.text and "7 + 7?" in page.text
    assert [len(one["ids"]) for one in page.data["responses"]] == [2, 2]


def test_the_demo_makes_its_own_data(models, tmp_path):
    command("--recipe", "demo", "--model", models("qwen3"), "--groups", 1, "--samples", 2, "--max-new-tokens", 2)
    assert "Answer briefly." in Page(tmp_path / "view.html").text and os.listdir(tmp_path) == ["view.html"]


def test_records_need_no_model(tmp_path):
    command("--records", released_run.FIXTURE)
    assert "Token view: Step 2" in Page(tmp_path / "view.html").text


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--data", "rows.parquet"], "needs --model"), (["--recipe", "qwen3_4b"], "no file data/deepmath")],
)
def test_what_is_missing_is_named_before_any_model_loads(words, message):
    with pytest.raises(SystemExit, match=message):
        command(*words)
