"""`gift-verl eval`: verl's validation alone, on a model, an adapter or a checkpoint."""

import io
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from itertools import count
from pathlib import Path

from omegaconf import DictConfig, open_dict
from rich.console import Console

from gift_verl.files import written_whole
from gift_verl.outputs import require_replaceable
from gift_verl.public_settings import Censor
from gift_verl.report.benchmark_scores import benchmark_scores, read_responses, scores_tables
from gift_verl.report.comparison import EVAL_RESULT, Result, describe
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.eval_subject import Subject, choose_subject
from gift_verl.run.launch import launch, run_directory
from gift_verl.run.naming import name_run
from gift_verl.run.recipes import as_list, chosen_keys, typed_command, was_overridden
from gift_verl.run.validation import require_devices, validate


def evaluate(config: DictConfig, model: str | None = None, out: Path | None = None) -> None:
    """Score `model`, or else the latest checkpoint of the run in `config`, and write the result to `out`."""
    name_run(config)
    censor = Censor().learn(config)  # now, while the config still shows what it takes from the environment
    with _refusals_censored(censor):
        if out is not None:
            require_replaceable(out := out.expanduser(), EVAL_RESULT)
        subject = choose_subject(config, model, chosen_keys())
        directory = _new_folder(run_directory(config) / "eval", subject, censor)
        _validation_only(config, directory)
        validate(config)
        require_devices(config)
        from gift_verl.run.labelled_rewards import label_rewards  # only now, since `validate` chooses verl's platform

        label_rewards(config)
        problems, sampling = _survey_problems(config)

        settings = ", ".join(f"{key}={value}" for key, value in sampling.items())
        print(censor(f"Evaluating {describe(subject.model, subject.adapter)} with {settings}"))
        directory.mkdir(parents=True)
        with tempfile.TemporaryDirectory(dir=directory.resolve()) as weights:  # there, so that every node sees it
            subject.write_weights(config, Path(weights))
            launch(config, show_line=lambda console, line: None)

        samples = config.actor_rollout_ref.rollout.val_kwargs.n
        result: Result = {
            "command": censor(typed_command()),
            "model": censor(subject.model),
            "adapter": subject.adapter and censor(subject.adapter),
            "sampling": sampling,
            **benchmark_scores(read_responses(directory / "0.jsonl"), problems, samples),
        }
        Console().print(*scores_tables(result, samples))
        out = out or directory / "eval.json"
        with written_whole(out) as partial:
            partial.write_text(json.dumps(result, indent=1) + "\n")
    print(censor(f"Wrote {out}"))


@contextmanager
def _refusals_censored(censor: Censor) -> Iterator[None]:
    try:
        with refusals_as_messages():
            yield
    except SystemExit as refusal:
        raise SystemExit(censor(refusal.code) if isinstance(refusal.code, str) else refusal.code) from None


def _new_folder(parent: Path, subject: Subject, censor: Censor) -> Path:
    label = re.sub(r"[^\w.-]+", "_", Path(censor(subject.adapter or subject.model)).name)
    name = f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
    return next(folder for n in count(1) if not (folder := parent / (name if n == 1 else f"{name}-{n}")).exists())


def _validation_only(config: DictConfig, directory: Path) -> None:
    with open_dict(config):
        for role in (config.actor_rollout_ref.actor, config.actor_rollout_ref.ref):  # nothing is taught
            role._target_ = "verl.workers.config.FSDPActorConfig"
            role.pop("gift", None)
            role.pop("gift_run", None)
    model = config.actor_rollout_ref.model  # without our engines, this is what registers the recipes' attention
    model.external_lib = [*as_list(model.external_lib or []), "gift_verl.model.attention"]
    if "eval" in config and not was_overridden("data.max_response_length"):
        config.data.max_response_length = config.eval.max_response_length
    config.merge_with(
        {
            "trainer": {"val_only": True, "val_before_train": True, "resume_mode": "disable"}
            | dict.fromkeys(("default_local_dir", "validation_data_dir"), str(directory.resolve())),
            # verl loads training rows even so. Dropping an overlong problem would change the benchmark.
            "data": {"train_files": "${data.val_files}", "filter_overlong_prompts": False},
        }
    )
    if config.data.seed is None:  # data.val_max_samples must pick the same problems here, in verl and next time
        config.data.seed = 0


def _survey_problems(config: DictConfig) -> tuple[Counter[str], dict[str, float]]:
    """How many problems each benchmark has, and how they will be sampled. Makes room for the longest prompt."""
    from verl.trainer.ppo.utils import create_rl_dataset

    from gift_verl.plugin.preflight import loaded_model

    data, rollout = config.data, config.actor_rollout_ref.rollout
    model = loaded_model(config)
    with redirect_stdout(io.StringIO()):
        rows = create_rl_dataset(data.val_files, data, model.tokenizer, model.processor, False, data.val_max_samples)
    template = {"add_generation_prompt": True, "return_dict": False, "tools": getattr(rows, "tool_schemas", None)}
    problems: Counter[str] = Counter()
    longest = 0
    for row in (rows[index] for index in range(len(rows))):
        problems[str(row["data_source"])] += 1
        prompt = model.tokenizer.apply_chat_template(
            row["raw_prompt"], **template | dict(data.apply_chat_template_kwargs)
        )
        longest = max(longest, len(prompt))
    if not problems:
        raise ValueError("data.val_files holds no problems.")

    context = rollout.max_model_len or getattr(model.hf_config.get_text_config(), "max_position_embeddings", None)
    if context and longest >= context:
        raise ValueError(
            f"A prompt in data.val_files has {longest} tokens, which leaves no room to answer in a context of "
            f"{context}. Shorten it, or raise actor_rollout_ref.rollout.max_model_len if the model allows."
        )
    if longest > rollout.prompt_length:  # verl would cut off its start
        data.max_prompt_length = rollout.prompt_length = longest
    sampling = {key: rollout.val_kwargs[key] for key in ("n", "temperature", "top_p", "top_k")}
    sampling["max_response_length"] = rollout.response_length
    if context and longest + rollout.response_length > context:  # responses then end sooner than their own limit
        sampling["max_model_len"] = context
    return problems, sampling
