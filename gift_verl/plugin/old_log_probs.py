"""When verl's pass for the old log-probs can be skipped, and the engine's part in that. `trainer.py` has the rest.

At the first update on fresh rollouts the old policy is the current one, so the training forward gives the old
log-probs. The engine makes the importance weights from them, and keeps them for the trainer's metrics.
"""

import re
from collections.abc import Mapping

from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor
from transformers import PreTrainedConfig
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_weights

from gift_verl.model.sequences import Sequences
from gift_verl.plugin.batch import ModelOutput, nested, padded, sequences_of

# Settings that the trainer sends along with a batch.
FROM_UPDATE = "gift_old_log_probs_from_update"  # to the update: there are no old log-probs yet
REPLAY = "gift_replay_old_log_probs"  # to the pass, after the update: answer from what the update kept

RANDOM_IN_TRAINING = re.compile(r"dropout|pdrop|layerdrop|jitter")


def update_can_give_old_log_probs(config: DictConfig, model: PreTrainedConfig) -> bool:
    """Whether the training forward equals the pass, and nothing needs the pass's results before the update."""
    actor, algorithm = config.actor_rollout_ref.actor, config.algorithm
    correction = algorithm.get("rollout_correction") or {}
    is_random = any(
        RANDOM_IN_TRAINING.search(name) and value for name, value in model.get_text_config().to_dict().items()
    )
    return (
        config.trainer.v1.trainer_mode == "sync"
        and actor.ppo_epochs == 1
        and config.data.train_batch_size <= actor.ppo_mini_batch_size
        and not is_random
        and not config.actor_rollout_ref.model.lora_adapter_path  # which may bring a dropout of its own
        and not algorithm.use_kl_in_reward
        and "optimal_token_baseline" not in algorithm.adv_estimator
        and not any(correction.get(name) for name in ("bypass_mode", "rollout_rs", "rollout_is_batch_normalize"))
    )


def fill_in(
    batch: TensorDict, sequences: Sequences, log_probs: Tensor, correction: Mapping[str, object] | None
) -> None:
    """Give `batch` the columns that the pass would have led to, from the training forward's `log_probs` [tokens]."""
    batch["old_log_probs"] = nested(sequences.by_row(log_probs))
    valid = batch["response_mask"].values()
    if correction and "rollout_is_weights" in batch and valid.any():  # verl refuses a batch without a valid token
        # Without batch normalisation, each of verl's weights depends on its own row alone.
        log_ratio = padded(sequences, log_probs - batch["rollout_log_probs"].values())
        level, threshold = correction["rollout_is"], correction["rollout_is_threshold"]
        weights, _ = compute_rollout_correction_weights(log_ratio, padded(sequences, valid), level, threshold)
        batch["rollout_is_weights"] = nested(
            row[:n] for row, n in zip(weights, sequences.response_lengths, strict=True)
        )


class KeptLogProbs:
    """Each row's log-probs and entropy, found by its tokens, since verl may shuffle the rows for the update."""

    def __init__(self) -> None:
        self._rows: dict[tuple[int, bytes], dict[str, Tensor]] = {}

    def keep(self, batch: TensorDict, output: ModelOutput, wanted: Tensor) -> None:
        """Keep the `wanted` rows [rows] of `output`."""
        columns = {name: values.cpu().unbind() for name, values in output.items()}
        for number, (key, keep) in enumerate(zip(_keys(batch), wanted.tolist(), strict=True)):
            if keep:
                self._rows[key] = {name: rows[number] for name, rows in columns.items()}

    def hand_over(self, batch: TensorDict) -> ModelOutput:
        rows, self._rows = [self._rows[key] for key in _keys(batch)], {}
        return {name: nested(row[name] for row in rows) for name in rows[0]}


def _keys(batch: TensorDict) -> list[tuple[int, bytes]]:
    sequences = sequences_of(batch)
    return [
        (len(prompt), row.cpu().numpy().tobytes())
        for prompt, row in zip(sequences.prompts, sequences.rows, strict=True)
    ]
