"""verl's batch: reading its rows, and giving results back in its layout."""

from collections.abc import Callable, Iterable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from tensordict import TensorDict
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from verl.utils.device import get_device_id

from gift_verl.method.compact import Compact
from gift_verl.model.sequences import Sequences
from gift_verl.rows import Row

LossFunction = Callable[..., tuple[Tensor, dict[str, object]]]  # verl's, which also returns metrics
ModelOutput = dict[str, Tensor]  # `log_probs`, and perhaps `entropy`, each a nested tensor over whole rows


def sequences_of(batch: TensorDict) -> Sequences:
    return Sequences(batch["prompts"].unbind(), batch["responses"].unbind())


def real_rows(batch: TensorDict) -> list[bool]:
    """False for a row without a valid token, such as the fillers that verl adds to make a batch divisible."""
    return batch["response_mask"].to_padded_tensor(0).any(-1).tolist()


def rows_of(batch: TensorDict, columns: Iterable[str]) -> list[Row]:
    """Each row's plain Python values, in those of `columns` that the batch has."""
    values = {column: batch.get(column).tolist() for column in sorted(columns) if column in batch}
    return [{column: cells[index] for column, cells in values.items()} for index in range(len(batch))]


def nested(rows: Iterable[Tensor]) -> Tensor:
    return torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)


def padded(sequences: Sequences, per_token: Tensor) -> Tensor:
    """[rows, longest response] From one entry for each response token."""
    return pad_sequence(list(sequences.by_row(per_token)), batch_first=True)


def per_token_results(student: Compact, entropy: bool) -> dict[str, Tensor]:
    return {"log_probs": student.action_log_probs} | ({"entropy": student.entropy} if entropy else {})


def model_output(sequences: Sequences, per_token: dict[str, Tensor]) -> ModelOutput:
    """verl's layout: an entry for every position of prompt and response, about the token that follows it."""

    def over_whole_rows(values: Tensor) -> Tensor:
        rows = zip(sequences.prompts, sequences.by_row(values.float()), strict=True)
        return nested(F.pad(response, (len(prompt) - 1, 1)) for prompt, response in rows)

    return {name: over_whole_rows(values) for name, values in per_token.items()}


def most_of_any_rank(count: int) -> int:
    most = torch.tensor(count, device=get_device_id())
    dist.all_reduce(most, dist.ReduceOp.MAX)
    return int(most)
