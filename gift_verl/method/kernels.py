"""Runs a function over rows of logits: compiled, or on a CPU in blocks that stay in the cache."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

from gift_verl.private import mark_first_dimension_dynamic

Result = TypeVar("Result")

CPU_BLOCK_LOGITS = 2**20  # uncompiled reductions take several passes over a block
# A compiled kernel that met 2**31 elements would be compiled again, with wider indices.
LARGE_BLOCK_LOGITS = 2**30


def over_blocks(
    function: Callable[..., Result], logits: Tensor, *aligned: Tensor, settings: object = None, compiled: bool
) -> list[Result]:
    """Call `function(settings, block, *aligned blocks)` on consecutive rows of `logits` [tokens, width].

    A compiled function is built for one width and one value of `settings`, and serves every number of tokens.
    """
    if logits.is_cpu and not compiled:
        rows = max(1, CPU_BLOCK_LOGITS // logits.shape[1])
    else:
        rows = max(8, LARGE_BLOCK_LOGITS // logits.shape[1] // 8 * 8)  # a multiple of 8 keeps every block aligned
    results = []
    for views in zip(*(tensor.split(rows) for tensor in (logits, *aligned)), strict=True):
        blocks = [view.detach() for view in views]  # or the compiler would specialise on the size of a view's base
        if compiled and len(blocks[0]) > 1:  # and it specialises on 0 and 1 whatever it is told
            for block in blocks:
                mark_first_dimension_dynamic(block)
            results.append(_compile(function)(settings, *blocks))
        else:
            results.append(function(settings, *blocks))
    return results


@cache
def _compile(function: Callable[..., Result]) -> Callable[..., Result]:
    return torch.compile(function, dynamic=False)  # with a dynamic width too, the kernels take up to twice as long
