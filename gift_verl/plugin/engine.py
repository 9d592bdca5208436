"""The actor's engine: it adapts verl's batches to `taught_step`, and follows the run from step to step."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from tensordict import TensorDict
from torch import Tensor
from verl.trainer.config import CheckpointConfig
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id
from verl.workers.config import FSDPOptimizerConfig, HFModelConfig
from verl.workers.engine import EngineRegistry

from gift_verl.algorithms.lookup import algorithm_for
from gift_verl.method.compact import Compact
from gift_verl.method.schedule import CoverageScheduler
from gift_verl.model.passes import GradientFreeScorer
from gift_verl.model.sampling import end_token_ids
from gift_verl.model.sequences import Sequences
from gift_verl.model.step import taught_step
from gift_verl.plugin import idle_rows, old_log_probs, resume
from gift_verl.plugin.batch import LossFunction, model_output, most_of_any_rank, per_token_results, sequences_of
from gift_verl.plugin.engine_configs import GIFT_BACKEND, GiftEngineConfig
from gift_verl.plugin.head_engine import ChunkedHeadEngine, StepResult, step_result
from gift_verl.plugin.metrics import StepMetrics, end_token_sums, response_sums
from gift_verl.plugin.objective import VerlObjective
from gift_verl.plugin.rebuild_record import write_rebuild_record
from gift_verl.plugin.recorder import Recorder
from gift_verl.plugin.teacher_copies import teacher_for
from gift_verl.plugin.teacher_inputs import TeacherInputs
from gift_verl.plugin.teacher_model import teacher_model, teacher_prompter
from gift_verl.plugin.teachers import evaluating
from gift_verl.plugin.text_only import require_text_batch
from gift_verl.report.token_records import LIKELIEST, ScoredRows

BatchResult = dict[str, Any]  # verl's: `model_output`, `loss` and `metrics`


@EngineRegistry.register(model_type="language_model", backend=GIFT_BACKEND, device="cuda")
class GiftEngine(ChunkedHeadEngine):
    def __init__(
        self,
        model_config: HFModelConfig,
        engine_config: GiftEngineConfig,
        optimizer_config: FSDPOptimizerConfig,
        checkpoint_config: CheckpointConfig,
    ) -> None:
        super().__init__(model_config, engine_config, optimizer_config, checkpoint_config)
        self.run, self.policy, budget = engine_config.run, engine_config.policy, engine_config.teacher_budget
        # verl tells the optimiser the length of a run that is given in epochs.
        total_steps = self.run.total_steps or optimizer_config.total_training_steps // self.run.updates_per_step
        settings = engine_config.gift.for_run_of(total_steps)
        self.algorithm = algorithm_for(settings)
        self.scheduler = CoverageScheduler(
            self.algorithm.schedule, max(self.run.critic_warmup, 1), self.run.updates_per_step
        )
        its_model = teacher_model(settings.teacher, model_config)
        self.teacher = teacher_for(settings.teacher, self, budget.tokens_per_forward, its_model)
        self.teacher_inputs = TeacherInputs(teacher_prompter(budget, model_config, its_model))
        self.recorder = Recorder(settings.record, self.algorithm.name, Path(self.run.directory), model_config.tokenizer)
        self.metrics, self.kept_log_probs = StepMetrics(), old_log_probs.KeptLogProbs()
        self._end_ids = end_token_ids(model_config.tokenizer, model_config.generation_config)
        self._generator, self._fields_checked, self._updates_done = torch.Generator(), False, 0
        self._coef = self.algorithm.coef
        self._begin_step()

    @property
    def is_teaching(self) -> bool:
        return self.scheduler.coverage > 0

    def _begin_step(self) -> None:
        # Seeded by step, so that a resumed run draws alike, and by data rank, so that sequence-parallel peers agree.
        self._generator.manual_seed(hash((self.run.seed, self.scheduler.step, self.get_data_parallel_rank())))
        self._record_is_due = self.recorder.is_due(self.scheduler.step)

    def initialize(self) -> None:
        super().initialize()
        with self.eval_mode():
            self.verify_model()
        if self.rank == 0:  # verl looks for a checkpoint and opens its log only after this
            resume.mend_tracker(self.run)
            resume.keep_earlier_log(self.run)

    def infer_batch(self, data: TensorDict, loss_function: LossFunction | None = None) -> BatchResult:
        """verl's pass for the old log-probs, the one call that has this rank's whole share of the step."""
        if tu.get(data, old_log_probs.REPLAY, False):
            return {"model_output": self.kept_log_probs.hand_over(data), "loss": [0.0], "metrics": {}}
        if self.is_teaching:
            self.teacher_inputs.find_siblings(data, self.get_data_parallel_group())
        return super().infer_batch(data, loss_function)

    def train_batch(self, data: TensorDict, loss_function: LossFunction) -> BatchResult:
        """One optimiser update on one mini-batch."""
        if self.model_config.processor is not None:  # without one, verl itself refuses anything but text
            require_text_batch(data)
        gives_old_log_probs = tu.get(data, old_log_probs.FROM_UPDATE, False)
        ends_step = tu.get(data, "update_lr_scheduler", False) and self.scheduler.in_last_update_of_step
        self.metrics.add(response_sums(data, self.run.max_response_length))
        idle, batch = torch.zeros(len(data), dtype=torch.bool), data
        if self.is_teaching:
            self._prepare_teacher(data, is_whole_step=gives_old_log_probs)
        elif self.algorithm.ends_in_rl_loss and idle_rows.only_advantages_matter(self.policy):
            idle = idle_rows.idle_rows(data)
            batch = idle_rows.with_rows_skipped(data, idle)
        if gives_old_log_probs:
            tu.assign_non_tensor(batch, return_model_output=True)
            if most_of_any_rank(int(idle.any())):  # the trainer's metrics cover these rows too
                with evaluating(self.module):
                    inferred = super().infer_batch(idle_rows.with_rows_skipped(data, ~idle), loss_function=None)
                self.kept_log_probs.keep(data, inferred["model_output"], wanted=idle)

        result = super().train_batch(batch, loss_function)
        if gives_old_log_probs:
            self.kept_log_probs.keep(data, result["model_output"], wanted=~idle)
        if ends_step:
            coverage = float(self.algorithm.coverage(self.scheduler.step))
            result["metrics"] |= self.metrics.flush(
                self.algorithm.name, coverage, self._coef, self.get_data_parallel_group()
            )
        return result

    def _prepare_teacher(self, data: TensorDict, is_whole_step: bool) -> None:
        if not self._fields_checked:
            self.teacher_inputs.require_fields(data)
            self._fields_checked = True
        if is_whole_step:
            self.teacher_inputs.find_siblings(data, self.get_data_parallel_group())
        self.teacher.before_update()

    def forward_step(
        self, micro_batch: TensorDict, loss_function: LossFunction | None, forward_only: bool
    ) -> StepResult:
        if forward_only and idle_rows.SKIPPED not in micro_batch:
            return super().forward_step(micro_batch, loss_function, forward_only)
        batch = micro_batch.to(get_device_id())
        sequences, temperature = sequences_of(batch), float(batch["temperature"])
        keeps_output = tu.get(batch, old_log_probs.FROM_UPDATE, False)
        entropy = keeps_output or tu.get(batch, "calculate_entropy", False)
        objective_at = partial(self._objective, batch, sequences, loss_function)
        if idle_rows.SKIPPED in batch:
            per_token = idle_rows.scored_without_skipped_rows(batch, sequences, self.scorer(temperature, entropy))
            if forward_only:
                return step_result(torch.ones(()), {}, model_output(sequences, per_token))
            objective = objective_at(per_token["log_probs"])
            loss = objective.loss_of({"log_probs": per_token["log_probs"]})
        else:
            if self.is_teaching:
                student, objective, loss = self._teach(batch, sequences, objective_at, temperature, entropy)
            else:
                student = self.scorer(temperature, entropy)(sequences)
                objective = objective_at(student.action_log_probs)
                loss = self.algorithm.untaught_loss(student, objective)
            per_token = per_token_results(student, entropy=True) if keeps_output else {}
        return step_result(loss, objective.metrics, model_output(sequences, per_token))

    def _objective(
        self, batch: TensorDict, sequences: Sequences, loss_function: LossFunction | None, log_probs: Tensor
    ) -> VerlObjective:
        assert loss_function is not None
        if tu.get(batch, old_log_probs.FROM_UPDATE, False):
            old_log_probs.fill_in(batch, sequences, log_probs.detach().float(), self.run.rollout_correction)
        return VerlObjective.of(
            batch, sequences, self.policy, partial(loss_function, dp_group=self.get_data_parallel_group())
        )

    def _teach(
        self,
        batch: TensorDict,
        sequences: Sequences,
        objective_at: Callable[[Tensor], VerlObjective],
        temperature: float,
        entropy: bool,
    ) -> tuple[Compact, VerlObjective, Tensor]:
        step, needs_entropy = self.scheduler.step, self.algorithm.needs_entropy
        rows, counts = self.teacher_inputs(batch, sequences)
        student_top = None
        if self._record_is_due:  # for the step's first sub-batch; every rank must join this forward
            without_dropout = partial(evaluating, self.module)
            viewer = GradientFreeScorer(
                self.scorer(temperature), self.teacher.token_budget, most_of_any_rank, without_dropout
            )
            student_top, self._record_is_due = viewer(sequences, top_k=LIKELIEST), False

        seconds_before = self.teacher.seconds
        scored, lesson = taught_step(
            self.algorithm,
            rows,
            student=self.scorer(temperature, entropy or needs_entropy),
            teacher=self.teacher.scorer(temperature, needs_entropy),
            objective_of=lambda student: objective_at(student.action_log_probs),
            step=step,
            generator=self._generator,
        )
        objective, self._coef = cast(VerlObjective, scored.objective), lesson.coef
        ends = end_token_sums(scored.teacher, sequences, objective.valid & scored.shown, self._end_ids)
        self.metrics.add({**lesson.taught.sums(), **counts, **ends, "loss": lesson.teacher_loss.detach()})
        self.metrics.add({"teacher_seconds": self.teacher.seconds - seconds_before})
        if student_top is not None and self.rank == 0:
            seen = ScoredRows(rows, student_top, scored.teacher, lesson.taught)
            self.recorder.write(step, self.algorithm.coverage(step), seen, objective.advantages)
        return scored.student, objective, lesson.loss

    def optimizer_step(self) -> float:
        grad_norm = super().optimizer_step()  # the norm is global, so every rank skips a non-finite step together
        finite = math.isfinite(grad_norm)
        self.metrics.add({"updates": 1, "skipped_updates": not finite})
        if finite:
            self._updates_done += 1
            self.teacher.after_update(self._updates_done)
        return grad_norm

    def lr_scheduler_step(self) -> float:
        """verl calls this once, after all the optimiser updates on one batch of rollouts."""
        self.scheduler.on_update_end()
        self.teacher_inputs.forget_step()
        if not self.scheduler.in_mid_step:
            self.teacher.after_step()
            self._begin_step()
        if not self.is_teaching:
            self.teacher.release()
        return super().lr_scheduler_step()

    def to(self, device: str, model: bool = True, optimizer: bool = True, grad: bool = True) -> None:
        super().to(device, model=model, optimizer=optimizer, grad=grad)
        if model:
            self.teacher.to(device)

    def save_checkpoint(
        self, local_path: str, hdfs_path: str | None = None, global_step: int = 0, max_ckpt_to_keep: int | None = None
    ) -> None:
        directory = Path(local_path)
        directory.mkdir(parents=True, exist_ok=True)
        self.teacher.save(directory)
        self.reshard()
        write_rebuild_record(directory, self)
        if self.rank == 0:
            resume.write_record(directory, self.algorithm, global_step, self._updates_done)
        # Told to keep one, verl deletes the last checkpoint before it has finished and recorded the new one.
        super().save_checkpoint(local_path, hdfs_path, global_step, 2 if max_ckpt_to_keep == 1 else max_ckpt_to_keep)

    def load_checkpoint(self, local_path: str, *args: object, **kwargs: object) -> None:
        directory = Path(local_path)
        saved = resume.check_resume(directory, self.algorithm)
        self.scheduler.on_resume(saved.step)
        self._updates_done = saved.updates
        self._begin_step()
        if saved.holds_teacher and self.is_teaching:
            self.teacher.resume(directory)
        super().load_checkpoint(local_path, *args, **kwargs)
