"""The chunked head: hidden states -> compact distribution, without ever holding tokens x vocabulary."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gift_verl.method.compact import explicit_ids
from gift_verl.method.reduction import Reduction, Rest, joined

DEFAULT_CHUNK_SIZE = 512
SUM_TOKENS = 2048  # adding half precision to float32 takes a temporary copy on a CPU, so it is done in pieces


@dataclass(frozen=True, kw_only=True)
class ChunkedHead:
    """At most `chunk_size` x vocabulary logits exist at a time."""

    reduction: Reduction
    chunk_size: int = DEFAULT_CHUNK_SIZE

    def student(self, hidden: Tensor, weight: Tensor, ids: Tensor) -> Tensor:
        """`Compact.values` over the given explicit ids, differentiable in `hidden` [tokens, size] and `weight`."""
        return self.reduction.values(*_ReduceHidden.apply(*_in_compute_dtype(hidden, weight), ids, self))

    @torch.no_grad()
    def teacher(self, hidden: Tensor, weight: Tensor, actions: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
        """The explicit ids that this distribution picks, and its `Compact.values` over them."""
        ids, parts = [], []
        for logits, chunk_actions in self.logit_chunks(*_in_compute_dtype(hidden, weight), actions):
            ids.append(explicit_ids(logits, chunk_actions, top_k))
            parts.append(self.reduction.split_(logits, ids[-1]))
        explicit, rest = joined(parts)
        return torch.cat(ids), self.reduction.values(explicit, *self.reduction.rest_outputs(rest))

    def chunk_count(self, tokens: int) -> int:
        return max(1, -(-tokens // self.chunk_size))

    def slice_width(self, tokens: int, vocab: int) -> int:
        """The slice of the vocabulary that, over all tokens, is as large as a chunk. Products like multiples of 128."""
        width = -(-vocab // self.chunk_count(tokens))
        return min(width if width < 1024 else -(-width // 128) * 128, vocab)

    def logit_chunks(self, hidden: Tensor, weight: Tensor, aligned: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each chunk's logits, in one reused buffer, with its rows of `aligned`."""
        count = self.chunk_count(len(hidden))
        chunks = hidden.tensor_split(count)
        buffer = hidden.new_empty(len(chunks[0]), len(weight))
        for chunk, rows in zip(chunks, aligned.tensor_split(count), strict=True):
            yield torch.mm(chunk, weight.T, out=buffer[: len(chunk)]), rows


def _in_compute_dtype(hidden: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    device = hidden.device.type
    if torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    else:
        dtype = torch.promote_types(hidden.dtype, weight.dtype)
    return hidden.to(dtype), weight.to(dtype)


class _ReduceHidden(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, ids: Tensor, head: ChunkedHead) -> tuple[Tensor, ...]:
        explicit, rest = joined([head.reduction.split_(*chunk) for chunk in head.logit_chunks(hidden, weight, ids)])
        ctx.save_for_backward(hidden, weight, ids, *rest)
        ctx.head = head
        return explicit, *head.reduction.rest_outputs(rest)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_explicit: Tensor, grad_log_mass: Tensor, _: Tensor, grad_entropy: Tensor) -> tuple:
        """Goes through the vocabulary in slices, with all tokens at once.

        Each row of the weight's gradient then comes from one product, so it needs no float32 copy to add up in.
        """
        hidden, weight, ids, *rest = ctx.saved_tensors
        head: ChunkedHead = ctx.head
        tokens, vocab = len(hidden), len(weight)
        terms = head.reduction.gradient_terms(Rest(*rest), grad_log_mass, grad_entropy)
        grad_hidden = torch.zeros_like(hidden, dtype=terms.dtype)
        grad_weight = weight.new_empty(weight.shape) if ctx.needs_input_grad[1] else None

        width = head.slice_width(tokens, vocab)
        buffer = hidden.new_empty(tokens * width + 1)  # the last cell takes the ids of other slices
        row_numbers = torch.arange(tokens, device=ids.device)[:, None]
        for start in range(0, vocab, width):
            rows = weight[start : start + width]
            tile = torch.mm(hidden, rows.T, out=buffer[: tokens * len(rows)].view(tokens, len(rows)))
            head.reduction.rest_gradient_(tile, terms)
            inside = (ids >= start) & (ids < start + len(rows))
            buffer[torch.where(inside, ids + (row_numbers * len(rows) - start), -1)] = grad_explicit
            for total, part in zip(grad_hidden.split(SUM_TOKENS), tile.split(SUM_TOKENS), strict=True):
                total += part @ rows
            if grad_weight is not None:
                torch.mm(tile.T, hidden, out=grad_weight[start : start + width])
        return grad_hidden.to(hidden.dtype), grad_weight, None, None
