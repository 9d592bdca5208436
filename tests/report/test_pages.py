"""Both pages, in headless Chromium."""

import json
import shutil
from fractions import Fraction

import pytest
import torch
from omegaconf import OmegaConf
from support import tiny
from support.commands import GIFT_VERL, run
from support.config import composed
from support.reference import with_old_log_probs
from support.worker import config_for, one_update, rollouts

from gift_verl import exact_quota_mask
from gift_verl.report.pages import teacher_warnings, write_token_view
from gift_verl.report.run_groups import find_runs, grouped
from gift_verl.report.run_report import write_report
from gift_verl.report.token_records import read_record

MARKUP = "</script><img src=x onerror='window.hacked=1'><b>$x^2$ {{ 7 * 7 }}"


@pytest.fixture(scope="module")
def browser():
    if (executable := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visit(browser):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    yield lambda file: page.goto(file.as_uri()) and page
    assert not problems and page.evaluate("window.hacked") is None
    page.close()


def taught_on(page):
    return page.eval_on_selector_all("#responses .token", "spans => spans.map(s => !s.classList.contains('dropped'))")


@pytest.fixture(scope="module")
def recorded(ranks, models, tmp_path_factory):
    """A step's metrics, and its record of the whole sub-batch."""
    folder, rows = tmp_path_factory.mktemp("run"), rollouts(tool_tokens=True, zero_advantage=[1, 2])
    overrides = ["gift.record.every=2", "gift.record.responses=8", "A.actor.ppo_max_token_len_per_gpu=1000"]
    config = config_for(models("qwen3"), *overrides, f"trainer.default_local_dir={folder}")
    return ranks(1).run(one_update, config, with_old_log_probs(config, rows), 2)[0]["metrics"], read_record(folder)


def test_recording_is_bounded_and_changes_nothing(ranks, models, tmp_path):
    plain = config_for(models("qwen3"), f"trainer.default_local_dir={tmp_path}")
    recording = config_for(
        models("qwen3"), f"trainer.default_local_dir={tmp_path}", "gift.record.every=2", "gift.record.responses=1"
    )
    rows = with_old_log_probs(plain, rollouts())
    results = [
        ranks(2).run(one_update, config, rows, step)[0] for config, step in [(plain, 2), (recording, 2), (recording, 1)]
    ]
    torch.testing.assert_close(results[0]["gradients"], results[1]["gradients"], rtol=0, atol=0)
    assert [file.name for file in (tmp_path / "tokens").iterdir()] == ["step_2.json"]
    assert len(read_record(tmp_path)["responses"]) == read_record(tmp_path)["format_version"] == 1


def test_the_slider_keeps_what_the_exact_quota_keeps(visit, recorded, tmp_path):
    metrics, record = recorded
    write_token_view(record, tmp_path / "view.html")
    page = visit(tmp_path / "view.html")
    assert sum(taught_on(page)) == metrics["gift/selected_tokens"]
    score, rank, valid = (
        torch.tensor([x for one in record["responses"] for x in one[key]]) for key in ("score", "rank", "valid")
    )
    for percent in (0, 7, 29, 58, 83, 100):
        page.locator("#coverage").fill(str(percent))
        assert taught_on(page) == exact_quota_mask(score, rank >= 0, valid, Fraction(percent, 100)).tolist()


def test_hover_and_focus_describe_a_token(visit, recorded, tmp_path):
    write_token_view(recorded[1], tmp_path / "view.html")
    page, first = visit(tmp_path / "view.html"), recorded[1]["responses"][0]
    page.locator("#responses .token").first.hover(force=True)
    assert f"KL {first['kl'][0]}" in page.inner_text("#details")
    page.locator("#responses .token").first.focus()
    page.keyboard.press("ArrowRight")
    assert all(text in page.inner_text("#details") for text in (f"KL {first['kl'][1]}", "student: ", "teacher: "))


def test_a_long_response_of_markup_stays_text(visit, recorded, tmp_path):
    record = recorded[1]
    first = record["responses"][0]
    long = {key: value[:1] * 16384 if isinstance(value, list) else value for key, value in first.items()}
    long |= {"rank": list(range(16384)), "pool_size": 16384, "student_prompt": MARKUP}
    write_token_view(
        record | {"title": MARKUP, "responses": [long], "texts": dict.fromkeys(record["texts"], "<b>")},
        tmp_path / "view.html",
    )
    page = visit(tmp_path / "view.html")
    page.locator("#coverage").fill("25")
    assert sum(taught_on(page)) == 4096
    assert page.locator("b, img").count() == 0
    assert MARKUP in page.inner_text("h1") and page.locator(".prompts pre").first.inner_text() == MARKUP


def test_inspect_compares_teacher_and_student(visit, models, tmp_path):
    rows = [tiny.data_row(n, prompt=[{"role": "user", "content": f"{MARKUP} \\boxed{{}}"}]) for n in range(3)]
    tiny.write_rows(tmp_path / "rows.parquet", rows)
    arguments = ["--model", models("qwen3"), "--data", "rows.parquet", "--out", "view.html", "--max-new-tokens", 6]
    output = run([*GIFT_VERL, "inspect", *arguments], tmp_path)
    page = visit(tmp_path / "view.html")
    assert "Warning: The teacher is no more accurate" in output
    assert "no more accurate" in page.locator(".warning").first.inner_text()
    student, teacher = page.locator(".prompts pre").all_inner_texts()[:2]
    assert MARKUP in student and "add them up" in teacher and "add them up" not in student
    assert page.locator("details").count() == 3 * 8


@pytest.mark.parametrize(
    ("accuracy", "stopped", "expected"), [(0.9, 1, []), (0.2, 1, ["no more accurate"]), (0.9, 0.6, ["runs on"])]
)
def test_warnings(accuracy, stopped, expected):
    trial = {"student": {"accuracy": 0.2, "stopped": 1}, "teacher": {"accuracy": accuracy, "stopped": stopped}}
    assert all(phrase in warning for phrase, warning in zip(expected, teacher_warnings(trial), strict=True))


def write_run(folder, variant, accuracy, *overrides, steps=3):
    folder.mkdir()
    OmegaConf.save(
        composed(f"trainer.default_local_dir={folder}", *overrides, name="demo"), folder / "config.yaml", resolve=True
    )
    data = {
        f"actor/gift/variant/{variant}": 1,
        "val-core/x/acc/mean@1": accuracy,
        "timing_s/step": 2,
        "timing_s/gen": 1,
    }
    lines = [json.dumps({"step": step, "data": data | {"actor/gift/kl": None}}) + "\n" for step in range(1, steps + 1)]
    (folder / "metrics.live.jsonl").write_text("".join(lines) + '{"step": 4, "da')  # as a kill leaves it


def test_the_report_groups_seeds_and_reads_killed_runs(visit, tmp_path):
    write_run(tmp_path / "a", "gift", 0.4, "data.seed=1")
    write_run(tmp_path / "b", "gift", 0.6, "data.seed=2", steps=2)
    write_run(tmp_path / "c", MARKUP, 0.3, "gift=grpo")
    write_report([tmp_path], tmp_path / "report.html")
    cells = visit(tmp_path / "report.html").locator("td").all_inner_texts()
    assert cells == [MARKUP, "1", "3", "30.0", "2.0", "gift", "2", "2, 3", "50.0 ± 14.1", "2.0"]

    write_run(tmp_path / "d", "gift", 0.1, "A.actor.optim.lr=0.5")
    assert list(grouped(find_runs([tmp_path / "a", tmp_path / "d"]))) == ["gift, lr=0.5", "gift, lr=2e-05"]
    with pytest.raises(ValueError, match=r"no metrics\.jsonl"):
        find_runs([tmp_path / "absent"])
