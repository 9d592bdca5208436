"""What a model's config and tokenizer tell before its weights are loaded."""

import copy
import json
import re
from importlib.util import find_spec
from pathlib import Path

import torch
from transformers import AttentionInterface
from verl.utils.model import get_hf_auto_model_class
from verl.workers.config import HFModelConfig

from gift_verl.config.refusals import ATTENTION, leaking_rows_error
from gift_verl.model.families import has_recurrent_layers
from gift_verl.model.sampling import end_token_ids
from gift_verl.model.tap import HeadTap

FLASH_PACKAGES = {
    "flash_attention_2": "flash_attn",
    "flash_attention_3": "flash_attn_interface",
    "flash_attention_4": "flash_attn",
}
PACKED_BY_VERL = ("qwen3_5", "qwen3_5_moe")  # verl tells the recurrent layers of these where each packed row ends


def require_attention(name: str) -> None:
    advice = f"Set ++{ATTENTION}=packed_rows, which needs torch alone."
    if name in FLASH_PACKAGES and not (find_spec(FLASH_PACKAGES[name]) or find_spec("kernels")):
        raise ValueError(
            f"The attention {name} needs the package {FLASH_PACKAGES[name]}, which is not installed. {advice}"
        )
    is_hub_kernel = "/" in name
    if name not in ("eager", *AttentionInterface().valid_keys()) and not is_hub_kernel:
        raise ValueError(f"transformers knows no attention called {name}. {advice}")


def require_supported_model(model: HFModelConfig, setting: str, sequence_shards: int) -> None:
    """`setting` is the one that names `model`."""
    config = copy.deepcopy(model.hf_config)
    if config.is_encoder_decoder:
        raise ValueError(
            f"GIFT trains decoder-only language models, and {config.model_type} is none. Choose another {setting}."
        )
    if sequence_shards > 1 and hasattr(config, "vision_config"):
        raise ValueError(
            f"The model of {setting} has a vision tower, and GIFT cannot shard the sequences of such a model. "
            "Set ulysses_sequence_parallel_size=1."
        )
    if model.use_remove_padding and has_recurrent_layers(config) and config.model_type not in PACKED_BY_VERL:
        raise leaking_rows_error(setting)
    try:
        with torch.device("meta"):  # the layers without their weights
            options = {"trust_remote_code": model.trust_remote_code, "attn_implementation": "eager"}
            skeleton = get_hf_auto_model_class(config).from_config(config, **options)
    except ValueError as error:
        raise ValueError(f"The model of {setting} cannot be built: {error}") from None
    HeadTap(skeleton, setting)
    targets = model.target_modules if model.lora_rank > 0 else None
    if targets and ("lm_head" in targets if isinstance(targets, list) else re.fullmatch(targets, "lm_head")):
        raise ValueError(
            "GIFT computes logits from the head's own weight, so LoRA cannot wrap it: leave lm_head out of "
            "actor_rollout_ref.model.target_modules."
        )


def require_sound_adapter(model: HFModelConfig, saves_adapter_alone: bool) -> None:
    """verl would silently ignore the adapter, or silently leave trained weights out of its checkpoints."""
    if not model.lora_adapter_path:
        return
    if model.lora_rank <= 0:
        raise ValueError(
            "verl loads actor_rollout_ref.model.lora_adapter_path only if LoRA is on. "
            "Set actor_rollout_ref.model.lora_rank to the adapter's rank."
        )
    file = Path(model.lora_adapter_path, "adapter_config.json")
    if saves_adapter_alone and file.is_file() and json.loads(file.read_bytes()).get("modules_to_save"):
        raise ValueError(
            "This adapter also trains whole modules (modules_to_save), which verl's adapter-only checkpoints lack. "
            "Set actor_rollout_ref.actor.checkpoint.save_lora_only=false."
        )


def end_token_warnings(model: HFModelConfig) -> list[str]:
    tokenizer, reply = model.tokenizer, "Quite so."
    if not tokenizer.chat_template:
        return []
    turns = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": reply}]
    _, found, ending = tokenizer.apply_chat_template(turns, tokenize=False).rpartition(reply)
    stops = end_token_ids(tokenizer, model.generation_config)
    if not found or not ending.strip() or stops & set(tokenizer.encode(ending, add_special_tokens=False)):
        return []
    return [
        f"The chat template ends a reply with {ending.strip()!r}, but sampling stops only at "
        f"{tokenizer.convert_ids_to_tokens(sorted(stops))}. Responses that end as the template does will run on to "
        "data.max_response_length. Add that token to eos_token_id in the model's generation_config.json."
    ]
