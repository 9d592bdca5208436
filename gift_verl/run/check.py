"""`gift-verl check`: what a run would do, without a GPU, Ray or model weights."""

from functools import partial
from typing import Any

import numpy as np
from omegaconf import DictConfig
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gift_verl.model.teacher_prompt import TeacherPrompter
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.survey import conversation_of, survey_rows
from gift_verl.run.validation import validate

PERCENTILES = (50, 90, 99, 100)


def check(config: DictConfig) -> None:
    validate(config)
    with refusals_as_messages():
        _report(config, Console(highlight=False, markup=False))


def _report(config: DictConfig, console: Console) -> None:
    from verl.utils.config import omega_conf_to_dataclass

    actor, model = (omega_conf_to_dataclass(config.actor_rollout_ref[part]) for part in ("actor", "model"))
    data, prompter = actor.run.data, actor.teacher_prompter(model.tokenizer, model.hf_config)
    survey, conversation = survey_rows(actor, model.tokenizer), partial(conversation_of, data=data)

    console.print(f"The config passes verl's checks and ours. It trains: {actor.gift.variant}\n")
    example = survey.example or survey.sample[0]
    console.print(_side_by_side(prompter, example, conversation(example)))
    students = [len(prompter.encode(conversation(row))) for row in survey.sample]
    teachers = [prompter(row, conversation(row)) for row in survey.sample]
    table = Table("Prompt tokens", *(f"p{p}" for p in PERCENTILES), "limit", caption=f"of {len(students)} rows")
    teacher_lengths = [len(prompt.ids) for prompt in teachers]
    for name, lengths, limit in (
        ("student", students, data["max_prompt_length"]),
        ("teacher", teacher_lengths, prompter.max_length),
    ):
        table.add_row(name, *(f"{value:.0f}" for value in np.percentile(lengths, PERCENTILES)), str(limit))
    console.print(table)

    console.soft_wrap = True
    overlong, cut = sum(n > data["max_prompt_length"] for n in students), sum(prompt.overlong for prompt in teachers)
    fate = "dropped" if data["filter_overlong_prompts"] else "cut from the left"
    console.print(f"Training rows: {survey.rows}")
    console.print(f"Rows without {prompter.settings.privileged_field[1]}: {survey.missing}")
    console.print(f"Solutions that would be cut: {cut} of {len(teachers)} ({cut / len(teachers):.0%})")
    console.print(f"Student prompts that verl would have {fate}: {overlong} of {len(students)}")
    kept = survey.rows * (1 - overlong / len(students)) if data["filter_overlong_prompts"] else survey.rows
    _report_schedule(console, actor.gift, _last_step(config, round(kept)))


def _side_by_side(prompter: TeacherPrompter, row: Any, conversation: list) -> Table:
    table = Table(expand=True)
    for title in ("The student's prompt", "The teacher's prompt"):
        table.add_column(title, ratio=1, overflow="fold")
    texts = (prompter.tokenizer.decode(ids) for ids in (prompter.encode(conversation), prompter(row, conversation).ids))
    shown = (t if len(t) <= 1600 else f"{t[:900]}\n({len(t) - 1500} characters not shown)\n{t[-600:]}" for t in texts)
    table.add_row(*map(Text, shown))
    return table


def _last_step(config: DictConfig, rows: int) -> int:
    """verl stops at the step limit or the epoch limit, whichever comes first."""
    if config.data.train_max_samples > 0:
        rows = min(rows, config.data.train_max_samples)
    if rows < config.data.train_batch_size:
        raise ValueError(f"data.train_batch_size ({config.data.train_batch_size}) exceeds the {rows} usable rows.")
    by_epochs = rows // config.data.train_batch_size * config.trainer.total_epochs
    return min(by_epochs, config.trainer.total_training_steps or by_epochs)


def _report_schedule(console: Console, gift: Any, last_step: int) -> None:
    marks = {1, *np.linspace(gift.hold_steps, gift.exit_step, 5).round().astype(int).tolist(), last_step}
    steps = sorted(step for step in marks if 1 <= step <= last_step)
    table = Table("Step", *map(str, steps))
    table.add_row("Coverage", *(f"{float(gift.coverage(step)):.2f}" for step in steps))
    console.print(table)
    if gift.coverage(last_step) and not gift.coverage(gift.exit_step):
        console.print(
            f"Warning: the run ends at step {last_step}, before the teacher leaves at step {gift.exit_step}. Lower "
            "gift.exit_step, or raise trainer.total_training_steps and trainer.total_epochs."
        )
