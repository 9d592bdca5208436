"""The actor's engine: for each sub-batch one teacher pass, one student pass and one backward."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from tensordict import TensorDict
from torch import Tensor
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id
from verl.workers.engine import EngineRegistry

from gift_verl.method.distillation import distil
from gift_verl.method.schedule import CoverageScheduler
from gift_verl.model.passes import student_pass, teacher_pass
from gift_verl.model.sampling import end_token_ids
from gift_verl.plugin import resume
from gift_verl.plugin.actor_loss import PolicyLoss
from gift_verl.plugin.head_engine import ChunkedHeadEngine, sequences_of
from gift_verl.plugin.idle_rows import IDLE, log_probs_without_idle_rows, with_idle_rows_marked
from gift_verl.plugin.metrics import StepMetrics, end_token_sums, response_sums
from gift_verl.plugin.rebuild_record import write_rebuild_record
from gift_verl.plugin.recorder import Recorder
from gift_verl.plugin.settings import GiftSettings
from gift_verl.plugin.teacher_inputs import TeacherInputs
from gift_verl.plugin.teachers import LiveTeacher, teacher_for
from gift_verl.report.token_records import LIKELIEST, ScoredRows


def most_of_any_rank(count: int) -> int:
    most = torch.tensor(count, device=get_device_id())
    dist.all_reduce(most, dist.ReduceOp.MAX)
    return int(most)


@EngineRegistry.register(model_type="language_model", backend="gift", device="cuda")
class GiftEngine(ChunkedHeadEngine):
    backend = "gift"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        run, model = self.owner.run, self.model_config
        self.settings: GiftSettings = self.owner.gift
        self.scheduler = CoverageScheduler(
            schedule=self.settings.coverage, step=max(run.critic_warmup, 1), updates_per_step=run.updates_per_step
        )
        self.teacher = teacher_for(self)
        self.teacher_inputs = TeacherInputs(self.owner.teacher_prompter(model.tokenizer, model.hf_config))
        self.metrics = StepMetrics()
        self._end_ids = end_token_ids(model.tokenizer, model.generation_config)
        self.recorder = Recorder(self.settings, Path(run.directory), model.tokenizer)
        self._rows_checked = False
        self._generator = torch.Generator()
        self._seed_scores()

    def _seed_scores(self) -> None:
        """By step, so that a resumed run draws alike, and by data rank, so that sequence-parallel peers agree."""
        self._generator.manual_seed(hash((self.owner.run.seed, self.scheduler.step, self.get_data_parallel_rank())))

    def initialize(self) -> None:
        super().initialize()
        self.verify_model()
        if self.rank == 0:  # verl looks for a checkpoint and opens its log only after this
            resume.mend_tracker(self.owner.run)
            resume.keep_earlier_log(self.owner.run)

    def train_batch(self, data: TensorDict, loss_function: Any) -> Any:
        """One optimiser step on one mini-batch."""
        coverage = self.scheduler.coverage
        if coverage and not self._rows_checked:
            self._rows_checked = True
            if not most_of_any_rank(int(not self.teacher_inputs.lacks_field(data))):
                raise self.teacher_inputs.missing_field_error(data)
        self.metrics.add(response_sums(data, self.owner.run.data["max_response_length"]))
        output = super().train_batch(data if coverage else with_idle_rows_marked(self.owner, data), loss_function)
        if tu.get(data, "update_lr_scheduler", False) and self.scheduler.in_last_update_of_step:
            used, coef = self.settings.coverage_and_coef(coverage)
            group = self.get_data_parallel_group()
            output["metrics"] |= self.metrics.flush(self.settings.variant, float(used), coef, group)
        return output

    def forward_step(self, micro_batch: TensorDict, loss_function: Any, forward_only: bool) -> tuple[Tensor, dict]:
        if not forward_only and self.scheduler.coverage:
            return self._taught_step(micro_batch.to(get_device_id()), loss_function)
        if IDLE in micro_batch:
            batch = micro_batch.to(get_device_id())
            run = partial(student_pass, self.forward, self.head_for(batch))
            output = {"log_probs": log_probs_without_idle_rows(batch, run)}
            return self.step_result(*self.verl_loss(loss_function, output, batch), output)
        return super().forward_step(micro_batch, loss_function, forward_only)

    def _taught_step(self, batch: TensorDict, loss_function: Any) -> tuple[Tensor, dict]:
        settings, sequences = self.settings, sequences_of(batch)
        head = self.head_for(batch, entropy=settings.score_needs_entropy)
        teacher_sequences, counts = self.teacher_inputs(batch, sequences)
        limits = {"token_budget": self.owner.teacher_token_budget, "most_of_any_rank": most_of_any_rank}
        with self.teacher.forward() as forward:
            teacher = teacher_pass(forward, head, teacher_sequences, top_k=settings.top_k, **limits)
        student_top = None
        if self.recorder.takes(self.scheduler.step):
            with LiveTeacher(self).forward() as forward:
                student_top = teacher_pass(forward, head, sequences, top_k=LIKELIEST, **limits)
        student = student_pass(self.forward, head, sequences, teacher)

        if not settings.ablation.rl_while_teaching:
            batch["advantages"] = torch.zeros_like(batch["advantages"])
        policy = PolicyLoss(self.owner, batch, sequences)
        coverage, coef = settings.coverage_and_coef(self.scheduler.coverage)
        own_quotas = settings.ablation.quota == "rollout"
        taught = distil(
            student,
            teacher,
            rl_scale=policy.rl_scale(student.action_log_probs),
            weights=policy.weights,
            valid=policy.valid,
            coverage=coverage,
            rule=settings.rule,
            pools=[len(response) for response in sequences.responses] if own_quotas else None,
            generator=self._generator,
        )
        output = self.model_output(batch, sequences, student)
        rl_loss, metrics = self.verl_loss(loss_function, output, batch)
        teacher_loss = coef * policy.aggregated(taught.token_losses)

        ends = end_token_sums(teacher, sequences, policy.valid, self._end_ids)
        self.metrics.add({**taught.sums(), **counts, **ends, "loss": teacher_loss.detach()})
        if student_top is not None and self.rank == 0:
            seen = ScoredRows(sequences, teacher_sequences, student_top, teacher, taught, own_quotas)
            self.recorder.write(self.scheduler.step, coverage, seen, batch["advantages"].unbind())
        return self.step_result(rl_loss + teacher_loss, metrics, output)

    def optimizer_step(self) -> float:
        grad_norm = super().optimizer_step()  # the norm is global, so every rank skips a non-finite step together
        finite = math.isfinite(grad_norm)
        self.metrics.add({"updates": 1, "skipped_updates": not finite})
        if finite:
            self.teacher.after_optimizer_step()
        return grad_norm

    def lr_scheduler_step(self) -> float:
        """verl calls this once, after all the optimiser steps on one batch of rollouts."""
        self.scheduler.on_update_end()
        self.teacher_inputs.forget()
        if not self.scheduler.in_mid_step:
            self._seed_scores()
        if not self.scheduler.coverage:
            self.teacher.release()
        return super().lr_scheduler_step()

    def to(self, device: str, model: bool = True, optimizer: bool = True, grad: bool = True) -> None:
        super().to(device, model=model, optimizer=optimizer, grad=grad)
        if model:
            self.teacher.to(device)

    def save_checkpoint(
        self, local_path: str, hdfs_path: Any = None, global_step: int = 0, max_ckpt_to_keep: int | None = None
    ) -> None:
        directory = Path(local_path)
        directory.mkdir(parents=True, exist_ok=True)
        self.teacher.save(directory)
        self.reshard()
        write_rebuild_record(directory, self)
        if self.rank == 0:
            resume.write_record(directory, self.settings, global_step)
        # Told to keep one, verl deletes the last checkpoint before it has finished and recorded the new one.
        super().save_checkpoint(local_path, hdfs_path, global_step, 2 if max_ckpt_to_keep == 1 else max_ckpt_to_keep)

    def load_checkpoint(self, local_path: str, *args: Any, **kwargs: Any) -> None:
        directory = Path(local_path)
        self.scheduler.on_resume(resume.finished_step(directory))
        self._seed_scores()
        if resume.check_resume(directory, self.settings) and self.scheduler.coverage:
            self.teacher.resume(directory)
        super().load_checkpoint(local_path, *args, **kwargs)
