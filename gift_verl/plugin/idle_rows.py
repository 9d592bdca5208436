"""Once the teacher has left, a response with zero advantage adds nothing but its count, so the update skips it."""

import torch
from tensordict import TensorDict
from torch import Tensor
from verl.workers.config import FSDPActorConfig

from gift_verl.model.passes import Scorer
from gift_verl.model.sequences import Sequences
from gift_verl.plugin.batch import nested, per_token_results, sequences_of

SKIPPED = "gift_skipped"  # a column of the batch: the rows that the model does not run on


def only_advantages_matter(config: FSDPActorConfig) -> bool:
    """Whether a row with zero advantage has no effect on the gradient, not even through how the batch is split."""
    split_matters = config.loss_agg_mode == "seq-mean-token-sum-norm" and config.loss_scale_factor is None
    other_terms = config.use_kl_loss or config.entropy_coeff != 0 or config.calculate_entropy
    return config.policy_loss.loss_mode == "vanilla" and not other_terms and not split_matters


def idle_rows(batch: TensorDict) -> Tensor:
    return (batch["advantages"].to_padded_tensor(0) == 0).all(-1)


def with_rows_skipped(batch: TensorDict, skipped: Tensor) -> TensorDict:
    """verl splits a mini-batch by `input_ids`, so stubs there also save whole sub-batches."""
    marked = batch.clone(recurse=False)
    marked["input_ids"], marked[SKIPPED] = nested(sequences_of(batch).stubbed(skipped.tolist()).rows), skipped
    return marked


def scored_without_skipped_rows(batch: TensorDict, sequences: Sequences, scorer: Scorer) -> dict[str, Tensor]:
    """The per-token results, in which a skipped row has its old log-probs, or zeros where there are none."""
    skipped = batch[SKIPPED].tolist()
    stubbed, zeros, results = sequences.stubbed(skipped), torch.zeros_like(sequences.actions).float(), {}
    old = batch["old_log_probs"].values() if "old_log_probs" in batch else zeros
    for name, computed in per_token_results(scorer(stubbed), scorer.head.reduction.entropy).items():
        rows = zip(
            stubbed.by_row(computed), sequences.by_row(old if name == "log_probs" else zeros), skipped, strict=True
        )
        # `0 * row` keeps the model in the graph of a rank that has only skipped rows.
        results[name] = torch.cat([stand_in + 0 * row if skip else row for row, stand_in, skip in rows])
    return results
