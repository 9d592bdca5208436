"""Causal attention over packed rows, from torch alone. Importing this file registers it as `packed_rows`.

transformers' own `sdpa` scores every pair of tokens of a packed batch and masks most of them away. Here a token meets
only its own row, so the cost is that of the rows, and no length needs planning or compiling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from torch.utils.checkpoint import checkpoint
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AttentionInterface,
    AttentionMaskInterface,
    PreTrainedConfig,
)
from transformers.masking_utils import sdpa_mask

PACKED_ROWS = "packed_rows"
SHARED_CALL_TOKENS = 128  # rows that fit in this together share one call, whose overhead would outweigh their cost
QUERY_BLOCK_TOKENS = 512  # where scores need a mask or cannot be fused, only this many queries have them at a time
# torch 2.11 takes grouped heads without being told, and does not know the argument.
_GROUPED_HEADS = {"enable_gqa": True} if "enable_gqa" in signature(varlen_attn).parameters else {}


class RowLayout:
    """Where the packed rows lie, in the forms that the kernels need."""

    def __init__(self, starts_row: Tensor, window: int | None) -> None:
        """`starts_row` [tokens] marks each row's first token. A token sees `window` tokens at most, itself included."""
        tokens, starts = len(starts_row), starts_row.nonzero()[:, 0]
        self.bounds = F.pad(starts, (0, 1), value=tokens).int()
        lengths = [end - start for start, end in pairwise(self.bounds.tolist())]
        self.longest = max(lengths)
        self.window = window if window is not None and window < self.longest else None
        positions = torch.arange(tokens, device=starts.device) - starts[starts_row.cumsum(0) - 1]
        # How many earlier tokens each token sees.
        self.reach = positions if self.window is None else positions.clamp(max=self.window - 1)
        self.groups: list[list[int]] = []
        for length in lengths:
            if self.groups and sum(self.groups[-1]) + length <= SHARED_CALL_TOKENS:
                self.groups[-1].append(length)
            else:
                self.groups.append([length])


class PackedMask:
    """Stands in for the attention mask, so it lives for one forward pass. All layers then share one layout."""

    def __init__(self, starts_row: Tensor, window: int | None) -> None:
        self._starts_row, self._window = starts_row, window
        self._layout: RowLayout | None = None

    def layout(self, position_ids: Tensor | None) -> RowLayout:
        """Some models tell their mask of the rows, and others only their attention, by `position_ids`."""
        if self._layout is None:
            starts_row = self._starts_row
            if position_ids is not None and position_ids.shape == starts_row.shape:
                starts_row = starts_row | (position_ids == 0)
            self._layout = RowLayout(starts_row.flatten(), self._window)
        return self._layout


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How one layer turns queries and keys into weights."""

    scale: float
    dropout: float
    softcap: float | None
    sinks: Tensor | None  # [heads] a logit that takes part in the softmax but has no value

    @property
    def can_be_fused(self) -> bool:
        return self.softcap is None and self.sinks is None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, causal: bool = False) -> Tensor:
        """All are [batch, heads, tokens, size]. `visible` [..., queries, keys] says which pairs may meet."""
        if not (self.can_be_fused and query.is_cpu):  # only the CPU's fused kernel takes grouped heads with any mask
            key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
        if self.can_be_fused:
            return F.scaled_dot_product_attention(
                query, key, value, visible, self.dropout, causal, scale=self.scale, enable_gqa=query.is_cpu
            )
        return checkpoint(self._attend_plainly, query, key, value, visible, use_reentrant=False)

    def _attend_plainly(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None) -> Tensor:
        scores = (query @ key.mT).float() * self.scale
        if self.softcap is not None:
            scores = self.softcap * (scores / self.softcap).tanh()
        if visible is not None:
            scores = scores.masked_fill(~visible, torch.finfo(scores.dtype).min)
        if self.sinks is not None:
            scores = torch.cat([scores, self.sinks.view(-1, 1, 1).expand(*scores.shape[:-1], 1)], dim=-1)
        weights = F.dropout(scores.softmax(-1)[..., : key.shape[2]], self.dropout)
        return weights.to(value.dtype) @ value


def packed_rows_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor],
    **options: Any,
) -> PackedMask | Tensor:
    """The layout of packed rows. Padding, a cache or a model's own pattern get transformers' dense mask instead."""
    if options.get("attention_mask") is None and q_length == kv_length and not options.get("use_vmap"):
        batch = torch.arange(batch_size, device=options["device"])[:, None]
        token = torch.arange(q_length, device=options["device"])[None]
        earlier, later, head = token[:, :-1], token[:, 1:], token.new_zeros(())
        if not mask_function(batch, head, earlier, later).any():  # it is causal
            # A row starts wherever a token cannot see the one before it.
            starts_row = ~mask_function(batch, head, later, earlier).expand(batch_size, -1)
            return PackedMask(F.pad(starts_row, (1, 0), value=True), window=options.get("local_size"))
    options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return sdpa_mask(batch_size, q_length, kv_length, mask_function=mask_function, **options)


def packed_rows_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: PackedMask | Tensor | None,
    position_ids: Tensor | None = None,
    scaling: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """transformers' attention interface: from [batch, heads, tokens, size] to [batch, tokens, heads, size]."""
    scoring = Scoring(scale=scaling or query.shape[-1] ** -0.5, dropout=dropout, softcap=softcap, sinks=s_aux)
    query, key = query.to(value.dtype), key.to(value.dtype)  # under autocast, rotary embeddings may have raised them
    if not isinstance(attention_mask, PackedMask):
        causal = attention_mask is None and query.shape[2] > 1 and getattr(module, "is_causal", True)
        return scoring.attend(query, key, value, attention_mask, causal).transpose(1, 2).contiguous(), None
    packed = [x.transpose(1, 2).flatten(0, 1) for x in (query, key, value)]
    attend = attend_in_one_kernel if _fits_flash_kernel(query, value, scoring) else attend_by_rows
    return attend(packed, attention_mask.layout(position_ids), scoring).unflatten(0, (len(query), -1)), None


