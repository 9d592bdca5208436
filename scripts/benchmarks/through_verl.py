"""verl's own timers, with and without GIFT: stock main_ppo on two CPU ranks, on the benchmark's kind of model."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq
from measure import DTYPE, VOCAB, save
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

RESPONSE, STEPS = 48, 6
ROLES = "actor_rollout_ref"
COMMAND = [
    *(sys.executable, "-m", "verl.trainer.main_ppo", "+runtime@_global_=cpu", "algorithm.adv_estimator=grpo"),
    *("data.train_files=rows.parquet", "data.val_files=rows.parquet", "data.train_batch_size=2"),
    *(
        "data.max_prompt_length=64",
        f"data.max_response_length={RESPONSE}",
        "reward.custom_reward_function.path=reward.py",
    ),
    *(
        f"{ROLES}.model.path=model",
        f"{ROLES}.rollout.n=8",
        f"{ROLES}.rollout.dtype={str(DTYPE).removeprefix('torch.')}",
    ),
    *(f"{ROLES}.actor.ppo_mini_batch_size=2", f"{ROLES}.actor.use_dynamic_bsz=true", "trainer.n_gpus_per_node=2"),
    *("trainer.logger=[file]", "trainer.val_before_train=false"),
]
GIFT = [
    "+gift@_global_=default",
    "gift.hold_steps=3",
    "gift.exit_step=4",
    "gift.teacher.template='{{ question }}{{ solution }}'",
]


def write_inputs(folder: Path, layers: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    tokenizer.save_pretrained(folder / "model")
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": layers, "head_dim": 128}
    config = Qwen3Config(
        vocab_size=VOCAB, num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True, **sizes
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    row = {
        "data_source": "bench",
        "prompt": [{"role": "user", "content": "Count on."}],
        "reward_model": {"ground_truth": ""},
    }
    rows = [
        row | {"extra_info": {"index": n, "solution": "one" + " one" * int(0.4 * RESPONSE)}} for n in range(2 * STEPS)
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "rows.parquet")
    (folder / "reward.py").write_text("import random\ndef compute_score(**_): return random.random()\n")


def timers(folder: Path, steps: int, *overrides: str) -> list[dict[str, float]]:
    environment = os.environ | {"VERL_PLATFORM": "cpu", "VERL_FILE_LOGGER_PATH": str(folder / "log.jsonl")}
    subprocess.run(
        [*COMMAND, f"trainer.total_training_steps={steps}", *overrides], cwd=folder, env=environment, check=True
    )
    return [json.loads(line)["data"] for line in (folder / "log.jsonl").read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=112, help="112 keeps Qwen3-1.7B's ratio of head to body")
    parser.add_argument("--out", type=Path, default=Path("metrics"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch), args.layers)
        stock, ours = timers(Path(scratch), 3), timers(Path(scratch), 5, *GIFT)
    phases = {"stock GRPO": stock[1:], "ours, kappa 1": ours[1:3], "ours, kappa 0": ours[3:]}  # step 1 warms up
    keys = ("timing_s/update_actor", "timing_s/old_log_prob")
    results = {
        name: {key: round(median(step[key] for step in steps), 2) for key in keys} for name, steps in phases.items()
    }
    save("through_verl", {"ranks": 2, "layers": args.layers, "response_length": RESPONSE, "results": results}, args.out)


if __name__ == "__main__":
    main()
