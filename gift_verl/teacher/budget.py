"""How many tokens the teacher may read in one forward, and how many of them its prompt may take."""

from dataclasses import dataclass

from transformers import PreTrainedConfig

from gift_verl.config.refusals import ACTOR
from gift_verl.config.run_facts import RunFacts
from gift_verl.config.teacher import TeacherSettings

NO_LIMIT = 2**31


@dataclass(frozen=True)
class TeacherBudget:
    settings: TeacherSettings
    run: RunFacts
    stated_tokens: int | None  # None with fixed micro-batches, which state no budget
    micro_batch_rows: int

    def __post_init__(self) -> None:
        response, prompt = self.run.max_response_length, self.settings.max_prompt_length
        if self.stated_tokens is not None and response + (prompt or 1) > self.stated_tokens:
            raise ValueError(
                f"data.max_response_length ({response}) plus gift.teacher.max_prompt_length ({prompt or 'any'}) "
                f"exceeds the teacher's budget of {self.stated_tokens} tokens a forward. Raise "
                f"gift.teacher.max_token_len_per_gpu, which defaults to {ACTOR}.ppo_max_token_len_per_gpu."
            )

    @property
    def tokens_per_forward(self) -> int:
        longest_row = self.run.max_prompt_length + self.run.max_response_length
        return self.stated_tokens or self.micro_batch_rows * longest_row

    def prompt_limit(self, model: PreTrainedConfig) -> int:
        """What the budget and the context of the teacher's `model` leave beside the longest response."""
        limits, response = [NO_LIMIT], self.run.max_response_length
        if self.stated_tokens is not None:
            limits.append(self.stated_tokens - response)
        if context := getattr(model.get_text_config(), "max_position_embeddings", None):
            limits.append(max(context - response, self.run.max_prompt_length))
        return self.settings.max_prompt_length or min(limits)
