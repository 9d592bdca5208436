"""Tries a teacher without Ray: samples from both sides, grades the responses, and scores the student's.

Import this only after `prepare_environment`, which chooses verl's platform.
"""

import asyncio
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from inspect import iscoroutine

import torch
from omegaconf import DictConfig
from transformers.utils.logging import disable_progress_bar
from verl.trainer.ppo.reward import get_custom_reward_fn
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.model import get_hf_auto_model_class
from verl.utils.reward_score import default_compute_score
from verl.workers.config import HFModelConfig

from gift_verl.algorithms.lookup import algorithm_for
from gift_verl.method.policy import Grpo
from gift_verl.model.attention import PACKED_ROWS, settle_attention
from gift_verl.model.families import correct_model, pad_vocabulary
from gift_verl.model.head import ChunkedHead
from gift_verl.model.passes import GradientFreeScorer, PlainForward, Scorer
from gift_verl.model.sampling import Sampling, end_token_ids, sample
from gift_verl.model.sequences import Sequences
from gift_verl.model.step import TaughtRows, taught_step
from gift_verl.plugin.data_check import check_training_data
from gift_verl.plugin.preflight import UNKNOWN_LENGTH, loaded_model, warn
from gift_verl.plugin.teacher_model import teacher_model, teacher_prompter
from gift_verl.report.token_records import LIKELIEST, ScoredRows
from gift_verl.rows import Row, as_text, field_at
from gift_verl.run.survey import conversation_of, survey_rows
from gift_verl.tasks import counting, rewards
from gift_verl.teacher.siblings import CorrectResponse, Siblings, without_thinking
from gift_verl.teacher.sources import RolloutTexts


@dataclass(frozen=True)
class Response:
    ids: list[int]
    text: str
    stopped: bool  # it ended before the length limit
    reward: float
    accuracy: float  # the reward function's `acc`, or else its score, as in `eval`
    feedback: str


@dataclass(frozen=True)
class Group:
    """One prompt, with the student's responses to it."""

    row: Row
    prompt: list[int]
    responses: list[Response]

    @property
    def has_mixed_rewards(self) -> bool:
        return len({response.reward for response in self.responses}) > 1


class LoadedModel:
    def __init__(self, config: HFModelConfig, least_vocab: int = 0) -> None:
        device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
        self.tokenizer, self.end_ids = config.tokenizer, end_token_ids(config.tokenizer, config.generation_config)
        hf_config = copy.deepcopy(config.hf_config)
        hf_config._attn_implementation = PACKED_ROWS  # whatever training uses, this needs no package
        settle_attention(hf_config)
        options = {"config": hf_config, "dtype": dtype, "trust_remote_code": config.trust_remote_code}
        self.model = get_hf_auto_model_class(hf_config).from_pretrained(config.local_path, **options).to(device)
        correct_model(self.model)
        pad_vocabulary(self.model, least_vocab)
        self.forward, probe = PlainForward(self.model), torch.arange(1, 9, device=device)
        self.forward.tap.verify(lambda: self.forward.call_model(Sequences([probe], [probe])))


