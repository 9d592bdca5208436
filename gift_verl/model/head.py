"""The chunked head: from hidden states to a compact distribution, with the logits of only one chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gift_verl.method.compact import Compact, explicit_ids
from gift_verl.method.reduction import Reduction, Rest, joined
from gift_verl.method.top_k import likeliest

CPU_CHUNK_SIZE, ACCELERATOR_CHUNK_SIZE = 512, 4096
SUM_ROWS = 2048  # adding half precision to float32 takes a temporary copy on a CPU, so it is done in pieces


class HeadWeights(NamedTuple):
    weight: Tensor  # [vocabulary, size]
    bias: Tensor | None = None  # [vocabulary]

    def rows(self, ids: slice) -> "HeadWeights":
        return HeadWeights(self.weight[ids], None if self.bias is None else self.bias[ids])

    def logits_into(self, buffer: Tensor, hidden: Tensor) -> Tensor:
        """[tokens, vocabulary] The raw logits of `hidden`, written to the start of the flat `buffer`."""
        out = buffer[: len(hidden) * len(self.weight)].view(len(hidden), len(self.weight))
        if self.bias is None:
            return torch.mm(hidden, self.weight.T, out=out)
        return torch.addmm(self.bias, hidden, self.weight.T, out=out)


class Tile(NamedTuple):
    """A part of the logits [tokens, vocabulary]."""

    tokens: slice
    vocab: slice


@dataclass(frozen=True, kw_only=True)
class ChunkedHead:
    """At most `chunk_size` x vocabulary logits exist at a time. None chooses the size that suits the device."""

    reduction: Reduction
    chunk_size: int | None = None

    def __call__(
        self, hidden: Tensor, weights: HeadWeights, actions: Tensor, *, top_k: int = 0, ids: Tensor | None = None
    ) -> Compact:
        """The distribution at each token, differentiable in `hidden` and `weights`.

        Args:
            hidden: [tokens, size]
            weights: The output layer's.
            actions: [tokens] The sampled tokens.
            top_k: How many of this distribution's own likeliest tokens are explicit, beside the sampled one.
            ids: [tokens, k + 1] The explicit tokens, where the other distribution has chosen them.
        """
        device = hidden.device.type
        dtype = torch.promote_types(hidden.dtype, weights.weight.dtype)
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else dtype
        tensors = [None if tensor is None else tensor.to(dtype) for tensor in (hidden, *weights)]
        known_ids, top_k = (actions[:, None], top_k) if ids is None else (ids, 0)
        ids, *reduced = _ReduceHidden.apply(*tensors, known_ids, top_k, self)
        return self.reduction.compact(ids, actions, *reduced)

    def forward_tiles(self, hidden: Tensor, vocab: int) -> list[Tile]:
        """Nearly equal chunks of tokens, each over the whole vocabulary."""
        limit = self.chunk_size or (CPU_CHUNK_SIZE if hidden.is_cpu else ACCELERATOR_CHUNK_SIZE)
        count = max(1, -(-len(hidden) // limit))
        ends = [-(-len(hidden) * number // count) for number in range(count + 1)]
        return [Tile(slice(ends[number], ends[number + 1]), slice(0, vocab)) for number in range(count)]

    def backward_tiles(self, hidden: Tensor, vocab: int) -> list[Tile]:
        """The same chunks where kernels are compiled, since those need one width.

        Otherwise slices of the vocabulary over all tokens. Each row of the weight's gradient then comes from one
        product, so it needs no float32 copy to add up in, which a CPU would be slow to fill.
        """
        chunks = self.forward_tiles(hidden, vocab)
        if self.reduction.compiled:
            return chunks
        width = -(-vocab // len(chunks))
        width = width if width < 1024 else -(-width // 128) * 128  # products are fastest at multiples of 128
        return [
            Tile(slice(0, len(hidden)), slice(start, min(start + width, vocab))) for start in range(0, vocab, width)
        ]


def tile_buffer(hidden: Tensor, tiles: list[Tile]) -> Tensor:
    """Flat memory for the largest tile, and one spare cell at the end."""
    sizes = ((tokens.stop - tokens.start) * (vocab.stop - vocab.start) for tokens, vocab in tiles)
    return hidden.new_empty(max(sizes) + 1)


def add_product_(total: Tensor, left: Tensor, right: Tensor, first: bool) -> None:
    """Add `left @ right` to `total`, which may have more precision than they do. The `first` product replaces it."""
    if total.dtype == left.dtype:
        total.addmm_(left, right, beta=0 if first else 1)
        return
    if first:
        total.zero_()
    if total.is_cuda:
        torch.addmm(total, left, right, out_dtype=total.dtype, out=total)
    else:
        for part, rows in zip(total.split(SUM_ROWS), left.split(SUM_ROWS), strict=True):
            part += rows @ right


class _ReduceHidden(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, known_ids: Tensor, top_k: int, head: ChunkedHead
    ) -> tuple[Tensor, ...]:
        """`known_ids` are the explicit tokens, or with a `top_k` only the sampled ones."""
        reduction, tiles = head.reduction, head.forward_tiles(hidden, len(weight))
        buffer, chunk_ids, parts = tile_buffer(hidden, tiles), [], []
        for tile in tiles:
            logits, ids = HeadWeights(weight, bias).logits_into(buffer, hidden[tile.tokens]), known_ids[tile.tokens]
            if top_k:
                ids = explicit_ids(likeliest(logits, top_k + 1, reduction.compiled), ids[:, 0])
            chunk_ids.append(ids)
            parts.append(reduction.split_(logits, ids))
        (explicit, rest), ids = joined(parts), torch.cat(chunk_ids)
        ctx.save_for_backward(hidden, weight, bias, ids, *rest)
        ctx.head = head
        ctx.kept_logits = buffer if len(tiles) == 1 else None  # they are all here, so they need no recomputing
        return ids, explicit, *reduction.rest_outputs(rest)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        _, grad_explicit, grad_rest_logit, _, grad_entropy = output_gradients
        hidden, weight, bias, ids, *rest = ctx.saved_tensors
        head: ChunkedHead = ctx.head
        terms = head.reduction.gradient_terms(Rest(*rest), grad_rest_logit, grad_entropy)
        tiles = head.backward_tiles(hidden, len(weight))
        kept_logits, ctx.kept_logits = ctx.kept_logits, None  # they are overwritten, so a second backward recomputes

        def gradient_for(tensor: Tensor, is_a_sum: bool) -> Tensor:
            return tensor.new_empty(tensor.shape, dtype=terms.dtype if is_a_sum else tensor.dtype)

        grad_hidden = gradient_for(hidden, is_a_sum=tiles[-1].vocab.start > 0)
        grad_weight = gradient_for(weight, is_a_sum=tiles[-1].tokens.start > 0) if ctx.needs_input_grad[1] else None
        grad_bias = torch.zeros_like(bias, dtype=terms.dtype) if ctx.needs_input_grad[2] else None
        tile_gradients = _tile_gradients(
            head.reduction, tiles, hidden, HeadWeights(weight, bias), kept_logits, terms, ids, grad_explicit
        )
        for (tokens, vocab), grad_logits in tile_gradients:
            add_product_(grad_hidden[tokens], grad_logits, weight[vocab], first=vocab.start == 0)
            if grad_weight is not None:
                add_product_(grad_weight[vocab], grad_logits.T, hidden[tokens], first=tokens.start == 0)
            if grad_bias is not None:
                grad_bias[vocab] += grad_logits.sum(0)
        return grad_hidden, grad_weight, grad_bias, None, None, None


def _tile_gradients(
    reduction: Reduction,
    tiles: list[Tile],
    hidden: Tensor,
    weights: HeadWeights,
    kept_logits: Tensor | None,
    terms: Tensor,
    ids: Tensor,
    grad_explicit: Tensor,
) -> Iterator[tuple[Tile, Tensor]]:
    """Yield each tile with the gradient of its raw logits, in one reused buffer."""
    buffer = tile_buffer(hidden, tiles) if kept_logits is None else kept_logits
    for tile in tiles:
        tokens, vocab = tile
        width = vocab.stop - vocab.start
        if kept_logits is None:
            logits = weights.rows(vocab).logits_into(buffer, hidden[tokens])
        else:
            logits = kept_logits[:-1].view(len(hidden), width)
        reduction.rest_gradient_(logits, terms[tokens])
        # Explicit ids outside this tile go to the buffer's spare cell, which avoids a sync to count those inside.
        columns = ids[tokens] - vocab.start
        cells = columns + width * torch.arange(len(logits), device=ids.device)[:, None]
        buffer[torch.where((columns >= 0) & (columns < width), cells, -1)] = grad_explicit[tokens]
        yield tile, logits
