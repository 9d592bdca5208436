"""verl's actor and reference configs, pointed at our engines."""

from dataclasses import dataclass
from typing import Any

from verl.workers.config import FSDPActorConfig

from gift_verl.model.teacher_prompt import TeacherPrompter
from gift_verl.plugin.data_check import check_training_data
from gift_verl.plugin.engine import GiftEngine
from gift_verl.plugin.entry import ACTOR, RunFacts
from gift_verl.plugin.head_engine import ChunkedHeadEngine
from gift_verl.plugin.settings import GiftSettings


@dataclass(kw_only=True)
class ChunkedHeadConfig(FSDPActorConfig):
    gift: GiftSettings
    engine_class = ChunkedHeadEngine

    def __post_init__(self) -> None:
        super().__post_init__()
        self.engine_class.select(self.engine, owner=self)


@dataclass(kw_only=True)
class GiftActorConfig(ChunkedHeadConfig):
    run: RunFacts
    engine_class = GiftEngine

    def validate(self, n_gpus: int, train_batch_size: int, model_config: Any = None) -> None:
        """verl calls this on the driver alone, before Ray starts."""
        super().validate(n_gpus, train_batch_size, model_config)
        self._prompt_room()
        if self.gift.coverage(1):
            check_training_data(self.gift.teacher, self.run.data, model_config)

    @property
    def teacher_token_budget(self) -> int:
        """The most tokens in one of the teacher's forwards."""
        if self._stated_token_budget is not None:
            return self._stated_token_budget
        longest = self.run.data["max_prompt_length"] + self.run.data["max_response_length"]
        return (self.ppo_micro_batch_size_per_gpu or 1) * longest

    def teacher_prompter(self, tokenizer: Any, hf_config: Any) -> TeacherPrompter:
        data, limits = self.run.data, [self._prompt_room()]
        if context := getattr(hf_config, "max_position_embeddings", None):
            limits.append(max(context - data["max_response_length"], data["max_prompt_length"]))
        limit = self.gift.teacher.max_prompt_length or min((n for n in limits if n), default=2**31)
        kwargs = data["apply_chat_template_kwargs"] or {}
        return TeacherPrompter(self.gift.teacher, tokenizer, max_length=limit, chat_template_kwargs=kwargs)

    @property
    def _stated_token_budget(self) -> int | None:
        dynamic = self.ppo_max_token_len_per_gpu if self.use_dynamic_bsz else None
        per_gpu = self.gift.teacher.max_token_len_per_gpu or dynamic
        return per_gpu and per_gpu * self.engine.ulysses_sequence_parallel_size

    def _prompt_room(self) -> int | None:
        if (budget := self._stated_token_budget) is None:
            return None
        response, prompt = self.run.data["max_response_length"], self.gift.teacher.max_prompt_length
        if response + (prompt or 1) > budget:
            raise ValueError(
                f"data.max_response_length ({response}) plus gift.teacher.max_prompt_length ({prompt or 'any'}) "
                f"exceeds the teacher's budget of {budget} tokens a forward. Raise gift.teacher.max_token_len_per_gpu, "
                f"which defaults to {ACTOR}.ppo_max_token_len_per_gpu."
            )
        return budget - response
