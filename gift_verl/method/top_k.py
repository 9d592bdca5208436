"""The likeliest tokens of each row of logits."""

import torch
from torch import Tensor

from gift_verl.method.kernels import over_blocks

BLOCK_WIDTH = 64


def likeliest(logits: Tensor, count: int, compiled: bool = False) -> Tensor:
    """[tokens, count] The ids of the largest `logits` [tokens, vocabulary], largest first; all, if there are fewer.

    On a GPU, `torch.topk` over a whole vocabulary costs more than the product that made the logits. The `count` largest
    lie within the `count` blocks with the largest maxima, so it is exact to search only those. That pays only if the
    maxima are compiled, and gains nothing on a CPU.
    """
    tokens, vocab = logits.shape
    blocks = vocab // BLOCK_WIDTH
    if not compiled or blocks <= count:
        return logits.topk(min(count, vocab)).indices
    maxima = torch.cat(over_blocks(_block_maxima, logits, compiled=True))
    best_blocks = maxima.topk(count, sorted=False).indices
    in_best_blocks = best_blocks[:, :, None] * BLOCK_WIDTH + torch.arange(BLOCK_WIDTH, device=logits.device)
    left_over = torch.arange(blocks * BLOCK_WIDTH, vocab, device=logits.device).expand(tokens, -1)
    candidates = torch.cat([in_best_blocks.flatten(1), left_over], dim=-1)
    return candidates.gather(1, logits.gather(1, candidates).topk(count).indices)


def _block_maxima(_: None, logits: Tensor) -> Tensor:
    blocks = logits.shape[1] // BLOCK_WIDTH
    return logits[:, : blocks * BLOCK_WIDTH].unflatten(1, (blocks, BLOCK_WIDTH)).amax(-1)
