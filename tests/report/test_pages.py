"""What the scripts of both pages do, in headless Chromium."""

import shutil
from fractions import Fraction

import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from support import released_run
from support.pages import MARKUP
from support.reference import with_old_log_probs
from support.runs import write_log
from support.worker import config_for, one_update, rollouts

from gift_verl import exact_quota_mask
from gift_verl.report.run_report import write_report
from gift_verl.report.token_records import read_record
from gift_verl.report.token_view import write_token_view


@pytest.fixture(scope="module")
def browser():
    if (executable := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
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


def long_record(length, conflicts=(), responses=1):
    record = read_record(released_run.FIXTURE)
    first = {
        key: value[:1] * length if isinstance(value, list) else value for key, value in record["responses"][0].items()
    }
    first |= {"rank": list(range(length)), "pool_size": length, "kl": list(range(length))}
    first |= {"a": [-1 if index in conflicts else 1 for index in range(length)], "student_prompt": "line\n" * 99}
    return record | {"responses": [first] * responses, "texts": dict.fromkeys(record["texts"], "<b>")}


@pytest.fixture
def view(visit, tmp_path):
    return lambda record: write_token_view(record, tmp_path / "view.html") or visit(tmp_path / "view.html")


def test_hovering_describes_a_token_until_a_click_pins_one(view):
    page = view(long_record(8))
    tokens = page.locator("#responses .token")

    def described():
        return int(page.inner_text("#details").split("KL")[1].split()[0])

    tokens.nth(2).hover()
    assert described() == 2
    tokens.nth(3).click()
    tokens.nth(6).hover()
    assert described() == 3
    page.keyboard.press("ArrowRight")
    assert described() == 4
    page.keyboard.press("Escape")
    tokens.nth(1).hover()
    assert described() == 1


@pytest.mark.parametrize(("width", "height"), [(400, 800), (640, 400), (1280, 800)])
def test_the_controls_stay_beside_each_conflict_that_the_reader_steps_to(view, width, height):
    page = view(long_record(3000, conflicts={5, 2500}))
    page.set_viewport_size({"width": width, "height": height})
    for button, index in [("#next", 5), ("#next", 2500), ("#next", 5), ("#previous", 2500)]:
        page.click(button)
        assert f"KL\N{NO-BREAK SPACE}{index}\n" in page.inner_text("#details")
        for part in (".pinned", "#coverage", "#details"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    assert page.eval_on_selector("#details", "box => box.scrollHeight <= box.clientHeight")
    assert page.eval_on_selector(".prompts pre", "box => box.scrollTop") == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_long_responses_stay_text_and_open_for_their_conflicts(view):
    page = view(long_record(16384, conflicts={9}, responses=3))
    page.locator("#coverage").fill("25")
    assert sum(taught_on(page)) == 2 * 4096  # the third is folded
    page.click("#previous")
    assert sum(taught_on(page)) == 3 * 4096 and page.inner_text("#conflicts") == "3 of 3"
    assert page.locator("b").count() == 0


def test_the_slider_agrees_with_the_colours_after_going_back(view):
    page = view(long_record(100))
    page.locator("#coverage").fill("10")
    page.goto("about:blank")
    page.go_back()
    assert sum(taught_on(page)) == int(page.input_value("#coverage"))


def test_a_chart_gives_values_on_hover_and_its_legend_switches_runs(visit, tmp_path):
    name = MARKUP.removeprefix("</script>")
    for folder, middle in ((name, 0.25), ("plain", 0.75)):
        write_log(tmp_path / folder, {n: {"critic/score/mean": value} for n, value in enumerate([0, middle, 1], 1)})
    write_report([tmp_path], tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    page.locator(".u-over").hover()
    assert page.inner_text("#tooltip").splitlines() == ["Step 2", "plain: 0.75", f"{name}: 0.25"]
    page.get_by_role("button", name="plain").click()
    page.locator(".u-over").hover()
    assert page.inner_text("#tooltip").splitlines() == ["Step 2", f"{name}: 0.25"]
    assert page.evaluate("plots[0].series.slice(1).map(line => line.show)") == [True, False]


def test_a_chart_of_one_step_shows_only_the_steps_beside_it(visit, tmp_path):
    write_log(tmp_path / "run", {16: {"critic/score/mean": 0.5}})
    write_report([tmp_path], tmp_path / "report.html")
    assert visit(tmp_path / "report.html").evaluate("[plots[0].scales.x.min, plots[0].scales.x.max]") == [15, 17]
