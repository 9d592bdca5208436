"""`gift-verl inspect`: is this teacher worth training with? Samples, grades and scores a few groups, without Ray."""

import asyncio
import random
from collections.abc import Callable
from fractions import Fraction
from inspect import iscoroutine
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor

from gift_verl.method.distillation import distil
from gift_verl.method.reduction import Reduction
from gift_verl.model.head import ChunkedHead
from gift_verl.model.passes import PackedForward, Reduce, student_pass, teacher_pass
from gift_verl.model.sampling import Sampling, end_token_ids, sample
from gift_verl.model.sequences import Sequences
from gift_verl.model.teacher_prompt import field_at
from gift_verl.report.pages import teacher_warnings, write_token_view
from gift_verl.report.token_records import LIKELIEST, ScoredRows, read_record, token_record
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import prepare_environment
from gift_verl.run.survey import conversation_of, survey_rows

STARTING_COVERAGE = Fraction(1, 2)


def inspect(
    config: DictConfig, model: str | None, data: Path | None, records: Path | None, out: Path, **sizes: int
) -> None:
    with refusals_as_messages():
        if records is not None:
            return write_token_view(read_record(records), out)
        if model is None or data is None:
            raise ValueError("inspect needs --model and --data, or --records.")
        if not data.is_file():
            raise ValueError(f"--data: there is no file {data}.")
        if min(sizes.values()) < 1 or sizes["samples"] < 2:
            raise ValueError("--groups and --max-new-tokens must be at least 1, and --samples at least 2.")
        config.actor_rollout_ref.model.path, config.data.train_files = model, str(data)
        config.data.max_response_length = sizes["max_new_tokens"]
        record = Trial(config).record(sizes["groups"], sizes["samples"])
    for side, result in record["trial"].items():
        print(f"{side.capitalize()}: {result['accuracy']:.0%} right, {result['stopped']:.0%} stopped before the limit")
    for warning in teacher_warnings(record["trial"]):
        print(f"Warning: {warning}")
    write_token_view(record, out)


