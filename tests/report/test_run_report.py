from support.pages import MARKUP, Page
from support.runs import write_run

from gift_verl.report.run_report import write_report


def logged(rewards, accuracies):
    common = {"actor/gift/variant/gift": 1, "timing_s/step": 4, "timing_s/gen": 1, "timing_s/update_actor": 2.5}
    common |= {"actor/gift/teacher_seconds": 1, "actor/gift/coverage": 0.5}
    return {
        step: common | {"critic/score/mean": reward, "val-core/x/acc/mean@1": accuracy}
        for step, (reward, accuracy) in enumerate(zip(rewards, accuracies, strict=True), 1)
    }


def test_the_values_that_the_report_shows(tmp_path):
    write_run(tmp_path / "gift-1", {"data.seed": 1}, logged([0.1, 0.8, 0.5], [0.4, None, 0.45]))
    write_run(tmp_path / "gift-2", {"data.seed": 2}, logged([0.3, 0.6], [0.6, None]))
    write_report([tmp_path], tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert (
        "gift-* gift-1 to step 3; gift-2 to step 2 gift 2 0.700 ± 0.141 step 2 0.500 step 3, 1 of 2 seeds "
        "50.0 ± 14.1 % step 1 45.0 % step 3, 1 of 2 seeds"
    ) in page.text
    assert "Rollout 1.00 s (25 %) Update 1.50 s (38 %) Teacher 1.00 s (25 %) Other 0.50 s (12 %)" in page.text
    _, accuracy, coverage = page.data["charts"]  # the others have no values
    assert accuracy["lines"] == [
        {"steps": [1, 2, 3], "mean": [50, None, 45], "low": [40, None, 45], "high": [60, None, 45], "seeds": [2, 0, 1]}
    ]
    assert coverage["lines"][0]["mean"] == [50] * 3 and accuracy["unit"] == coverage["unit"] == " %"


def test_settings_stay_text_and_values_from_the_environment_stay_out(tmp_path, monkeypatch):
    for name in ("first", "second"):
        monkeypatch.setenv("JUDGE", f"judge-of-the-{name}")
        settings = {"gift.options.judge": "${oc.env:JUDGE}", "gift.options.api_key": f"key-of-the-{name}"}
        write_run(tmp_path / f"<u>{name}", settings | {"gift.options.words": f"{MARKUP} {name}"})
    write_report([tmp_path], tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "gift.options.judge ${oc.env:JUDGE} (version 1) ${oc.env:JUDGE} (version 2)" in page.text
    assert f"gift.options.words {MARKUP} first" in page.text and not page.tags & {"img", "b", "u"}
    assert "-of-the-" not in (tmp_path / "report.html").read_text(encoding="utf-8")
