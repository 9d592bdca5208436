"""The typed form of the `gift` config node. Its defaults are in configs/gift/default.yaml."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, is_dataclass
from fractions import Fraction
from pkgutil import resolve_name
from typing import Any, get_args, get_type_hints

import jinja2

from gift_verl.method.distillation import Rule
from gift_verl.method.schedule import SCHEDULES, coverage_ratio
from gift_verl.method.scores import SCORES
from gift_verl.model.teacher_prompt import PromptSettings


@dataclass(frozen=True, kw_only=True)
class TeacherSettings(PromptSettings):
    kind: str
    ema_decay: float
    max_prompt_length: int | None
    max_token_len_per_gpu: int | None

    def __post_init__(self) -> None:
        _require_choice("teacher.kind", self.kind, ("live", "frozen", "ema"))
        _require_choice("teacher.show", self.show, ("solution", "answer"))
        _require("teacher.ema_decay", self.ema_decay, 0 < self.ema_decay < 1, "between 0 and 1")
        for name in ("max_prompt_length", "max_token_len_per_gpu"):
            value = getattr(self, name)
            _require(f"teacher.{name}", value, value is None or value >= 1, "null or at least 1")
        for name in ("solution_key", "answer_key", "prompt_key"):
            _require(f"teacher.{name}", getattr(self, name), getattr(self, name) != "", "the name of a field")
        self._check_template()

    def _check_template(self) -> None:
        setting = "gift.teacher.template" if self.template_file is None else "gift.teacher.template_file"
        try:
            used = self.template_variables
        except (OSError, UnicodeError, jinja2.TemplateSyntaxError) as error:
            raise ValueError(f"{setting} cannot be read as a Jinja template in UTF-8: {error}") from None
        if unknown := used - {"question", "solution", "answer"}:
            raise ValueError(f"{setting} uses {sorted(unknown)}; only question, solution and answer exist.")
        if unused := {"question", self.show} - used:
            raise ValueError(f"{setting} must use {' and '.join('{{ ' + name + ' }}' for name in sorted(unused))}.")


@dataclass(frozen=True, kw_only=True)
class AblationSettings:
    schedule: str
    anneal: str
    quota: str
    drop_conflicts: bool
    rl_while_teaching: bool
    kl_term_cap: float | None

    def __post_init__(self) -> None:
        _require_choice("ablation.schedule", self.schedule, SCHEDULES)
        _require_choice("ablation.anneal", self.anneal, ("coverage", "weight"))
        _require_choice("ablation.quota", self.quota, ("sub_batch", "rollout"))
        _require("ablation.kl_term_cap", self.kl_term_cap, self.kl_term_cap is None or self.kl_term_cap > 0, "positive")

    @property
    def names(self) -> list[str]:
        """What departs from GIFT, with the presets' names."""
        schedules = {"none": "grpo", "constant": "all_tokens", "cosine": "cosine_schedule", "step": "step_schedule"}
        departures = {
            schedules.get(self.schedule, ""): self.schedule != "linear",
            "no_rl": not self.rl_while_teaching,
            "capped_kl": self.kl_term_cap is not None,
            "weight_annealing": self.anneal == "weight",
            "quota_per_rollout": self.quota == "rollout",
            "conflict_free": self.drop_conflicts,
        }
        names = tuple(name for name, departs in departures.items() if departs)
        combined = {("all_tokens", "no_rl", "capped_kl"): ["opsd"], ("step_schedule", "no_rl"): ["sequential"]}
        return combined.get(names, list(names))


@dataclass(frozen=True, kw_only=True)
class RecordSettings:
    every: int
    responses: int

    def __post_init__(self) -> None:
        _require("record.every", self.every, self.every >= 0, "at least 0")
        _require("record.responses", self.responses, self.responses >= 1, "at least 1")


@dataclass(frozen=True, kw_only=True)
class GiftSettings:
    coef: float
    hold_steps: int
    exit_step: int
    top_k: int
    score: str
    chunk_size: int
    allow_changed_resume: bool
    teacher: TeacherSettings
    ablation: AblationSettings
    record: RecordSettings

    def __post_init__(self) -> None:
        _require("coef", self.coef, 0 < self.coef < math.inf, "positive")
        _require("hold_steps", self.hold_steps, self.hold_steps >= 0, "at least 0")
        least = max(self.hold_steps, 1)
        _require("exit_step", self.exit_step, self.exit_step > least, f"greater than 1 and gift.hold_steps ({least})")
        _require("top_k", self.top_k, self.top_k >= 1, "at least 1")
        _require("chunk_size", self.chunk_size, self.chunk_size >= 1, "at least 1")
        _require("score", self.score, callable(self.rule.score), "a function")

    @classmethod
    def parse(cls, node: Mapping[str, Any]) -> "GiftSettings":
        return _parse(cls, node, "gift")

    @property
    def variant(self) -> str:
        """The name of what these settings train. Only GIFT is called gift."""
        score = [] if self.score == "gift" else ["score_" + re.split(r"[.:]", self.score)[-1]]
        return "-".join(self.ablation.names + score) or "gift"

    @property
    def rule(self) -> Rule:
        try:
            score = SCORES.get(self.score) or resolve_name(self.score)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(
                f"gift.score must be one of {', '.join(SCORES)}, or the import path of a function: {error}"
            ) from None
        return Rule(score=score, drop_conflicts=self.ablation.drop_conflicts, kl_term_cap=self.ablation.kl_term_cap)

    @property
    def score_needs_entropy(self) -> bool:
        return self.score == "entropy_kl" or self.score not in SCORES

    def coverage(self, step: int) -> Fraction:
        """The schedule's value. The teacher runs while it is above 0."""
        return SCHEDULES[self.ablation.schedule](coverage_ratio(step, self.hold_steps, self.exit_step))

    def coverage_and_coef(self, scheduled: Fraction) -> tuple[Fraction, float]:
        if self.ablation.anneal == "weight":
            return Fraction(scheduled > 0), self.coef * scheduled
        return scheduled, self.coef


def _parse(schema: type, node: Any, path: str) -> Any:
    types = get_type_hints(schema)
    names = [field.name for field in fields(schema)]
    if not isinstance(node, Mapping):
        raise ValueError(f"{path} is a group of settings ({', '.join(names)}), but was set to {node!r}.")
    if odd := sorted(set(node) ^ set(names)):
        problem = "is not a setting" if odd[0] in node else "is missing"
        raise ValueError(f"{path}.{odd[0]} {problem}. {path} takes: {', '.join(names)}.")
    values = {}
    for name in names:
        value, allowed = node[name], get_args(types[name]) or (types[name],)
        if is_dataclass(allowed[0]):
            value = _parse(types[name], value, f"{path}.{name}")
        elif type(value) not in allowed and not (type(value) is int and float in allowed):
            raise ValueError(f"{path}.{name} must be of type {allowed[0].__name__}, got {value!r}.")
        values[name] = value
    return schema(**values)


def _require(name: str, value: Any, holds: bool, wanted: str) -> None:
    if not holds:
        raise ValueError(f"gift.{name} must be {wanted}, got {value!r}.")


def _require_choice(name: str, value: str, choices: Collection[str]) -> None:
    _require(name, value, value in choices, f"one of {', '.join(choices)}")
