"""`gift-verl eval`: verl's validation alone, on a hub model or a checkpoint."""

import asyncio
import inspect
import json
import re
import tempfile
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict
from rich.console import Console

from gift_verl.report.benchmark_scores import benchmark_scores, scores_table
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.export import export, find_checkpoint
from gift_verl.run.launch import launch, run_directory
from gift_verl.run.naming import name_run
from gift_verl.run.recipes import typed_command, was_overridden
from gift_verl.run.validation import require_devices, validate


def evaluate(config: DictConfig, model: str | None = None, out: Path | None = None) -> None:
    name_run(config)
    with refusals_as_messages():
        checkpoint = _checkpoint(config, model)
    subject = str(checkpoint.parent) if checkpoint else model or config.actor_rollout_ref.model.path
    label = re.sub(r"[^\w.-]+", "_", Path(subject).name)
    directory = run_directory(config) / "eval" / f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
    _validation_only(config, directory)
    validate(config)
    require_devices(config)
    _label_scores_by_benchmark(config)

    sampling = config.actor_rollout_ref.rollout.val_kwargs
    settings = {key: sampling[key] for key in ("n", "temperature", "top_p", "top_k")}
    settings["max_response_length"] = config.data.max_response_length
    print(f"Evaluating {subject} with {', '.join(f'{key}={value}' for key, value in settings.items())}")
    directory.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=directory.resolve()) as weights:  # there, so that every node sees it
        if checkpoint:
            export(checkpoint, Path(weights), config.actor_rollout_ref.model.trust_remote_code)
        config.actor_rollout_ref.model.path = weights if checkpoint else subject
        launch(config, show_line=lambda console, line: None)

    responses = [json.loads(line) for line in (directory / "0.jsonl").open(encoding="utf-8")]
    result = {
        "command": typed_command(),
        "model": subject,
        "sampling": settings,
        **benchmark_scores(responses, sampling.n),
    }
    out = out or directory / "eval.json"
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(result, indent=1) + "\n")
    Console().print(scores_table(result, sampling.n))
    print(f"Wrote {out}")


def _checkpoint(config: DictConfig, model: str | None) -> Path | None:
    """The one that `model` names, or else the one that `train` would resume from."""
    trainer = config.trainer
    if model is None and trainer.resume_mode != "resume_path":
        return find_checkpoint(run_directory(config)) if trainer.resume_mode == "auto" else None
    path = Path(model or trainer.resume_from_path).expanduser()
    checkpoint = find_checkpoint(path)
    if checkpoint is None and (model is None or (path.is_dir() and not (path / "config.json").exists())):
        raise ValueError(f"{path} holds neither a checkpoint nor a Hugging Face model.")
    return checkpoint


def _validation_only(config: DictConfig, directory: Path) -> None:
    with open_dict(config):
        for role in (config.actor_rollout_ref.actor, config.actor_rollout_ref.ref):  # nothing is taught
            role._target_ = "verl.workers.config.FSDPActorConfig"
            role.pop("gift", None)
            role.pop("gift_run", None)
    if "eval" in config and not was_overridden("data.max_response_length"):
        config.data.max_response_length = config.eval.max_response_length
    config.merge_with(
        {
            "trainer": {"val_only": True, "val_before_train": True, "resume_mode": "disable"}
            | dict.fromkeys(("default_local_dir", "validation_data_dir"), str(directory.resolve())),
            # verl loads training rows even so. Dropping an overlong problem would change the benchmark.
            "data": {"train_files": config.data.val_files, "filter_overlong_prompts": False},
            "actor_rollout_ref": {"model": {"lora_rank": 0}},
        }
    )


def _label_scores_by_benchmark(config: DictConfig) -> None:
    reward = config.reward.custom_reward_function
    inner = (reward.path, reward.name) if reward.path else ("pkg://verl.utils.reward_score", "default_compute_score")
    OmegaConf.update(reward, "reward_kwargs.inner_reward", list(inner), force_add=True)
    reward.path, reward.name = f"pkg://{__name__}", labelled_score.__name__


@cache
def _load(path: str, name: str) -> Any:
    from verl.utils.import_utils import load_extern_object

    return load_extern_object(path, name)


async def labelled_score(inner_reward: list[str], **kwargs: Any) -> dict[str, Any]:
    """verl's dump of the responses lacks their data source, but keeps whatever the reward returns."""
    reward = _load(*inner_reward)
    result = await (reward(**kwargs) if inspect.iscoroutinefunction(reward) else asyncio.to_thread(reward, **kwargs))
    return (result if isinstance(result, dict) else {"score": result}) | {"benchmark": kwargs["data_source"]}
