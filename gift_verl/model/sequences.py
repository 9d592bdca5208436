"""The token ids of one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, compress

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sequences:
    """Rows of a prompt and its response. Per-token results cover the responses alone, row after row."""

    prompts: Sequence[Tensor]
    responses: Sequence[Tensor]

    @cached_property
    def rows(self) -> list[Tensor]:
        return [torch.cat(parts) for parts in zip(self.prompts, self.responses, strict=True)]

    @cached_property
    def actions(self) -> Tensor:
        return torch.cat(list(self.responses))

    @property
    def lengths(self) -> list[int]:
        return [len(row) for row in self.rows]

    @property
    def response_lengths(self) -> list[int]:
        return [len(response) for response in self.responses]

    @property
    def position_ids(self) -> list[Tensor]:
        return [torch.arange(len(row), device=row.device) for row in self.rows]

    def __getitem__(self, rows: slice) -> "Sequences":
        return Sequences(self.prompts[rows], self.responses[rows])

    def predicting_positions(self, padded_length: int | None = None) -> Tensor:
        """On the CPU: where each response token is predicted, with the rows packed or else padded to one length."""
        strides = self.lengths if padded_length is None else [padded_length] * len(self.rows)
        rows = zip(accumulate(strides, initial=0), self.prompts, self.responses, strict=False)
        return torch.cat([torch.arange(len(response)) + start + len(prompt) - 1 for start, prompt, response in rows])

    def split(self, token_budget: int) -> list["Sequences"]:
        """Consecutive rows that fit the budget together. A row that exceeds it stands alone."""
        parts, first, used = [], 0, 0
        for row, length in enumerate(self.lengths):
            if used and used + length > token_budget:
                parts.append(self[first:row])
                first, used = row, 0
            used += length
        return [*parts, self[first:]]

    def stubbed(self, unneeded: Sequence[bool]) -> "Sequences":
        """Put two tokens in place of each unneeded row. A rank must join every forward, even with nothing to run."""
        rows = list(zip(self.prompts, self.responses, unneeded, strict=True))
        return Sequences(
            [prompt[:1] if stub else prompt for prompt, _, stub in rows],
            [prompt[:1] if stub else response for prompt, response, stub in rows],
        )

    def by_row(self, per_token: Tensor) -> tuple[Tensor, ...]:
        """Split `per_token` [response tokens, ...] into one part for each row."""
        return per_token.split(self.response_lengths)

    def by_token(self, per_row: Tensor) -> Tensor:
        """[response tokens] Repeat each entry of `per_row` [rows] for every token of that row's response."""
        lengths = torch.tensor(self.response_lengths, device=per_row.device)
        return per_row.repeat_interleave(lengths, output_size=len(self.actions))

    def only(self, wanted: Sequence[bool]) -> "Sequences":
        return Sequences(list(compress(self.prompts, wanted)), list(compress(self.responses, wanted)))
