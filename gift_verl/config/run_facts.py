"""The settings outside `gift` that the workers depend on. verl shows a worker nothing but its own role's node."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    """configs/gift/default.yaml says where each comes from."""

    data: dict[str, Any]  # verl's whole `data` node, which a user's dataset class may extend
    rollout_correction: dict[str, Any] | None
    temperature: float
    attention: str
    distillation: bool
    seed: int
    use_v1: bool
    total_steps: int | None
    updates_per_step: int
    critic_warmup: int
    directory: str
    resume_mode: str
    logger: list[str] | str
    project_name: str
    experiment_name: str

    @property
    def max_prompt_length(self) -> int:
        return self.data["max_prompt_length"]

    @property
    def max_response_length(self) -> int:
        return self.data["max_response_length"]

    @property
    def chat_template_kwargs(self) -> dict[str, object]:
        return self.data["apply_chat_template_kwargs"] or {}
