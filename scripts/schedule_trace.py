"""All 96 steps of a paper recipe on a tiny random model. Records what verl logged about the schedule."""

import subprocess
import sys
import tempfile
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

from gift_verl.report.log import RunLog
from gift_verl.report.provenance import write_result
from gift_verl.tasks.counting import write_problems

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    # Large weights, for peaked logits: on flat ones the rollout weights are so small that no token is eligible.
    sizes = {
        "initializer_range": 0.7,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "head_dim": 8,
    }
    config = Qwen3Config(vocab_size=len(tokenizer), num_attention_heads=4, num_key_value_heads=2, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    write_problems(folder / "train.parquet", folder / "val.parquet", held_out_size=2)
    shrunk = [
        "runtime=cpu",
        "data.train_batch_size=4",
        "data.max_response_length=16",
        "actor_rollout_ref.actor.ppo_mini_batch_size=1",
        "actor_rollout_ref.rollout.n=2",
    ]
    files = ["actor_rollout_ref.model.path=model", "data.train_files=train.parquet", "data.val_files=val.parquet"]
    subprocess.run([sys.executable, "-m", "gift_verl", "train", "qwen3_1_7b", *shrunk, *files], cwd=folder, check=True)
    steps = RunLog(folder / "runs" / "qwen3_1_7b").steps()

names = ("coverage", "selected_ratio", "teacher_tokens")
trace = {"step": list(steps), **{name: [step[f"actor/gift/{name}"] for step in steps.values()] for name in names}}
result = {"recipe": "qwen3_1_7b", "overrides": shrunk, "model": "random Qwen3, 2 layers of width 32", "trace": trace}
write_result(Path("metrics/schedule_trace.json"), result, command="python scripts/schedule_trace.py")
