"""The typed form of the `gift` config node. Its defaults are in configs/gift/default.yaml."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Any, get_args, get_type_hints

import jinja2

from gift_verl.method.schedule import coverage_ratio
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
class GiftSettings:
    coef: float
    hold_steps: int
    exit_step: int
    top_k: int
    score: str
    chunk_size: int
    layers_without_recompute: int
    allow_changed_resume: bool
    teacher: TeacherSettings

    def __post_init__(self) -> None:
        _require("coef", self.coef, 0 < self.coef < math.inf, "positive")
        _require("hold_steps", self.hold_steps, self.hold_steps >= 0, "at least 0")
        least = max(self.hold_steps, 1)
        _require("exit_step", self.exit_step, self.exit_step > least, f"greater than 1 and gift.hold_steps ({least})")
        _require("top_k", self.top_k, self.top_k >= 1, "at least 1")
        _require("chunk_size", self.chunk_size, self.chunk_size >= 1, "at least 1")
        kept = self.layers_without_recompute
        _require("layers_without_recompute", kept, kept >= 0, "at least 0")
        _require_choice("score", self.score, ("gift",))

    @classmethod
    def parse(cls, node: Mapping[str, Any]) -> "GiftSettings":
        return _parse(cls, node, "gift")

    def coverage(self, step: int) -> Fraction:
        return coverage_ratio(step, self.hold_steps, self.exit_step)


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
        if allowed == (TeacherSettings,):
            value = _parse(TeacherSettings, value, f"{path}.{name}")
        elif type(value) not in allowed and not (type(value) is int and float in allowed):
            raise ValueError(f"{path}.{name} must be of type {allowed[0].__name__}, got {value!r}.")
        values[name] = value
    return schema(**values)


def _require(name: str, value: Any, holds: bool, wanted: str) -> None:
    if not holds:
        raise ValueError(f"gift.{name} must be {wanted}, got {value!r}.")


def _require_choice(name: str, value: str, choices: Collection[str]) -> None:
    _require(name, value, value in choices, f"one of {', '.join(choices)}")
