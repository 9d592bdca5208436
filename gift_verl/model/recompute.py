"""Spends the memory that the chunked head frees on less recomputation in the body."""

from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer


def keep_activations(model: nn.Module, layers: int) -> None:
    """No gradient checkpointing for the last `layers` layers, whose activations the backward pass frees first."""
    blocks = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    for block in blocks[::-1][:layers]:
        block.gradient_checkpointing = False
