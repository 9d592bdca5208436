"""Decides, before anything is written, whether a start may go on in its folder."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from gift_verl.report.log import RunLog
from gift_verl.run.recipes import chosen_keys
from gift_verl.run_folder import RunFolder, require_intact


def prepare_resume(config: DictConfig) -> None:
    """Refuse to continue another experiment or a damaged run, and give `config` the defaults that it began with."""
    trainer = config.trainer
    folder = RunFolder(trainer.default_local_dir)
    latest = folder.latest_checkpoint()
    if RunLog(folder.path).steps() or latest:  # a start that failed before its first step left nothing to protect
        _require_same_experiment(folder, config)
        _keep_earlier_defaults(folder, config)
    checkpoint = latest if trainer.resume_mode == "auto" else None
    if trainer.resume_mode == "resume_path":
        checkpoint = Path(str(trainer.resume_from_path))
        if not (checkpoint / "actor").is_dir():
            raise ValueError(f"trainer.resume_from_path={checkpoint} is not a global_step_N folder with an actor.")
        _keep_earlier_defaults(RunFolder(checkpoint.parent), config)
    if checkpoint:
        require_intact(checkpoint)
        _require_same_ranks(checkpoint, trainer.nnodes * trainer.n_gpus_per_node)
        print(f"Resuming from {checkpoint}")


def _require_same_experiment(folder: RunFolder, config: DictConfig) -> None:
    if not (changes := folder.changes(config, chosen_keys())):
        return
    if not OmegaConf.select(config, "gift.allow_changed_resume"):
        raise ValueError(
            f"{folder.describe(changes)}\nRestore that, or start a new run in another trainer.default_local_dir. "
            "To go on regardless, set gift.allow_changed_resume=true."
        )
    print(f"{folder.describe(changes)}\nGoing on, since gift.allow_changed_resume=true.")


def _keep_earlier_defaults(folder: RunFolder, config: DictConfig) -> None:
    for key, value in folder.earlier_defaults(config, chosen_keys()).items():
        print(f"Keeping {key}={value}, as the run began.")
        OmegaConf.update(config, key, value)


def _require_same_ranks(checkpoint: Path, ranks: int) -> None:
    shards = checkpoint.glob("actor/model_world_size_*_rank_0.pt")
    saved = [int(shard.stem.split("_")[3]) for shard in shards]
    if saved and ranks not in saved:
        raise ValueError(
            f"{checkpoint} was saved by {saved[0]} ranks, and verl cannot load it on {ranks}. Restore trainer.nnodes "
            "and trainer.n_gpus_per_node, or export it and start a new run from that model."
        )
