"""`gift-verl check`: what a run would do, without a GPU, Ray or model weights.

Import this only after `validate`, which chooses verl's platform.
"""

import numpy as np
from omegaconf import DictConfig
from rich.console import Console
from rich.table import Table
from rich.text import Text
from verl.utils.config import omega_conf_to_dataclass

from gift_verl.algorithms.base import Algorithm
from gift_verl.algorithms.lookup import algorithm_for
from gift_verl.config.run_facts import RunFacts
from gift_verl.plugin import driver, preflight
from gift_verl.plugin.old_log_probs import update_can_give_old_log_probs
from gift_verl.plugin.teacher_model import teacher_model, teacher_prompter
from gift_verl.rows import Row
from gift_verl.run.survey import Survey, conversation_of, survey_rows
from gift_verl.teacher.prompt import TeacherPrompter
from gift_verl.teacher.sources import RolloutTexts

PERCENTILES = (50, 90, 99, 100)
STAND_INS = RolloutTexts(sibling="(a correct response from this step)", feedback="(the reward function's feedback)")
SHOWN_CHARACTERS = (900, 600)  # of the start and the end of a long prompt


def report(config: DictConfig) -> None:
    console = Console(highlight=False, markup=False)
    engine, student = omega_conf_to_dataclass(config.actor_rollout_ref.actor).engine, preflight.loaded_model(config)
    settings, run = engine.gift, engine.run
    prompter = teacher_prompter(engine.teacher_budget, student, teacher_model(settings.teacher, student))
    survey = survey_rows(settings.teacher, run, student.tokenizer)

    console.print(f"The config passes verl's checks and ours. It trains: {algorithm_for(settings).name}\n")
    console.print(_side_by_side(prompter, run, survey.example or survey.sample[0]))
    usable_rows = _report_prompts(console, prompter, run, survey)
    planned, last = preflight.run_length(config, usable_rows)
    if not (planned and last):
        raise ValueError(
            f"data.train_batch_size ({config.data.train_batch_size}) exceeds the {usable_rows} usable rows."
        )
    algorithm = algorithm_for(settings.for_run_of(planned))
    console.print(_schedule_table(algorithm, last))
    skips = update_can_give_old_log_probs(config, student.hf_config)
    console.print(f"The pass for the old log-probs: {'skipped, since the update gives them' if skips else 'runs'}")

    preflight.warn(driver.missing_packages(config))
    length_was_unknown = run.data["custom_cls"]["path"] or usable_rows < survey.rows  # to the preflight
    if length_was_unknown and algorithm.schedule(1):
        preflight.warn(preflight.schedule_warnings(algorithm, last))


def _side_by_side(prompter: TeacherPrompter, run: RunFacts, row: Row) -> Table:
    table, conversation = Table(expand=True), conversation_of(row, run)
    for title in ("The student's prompt", "The teacher's prompt"):
        table.add_column(title, ratio=1, overflow="fold")
    student = prompter.student.tokenizer.decode(prompter.student.encode(conversation))
    teacher = prompter.teacher.tokenizer.decode(prompter(row, conversation, rollout=STAND_INS).ids or [])
    table.add_row(Text(_shortened(student)), Text(_shortened(teacher) or "(nothing to show, so it is not taught)"))
    return table


def _shortened(text: str) -> str:
    start, end = SHOWN_CHARACTERS
    hidden = len(text) - start - end
    return text if hidden <= 100 else f"{text[:start]}\n({hidden} characters not shown)\n{text[-end:]}"


def _report_prompts(console: Console, prompter: TeacherPrompter, run: RunFacts, survey: Survey) -> int:
    """Print lengths and counts. Returns about how many rows verl would keep."""
    students = [len(prompter.student.encode(conversation_of(row, run))) for row in survey.sample]
    teachers = [prompter(row, conversation_of(row, run), rollout=STAND_INS) for row in survey.sample]
    teacher_lengths = [len(prompt.ids) for prompt in teachers if prompt.ids is not None]
    table = Table("Prompt tokens", *(f"p{p}" for p in PERCENTILES), "limit", caption=f"of {len(students)} rows")
    for name, lengths, limit in (
        ("student", students, run.max_prompt_length),
        ("teacher", teacher_lengths, prompter.max_length),
    ):
        table.add_row(name, *(f"{value:.0f}" for value in np.percentile(lengths or [0], PERCENTILES)), str(limit))
    console.print(table)

    console.soft_wrap, settings, drops = True, prompter.settings, run.data["filter_overlong_prompts"]
    overlong, cut = sum(n > run.max_prompt_length for n in students), sum(prompt.overlong for prompt in teachers)
    console.print(f"Training rows: {survey.rows}")
    console.print(f"The teacher is shown the first that exists of: {', '.join(settings.sources)}")
    for name in settings.data_fields.values():
        console.print(f"Rows without {name}: {survey.empty[name]}")
    if later := [source for source in settings.sources if source in ("sibling", "feedback")]:
        console.print(f"The lengths above leave out the {' or '.join(later)}, which only the rollouts can give.")
    else:
        console.print(f"Rows with nothing to show: {len(teachers) - len(teacher_lengths)} of {len(teachers)}")
    console.print(f"Solutions that would be cut: {cut} of {len(teachers)} ({cut / len(teachers):.0%})")
    fate = "dropped" if drops else "cut from the left"
    console.print(f"Student prompts that verl would have {fate}: {overlong} of {len(students)}")
    return round(survey.rows * (1 - overlong / len(students))) if drops else survey.rows


def _schedule_table(algorithm: Algorithm, last_step: int) -> Table:
    marks = {1, *np.linspace(*algorithm.settings.hold_and_exit, 5).round().astype(int).tolist(), last_step}
    steps = sorted(step for step in marks if 1 <= step <= last_step)
    table = Table("Step", *map(str, steps))
    table.add_row("Coverage", *(f"{float(algorithm.coverage(step)):.2f}" for step in steps))
    return table
