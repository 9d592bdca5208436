"""`gift-verl inspect`: is this teacher worth training with? Samples, grades and scores a few groups, without Ray."""

import random
from fractions import Fraction
from pathlib import Path
from statistics import mean

from omegaconf import DictConfig

from gift_verl.report.pages import teacher_warnings, write_token_view
from gift_verl.report.token_records import read_record, token_record
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import prepare_environment

STARTING_COVERAGE = Fraction(1, 2)


def inspect(
    config: DictConfig, model: str | None, data: Path | None, records: Path | None, out: Path, **sizes: int
) -> None:
    with refusals_as_messages():
        if records is not None:
            return write_token_view(read_record(records), out)
        if model is None or data is None:
            raise ValueError("inspect needs --model and --data, or --records.")
        if not data.is_file():
            raise ValueError(f"--data: there is no file {data}.")
        if min(sizes.values()) < 1 or sizes["samples"] < 2:
            raise ValueError("--groups and --max-new-tokens must be at least 1, and --samples at least 2.")
        config.actor_rollout_ref.model.path, config.data.train_files = model, str(data)
        config.data.max_response_length = sizes["max_new_tokens"]
        record = _trial_record(config, sizes["groups"], sizes["samples"])
    for side, result in record["trial"].items():
        print(f"{side.capitalize()}: {result['accuracy']:.0%} right, {result['stopped']:.0%} stopped before the limit")
    for warning in teacher_warnings(record["trial"]):
        print(f"Warning: {warning}")
    write_token_view(record, out)


def _trial_record(config: DictConfig, group_count: int, samples: int) -> dict:
    prepare_environment(config)
    from gift_verl.run.trial import Trial

    trial, groups, from_teacher = Trial(config), [], []
    for number, row in enumerate(
        random.Random(config.data.seed).sample(trial.rows, min(group_count, len(trial.rows))), 1
    ):
        print(f"Sampling group {number}", flush=True)
        groups.append(trial.sample_group(row, samples))
        from_teacher += trial.teacher_responses(groups[-1])
    responses = []
    for group in sorted(groups, key=lambda group: not group.has_mixed_rewards):  # in the others every token is neutral
        scored, advantages = trial.scored(group)
        notes = [{"reward": one.reward, "advantage": a} for one, a in zip(group.responses, advantages, strict=True)]
        responses += scored.responses(trial.student.tokenizer, notes)
    sides = {"student": [one for group in groups for one in group.responses], "teacher": from_teacher}
    outcome = {
        side: {
            "accuracy": mean(one.accuracy for one in drawn),
            "stopped": mean(one.stopped for one in drawn),
            "length": mean(len(one.ids) for one in drawn),
        }
        for side, drawn in sides.items()
    }
    title, variant = Path(config.actor_rollout_ref.model.path).name, trial.algorithm.name
    return token_record(
        responses, trial.student.tokenizer, title=title, variant=variant, coverage=STARTING_COVERAGE, trial=outcome
    )
