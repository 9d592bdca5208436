"""Tiny models of real architectures, with a byte tokenizer and a chat template that has a thinking switch."""

import copy
import json
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

CHAT_TEMPLATE = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
ARCHITECTURES = {
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": True},
    "qwen3_untied": {"model_type": "qwen3"},
    "qwen3_dropout": {"model_type": "qwen3", "attention_dropout": 0.5},
    "qwen3_moe": {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "llama": {"model_type": "llama"},
    "olmo3": {"model_type": "olmo3", "sliding_window": 16},
    "gemma2": {"model_type": "gemma2", "final_logit_softcapping": 3.0, "tie_word_embeddings": True},
    "gemma2_untied": {"model_type": "gemma2", "final_logit_softcapping": 3.0},
    "cohere": {"model_type": "cohere"},
    "granite": {"model_type": "granite", "logits_scaling": 1.1},
    "phi": {"model_type": "phi"},
    "qwen3_deep": {"model_type": "qwen3", "num_hidden_layers": 4},
    "llama_large": {"model_type": "llama", "hidden_size": 48, "num_hidden_layers": 3, "vocab_size": 300},
    "llama_unpadded": {"model_type": "llama", "vocab_size": 260, "tie_word_embeddings": True},
    "olmo3_yarn": {
        "model_type": "olmo3",
        "sliding_window": 16,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 100.0,
            "factor": 8.0,
            "original_max_position_embeddings": 512,
        },
    },
    "gpt_oss": {"model_type": "gpt_oss", "num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 16},
    "qwen3_next": {
        "model_type": "qwen3_next",
        "layer_types": ["linear_attention", "full_attention"],
        "mlp_only_layers": [0, 1],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    # The text models of WITH_VISION_TOWER.
    "qwen3_5": {
        "model_type": "qwen3_5_text",
        "rms_norm_eps": 0.01,  # with less, the norm of a nearly empty state makes float32 gradients uncertain by 1e-4
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.75, "mrope_section": [1, 1, 1]},
    },
    "gemma3": {
        "model_type": "gemma3_text",
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 16,
        "query_pre_attn_scalar": 8,
        "tie_word_embeddings": True,
    },
    "mistral3": {"model_type": "mistral", "sliding_window": None},
}
IMAGE_TOKENS = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]  # ids 260 to 263
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 4}
_ENCODER = {**_TOWER, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8}
WITH_VISION_TOWER = {
    "qwen3_5": {
        "vision_config": {**_TOWER, "depth": 1, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 16},
        "image_token_id": 260,
        "video_token_id": 261,
        "vision_start_token_id": 262,
        "vision_end_token_id": 263,
    },
    "gemma3": {
        "vision_config": {**_ENCODER, "vision_use_head": False},
        "mm_tokens_per_image": 4,
        "image_token_index": 260,
        "boi_token_index": 262,
        "eoi_token_index": 263,
    },
    "mistral3": {"vision_config": {**_ENCODER, "model_type": "pixtral"}, "image_token_index": 260},
}
# verl uses the tokenizer instead where it does not know the processor, or where torchvision is missing.
PROCESSORS = {
    "qwen3_5": {"processor_class": "Qwen3VLProcessor", "image_processor_type": "Qwen2VLImageProcessor"},
    "gemma3": {"processor_class": "Gemma3Processor", "image_processor_type": "Gemma3ImageProcessor"},
    "mistral3": {"processor_class": "PixtralProcessor", "image_processor_type": "PixtralImageProcessor"},
}


def tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    result = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|im_end|>")
    result.add_tokens(["<|im_start|>"], special_tokens=True)
    result.add_tokens(["<think>", "</think>"])
    result.chat_template = CHAT_TEMPLATE
    return result


shared_tokenizer = cache(tokenizer)  # for callers that do not change it


def model(name):
    end = shared_tokenizer().eos_token_id
    sizes = {"vocab_size": 264, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 4096}
    ids = {"bos_token_id": None, "eos_token_id": end, "pad_token_id": end}
    settings = {"initializer_range": 0.2, "tie_word_embeddings": False, **sizes, **heads, **ids, **ARCHITECTURES[name]}
    config = AutoConfig.for_model(**settings)
    if name in WITH_VISION_TOWER:
        shared = {key: settings[key] for key in ("initializer_range", "tie_word_embeddings")}
        config = AutoConfig.for_model(name, text_config=config, **shared, **copy.deepcopy(WITH_VISION_TOWER[name]))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return auto_class(config).from_config(config)


def auto_class(config):
    return AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM


def load_model(folder, **settings):
    """In plain transformers, with its vision tower if it has one."""
    return auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(folder, **settings)


def save_model(name, folder):
    model(name).save_pretrained(folder)
    its_tokenizer = tokenizer()
    if name in WITH_VISION_TOWER:
        its_tokenizer.add_tokens(IMAGE_TOKENS, special_tokens=True)
        Path(folder, "preprocessor_config.json").write_text(json.dumps(PROCESSORS[name]))
    its_tokenizer.save_pretrained(folder)
    return folder


def data_row(index, solution="add them up", **extra):
    return {
        "data_source": "sums",
        "prompt": [{"role": "user", "content": f"{index} + {index}?"}],
        "reward_model": {"ground_truth": str(2 * index)},
        "extra_info": {"index": index, "solution": solution},
        **extra,
    }


def write_rows(file, rows):
    pq.write_table(pa.Table.from_pylist(rows), file)
    return str(file)
