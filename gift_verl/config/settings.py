"""The typed form of the `gift` config node. Its defaults, with their meanings, are in configs/gift/default.yaml."""

import re
from collections.abc import Mapping
from fractions import Fraction
from importlib.resources import files
from typing import Literal, cast

from omegaconf import OmegaConf
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator

from gift_verl.config.group import Group
from gift_verl.config.teacher import TeacherSettings
from gift_verl.method.divergences import Divergence
from gift_verl.method.schedule import exact_coverage

StepOrShare = int | float | str  # a step, or a share of the run such as 0.1 or "10%"


class AblationSettings(Group):
    """The defaults here are GIFT's own, so that `changed` can tell a departure from it."""

    schedule: Literal["linear", "cosine", "step", "constant", "none"] = "linear"
    anneal: Literal["coverage", "weight"] = "coverage"
    quota: Literal["sub_batch", "rollout"] = "sub_batch"
    drop_conflicts: bool = False
    rl_while_teaching: bool = True
    kl_term_cap: PositiveFloat | None = None

    @property
    def changed(self) -> dict[str, object]:
        return self.model_dump(exclude_defaults=True)


class RecordSettings(Group):
    every: NonNegativeInt
    responses: PositiveInt


class GiftSettings(Group):
    algorithm: str
    options: dict[str, object]
    coef: PositiveFloat
    hold_steps: StepOrShare
    exit_step: StepOrShare
    top_k: PositiveInt
    divergence: Literal["forward_kl", "reverse_kl", "jsd"]
    jsd_beta: float = Field(gt=0, lt=1)
    score: str
    chunk_size: PositiveInt | None
    allow_changed_resume: bool
    teacher: TeacherSettings
    ablation: AblationSettings
    record: RecordSettings

    @classmethod
    def defaults(cls, *overrides: str) -> "GiftSettings":
        """The default settings without Hydra or verl. `overrides` are such as "top_k=20" or "teacher.show=answer"."""
        default = OmegaConf.create((files("gift_verl") / "configs" / "gift" / "default.yaml").read_text())
        node = OmegaConf.merge(OmegaConf.select(default, "gift"), OmegaConf.from_dotlist(list(overrides)))
        return cls.parse(cast(Mapping[str, object], OmegaConf.to_container(node)), "gift")

    @property
    def chosen_divergence(self) -> Divergence:
        return Divergence({"forward_kl": 0.0, "jsd": self.jsd_beta, "reverse_kl": 1.0}[self.divergence])

    @property
    def has_shares(self) -> bool:
        return not (isinstance(self.hold_steps, int) and isinstance(self.exit_step, int))

    @property
    def hold_and_exit(self) -> tuple[int, int]:
        if not (isinstance(self.hold_steps, int) and isinstance(self.exit_step, int)):
            raise ValueError(
                "gift.hold_steps or gift.exit_step is a share of the run, whose length is not known here. "
                "Set trainer.total_training_steps."
            )
        return self.hold_steps, self.exit_step

    def for_run_of(self, total_steps: int) -> "GiftSettings":
        """These settings, with each share of the run turned into the nearest step."""
        given = {"hold_steps": self.hold_steps, "exit_step": self.exit_step}
        steps = {
            name: round(_share(value) * total_steps) for name, value in given.items() if not isinstance(value, int)
        }
        resolved = self.model_copy(update=steps)
        _require_order(*resolved.hold_and_exit, context=f" in a run of {total_steps} steps")
        return resolved

    @field_validator("hold_steps", "exit_step", mode="before")
    @classmethod
    def _check_step_or_share(cls, value: object, info: ValidationInfo) -> object:
        is_share = isinstance(value, float) or (isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?%", value))
        if not (type(value) is int and value >= 0) and not (is_share and 0 <= _as_number(value) <= 1):
            raise ValueError(
                f"gift.{info.field_name} must be of type int and at least 0, or a share of the run such as 0.1 or "
                f"10%, got {value!r}."
            )
        return value

    @model_validator(mode="after")
    def _check_order(self) -> "GiftSettings":
        if not self.has_shares:
            _require_order(*self.hold_and_exit)
        return self


def _as_number(share: object) -> float:
    text = str(share)
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _share(value: float | str) -> Fraction:
    return exact_coverage(_as_number(value))


def _require_order(hold_steps: int, exit_step: int, context: str = "") -> None:
    if exit_step <= max(hold_steps, 1):
        raise ValueError(
            f"gift.exit_step must be greater than 1 and gift.hold_steps ({hold_steps}), got {exit_step}{context}."
        )
