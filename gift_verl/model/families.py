"""What some families of models need before they compute what their authors and vLLM compute."""

import copy
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

DeltaRule = Callable[..., tuple[Tensor, Tensor | None]]


def has_recurrent_layers(config: PreTrainedConfig) -> bool:
    """Whether some layer carries a state along the tokens, which would leak from one packed row into the next."""
    text = config.get_text_config()
    kinds = getattr(text, "layer_types", None) or getattr(text, "layers_block_type", None) or ()
    return any(word in kind for kind in kinds for word in ("linear", "mamba", "conv", "recurrent", "hybrid"))


def correct_model(model: PreTrainedModel) -> None:
    """Mend known faults of transformers in this one loaded model."""
    config = model.config
    if config.model_type == "olmo3" and config.rope_parameters.get("rope_type", "default") != "default":
        _keep_rope_scaling_from_sliding_layers(model.get_decoder())
    for layer in model.modules():
        rule = getattr(layer, "chunk_gated_delta_rule", None)
        if rule is not None and "cu_seqlens" not in signature(rule).parameters:
            layer.chunk_gated_delta_rule = partial(_delta_rule_by_rows, rule)


def _delta_rule_by_rows(
    rule: DeltaRule, *qkv: Tensor, g: Tensor, beta: Tensor, cu_seqlens: Tensor | None = None, **options: object
) -> tuple[Tensor, Tensor | None]:
    """Qwen3.5's linear attention, where flash-linear-attention is not installed.

    transformers' fallback accepts the bounds of packed rows and ignores them, so each row would start in the state that
    the row before it ended in.
    """
    if cu_seqlens is None:
        return rule(*qkv, g=g, beta=beta, **options)
    lengths = cu_seqlens.diff().tolist()
    rows = zip(*(tensor.split(lengths, dim=1) for tensor in (*qkv, g, beta)), strict=True)
    return torch.cat(
        [rule(*row_qkv, g=row_g, beta=row_beta, **options)[0] for *row_qkv, row_g, row_beta in rows], dim=1
    ), None


def _keep_rope_scaling_from_sliding_layers(decoder: PreTrainedModel) -> None:
    """OLMo 3 applies YaRN to its full-attention layers only, while transformers 5.9 and 5.10 apply it to all."""
    config = copy.copy(decoder.config)
    config.rope_parameters = {"rope_type": "default", "rope_theta": config.rope_parameters["rope_theta"]}
    unscaled_rope = type(decoder.rotary_emb)(config)

    def use_unscaled(
        attention: nn.Module, args: tuple[()], kwargs: dict[str, Any]
    ) -> tuple[tuple[()], dict[str, object]]:
        like_the_scaled = kwargs["position_embeddings"][0]
        return args, kwargs | {"position_embeddings": unscaled_rope(like_the_scaled, kwargs["position_ids"])}

    for layer, kind in zip(decoder.layers, config.layer_types, strict=True):
        if kind == "sliding_attention":
            layer.self_attn.register_forward_pre_hook(use_unscaled, with_kwargs=True)


@torch.no_grad()
def pad_vocabulary(model: PreTrainedModel, least: int) -> None:
    """Give a teacher rows for the student's padding ids. Each is the mean row, and so as unlikely as padding."""
    own = model.get_output_embeddings().out_features
    if own < least:
        model.resize_token_embeddings(least, mean_resizing=False)
        for weight in {*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()}:
            weight[own:] = weight[:own].mean(0)
