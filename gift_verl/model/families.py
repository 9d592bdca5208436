"""What some families of models need before they compute what their authors and vLLM compute."""

import copy
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel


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
