"""A run folder as version 0.1.0 left it after two steps, with the command that wrote it."""

import shutil
from pathlib import Path

FIXTURE = Path(__file__).parents[1] / "fixtures" / "released" / "run"
KEY = "not-a-real-key-0123"  # what JUDGE_KEY held, which that version wrote into config.yaml
RECIPE = "qwen3_1_7b"
OVERRIDES = [
    *("runtime=cpu", "A.model.path=model", "data.train_files=train.parquet", "data.val_files=val.parquet"),
    *("data.train_batch_size=4", "A.actor.ppo_mini_batch_size=2", "A.rollout.n=2", "A.rollout.val_kwargs.n=2"),
    *("data.max_response_length=8", "gift.hold_steps=1", "gift.exit_step=5", "trainer.total_training_steps=2"),
    *("gift.record.every=2", "gift.record.responses=1", "reward.custom_reward_function.path=reward.py"),
    "+reward.custom_reward_function.reward_kwargs.api_key=${oc.env:JUDGE_KEY}",
]


def copy_into(working_folder):
    return Path(shutil.copytree(FIXTURE, working_folder / "runs" / RECIPE))
