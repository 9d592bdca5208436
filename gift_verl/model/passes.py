"""One sub-batch's passes: the teacher's, then the student's."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from gift_verl.method.compact import Compact
from gift_verl.model.head import ChunkedHead
from gift_verl.model.sequences import Sequences
from gift_verl.model.tap import HeadTap

# hidden states [tokens, size], head weight, those tokens' rows of `aligned` -> [tokens, columns]
Reduce = Callable[[Tensor, Tensor, Tensor], Tensor]


class Forward(Protocol):
    def __call__(self, sequences: Sequences, reduce: Reduce, aligned: Tensor) -> Tensor:
        """Run the model once, and `reduce` the hidden states that predict the response tokens."""


class PackedForward:
    """`Forward` for a plain transformers model. verl's engine has its own, which also pads and shards."""

    def __init__(self, model: Any) -> None:
        self.model, self.tap = model, HeadTap(model)

    def call_model(self, sequences: Sequences) -> Any:
        input_ids, position_ids = torch.cat(sequences.rows), torch.cat(sequences.position_ids)
        return self.model(input_ids=input_ids[None], position_ids=position_ids[None], use_cache=False)

    def __call__(self, sequences: Sequences, reduce: Reduce, aligned: Tensor) -> Tensor:
        positions = sequences.predicting_positions().to(aligned.device, non_blocking=True)
        forward = partial(self.call_model, sequences)
        return self.tap.run(forward, lambda hidden, weight: reduce(hidden[positions], weight, aligned))


@torch.no_grad()
def teacher_pass(
    forward: Forward,
    head: ChunkedHead,
    sequences: Sequences,
    *,
    top_k: int,
    token_budget: int,
    most_of_any_rank: Callable[[int], int] = int,
) -> Compact:
    """In as many forwards as the budget calls for on any rank, since sharded weights are gathered by all together."""

    def reduce(hidden: Tensor, weight: Tensor, actions: Tensor) -> Tensor:
        ids, values = head.teacher(hidden, weight, actions, top_k)
        return torch.cat([ids.double(), values], -1)  # one tensor, for FSDP and sequence parallelism to carry

    parts = sequences.split(token_budget)
    idle = [sequences[:1].stubbed([True])] * (most_of_any_rank(len(parts)) - len(parts))
    packed = torch.cat([forward(part, reduce, part.actions) for part in parts + idle][: len(parts)])
    explicit = (packed.shape[1] - 3) // 2
    return Compact(packed[:, :explicit].long(), sequences.actions, packed[:, explicit:])


def student_pass(forward: Forward, head: ChunkedHead, sequences: Sequences, teacher: Compact | None = None) -> Compact:
    """Over the teacher's explicit tokens, or without a teacher over the sampled token alone."""
    ids = sequences.actions[:, None] if teacher is None else teacher.ids
    return Compact(ids, sequences.actions, forward(sequences, head.student, ids))
