"""The other things that users wait for: start-up, `gift_loss` on logits, the CPU rollout, and data at full size."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from measure import VOCAB, in_turn, save
from omegaconf import OmegaConf
from transformers import AutoModelForCausalLM, AutoTokenizer

from gift_verl import gift_loss
from gift_verl.model.sampling import Sampling, sample

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GIFT_VERL = [sys.executable, "-m", "gift_verl"]
# A forked child starts with its parent's peak, so the command runs under a small process that reports on it.
REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command(*words: str) -> dict[str, float]:
    start = time.perf_counter()
    kib = int(subprocess.check_output([sys.executable, "-c", REPORT_PEAK, *words]))
    return {"seconds": round(time.perf_counter() - start, 3), "peak_mib": kib // 1024}


def loss_on_logits() -> dict:
    logits, actions = (3 * torch.randn(1024, VOCAB)).bfloat16().requires_grad_(), torch.randint(VOCAB, (1024,))
    teacher, ones = logits.detach() + torch.randn_like(logits), torch.ones(1024)
    losses = {
        "gift_loss": lambda: gift_loss(logits, teacher, actions, -ones, ones, ones.bool(), coverage=0.5).loss,
        "float32 cross entropy": lambda: torch.nn.functional.cross_entropy(logits.float(), actions),
    }
    return in_turn(
        {name: partial(lambda loss: torch.autograd.grad(loss(), logits), loss) for name, loss in losses.items()}, 2
    )


def rollout() -> dict:
    model, prompts = AutoModelForCausalLM.from_pretrained(MODEL), torch.randint(100, 9000, (8, 70)).repeat(8, 1)
    lengths = {"min_new_tokens": 16, "max_new_tokens": 16}
    contenders = {
        "ours": partial(sample, model, prompts.tolist(), Sampling(max_new_tokens=16), (), torch.Generator()),
        "transformers generate": partial(model.generate, prompts, do_sample=True, top_k=0, **lengths),
    }
    return in_turn(contenders, 2)


def large_data(folder: Path) -> dict:
    """60,000 rows with 16 kB solutions, in one row group as pandas writes them."""
    rng, raw, ready = random.Random(0), str(folder / "raw.parquet"), str(folder / "ready.parquet")
    text = " ".join(
        rng.choice(["so", "we", "get", "x^2", "\\frac{1}{2}", "=", str(rng.randrange(999))]) for _ in range(10**6)
    )
    starts = [rng.randrange(len(text) - 16_000) for _ in range(60_000)]
    columns = {
        name: [text[start : start + size] for start in starts]
        for name, size in [("question", 200), ("solution", 16_000)]
    }
    pq.write_table(pa.table(columns | {"answer": list(map(str, starts))}), raw)
    overrides = [
        f"actor_rollout_ref.model.path={MODEL}",
        f"data.train_files={ready}",
        f"data.val_files={ready}",
        "data.max_response_length=4096",
    ]
    results = {
        "prepare": command(*GIFT_VERL, "prepare", raw, "--out", ready),
        "check": command(*GIFT_VERL, "check", "qwen3_1_7b", *overrides),
    }

    os.environ["HF_DATASETS_CACHE"] = str(folder / "cache")
    from hydra import compose, initialize_config_dir
    from verl.trainer.ppo.utils import create_rl_dataset

    from gift_verl.plugin.data_check import check_training_data
    from gift_verl.run.naming import gift_settings
    from gift_verl.run.recipes import verl_configs

    with initialize_config_dir(verl_configs(), version_base=None):
        config = compose("qwen3_1_7b", overrides)
    data, tokenizer = OmegaConf.to_container(config.data, resolve=True), AutoTokenizer.from_pretrained(MODEL)
    set_up = {
        "the plugin's data check": partial(check_training_data, gift_settings(config).teacher, data, None),
        "verl's data set-up": partial(create_rl_dataset, ready, config.data, tokenizer, None),
    }
    return results | in_turn(set_up, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("metrics"))
    folder = parser.parse_args().out
    result = {
        "import gift_verl": command(sys.executable, "-c", "import gift_verl"),
        "gift-verl --help": command(*GIFT_VERL, "--help"),
        "1,024 tokens of bfloat16 logits, forward and backward": loss_on_logits(),
        "8 prompts x 8 samples x 16 tokens": rollout(),
    }
    with tempfile.TemporaryDirectory() as scratch:
        result["60,000 rows with 16 kB solutions"] = large_data(Path(scratch))
    save("interfaces", result, folder)


if __name__ == "__main__":
    main()