class Trial:
    def __init__(self, config: DictConfig) -> None:
        self.config, rollout = config, config.actor_rollout_ref.rollout
        engine, student = omega_conf_to_dataclass(config.actor_rollout_ref.actor).engine, loaded_model(config)
        self.run, self.settings = engine.run, engine.gift.for_run_of(engine.run.total_steps or UNKNOWN_LENGTH)
        self.algorithm, self.token_budget = algorithm_for(self.settings), engine.teacher_budget.tokens_per_forward
        warn(check_training_data(self.settings.teacher, self.run.data, student.tokenizer))
        teacher = teacher_model(self.settings.teacher, student)
        self.prompter = teacher_prompter(engine.teacher_budget, student, teacher)
        self.rows = survey_rows(self.settings.teacher, self.run, student.tokenizer).sample

        disable_progress_bar()
        self.student, self.vocab = LoadedModel(student), student.hf_config.get_text_config().vocab_size
        self.teacher = self.student if teacher is student else LoadedModel(teacher, least_vocab=self.vocab)
        drawing = {name: rollout[name] for name in ("temperature", "top_k", "top_p")}
        self.sampling = Sampling(max_new_tokens=self.run.max_response_length, **drawing)
        self.generator = torch.Generator().manual_seed(rollout.seed)
        rewards.fit_to_template(config, student.tokenizer)
        self._custom_reward = get_custom_reward_fn(config)

    def sample_group(self, row: Row, samples: int) -> Group:
        prompt = self.prompter.student.encode(conversation_of(row, self.run))
        return Group(row, prompt, self._responses(self.student, row, [prompt] * samples))

    def teacher_prompts(self, group: Group) -> list[list[int] | None]:
        """One for each response, or None where there is nothing to show."""
        siblings = Siblings(
            CorrectResponse("", number, without_thinking(response.text))
            for number, response in enumerate(group.responses)
            if response.reward >= self.settings.teacher.sibling_min_reward
        )
        conversation = conversation_of(group.row, self.run)
        return [
            self.prompter(group.row, conversation, rollout=RolloutTexts(siblings.of("", number), response.feedback)).ids
            for number, response in enumerate(group.responses)
        ]

    def teacher_responses(self, group: Group) -> list[Response]:
        """What the teacher itself would answer. Where it has nothing to be shown, it gets the plain question."""
        plain = self.prompter.teacher.encode(conversation_of(group.row, self.run))
        return self._responses(self.teacher, group.row, [prompt or plain for prompt in self.teacher_prompts(group)])

    @torch.no_grad()
    def scored(self, group: Group) -> tuple[ScoredRows, list[float]]:
        """The group as one sub-batch at the first update on it, and each response's advantage."""
        device = self.student.model.device
        responses = [torch.tensor(response.ids, device=device) for response in group.responses]
        sequences = Sequences([torch.tensor(group.prompt, device=device)] * len(responses), responses)
        prompts = [None if ids is None else torch.tensor(ids, device=device) for ids in self.teacher_prompts(group)]
        rows = TaughtRows.of(sequences, prompts)
        reward = torch.tensor([response.reward for response in group.responses], device=device, dtype=torch.float64)
        advantages = (reward - reward.mean()) / (reward.std() + 1e-6) * group.has_mixed_rewards

        student = self._scorer(self.student)
        teacher = GradientFreeScorer(replace(self._scorer(self.teacher), vocab=self.vocab), self.token_budget)
        grpo = Grpo.on_policy(sequences.by_token(advantages))
        batch, lesson = taught_step(self.algorithm, rows, student, teacher, grpo, step=1, generator=self.generator)
        student_top = GradientFreeScorer(student, self.token_budget)(sequences, top_k=LIKELIEST)
        return ScoredRows(rows, student_top, batch.teacher, lesson.taught), advantages.tolist()

    def _scorer(self, side: LoadedModel) -> Scorer:
        reduction = side.forward.tap.reduction(self.sampling.temperature, entropy=True, compiled=False)
        return Scorer(side.forward, ChunkedHead(reduction=reduction))

    def _responses(self, side: LoadedModel, row: Row, prompts: list[list[int]]) -> list[Response]:
        responses = []
        for drawn in sample(side.model, prompts, self.sampling, side.end_ids, self.generator):
            text = side.tokenizer.decode(drawn.ids, skip_special_tokens=True)
            result = self._grade(row, text)
            score = float(result["score"])
            accuracy = score if result.get("acc") is None else float(result["acc"])
            feedback = as_text(result.get("feedback"))
            responses.append(Response(drawn.ids, text, drawn.ids[-1] in side.end_ids, score, accuracy, feedback))
        return responses

    def _grade(self, row: Row, text: str) -> Mapping[str, float]:
        source = row[self.config.data.reward_fn_key]
        truth, extra = field_at(row, "reward_model.ground_truth"), row.get("extra_info") or {}
        try:
            result = self._reward_function(row)(
                data_source=source, solution_str=text, ground_truth=truth, extra_info=extra
            )
        except NotImplementedError as error:
            raise ValueError(f"{error}. Add reward.custom_reward_function.path=YOUR_FILE.py.") from None
        result = asyncio.run(result) if iscoroutine(result) else result
        return result if isinstance(result, Mapping) else {"score": result}

    def _reward_function(self, row: Row) -> Callable:
        """The configured one; or else ours for our data, and verl's for verl's."""
        if self._custom_reward is not None:
            return self._custom_reward
        if row[self.config.data.reward_fn_key] == "counting":
            return counting.compute_score
        return rewards.compute_score if "\\boxed" in str(conversation_of(row, self.run)) else default_compute_score
