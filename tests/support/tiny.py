"""Tiny models of real architectures, with a byte tokenizer and a chat template that has a thinking switch."""

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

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


def model(name):
    end = tokenizer().eos_token_id
    sizes = {"vocab_size": 264, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 4096}
    ids = {"bos_token_id": None, "eos_token_id": end, "pad_token_id": end}
    settings = {"initializer_range": 0.2, "tie_word_embeddings": False, **sizes, **heads, **ids, **ARCHITECTURES[name]}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings))


def save_model(name, folder):
    model(name).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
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