def _fits_flash_kernel(query: Tensor, value: Tensor, scoring: Scoring) -> bool:
    size = query.shape[-1]
    return (
        query.is_cuda
        and torch.cuda.get_device_capability(query.device) >= (8, 0)
        and query.dtype in (torch.bfloat16, torch.float16)
        and size == value.shape[-1] <= 256
        and size % 8 == 0
        and scoring.can_be_fused
        and not scoring.dropout
    )


def attend_in_one_kernel(packed: list[Tensor], layout: RowLayout, scoring: Scoring) -> Tensor:
    """torch's own FlashAttention-2. `packed` holds query, key and value, each [tokens, heads, size]."""
    earlier_tokens = -1 if layout.window is None else layout.window - 1
    kernel: Callable[..., Any] = partial(varlen_attn, scale=scoring.scale, window_size=(earlier_tokens, 0))
    return kernel(*packed, layout.bounds, layout.bounds, layout.longest, layout.longest, **_GROUPED_HEADS)


def attend_by_rows(packed: list[Tensor], layout: RowLayout, scoring: Scoring) -> Tensor:
    """The same on any device, with a call for each long row and for each group of short ones."""
    sizes, outputs = [sum(group) for group in layout.groups], []
    # `split` has one backward for all its parts, where each slice would fill a gradient of the whole packed length.
    for group, reach, *rows in zip(layout.groups, *(x.split(sizes) for x in (layout.reach, *packed)), strict=True):
        query, key, value = (row.transpose(0, 1)[None] for row in rows)
        if len(group) == 1 and scoring.can_be_fused and group[0] <= (layout.window or group[0]):
            outputs.append(scoring.attend(query, key, value, None, causal=True))
            continue
        token = torch.arange(len(reach), device=reach.device)
        for number, block in enumerate(query.split(QUERY_BLOCK_TOKENS, dim=2)):
            queries = slice(number * QUERY_BLOCK_TOKENS, (number + 1) * QUERY_BLOCK_TOKENS)
            keys = slice(max(0, queries.start - (layout.window or len(reach))), queries.stop)
            distance = token[queries, None] - token[keys]
            visible = (distance >= 0) & (distance <= reach[queries, None])
            outputs.append(scoring.attend(block, key[:, :, keys], value[:, :, keys], visible))
    return torch.cat([output[0].transpose(0, 1) for output in outputs])


def settle_attention(config: PreTrainedConfig) -> None:
    """If `config` asks for ours and the model's code takes no attention from outside, leave it its default."""
    model_class = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None) or MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(
        type(config), None
    )
    if config._attn_implementation == PACKED_ROWS and not (model_class and model_class.is_backend_compatible()):
        config._attn_implementation = None


AttentionInterface.register(PACKED_ROWS, packed_rows_attention)
AttentionMaskInterface.register(PACKED_ROWS, packed_rows_mask)
