"""Finds the actor of a verl checkpoint, and joins its weights from the shards of any number of ranks."""

import json
import logging
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Shard

from gift_verl.run_folder import RunFolder, require_intact

LAYOUT = "fsdp_config.json"


def find_checkpoint(path: Path) -> Path | None:
    """The `actor` folder, where `path` is that folder, its `global_step_N`, or a run's folder for its latest step.

    None means that no checkpoint was ever saved there. One that was saved and cannot be used is a ValueError.
    """
    run = RunFolder(path)
    step = run.latest_checkpoint() or run.path
    for folder in (step, step / "actor"):
        if (folder / LAYOUT).is_file():
            return folder
    if run.pointer.exists() or (step / "actor").exists() or any(run.path.glob("global_step_*")):
        raise ValueError(
            f"{step} holds no whole FSDP checkpoint: its save did not finish, or its weights were removed."
        )
    return None


def joined_weights(actor: Path, dtype: torch.dtype) -> dict[str, Tensor]:
    """The state dict that the folder `actor` holds, with its sharded weights whole and in `dtype`."""
    require_intact(actor)
    world_size = json.loads((actor / LAYOUT).read_bytes())["world_size"]
    # torch warns, once for each shard, that the ranks which saved it are not running.
    logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)
    first = _shard(actor, world_size, 0)
    # Under hybrid sharding the ranks after the first group hold copies.
    ranks = max((part.device_mesh.size(-1) for part in first.values() if isinstance(part, DTensor)), default=1)
    shards = [first, *(_shard(actor, world_size, rank) for rank in range(1, ranks))]
    return {name: _joined([shard[name] for shard in shards], dtype) for name in first}


def _shard(actor: Path, world_size: int, rank: int) -> dict[str, Tensor]:
    file = actor / f"model_world_size_{world_size}_rank_{rank}.pt"
    if not file.is_file():
        raise ValueError(
            f"{file} is missing. Gather the shards of every node in one folder, and train with `model` in "
            "actor_rollout_ref.actor.checkpoint.save_contents."
        )
    return torch.load(file, map_location="cpu", mmap=True, weights_only=True)


def _joined(parts: list[Tensor], dtype: torch.dtype) -> Tensor:
    first = parts[0]
    if not isinstance(first, DTensor):  # a buffer, or the weight of a model on one rank
        return first.clone()
    pieces = [part.to_local().detach().to(dtype) for part in parts if isinstance(part, DTensor)]
    placement = first.placements[-1]
    return torch.cat(pieces, placement.dim) if isinstance(placement, Shard) else pieces[0].clone()
