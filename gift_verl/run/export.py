"""A verl checkpoint -> a plain Hugging Face model."""

import io
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path


def find_checkpoint(path: Path) -> Path | None:
    """The `actor` folder, given that folder, its `global_step_N`, or the run's folder for the latest step."""
    tracker = path / "latest_checkpointed_iteration.txt"
    if tracker.is_file():
        path = path / f"global_step_{tracker.read_text().strip()}"
    return next((folder for folder in (path, path / "actor") if (folder / "fsdp_config.json").is_file()), None)


def export(checkpoint: Path, out: Path, trust_remote_code: bool = False) -> None:
    """In bfloat16, with a LoRA adapter merged in. Works whatever number of ranks saved it."""
    actor = find_checkpoint(checkpoint)
    if actor is None:
        raise ValueError(f"{checkpoint} holds no checkpoint. Give a run's folder, or one of its global_step_N folders.")
    if out.exists() and any(out.iterdir()):
        raise ValueError(f"{out} is not empty. Choose another --out.")
    from peft import PeftModel
    from transformers import AutoModelForCausalLM
    from verl.model_merger.base_model_merger import ModelMergerConfig
    from verl.model_merger.fsdp_model_merger import FSDPModelMerger

    out.mkdir(parents=True, exist_ok=True)
    paths = {"local_dir": str(actor), "target_dir": str(out), "hf_model_config_path": str(actor / "huggingface")}
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        FSDPModelMerger(
            ModelMergerConfig("merge", "fsdp", trust_remote_code=trust_remote_code, **paths)
        ).merge_and_save()
    if (adapter := out / "lora_adapter").is_dir():  # verl leaves it beside the base weights, where loaders miss it
        base = AutoModelForCausalLM.from_pretrained(out, trust_remote_code=trust_remote_code)
        merged = PeftModel.from_pretrained(base, adapter).merge_and_unload()
        shutil.rmtree(adapter)
        for stale in out.glob("model*.safetensors*"):
            stale.unlink()
        merged.save_pretrained(out)
