"""Renders the self-contained pages. Every value is escaped, so users' text stays text."""

from pathlib import Path

import jinja2

from gift_verl.files import written_whole
from gift_verl.outputs import PAGE, require_replaceable

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("gift_verl.report"), autoescape=True)
RUNS_ON_MARGIN = 0.1


def write_page(template: str, out: Path, **values: object) -> None:
    require_replaceable(out, PAGE)
    with written_whole(out) as partial:
        partial.write_text(_TEMPLATES.get_template(template).render(values), encoding="utf-8")
    print(f"Wrote {out}")


def teacher_warnings(trial: dict[str, dict[str, float]]) -> list[str]:
    student, teacher, warnings = trial["student"], trial["teacher"], []
    if teacher["accuracy"] <= student["accuracy"]:
        warnings.append("The teacher is no more accurate than the student. Change what it is shown, or the model.")
    if teacher["stopped"] < student["stopped"] - RUNS_ON_MARGIN:
        warnings.append("The teacher runs on: it stops less often than the student, which would learn that from it.")
    elif teacher["stopped"] < 0.5:
        warnings.append("Most responses run on to the length limit. Raise --max-new-tokens to judge the teacher.")
    return warnings


def write_token_view(record: dict, out: Path) -> None:
    write_page(
        "token_view.html", out, record=record, warnings=teacher_warnings(record["trial"]) if "trial" in record else []
    )
