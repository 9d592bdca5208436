"""One pass of a model over a sub-batch: from token ids to a compact distribution at each response token."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from gift_verl.method.compact import Compact
from gift_verl.model.attention import PACKED_ROWS
from gift_verl.model.families import has_recurrent_layers
from gift_verl.model.head import ChunkedHead, HeadWeights
from gift_verl.model.sequences import Sequences
from gift_verl.model.tap import HeadTap

# Hidden states [tokens, size], the head, and which of the sequences' response tokens these are -> [tokens, columns]
Reduce = Callable[[Tensor, HeadWeights, slice], Tensor]


class Forward(Protocol):
    def __call__(self, sequences: Sequences, reduce: Reduce) -> Tensor:
        """Run the model, and `reduce` the hidden states that predict the response tokens."""


class PlainForward:
    """`Forward` for a plain transformers model. verl's engine has its own, which also pads and shards."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model, self.tap = model, HeadTap(model)
        self._packs_rows = model.config._attn_implementation == PACKED_ROWS and not has_recurrent_layers(model.config)
        if self._packs_rows and rows_leak(self, model.device):
            self._packs_rows = False

    def call_model(self, sequences: Sequences) -> CausalLMOutputWithPast:
        input_ids, position_ids = torch.cat(sequences.rows), torch.cat(sequences.position_ids)
        return self.model(input_ids=input_ids[None], position_ids=position_ids[None], use_cache=False)

    def __call__(self, sequences: Sequences, reduce: Reduce) -> Tensor:
        results, done = [], 0
        for part in [sequences] if self._packs_rows else sequences.split(token_budget=1):
            positions = part.predicting_positions().to(part.actions.device, non_blocking=True)
            tokens = slice(done, done := done + len(positions))
            at_positions = partial(reduce_at, reduce, positions, tokens)
            results.append(self.tap.run(partial(self.call_model, part), at_positions))
        return torch.cat(results)


@torch.no_grad()
def rows_leak(forward: Forward, device: torch.device | str | int) -> bool:
    """Whether a row's hidden state depends on the row that is packed before it."""
    first, last = torch.arange(1, 9, device=device), torch.arange(9, 10, device=device)
    states = [
        forward(Sequences([prompt, last], [last, last]), lambda hidden, *_: hidden)[-1]
        for prompt in (first, first + 10)
    ]
    rounding = max(8 * torch.finfo(states[0].dtype).eps, 1e-3)  # experts round differently among other tokens
    return bool((states[0] - states[1]).float().norm() > rounding * states[0].float().norm())


def reduce_at(reduce: Reduce, positions: Tensor, tokens: slice, hidden: Tensor, head: HeadWeights) -> Tensor:
    """Only the `positions` that predict response tokens reach the head."""
    return reduce(hidden[positions], head, tokens)


@dataclass(frozen=True)
class Scorer:
    """A model with its head."""

    forward: Forward
    head: ChunkedHead
    vocab: int | None = None  # leave out the head's rows from this one on, which are a larger model's padding

    def __call__(self, sequences: Sequences, *, top_k: int = 0, ids: Tensor | None = None) -> Compact:
        """The distribution at each response token, over its own `top_k` or over the given `ids` [tokens, k + 1]."""

        def reduce(hidden: Tensor, weights: HeadWeights, tokens: slice) -> Tensor:
            weights = weights if self.vocab is None else weights.rows(slice(self.vocab))
            given = None if ids is None else ids[tokens]
            return self.head(hidden, weights, sequences.actions[tokens], top_k=top_k, ids=given).to_tensor()

        return Compact.from_tensor(self.forward(sequences, reduce), sequences.actions, self.head.reduction.entropy)


@dataclass(frozen=True)
class GradientFreeScorer:
    """Scores as a teacher does: without gradient, and in as many forwards as a budget of tokens calls for."""

    scorer: Scorer
    token_budget: int
    # Sharded weights are gathered by all ranks together, so each must run as many forwards as any other.
    most_of_any_rank: Callable[[int], int] = int
    while_scoring: Callable[[], AbstractContextManager[object]] = nullcontext

    @torch.no_grad()
    def __call__(self, sequences: Sequences, *, top_k: int = 0, ids: Tensor | None = None) -> Compact:
        """As `Scorer`."""
        parts = sequences.split(self.token_budget)
        sizes = [sum(part.response_lengths) for part in parts]
        part_ids = [None] * len(parts) if ids is None else ids.split(sizes)
        spare_forwards = self.most_of_any_rank(len(parts)) - len(parts)
        with self.while_scoring():
            scored = [self.scorer(part, top_k=top_k, ids=given) for part, given in zip(parts, part_ids, strict=True)]
            for _ in range(spare_forwards):
                self.scorer(sequences[:1].stubbed([True]))
        columns = torch.cat([part.to_tensor() for part in scored])
        return Compact.from_tensor(columns, sequences.actions, self.scorer.head.reduction.entropy)