class Trial:
    def __init__(self, config: DictConfig) -> None:
        prepare_environment(config)
        from transformers import AutoModelForCausalLM
        from transformers.utils.logging import disable_progress_bar
        from verl.utils.config import omega_conf_to_dataclass

        from gift_verl.plugin.data_check import check_training_data

        self.config, roles = config, config.actor_rollout_ref
        self.actor, loaded = omega_conf_to_dataclass(roles.actor), omega_conf_to_dataclass(roles.model)
        check_training_data(self.actor.gift.teacher, self.actor.run.data, roles.model)
        self.tokenizer, self.end_ids = loaded.tokenizer, end_token_ids(loaded.tokenizer, loaded.generation_config)
        self.prompter = self.actor.teacher_prompter(loaded.tokenizer, loaded.hf_config)

        device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
        disable_progress_bar()
        options = {"dtype": dtype, "trust_remote_code": loaded.trust_remote_code}
        self.model = AutoModelForCausalLM.from_pretrained(loaded.local_path, **options).to(device)
        self.packed, probe = PackedForward(self.model), torch.arange(1, 9, device=device)
        self.packed.tap.verify(lambda: self.packed.call_model(Sequences([probe], [probe])))
        drawing = {name: roles.rollout[name] for name in ("temperature", "top_k", "top_p")}
        self.sampling = Sampling(max_new_tokens=config.data.max_response_length, **drawing)
        self.generator = torch.Generator().manual_seed(roles.rollout.seed)

    def record(self, groups: int, samples: int) -> dict[str, Any]:
        rows = survey_rows(self.actor, self.tokenizer).sample
        scored = []
        outcomes: dict[str, list[tuple[list[int], float]]] = {"student": [], "teacher": []}
        for number, row in enumerate(random.Random(self.config.data.seed).sample(rows, min(groups, len(rows))), 1):
            print(f"Sampling group {number}", flush=True)
            conversation = conversation_of(row, self.actor.run.data)
            prompts = {"student": self.prompter.encode(conversation), "teacher": self.prompter(row, conversation).ids}
            for side, prompt in prompts.items():
                drawn = sample(self.model, [prompt] * samples, self.sampling, self.end_ids, self.generator)
                outcomes[side] += [(one.ids, self._grade(row, conversation, one.ids)) for one in drawn]
            scored.append(self._scored(prompts, outcomes["student"][-samples:]))
        # Groups with mixed rewards come first: in the others every token is neutral.
        scored.sort(key=lambda group: not any(response["advantage"] for response in group))
        responses = [response for group in scored for response in group]
        trial = {
            side: {
                "accuracy": mean(reward > 0 for _, reward in graded),
                "stopped": mean(ids[-1] in self.end_ids for ids, _ in graded),
                "length": mean(len(ids) for ids, _ in graded),
            }
            for side, graded in outcomes.items()
        }
        title, variant = Path(self.config.actor_rollout_ref.model.path).name, self.actor.gift.variant
        return token_record(
            responses, self.tokenizer, title=title, variant=variant, coverage=STARTING_COVERAGE, trial=trial
        )

    def _grade(self, row: Any, conversation: list, ids: list[int]) -> float:
        source = row[self.config.data.reward_fn_key]
        result = self._reward_function(source, conversation)(
            data_source=source,
            solution_str=self.tokenizer.decode(ids, skip_special_tokens=True),
            ground_truth=field_at(row, "reward_model.ground_truth"),
            extra_info=row.get("extra_info"),
        )
        result = asyncio.run(result) if iscoroutine(result) else result
        return float(result["score"] if isinstance(result, dict) else result)

    def _reward_function(self, source: str, conversation: list) -> Callable:
        """The configured one; or else ours for our data, and verl's for verl's."""
        from verl.trainer.ppo.reward import get_custom_reward_fn
        from verl.utils.reward_score import default_compute_score

        from gift_verl.tasks import counting, rewards

        def verls(**arguments: Any) -> Any:
            try:
                return default_compute_score(**arguments)
            except NotImplementedError as error:
                raise ValueError(f"{error}. Add reward.custom_reward_function.path=YOUR_FILE.py.") from None

        fallback = rewards.compute_score if "\\boxed" in str(conversation) else verls
        return get_custom_reward_fn(self.config) or (counting.compute_score if source == "counting" else fallback)

    def _row_by_row(self, sequences: Sequences, reduce: Reduce, aligned: Tensor) -> Tensor:
        """Without flash attention, packed rows would need a mask over all pairs of their tokens."""
        return torch.cat(
            [self.packed(sequences[n : n + 1], reduce, part) for n, part in enumerate(sequences.by_row(aligned))]
        )

    @torch.no_grad()
    def _scored(self, prompts: dict[str, list[int]], graded: list[tuple[list[int], float]]) -> list[dict[str, Any]]:
        """The group is one sub-batch, at the first update on it: every ratio is 1, so c is the advantage."""
        gift, device = self.actor.gift, self.model.device
        responses = [torch.tensor(ids, device=device) for ids, _ in graded]
        rows = {
            side: Sequences([torch.tensor(ids, device=device)] * len(graded), responses)
            for side, ids in prompts.items()
        }
        rewards = torch.tensor([reward for _, reward in graded], device=device)
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)

        reduction = Reduction(temperature=self.sampling.temperature, softcap=self.packed.tap.softcap, entropy=True)
        head = ChunkedHead(reduction=reduction, chunk_size=gift.chunk_size)
        teacher, student_top = (
            teacher_pass(self._row_by_row, head, rows[side], top_k=top_k, token_budget=1)
            for side, top_k in (("teacher", gift.top_k), ("student", LIKELIEST))
        )
        lengths, ones, own_quotas = (
            list(map(len, responses)),
            torch.ones_like(teacher.actions),
            gift.ablation.quota == "rollout",
        )
        taught = distil(
            student_pass(self._row_by_row, head, rows["student"], teacher),
            teacher,
            rl_scale=advantages.repeat_interleave(ones.new_tensor(lengths)),
            weights=ones.float(),
            valid=ones.bool(),
            coverage=STARTING_COVERAGE,
            rule=gift.rule,
            pools=lengths if own_quotas else None,
            generator=self.generator,
        )
        notes = [{"reward": r, "advantage": a} for r, a in zip(rewards.tolist(), advantages.tolist(), strict=True)]
        return ScoredRows(rows["student"], rows["teacher"], student_top, teacher, taught, own_quotas).responses(
            self.tokenizer, notes
        )
