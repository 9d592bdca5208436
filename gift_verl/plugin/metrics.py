"""Sums over one step's sub-batches and ranks, logged once as ratios. verl's own reduction would average averages."""

from collections.abc import Collection, Mapping
from itertools import compress

import torch
from tensordict import TensorDict
from torch import Tensor
from verl.utils.device import get_device_id
from verl.utils.metric import AggregationType, Metric

from gift_verl.method.compact import Compact
from gift_verl.method.distillation import ratios
from gift_verl.model.sequences import Sequences
from gift_verl.plugin.batch import real_rows, rows_of
from gift_verl.rows import field_at


def end_token_sums(
    teacher: Compact, sequences: Sequences, valid: Tensor, end_ids: Collection[int]
) -> dict[str, Tensor]:
    """How readily the teacher would stop where the student did."""
    last = torch.tensor(sequences.response_lengths, device=valid.device).cumsum(0) - 1
    ended = valid[last] & torch.isin(teacher.actions[last], last.new_tensor(list(end_ids)))
    return {"ended": ended.sum(), "end_prob": teacher.action_log_probs[last].exp().where(ended, 0).nansum()}


def response_sums(batch: TensorDict, max_response_length: int) -> dict[str, float]:
    """Count two things that verl's log lacks.

    It reports a reward function's extra results in validation only. And its `response_length/clip_ratio` compares with
    the batch's longest response, not with the limit.
    """
    real = real_rows(batch)
    rows = compress(rows_of(batch, ["extra_fields"]), real)
    timeouts = [bool(field_at(row, "extra_fields.reward_extra_info.timeout")) for row in rows]
    cut_off = (batch["responses"].offsets().diff() >= max_response_length).tolist()
    return {"reward_timeout": sum(timeouts), "cut_off": sum(compress(cut_off, real)), "graded": sum(real)}


class StepMetrics:
    def __init__(self) -> None:
        self._sums: dict[str, Tensor | float] = {}

    def add(self, sums: Mapping[str, Tensor | float]) -> None:
        for name, value in sums.items():
            self._sums[name] = self._sums.get(name, 0) + value

    def flush(
        self, variant: str, coverage: float, coef: float, group: torch.distributed.ProcessGroup
    ) -> dict[str, Metric]:
        """A collective call. Every rank must have added the same names."""
        names = sorted(self._sums)
        totals = torch.tensor([float(self._sums[name]) for name in names], dtype=torch.float64, device=get_device_id())
        torch.distributed.all_reduce(totals, group=group)
        sums, self._sums = dict(zip(names, totals.tolist(), strict=True)), {}

        ranks = torch.distributed.get_world_size(group)
        values = {f"variant/{variant}": 1.0, "coverage": coverage, "skipped_updates": sums["skipped_updates"] / ranks}
        values |= {f"{name}_ratio": sums[name] / max(sums["graded"], 1) for name in ("reward_timeout", "cut_off")}
        if "teacher_tokens" not in sums:  # what only the teacher can measure is left out, not logged as 0
            values |= {"selected_ratio": 0.0, "teacher_tokens": 0.0}
        else:
            values |= ratios(sums)
            values["coef"] = coef
            values["teacher_seconds"] = sums["teacher_seconds"] / ranks
            values["teacher_grad_norm"] *= coef
            values["teacher_tokens"] = sums["teacher_tokens"]
            values["loss"] = sums["loss"] / max(sums["updates"], 1)
            for name in ("missing_solution", "nothing_to_show", "overlong_prompt"):
                values[f"{name}_ratio"] = sums[name] / max(sums["responses"], 1)
            if sums["ended"]:
                values["teacher_end_prob"] = sums["end_prob"] / sums["ended"]
        return Metric.from_dict({f"gift/{name}": value for name, value in values.items()}, AggregationType.MEAN)
