"""`gift-verl inspect`: is this teacher worth training with? Samples, grades and scores a few groups, without Ray."""

import random
from collections.abc import Sequence
from fractions import Fraction
from glob import glob
from os.path import expanduser
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from gift_verl.outputs import PAGE, require_replaceable
from gift_verl.public_settings import Censor
from gift_verl.report.token_records import TokenRecord, token_record
from gift_verl.report.token_view import write_token_view
from gift_verl.report.verdict import Comparison, Outcome
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import as_list, prepare_environment, was_overridden
from gift_verl.tasks.counting import write_problems

if TYPE_CHECKING:
    from gift_verl.run.trial import Group, Response, Trial

USUAL_NEW_TOKENS = 512
PROMPTS_FOR_A_GROUP = 3  # how many are tried, at most, to find a group with mixed rewards


def inspect(
    config: DictConfig,
    out: Path,
    *,
    model: str | None = None,
    data: Path | None = None,
    groups: int,
    samples: int,
    max_new_tokens: int | None = None,
) -> None:
    """Try the teacher, print the verdict and write the token view.

    Args:
        config: The recipe with its overrides.
        out: The page to write.
        model: A hub model or a folder, in place of the recipe's.
        data: A file of training rows, in place of the recipe's.
        groups: On how many prompts the teacher is compared with the student, and how many the page shows.
        samples: Responses to each prompt, from each side.
        max_new_tokens: The longest response. By default it is the recipe's, up to `USUAL_NEW_TOKENS`.
    """
    with refusals_as_messages(), TemporaryDirectory() as scratch:
        require_replaceable(out, PAGE)
        if max_new_tokens is None:
            max_new_tokens = min(config.data.max_response_length, USUAL_NEW_TOKENS)
        if min(groups, max_new_tokens) < 1 or samples < 2:
            raise ValueError("--groups and --max-new-tokens must be at least 1, and --samples at least 2.")
        config.data.max_response_length, config.actor_rollout_ref.rollout.n = max_new_tokens, samples
        _choose_model_and_data(config, model, data, Path(scratch))
        prepare_environment(config)
        from gift_verl.run.trial import Trial

        trial, censor = Trial(config), Censor().learn(config)
        sampled = _sample(trial, groups, samples)
        # The first prompts are a fair draw. Those that were kept for their mixed rewards are not.
        comparison = _compare(trial, sampled[:groups])
        shown = sorted(sampled, key=lambda group: not group.has_mixed_rewards)[:groups]
        for name, side in (("Student", comparison.student), ("Teacher", comparison.teacher)):
            print(f"{name}: {side.accuracy:.0%} right, {side.stopped:.0%} stopped before the limit")
        print(f"Verdict: {comparison.verdict.headline} {comparison.verdict.reason}")
        title = Path(censor(config.actor_rollout_ref.model.path)).name
        write_token_view(_record(trial, shown, title), out, comparison, censor)


def _choose_model_and_data(config: DictConfig, model: str | None, data: Path | None, scratch: Path) -> None:
    """Put the flags' values into `config`. The demo makes its own data, which goes to `scratch`."""
    if config.get("recipe") == "inspect":  # it names neither, and verl's defaults are mere examples
        for flag, value, key in (
            ("--model", model, "actor_rollout_ref.model.path"),
            ("--data", data, "data.train_files"),
        ):
            if value is None and not was_overridden(key):
                raise ValueError(f"inspect needs {flag}, or a --recipe that names it, or else --records.")
    if model is not None:
        config.actor_rollout_ref.model.path = model
    if data is not None:
        config.data.train_files = str(data)
    elif config.get("recipe") == "demo" and not was_overridden("data.train_files"):
        write_problems(scratch / "train.parquet", scratch / "held_out.parquet")
        config.data.train_files = str(scratch / "train.parquet")
    for file in () if config.data.custom_cls.path else as_list(config.data.train_files):
        if not ("://" in file or glob(expanduser(file))):
            raise ValueError(f"There is no file {file}. Make it with gift-verl prepare, or give --data another.")


def _sample(trial: "Trial", count: int, samples: int) -> list["Group"]:
    """The student's groups, until `count` have mixed rewards: only there is there an RL gradient to rank tokens by."""
    rows = random.Random(trial.config.data.seed).sample(trial.rows, min(PROMPTS_FOR_A_GROUP * count, len(trial.rows)))
    groups: list[Group] = []
    for number, row in enumerate(rows, 1):
        groups.append(trial.sample_group(row, samples))
        print(f"Prompt {number}: {'mixed' if groups[-1].has_mixed_rewards else 'equal'} rewards", flush=True)
        if sum(group.has_mixed_rewards for group in groups) == count:
            break
    return groups


def _compare(trial: "Trial", groups: Sequence["Group"]) -> Comparison:
    def outcome(responses: Sequence["Response"]) -> Outcome:
        stopped, length = fmean(one.stopped for one in responses), fmean(len(one.ids) for one in responses)
        return Outcome([one.accuracy for one in responses], stopped, length)

    print("Sampling from the teacher", flush=True)
    return Comparison(
        student=outcome([one for group in groups for one in group.responses]),
        teacher=outcome([one for group in groups for one in trial.teacher_responses(group)]),
        nothing_to_show=sum(prompt is None for group in groups for prompt in trial.teacher_prompts(group)),
    )


def _record(trial: "Trial", groups: Sequence["Group"], title: str) -> TokenRecord:
    responses, tokenizer, algorithm = [], trial.student.tokenizer, trial.algorithm
    for number, group in enumerate(groups):
        scored, advantages = trial.scored(group)
        notes = [
            {"group": number, "reward": one.reward, "accuracy": one.accuracy, "advantage": advantage}
            for one, advantage in zip(group.responses, advantages, strict=True)
        ]
        responses += scored.responses(tokenizer, notes)
    # The slider starts halfway, unless the algorithm never selects.
    selects = any(0 < algorithm.coverage(step) < 1 for step in range(*trial.settings.hold_and_exit))
    coverage = Fraction(1, 2) if selects else algorithm.coverage(1)
    return token_record(responses, tokenizer, title=title, variant=algorithm.name, coverage=coverage)
