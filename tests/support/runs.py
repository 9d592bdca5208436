"""Run folders with chosen settings, and logs of chosen values."""

import json

from omegaconf import OmegaConf

from gift_verl.run_folder import RunFolder
from support.config import expanded

FEW_SETTINGS = {"data": {"seed": 42, "val_files": "${trainer.default_local_dir}/data/held_out.parquet"}}


def write_log(folder, steps):
    """`steps` has the logged values by step. The log ends in half a line, as a kill leaves it."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps({"step": step, "data": data}) + "\n" for step, data in steps.items()]
    (folder / "metrics.live.jsonl").write_text("".join(lines) + '{"step": 4, "da')
    return folder


def write_run(folder, settings=None, steps=None, config=FEW_SETTINGS):
    """`settings` change `config`. They are by dotted key, where `A.` is short for `actor_rollout_ref.`"""
    config = OmegaConf.create(config)
    for key, value in {"trainer.default_local_dir": str(folder), **(settings or {})}.items():
        OmegaConf.update(config, expanded([key])[0], value, force_add=True)
    if steps is None:  # no two runs take the same time
        steps = {1: {"actor/gift/variant/gift": 1, "timing_s/step": 1 + len(list(folder.parent.glob("*")))}}
    RunFolder(write_log(folder, steps)).record(config)
    return folder
