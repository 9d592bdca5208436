"""Decides which weights `eval` scores, and refuses where that is in doubt. Imports verl only to write them."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from omegaconf import DictConfig

from gift_verl.run.checkpoints import find_checkpoint
from gift_verl.run_folder import RunFolder

ADAPTER_KEY = "actor_rollout_ref.model.lora_adapter_path"


@dataclass(frozen=True)
class Subject:
    """A `model`, which is either the `checkpoint` whose actor folder is given, or a plain one with its `adapter`."""

    model: str
    checkpoint: Path | None = None
    adapter: str | None = None

    def write_weights(self, config: DictConfig, folder: Path) -> None:
        """Point `config` at this subject. A checkpoint or an adapter is first made a plain model in `folder`."""
        from verl.utils.config import omega_conf_to_dataclass
        from verl.utils.torch_dtypes import PrecisionType

        from gift_verl.run.export import write_model
        from gift_verl.run.rebuild import from_adapter, from_checkpoint

        settings = config.actor_rollout_ref.model
        dtype, trusted = PrecisionType.to_dtype(config.actor_rollout_ref.rollout.dtype), settings.trust_remote_code
        if self.checkpoint:
            write_model(from_checkpoint(self.checkpoint, dtype, trusted, None), folder, dtype, trusted)
        elif self.adapter:
            with TemporaryDirectory() as scratch:
                write_model(from_adapter(omega_conf_to_dataclass(settings), Path(scratch)), folder, dtype, trusted)
        if self.checkpoint or self.adapter:
            settings.merge_with({"path": str(folder), "hf_config_path": None, "tokenizer_path": None})
        settings.merge_with({"lora_rank": 0, "lora_adapter_path": None, "lora": {"rank": 0}})


def choose_subject(config: DictConfig, model: str | None, typed: set[str]) -> Subject:
    """What `model` names, or else what `train` would start from. `config` is pointed at its tokenizer and config.

    `typed` are the keys that the command line sets.
    """
    settings = config.actor_rollout_ref.model
    checkpoint = find_checkpoint(Path(model)) if model else _checkpoint_of_run(config, typed)
    if checkpoint:
        settings.merge_with({"path": str(checkpoint / "huggingface"), "hf_config_path": None, "tokenizer_path": None})
        return Subject(str(checkpoint.parent), checkpoint)
    if model:
        if settings.lora_adapter_path:
            raise ValueError(
                f"Should {model} be scored under the adapter that {ADAPTER_KEY} names? If so, give it as "
                f"actor_rollout_ref.model.path instead of --model. If not, add {ADAPTER_KEY}=null."
            )
        settings.path = str(Path(model).expanduser()) if model.startswith("~") else model
        for key in ("hf_config_path", "tokenizer_path"):  # the recipe's belong to the recipe's model
            if f"actor_rollout_ref.model.{key}" not in typed:
                settings[key] = None
    _require_plain_model(Path(settings.path), settings.lora_adapter_path)
    return Subject(settings.path, adapter=settings.lora_adapter_path)


def _checkpoint_of_run(config: DictConfig, typed: set[str]) -> Path | None:
    trainer = config.trainer
    if trainer.resume_mode == "resume_path":
        if (checkpoint := find_checkpoint(Path(str(trainer.resume_from_path)))) is None:
            raise ValueError(f"trainer.resume_from_path={trainer.resume_from_path} holds no checkpoint.")
        return checkpoint
    run = RunFolder(trainer.default_local_dir)
    if (checkpoint := find_checkpoint(run.path)) is None:
        return None
    if trainer.resume_mode != "auto":
        raise ValueError(
            f"{run.path} holds a checkpoint, which trainer.resume_mode={trainer.resume_mode} passes over. Name what to "
            f"score: --model {run.path}, or --model with the base model."
        )
    run.require_own_checkpoint(config, typed)
    return checkpoint


def _require_plain_model(folder: Path, adapter: str | None) -> None:
    # verl's own merger leaves an adapter in lora_adapter/, beside base weights that load without it.
    for place in () if adapter else (folder, folder / "lora_adapter"):
        if (place / "adapter_config.json").exists():
            raise ValueError(
                f"{place} holds an adapter, which would be left out. Give it as {ADAPTER_KEY}, and its base model as "
                "actor_rollout_ref.model.path."
            )
    if folder.is_dir() and not any([*folder.glob("*.safetensors"), *folder.glob("*.bin")]):
        raise ValueError(f"{folder} holds neither a checkpoint nor the weights of a Hugging Face model.")
