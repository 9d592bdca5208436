"""Once the teacher has left, a response with zero advantage adds nothing but its count, so the model skips it."""

from collections.abc import Callable
from typing import Any

from tensordict import TensorDict
from torch import Tensor

from gift_verl.method.compact import Compact
from gift_verl.model.sequences import Sequences
from gift_verl.plugin.head_engine import nested, over_whole_rows, sequences_of

IDLE = "gift_idle"


def with_idle_rows_marked(config: Any, batch: TensorDict) -> TensorDict:
    """verl splits a mini-batch by `input_ids`, so stubs there also save whole sub-batches."""
    split_matters = config.loss_agg_mode == "seq-mean-token-sum-norm" and config.loss_scale_factor is None
    other_terms = config.use_kl_loss or config.entropy_coeff != 0 or config.calculate_entropy
    if config.policy_loss.loss_mode != "vanilla" or other_terms or split_matters:
        return batch
    idle = (batch["advantages"].to_padded_tensor(0) == 0).all(-1)
    marked = batch.clone(recurse=False)
    marked["input_ids"], marked[IDLE] = nested(sequences_of(batch).stubbed(idle.tolist()).rows), idle
    return marked


def log_probs_without_idle_rows(batch: TensorDict, run: Callable[[Sequences], Compact]) -> Tensor:
    """An idle row keeps its old log-probs."""
    sequences, idle = sequences_of(batch), batch[IDLE].tolist()
    stubbed = sequences.stubbed(idle)
    rows = zip(stubbed.by_row(run(stubbed).action_log_probs), batch["old_log_probs"].unbind(), idle, strict=True)
    # `0 * row` keeps the model in the graph of a rank that has only idle rows.
    return over_whole_rows(sequences, [old + 0 * row if skip else row for row, old, skip in rows])
